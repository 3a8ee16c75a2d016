// The base of the updaters whose dense optimizer runs on the trainer's own device.

import { assign, type Program } from "../../compute/index.js";
import { Optimizer, type TableSettings } from "../../optimizers/index.js";
import type { Span } from "../../util/index.js";
import { TableGradients } from "../table-gradients.js";
import { LocalTables } from "../tables.js";
import { TrainerUpdater } from "../updater.js";
import type { BatchClock, StatePiece, TrainableStep } from "../updater.js";
import { type Accumulator, compileAccumulator, pairsOf } from "./accumulator.js";

export interface LocalOptimizer {
  readonly optimizer: Optimizer;
  readonly accumulate?: Accumulator;
}

/** Compiles an optimizer for the sum of `slices` of the step's gradients, times `gradientScale`. */
export async function compileLocalOptimizer(
  { optimizer: options, scheduleStart }: TableSettings,
  step: TrainableStep,
  slices: number,
  gradientScale = 1,
): Promise<LocalOptimizer> {
  const gradients = slices > 1 ? await step.gradients.zerosLike() : step.gradients;
  const optimizer = await Optimizer.compile(options, { ...step, gradients, gradientScale }, scheduleStart);
  return { optimizer, accumulate: slices > 1 ? await compileAccumulator(gradients, step.gradients) : undefined };
}

export abstract class DeviceUpdater extends TrainerUpdater {
  protected readonly optimizer: Optimizer;
  protected readonly sparse = new TableGradients();
  readonly #accumulate?: Accumulator;
  #slices = 0;
  #swapAverage?: Program;

  protected constructor(
    protected readonly step: TrainableStep,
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
    for (const ordered of await this.sparse.read(this.step, slice, !this.#accumulate)) this.sparse.add(ordered);
  }

  read(vector: string, span: Span): Promise<Float32Array> {
    return this.optimizer.vectors.get(vector)!.read(span);
  }

  /** Swaps the weights with their average, so no third copy is needed. */
  override async apply(): Promise<void> {
    const { weights } = this.step;
    const average = this.optimizer.vectors.get("average");
    if (!average) return;
    this.#swapAverage ??= await weights.device.compile(
      pairsOf(weights, average).flatMap(([a, b]) => [assign(a, b), assign(b, a)]),
    );
    await this.#swapAverage.run();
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
    await this.optimizer.computeSquaredNorms();
    for (const [i, squaredNorm] of Array.from(tableSquares).entries())
      if (squaredNorm !== undefined)
        weights.device.write(this.optimizer.squaredNorms, Float32Array.of(squaredNorm), layout.blocks + i);
    await this.optimizer.apply();
  }

  /** Takes the whole step. A gradient on the host gets the sum and the norm that a server would give it, to the bit. */
  protected async applyAll(tables: LocalTables): Promise<void> {
    const { layout, lookups } = this.step;
    const tableSquares: (number | undefined)[] = [];
    for (const [i, shape] of layout.tables.entries()) {
      if (shape.frozen) continue;
      tables.recordRequest(shape.name);
      const lookup = lookups.find(({ table, staysOnDevice }) => table === shape.name && staysOnDevice);
      if (!lookup) tableSquares[i] = this.sparse.squaredNorm(shape);
      else {
        this.sparse.sums.set(shape.name, lookup);
        await tables.byName.get(shape.name)!.computeSquaredNorm(lookup, this.optimizer.squaredNorms, layout.blocks + i);
      }
    }
    await this.applyDense(tableSquares);
    await tables.apply(this.sparse, this.clock, this.optimizer.scaleAndProceed);
  }
}
