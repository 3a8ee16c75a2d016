// Updaters whose dense optimizer runs on the trainer's own device. Alone, it needs no wire and no readback.

import { add, assign, type Program, type Variable } from "../../compute/index.js";
import { type BlockVector, Optimizer, type Span, type TableSettings } from "../../optimizers/index.js";
import { gradientsOf, TableGradients } from "../table-gradients.js";
import { LocalTables, type Tables } from "../tables.js";
import { ParameterUpdater } from "../updater.js";
import type { BatchClock, StatePiece, Step, StepAction, TrainerUpdater, Vector } from "../updater.js";

export interface OwnOptimizer {
  readonly optimizer: Optimizer;
  readonly accumulate?: Accumulator;
}

/** For the sum of `slices` of the step's gradients, times `gain`. */
export async function ownOptimizer(
  { optimizer: options, scheduleStart }: TableSettings,
  step: Step,
  slices: number,
  gain = 1,
): Promise<OwnOptimizer> {
  const gradients = slices > 1 ? await step.gradients.twin() : step.gradients;
  const optimizer = await Optimizer.compile(options, { ...step, gradients, gain }, scheduleStart);
  return { optimizer, accumulate: slices > 1 ? await accumulator(gradients, step.gradients) : undefined };
}

/** Programs that start `sum` with `part`, and add a later `part` to it. */
export type Accumulator = readonly [first: Program, later: Program];

export async function accumulator(sum: BlockVector, part: BlockVector): Promise<Accumulator> {
  const { device } = sum;
  const pairs = pairsOf(sum, part);
  return [
    await device.compile(pairs.map(([total, term]) => assign(total, term))),
    await device.compile(pairs.map(([total, term]) => assign(total, add(total, term)))),
  ];
}

export function pairsOf(a: BlockVector, b: BlockVector): [Variable, Variable][] {
  return a.arenas.map(({ variable }, i) => [variable, b.arenas[i].variable]);
}

export abstract class DeviceUpdater
  extends ParameterUpdater<{ slice: number }, StepAction, StepAction>
  implements TrainerUpdater
{
  abstract readonly tables: Tables;
  readonly own = new Map<string, Vector>();
  protected readonly optimizer: Optimizer;
  protected clock!: BatchClock;
  protected sparse = new TableGradients();
  readonly #accumulate?: Accumulator;
  #slices = 0;
  #exchange?: Program;

  protected constructor(
    protected readonly step: Step,
    { optimizer, accumulate }: OwnOptimizer,
  ) {
    super();
    this.optimizer = optimizer;
    this.#accumulate = accumulate;
  }

  async start(state?: AsyncIterable<StatePiece>): Promise<void> {
    for await (const piece of state ?? []) this.write(piece);
  }

  async startBatch(clock: BatchClock): Promise<void> {
    this.clock = clock;
    this.sparse = new TableGradients();
    this.#slices = 0;
    this.optimizer.setClock(clock);
  }

  async update({ slice }: { slice: number }): Promise<void> {
    await this.#accumulate?.[this.#slices++ === 0 ? 0 : 1].run();
    this.sparse.addAll(await gradientsOf(this.step, slice));
  }

  read(vector: string, span: Span): Promise<Float32Array> {
    return this.optimizer.vectors.get(vector)!.read(span);
  }

  /** The weights and their average change places, so no third copy is needed. */
  async apply(): Promise<void> {
    const { weights } = this.step;
    const average = this.optimizer.vectors.get("average");
    if (!average) return;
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

  protected write({ vector, offset, values }: StatePiece): void {
    this.optimizer.vectors.get(vector)!.write(offset, values);
  }

  /** Takes the dense step, given the squared norm of each table's gradient that is not on the device. */
  protected async applyDense(ofTables: ArrayLike<number | undefined>): Promise<void> {
    const { layout, weights } = this.step;
    await this.optimizer.measure();
    for (const [i, squares] of Array.from(ofTables).entries())
      if (squares !== undefined)
        weights.device.write(this.optimizer.squares, Float32Array.of(squares), layout.blocks + i);
    await this.optimizer.apply();
  }

  /** Takes the whole step. A gradient on the host is added and measured as a server would, to the bit. */
  protected async applyAll(tables: LocalTables): Promise<void> {
    const { layout, lookups } = this.step;
    const ofTables: (number | undefined)[] = [];
    for (const [i, shape] of layout.tables.entries()) {
      if (shape.frozen) continue;
      tables.count(shape.name);
      const lookup = lookups.find(({ table, isWhole }) => table === shape.name && isWhole);
      if (!lookup) ofTables[i] = this.sparse.total(shape);
      else {
        this.sparse.sums.set(shape.name, lookup);
        await tables.byName.get(shape.name)!.measure(lookup, this.optimizer.squares, layout.blocks + i);
      }
    }
    await this.applyDense(ofTables);
    await tables.apply(this.sparse, this.clock, this.optimizer.verdict);
  }
}

export class LocalUpdater extends DeviceUpdater {
  static async create(settings: TableSettings, step: Step, slices: number): Promise<LocalUpdater> {
    const tables = await LocalTables.create(step.weights.device, step.layout.tables, settings);
    return new LocalUpdater(step, await ownOptimizer(settings, step, slices), tables);
  }

  private constructor(
    step: Step,
    optimizer: OwnOptimizer,
    readonly tables: LocalTables,
  ) {
    super(step, optimizer);
  }

  async finishBatch(wish: StepAction): Promise<StepAction> {
    await this.applyAll(this.tables);
    return wish;
  }
}
