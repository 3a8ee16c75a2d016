// The updaters that a server hosts. Each holds a span of the dense weights with its optimizer, and a shard of each table.

import type { Device, Precision } from "../../compute/index.js";
import {
  BLOCK_SIZE,
  BlockVector,
  LossScale,
  Mirror,
  Optimizer,
  overlap,
  stepRuleOf,
  TIME_ZERO,
} from "../../optimizers/index.js";
import type { Clock, Method, ParameterLayout, Span } from "../../optimizers/index.js";
import type { Join } from "../../proto/index.js";
import { PIECE_SIZE, PreconditionError } from "../../rpc/index.js";
import { LocalTables } from "../tables.js";
import { ParameterUpdater, type StatePiece } from "../updater.js";
import { Wire } from "../wire.js";
import type { Wait } from "./barrier.js";
import { type GradientPiece, GradientSum } from "./gradient-sum.js";
import { readPlan } from "./plan.js";

export interface Holdings {
  readonly device: Device;
  readonly layout: ParameterLayout;
  readonly span: Span;
  readonly slices: number;
  readonly wire: Wire;
  readonly weights: Mirror;
  readonly gradients: Mirror;
  readonly lossScale: LossScale;
  readonly method: Method;
  readonly optimizer: Optimizer;
  readonly tables: LocalTables;
}

/** Allocates what trainer 0's plan gives this server. */
export async function holdingsOf(device: Device, { plan, shard: index, shards: count }: Join): Promise<Holdings> {
  const { seed, earlierSteps, slices, mixedPrecision, bf16 } = plan!;
  const scheduleStart = plan!.scheduleStart ?? TIME_ZERO;
  const { layout, method } = readPlan(plan!);
  const span = layout.shard(index, count);
  const options = stepRuleOf(method);
  const precision: Precision = mixedPrecision ? "mixed" : "f32";
  const weights = await BlockVector.allocate(device, layout, span);
  const gradients = await weights.twin();
  const lossScale = await LossScale.allocate(device, precision);
  return {
    device,
    layout,
    span,
    slices,
    wire: new Wire(bf16 ? "bf16" : "f32"),
    weights: new Mirror(weights),
    gradients: new Mirror(gradients),
    lossScale,
    method,
    optimizer: await Optimizer.compile(options, { layout, weights, gradients, lossScale }, scheduleStart),
    tables: await LocalTables.create(
      device,
      layout.tables,
      { optimizer: options, seed, earlierSteps, scheduleStart },
      { index, count },
    ),
  };
}

/** What all shards must agree on before any takes a step. */
export interface Verdict {
  readonly trainer: number;
  /** The squared norms of all the job's blocks and tables, from every shard's `measure`. None leaves the dense weights. */
  readonly squares: Float32Array;
  /** For the tables, in place of the optimizer's own. */
  readonly ofTables: readonly number[];
}

abstract class ShardUpdater extends ParameterUpdater<GradientPiece & { trainer: number }, Verdict, void> {
  #clock!: Clock;

  constructor(readonly holdings: Holdings) {
    super();
  }

  /** The sum that a trainer's gradients go into. */
  abstract sumFor(trainer: number): GradientSum;
  /** Forgets that sum. */
  abstract drop(trainer: number): void;

  async startBatch(clock: Clock): Promise<void> {
    this.#clock = clock;
    this.holdings.optimizer.setClock(clock);
  }

  update(piece: GradientPiece & { trainer: number }): Promise<void> {
    return this.sumFor(piece.trainer).add(piece);
  }

  /** The squared norm of each of this shard's blocks, and each table's `squaresOf` end to end. */
  async measure(trainer: number): Promise<{ squares: Float32Array; tableSquares: number[] }> {
    const { device, layout, span, optimizer } = this.holdings;
    const sum = this.sumFor(trainer);
    const tableSquares = layout.tables.flatMap((table) => Array.from(sum.tables.measure(table)));
    if (!sum.hasDense) return { squares: new Float32Array(), tableSquares };
    this.stage(sum);
    await optimizer.measure();
    const squares = await device.read(optimizer.squares, span.offset / BLOCK_SIZE, span.size / BLOCK_SIZE);
    return { squares, tableSquares };
  }

  /** Refuses a verdict that does not fit what has been pushed. */
  expectFit({ trainer, squares, ofTables }: Verdict): void {
    const { layout, span } = this.holdings;
    if (squares.length !== (squares.length === 0 && ofTables.length > 0 ? 0 : layout.parts))
      throw new PreconditionError("a norm is needed for every block and table, or a verdict of two numbers");
    if (span.size > 0 && this.sumFor(trainer).hasDense !== squares.length > 0)
      throw new PreconditionError("norms are needed exactly when a dense gradient has been pushed");
  }

  async finishBatch({ trainer, squares, ofTables }: Verdict): Promise<void> {
    const { device, optimizer, tables } = this.holdings;
    const sum = this.sumFor(trainer);
    this.drop(trainer);
    if (squares.length > 0) {
      device.write(optimizer.squares, squares);
      await optimizer.apply();
      await optimizer.check();
    }
    if (ofTables.length > 0) device.write(optimizer.verdict, Float32Array.from(ofTables));
    await tables.apply(sum.tables, this.#clock, optimizer.verdict);
  }

  read(vector: string, span: Span): Promise<Float32Array> {
    return this.#vector(vector, span).read(span);
  }

  write({ vector, offset, values }: StatePiece): void {
    this.#vector(vector, { offset, size: values.length }).write(offset, values);
  }

  /** Puts a sum where the optimizer reads it. */
  protected stage(_sum: GradientSum): void {
    this.holdings.gradients.upload(this.holdings.span);
  }

  #vector(name: string, span: Span): BlockVector {
    const vector = this.holdings.optimizer.vectors.get(name);
    if (vector && span.size <= PIECE_SIZE && overlap(span, this.holdings.span).size === span.size) return vector;
    throw new PreconditionError(`this shard has no piece of ${span.size} values at ${span.offset} in "${name}"`);
  }
}
export type { ShardUpdater };

/** Adds up all trainers' slices, and applies the optimizer once. */
export class SyncUpdater extends ShardUpdater {
  #sum?: GradientSum;

  constructor(
    holdings: Holdings,
    private readonly trainers: number,
    private readonly wait: Wait,
  ) {
    super(holdings);
  }

  sumFor(): GradientSum {
    const { gradients, span } = this.holdings;
    return (this.#sum ??= new GradientSum(gradients.view(span), this.holdings, (work, slice) =>
      this.wait(work, () => `the gradient of trainer ${slice % this.trainers}`),
    ));
  }

  drop(): void {
    this.#sum = undefined;
  }
}

/** Holds one gradient for each trainer, and applies each by itself. Its calls must take turns, but for `update`. */
export class AsyncUpdater extends ShardUpdater {
  readonly #sums = new Map<number, GradientSum>();
  readonly #memory: Float32Array[] = [];
  #staged?: GradientSum;

  sumFor(trainer: number): GradientSum {
    if (!this.#sums.has(trainer)) {
      const values = (this.#memory[trainer] ??= new Float32Array(this.holdings.span.size));
      const outOfTurn = (): Promise<void> =>
        Promise.reject(new PreconditionError("a trainer's slices must come in order"));
      this.#sums.set(trainer, new GradientSum(values, this.holdings, outOfTurn));
    }
    return this.#sums.get(trainer)!;
  }

  drop(trainer: number): void {
    this.#sums.delete(trainer);
  }

  override finishBatch(verdict: Verdict): Promise<void> {
    this.stage(this.sumFor(verdict.trainer));
    return super.finishBatch(verdict);
  }

  protected override stage(sum: GradientSum): void {
    if (this.#staged === sum) return;
    this.holdings.gradients.view(this.holdings.span).set((this.#staged = sum).values);
    super.stage(sum);
  }
}
