// The updater of a trainer that is alone. The optimizer runs on the trainer's device, in the same submission as the
// step, with no wire and no readback.

import { add, assign, type Program, type Variable } from "../compute/index.js";
import {
  type BlockVector,
  type Clock,
  Optimizer,
  type Span,
  type TableSettings,
  totalOf,
} from "../optimizers/index.js";
import { gradientOf, LocalTables } from "./tables.js";
import { type Intent, ParameterUpdater, type StatePiece, type Step, type TrainerUpdater } from "./updater.js";

/** Programs that start a sum with the first slice's gradient, and add a later one's to it. */
type Accumulation = readonly [first: Program, later: Program];

export class LocalUpdater extends ParameterUpdater<{ slice: number }, Intent, Intent> implements TrainerUpdater {
  #exchange?: Program;
  #clock!: Clock;

  static async create(settings: TableSettings, step: Step, slices: number): Promise<LocalUpdater> {
    const tables = await LocalTables.create(step.weights.device, step.layout.tables, settings);
    if (slices === 1) return new LocalUpdater(step, tables, await Optimizer.compile(settings.optimizer, step));
    const total = await step.gradients.twin();
    const optimizer = await Optimizer.compile(settings.optimizer, { ...step, gradients: total });
    return new LocalUpdater(step, tables, optimizer, await accumulation(step.gradients, total));
  }

  private constructor(
    private readonly step: Step,
    readonly tables: LocalTables,
    private readonly optimizer: Optimizer,
    private readonly accumulate?: Accumulation,
  ) {
    super();
  }

  async start(state?: AsyncIterable<StatePiece>): Promise<void> {
    for await (const { vector, offset, values } of state ?? [])
      this.optimizer.vectors.get(vector)!.write(offset, values);
  }

  async startBatch(clock: Clock): Promise<void> {
    this.#clock = clock;
    this.optimizer.setClock(clock);
  }

  async update({ slice }: { slice: number }): Promise<void> {
    await this.accumulate?.[slice === 0 ? 0 : 1].run();
    const { lookups, weights } = this.step;
    for (const [use, lookup] of lookups.entries()) {
      if (lookup.gradient && !lookup.isWhole)
        this.tables.add(lookup.table, slice * lookups.length + use, 0, await gradientOf(weights.device, lookup));
    }
  }

  async finishBatch(wish: Intent): Promise<Intent> {
    await this.optimizer.measure();
    await this.#measureTables();
    await this.optimizer.apply();
    await this.tables.apply(this.#clock, this.optimizer.verdict);
    return wish;
  }

  read(vector: string, span: Span): Promise<Float32Array> {
    return this.optimizer.vectors.get(vector)!.read(span);
  }

  sum(values: readonly number[]): Promise<number[]> {
    return Promise.resolve([...values]);
  }

  /** The weights and their average change places, so no third copy is needed. */
  async apply(): Promise<void> {
    const [weights, average] = ["weight", "average"].map((name) => this.optimizer.vectors.get(name)!);
    this.#exchange ??= await weights.device.compile(
      pairsOf(weights, average).flatMap(([a, b]) => [assign(a, b), assign(b, a)]),
    );
    await this.#exchange.run();
  }

  restore(): Promise<void> {
    return this.apply();
  }

  check(): Promise<void> {
    return this.optimizer.check();
  }

  /** A gradient that is not whole is added and measured as a server would, to the bit. */
  async #measureTables(): Promise<void> {
    const [{ layout, lookups, weights }, { squares }] = [this.step, this.optimizer];
    for (const [i, { name, frozen }] of layout.tables.entries()) {
      if (frozen) continue;
      const lookup = lookups.find(({ table }) => table === name)!;
      if (lookup.isWhole) await this.tables.measureInPlace(lookup, squares, layout.blocks + i);
      else weights.device.write(squares, Float32Array.of(totalOf([this.tables.measure(name)])), layout.blocks + i);
    }
  }
}

function pairsOf(a: BlockVector, b: BlockVector): [Variable, Variable][] {
  return a.arenas.map(({ variable }, i) => [variable, b.arenas[i].variable]);
}

async function accumulation(slice: BlockVector, total: BlockVector): Promise<Accumulation> {
  const pairs = pairsOf(total, slice);
  return [
    await total.device.compile(pairs.map(([sum, part]) => assign(sum, part))),
    await total.device.compile(pairs.map(([sum, part]) => assign(sum, add(sum, part)))),
  ];
}
