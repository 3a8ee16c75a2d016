// The updater that a server hosts for synchronous training: it adds every slice's gradient for its shard, in slice
// order whatever the order of arrival, and applies the optimizer once.

import { ceilDiv, type Device, type Precision } from "../compute/index.js";
import { BLOCK_SIZE, BlockVector, type Clock, LossScale, Optimizer, type ShardNumber } from "../optimizers/index.js";
import { overlap, type ParameterLayout, type Span, type TableSettings, type Trainable } from "../optimizers/index.js";
import { PIECE_SIZE, Refusal } from "../rpc/index.js";
import { LocalTables } from "./tables.js";
import { ParameterUpdater, type StatePiece } from "./updater.js";

export interface ShardPlan extends TableSettings {
  readonly layout: ParameterLayout;
  readonly span: Span;
  readonly shard: ShardNumber;
  readonly precision: Precision;
  readonly slices: number;
}

export interface GradientPiece {
  readonly slice: number;
  readonly offset: number;
  readonly values: Float32Array;
}

/** One piece of the gradient: the sum of the slices before `next`, and later ones that came early. */
interface PartialSum {
  next: number;
  sum?: Float32Array;
  readonly early: Map<number, Float32Array>;
}

/** `finishBatch` takes the squared norms of all the job's blocks and tables, which come from every shard's `measure`. */
export class SyncUpdater extends ParameterUpdater<GradientPiece, Float32Array, void> {
  readonly #sums = new Map<number, PartialSum>();
  #clock!: Clock;

  static async create(device: Device, plan: ShardPlan): Promise<SyncUpdater> {
    const weights = await BlockVector.allocate(device, plan.layout, plan.span);
    const lossScale = await LossScale.allocate(device, plan.precision);
    const shard = { layout: plan.layout, weights, gradients: await weights.twin(), lossScale };
    const tables = await LocalTables.create(device, plan.layout.tables, plan, plan.shard);
    return new SyncUpdater(device, plan, shard, await Optimizer.compile(plan.optimizer, shard), tables);
  }

  private constructor(
    private readonly device: Device,
    readonly plan: ShardPlan,
    private readonly shard: Trainable,
    private readonly optimizer: Optimizer,
    readonly tables: LocalTables,
  ) {
    super();
  }

  get lossScale(): LossScale {
    return this.shard.lossScale;
  }

  async startBatch(clock: Clock): Promise<void> {
    this.#clock = clock;
    this.optimizer.setClock(clock);
  }

  async update({ slice, offset, values }: GradientPiece): Promise<void> {
    const { span, slices } = this.plan;
    const expected = overlap(span, { offset, size: PIECE_SIZE });
    if (
      slice >= slices ||
      (offset - span.offset) % PIECE_SIZE !== 0 ||
      values.length === 0 ||
      values.length !== expected.size
    ) {
      throw new Refusal(`slice ${slice} has no piece of ${values.length} values at ${offset} in this shard`);
    }
    const partial: PartialSum = this.#sums.get(offset) ?? { next: 0, early: new Map() };
    this.#sums.set(offset, partial);
    if (slice < partial.next || partial.early.has(slice)) return;
    partial.early.set(slice, values);
    for (let next; (next = partial.early.get(partial.next)); partial.early.delete(partial.next++)) {
      partial.sum = partial.sum ? addInto(partial.sum, next) : next;
    }
    if (partial.next < slices) return;
    this.shard.gradients.write(offset, partial.sum!);
    partial.sum = undefined;
  }

  /** The squared norm of each of this shard's blocks. Every slice must be in. */
  async measure(): Promise<Float32Array> {
    const { span, slices } = this.plan;
    const whole = [...this.#sums.values()].filter(({ next }) => next === slices);
    if (whole.length < ceilDiv(span.size, PIECE_SIZE))
      throw new Error("the batch was finished with a slice's gradient missing");
    if (span.size === 0) return new Float32Array();
    await this.optimizer.measure();
    return this.device.read(this.optimizer.squares, span.offset / BLOCK_SIZE, span.size / BLOCK_SIZE);
  }

  /** Each table's `squaresOf`, end to end. */
  measureTables(): number[] {
    return this.plan.layout.tables.flatMap(({ name }) => Array.from(this.tables.measure(name)));
  }

  async finishBatch(squares: Float32Array): Promise<void> {
    this.device.write(this.optimizer.squares, squares);
    this.#sums.clear();
    await this.optimizer.apply();
    await this.optimizer.check();
    await this.tables.apply(this.#clock, this.optimizer.verdict);
  }

  read(vector: string, span: Span): Promise<Float32Array> {
    return this.#vector(vector, span).read(span);
  }

  write({ vector, offset, values }: StatePiece): void {
    this.#vector(vector, { offset, size: values.length }).write(offset, values);
  }

  #vector(name: string, span: Span): BlockVector {
    const vector = this.optimizer.vectors.get(name);
    if (vector && span.size <= PIECE_SIZE && overlap(span, this.plan.span).size === span.size) return vector;
    throw new Refusal(`this shard has no piece of ${span.size} values at ${span.offset} in "${name}"`);
  }
}

function addInto(sum: Float32Array, values: Float32Array): Float32Array {
  for (let i = 0; i < sum.length; i++) sum[i] += values[i];
  return sum;
}
