// Updaters whose dense optimizer runs on the trainer's own device. A lone trainer needs no wire and no readback.

import { add, assign, type Program, type Variable } from "../../compute/index.js";
import { type BlockVector, Optimizer, type Span, type TableSettings } from "../../optimizers/index.js";
import { TableGradients } from "../table-gradients.js";
import { LocalTables } from "../tables.js";
import { TrainerUpdater } from "../updater.js";
import type { BatchClock, StatePiece, Step, StepAction, UpdaterSettings } from "../updater.js";

export interface LocalOptimizer {
  readonly optimizer: Optimizer;
  readonly accumulate?: Accumulator;
}

/** Compiles an optimizer for the sum of `slices` of the step's gradients, times `gain`. */
export async function compileLocalOptimizer(
  { optimizer: options, scheduleStart }: TableSettings,
  step: Step,
  slices: number,
  gain = 1,
): Promise<LocalOptimizer> {
  const gradients = slices > 1 ? await step.gradients.zerosLike() : step.gradients;
  const optimizer = await Optimizer.compile(options, { ...step, gradients, gain }, scheduleStart);
  return { optimizer, accumulate: slices > 1 ? await compileAccumulator(gradients, step.gradients) : undefined };
}

/** Programs that start `sum` with `part`, and add a later `part` to it. */
export type Accumulator = readonly [first: Program, later: Program];

export async function compileAccumulator(sum: BlockVector, part: BlockVector): Promise<Accumulator> {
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

export abstract class DeviceUpdater extends TrainerUpdater {
  protected readonly optimizer: Optimizer;
  protected readonly sparse = new TableGradients();
  readonly #accumulate?: Accumulator;
  #slices = 0;
  #exchange?: Program;

  protected constructor(
    protected readonly step: Step,
    { optimizer, accumulate }: LocalOptimizer,
  ) {
    super();
    this.optimizer = optimizer;
    this.#accumulate = accumulate;
  }

  async start(state?: AsyncIterable<StatePiece>): Promise<void> {
    for await (const piece of state ?? []) this.write(piece);
  }

  override async startBatch(clock: BatchClock): Promise<void> {
    this.clock = clock;
    this.sparse.clear();
    this.#slices = 0;
    this.optimizer.setClock(clock);
  }

  async update(slice: number): Promise<void> {
    await this.#accumulate?.[this.#slices++ === 0 ? 0 : 1].run();
    for (const placed of await this.sparse.read(this.step, slice, !this.#accumulate)) this.sparse.add(placed);
  }

  read(vector: string, span: Span): Promise<Float32Array> {
    return this.optimizer.vectors.get(vector)!.read(span);
  }

  /** Swaps the weights with their average, so no third copy is needed. */
  override async apply(): Promise<void> {
    const { weights } = this.step;
    const average = this.optimizer.vectors.get("average");
    if (!average) return;
    this.#exchange ??= await weights.device.compile(
      pairsOf(weights, average).flatMap(([a, b]) => [assign(a, b), assign(b, a)]),
    );
    await this.#exchange.run();
  }

  override restore(): Promise<void> {
    return this.apply();
  }

  override check(): Promise<void> {
    return this.optimizer.check();
  }

  protected write({ vector, offset, values }: StatePiece): void {
    this.optimizer.vectors.get(vector)!.write(offset, values);
  }

  /** Takes the dense step, given the squared norm of each table's gradient that is not on the device. */
  protected async applyDense(tableSquares: ArrayLike<number | undefined>): Promise<void> {
    const { layout, weights } = this.step;
    await this.optimizer.measure();
    for (const [i, squares] of Array.from(tableSquares).entries())
      if (squares !== undefined)
        weights.device.write(this.optimizer.squares, Float32Array.of(squares), layout.blocks + i);
    await this.optimizer.apply();
  }

  /** Takes the whole step. A gradient on the host is added and measured as a server would, to the bit. */
  protected async applyAll(tables: LocalTables): Promise<void> {
    const { layout, lookups } = this.step;
    const tableSquares: (number | undefined)[] = [];
    for (const [i, shape] of layout.tables.entries()) {
      if (shape.frozen) continue;
      tables.count(shape.name);
      const lookup = lookups.find(({ table, isWhole }) => table === shape.name && isWhole);
      if (!lookup) tableSquares[i] = this.sparse.total(shape);
      else {
        this.sparse.sums.set(shape.name, lookup);
        await tables.byName.get(shape.name)!.measure(lookup, this.optimizer.squares, layout.blocks + i);
      }
    }
    await this.applyDense(tableSquares);
    await tables.apply(this.sparse, this.clock, this.optimizer.clipAndSkip);
  }
}

export class LocalUpdater extends DeviceUpdater {
  static async create(step: Step, settings: UpdaterSettings): Promise<LocalUpdater> {
    const tables = await LocalTables.create(step.weights.device, step.layout.tables, settings);
    return new LocalUpdater(step, await compileLocalOptimizer(settings, step, settings.slices), tables);
  }

  private constructor(
    step: Step,
    optimizer: LocalOptimizer,
    readonly tables: LocalTables,
  ) {
    super(step, optimizer);
  }

  async finishBatch(requested: StepAction): Promise<StepAction> {
    await this.applyAll(this.tables);
    return requested;
  }
}
