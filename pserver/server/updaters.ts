// The updaters that a server hosts, which apply the optimizer to its shard.

import { BLOCK_SIZE, BlockVector, type Clock, type Operation, type SpeculativeStep } from "../../optimizers/index.js";
import { PIECE_SIZE, PreconditionError } from "../../rpc/index.js";
import { overlap, type Span } from "../../util/index.js";
import { fragmentMask } from "../pieces.js";
import { TableGradients } from "../table-gradients.js";
import { ParameterUpdater, type StatePiece } from "../updater.js";
import type { Wait } from "./barrier.js";
import { type GradientPiece, GradientSum } from "./gradient-sum.js";
import type { ShardState } from "./shard-state.js";

/** What all shards must agree on before any takes a step, so that they clip or skip alike. */
interface GlobalNorms {
  readonly trainer: number;
  /** The squared norms of all the job's blocks and tables, from every shard's `computeSquaredNorms`. If empty, the dense weights stay. */
  readonly squaredNorms: Float32Array;
  /** If the trainers have decided that themselves: the tables' gradient's factor, and 1 to take the step or 0 to skip it. */
  readonly scaleAndProceed: readonly number[];
}

export abstract class ShardUpdater extends ParameterUpdater {
  /** The most steps by which one gradient may advance the shard. */
  readonly maxStepsPerUpdate: number = 1;
  #clock!: Clock;

  constructor(readonly state: ShardState) {
    super();
  }

  /** The sum that a trainer's gradients go into. */
  abstract sumFor(trainer: number): GradientSum;
  /** Forgets the sum that `sumFor` gave. */
  abstract drop(trainer: number): void;

  async startBatch(clock: Clock, count?: number): Promise<void> {
    this.#clock = clock;
    this.state.optimizer.setClock(clock, count);
  }

  /** Once this resolves, the piece's memory may be used again. */
  update(piece: GradientPiece & { trainer: number }): Promise<void> {
    return this.sumFor(piece.trainer).add(piece);
  }

  /** The squared norm of each of this shard's blocks, and each table's sums of squares end to end. */
  async computeSquaredNorms(trainer: number): Promise<{ squaredNorms: Float32Array; tableSquares: number[] }> {
    const { device, layout, span, optimizer, mask } = this.state;
    const sum = this.sumFor(trainer);
    const tableSquares = layout.tables.flatMap((table) => Array.from(sum.tables.merge(table)));
    if (!sum.hasDense) return { squaredNorms: new Float32Array(), tableSquares };
    this.stage(sum);
    if (mask) device.write(mask, fragmentMask(layout.blocks, sum.fragment));
    await optimizer.computeSquaredNorms();
    const squaredNorms = await device.read(optimizer.squaredNorms, span.offset / BLOCK_SIZE, span.size / BLOCK_SIZE);
    return { squaredNorms, tableSquares };
  }

  /** Refuses norms that do not fit what has been pushed. */
  expectNorms({ trainer, squaredNorms, scaleAndProceed }: GlobalNorms): void {
    const { layout, span } = this.state;
    if (squaredNorms.length !== (squaredNorms.length === 0 && scaleAndProceed.length > 0 ? 0 : layout.parts))
      throw new PreconditionError("a norm is needed for every block and table, or scale_and_proceed");
    if (span.size > 0 && this.sumFor(trainer).hasDense !== squaredNorms.length > 0)
      throw new PreconditionError("norms are needed exactly when a dense gradient has been pushed");
  }

  /** Calls `onDenseApplied` before it turns to the tables. */
  async finishBatch(
    { trainer, squaredNorms, scaleAndProceed }: GlobalNorms,
    onDenseApplied?: () => Promise<void>,
  ): Promise<void> {
    const { device, optimizer, tables } = this.state;
    const sum = this.sumFor(trainer);
    if (squaredNorms.length > 0) {
      device.write(optimizer.squaredNorms, squaredNorms);
      await optimizer.apply();
      await optimizer.check();
    }
    if (scaleAndProceed.length > 0) device.write(optimizer.scaleAndProceed, Float32Array.from(scaleAndProceed));
    if (tables.byName.size > 0) await onDenseApplied?.();
    await tables.apply(sum.tables, this.#clock, optimizer.scaleAndProceed);
    this.drop(trainer);
  }

  /** Present if the updater holds vectors for trainer 0 to operate on. Returns each operation's result, block by block. */
  runVectorOps?(sequence: number, operations: readonly Operation[]): number[][];

  read(vector: string, span: Span): Promise<Float32Array> {
    return this.#vector(vector, span).read(span);
  }

  write({ vector, offset, values }: StatePiece): void {
    this.#vector(vector, { offset, size: values.length }).write(offset, values);
  }

  /** Puts a sum where the optimizer reads it. */
  protected stage(_sum: GradientSum): void {
    this.state.gradients.upload(this.state.span);
  }

  #vector(name: string, span: Span): BlockVector {
    const vector = this.state.optimizer.vectors.get(name);
    if (vector && span.size <= PIECE_SIZE && overlap(span, this.state.span).size === span.size) return vector;
    throw new PreconditionError(`this shard has no piece of ${span.size} values at ${span.offset} in "${name}"`);
  }
}

/** Adds up all trainers' slices, and applies the optimizer once. */
export class SyncUpdater extends ShardUpdater {
  #sum?: GradientSum;
  #speculativeStep?: Promise<SpeculativeStep | undefined>;
  readonly #tables = new TableGradients();

  constructor(
    state: ShardState,
    private readonly trainers: number,
    private readonly wait: Wait,
  ) {
    super(state);
  }

  sumFor(): GradientSum {
    const { gradients, span } = this.state;
    return (this.#sum ??= new GradientSum(gradients.view(span), this.#tables, this.state, (work, slice) =>
      this.wait(work, () => `the gradient of trainer ${slice % this.trainers}`),
    ));
  }

  drop(): void {
    this.#sum = undefined;
  }

  /** For pieces of the step under way, if their weights can be known before all its norms are. */
  speculativeStep(): Promise<SpeculativeStep | undefined> {
    return (this.#speculativeStep ??= this.state.optimizer.compileSpeculativeStep(
      Math.min(PIECE_SIZE, this.state.span.size),
    ));
  }
}

/** Holds one gradient for each trainer, and applies each by itself. Only `update` may run beside another call. */
export class AsyncUpdater extends ShardUpdater {
  readonly #sums = new Map<number, GradientSum>();
  readonly #memory: [Float32Array, TableGradients][] = [];
  #staged?: GradientSum;

  sumFor(trainer: number): GradientSum {
    if (!this.#sums.has(trainer)) {
      const memory = (this.#memory[trainer] ??= [new Float32Array(this.state.span.size), new TableGradients()]);
      const outOfOrder = (): Promise<void> =>
        Promise.reject(new PreconditionError("a trainer's slices must come in order"));
      this.#sums.set(trainer, new GradientSum(...memory, this.state, outOfOrder));
    }
    return this.#sums.get(trainer)!;
  }

  drop(trainer: number): void {
    this.#sums.delete(trainer);
  }

  override finishBatch(norms: GlobalNorms): Promise<void> {
    this.stage(this.sumFor(norms.trainer));
    return super.finishBatch(norms);
  }

  protected override stage(sum: GradientSum): void {
    if (this.#staged === sum) return;
    this.state.gradients.view(this.state.span).set((this.#staged = sum).values);
    super.stage(sum);
  }
}
