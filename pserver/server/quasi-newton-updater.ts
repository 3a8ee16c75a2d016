// The updater that a server hosts for L-BFGS and OWL-QN. A step only leaves the trainers' gradient in its shard of the
// history. All else is done by trainer 0's operations, and what trainers pull is the trial weights.

import { LbfgsHistory, OPERATIONS } from "../../optimizers/index.js";
import type { Operation, QuasiNewtonOptions } from "../../optimizers/index.js";
import { PIECE_SIZE, PreconditionError } from "../../rpc/index.js";
import { overlap, type Span } from "../../util/index.js";
import type { StatePiece } from "../updater.js";
import type { Wait } from "./barrier.js";
import type { ShardState } from "./shard-state.js";
import { SyncUpdater } from "./updaters.js";

export class QuasiNewtonShardUpdater extends SyncUpdater {
  /** One gradient is that of a whole pass. */
  override readonly maxStepsPerUpdate = Infinity;
  readonly #history: LbfgsHistory;
  #latest?: { sequence: number; results: number[][] };

  constructor(state: ShardState, options: QuasiNewtonOptions, trainers: number, wait: Wait) {
    super(state, trainers, wait);
    this.#history = new LbfgsHistory(options, state.layout, state.span);
  }

  /** Asking again with the same `sequence` only repeats the answer. */
  override runVectorOps(sequence: number, operations: readonly Operation[]): number[][] {
    if (sequence === this.#latest?.sequence) return this.#latest.results;
    if (sequence < (this.#latest?.sequence ?? 0))
      throw new PreconditionError("the operations are out of sequence: they have been run");
    if (sequence > (this.#latest?.sequence ?? -1) + 1)
      throw new PreconditionError("the operations are out of sequence: earlier ones are missing");
    for (const { kind, vectors, scalars } of operations) {
      const takes = Object.hasOwn(OPERATIONS, kind) ? OPERATIONS[kind] : undefined;
      const isKnown = vectors.every((name) => this.#history.vectors.has(name));
      if (!isKnown || vectors.length !== takes?.vectors || scalars.length !== takes.scalars)
        throw new PreconditionError(`there is no operation ${kind} on these vectors and scalars`);
    }
    this.#latest = { sequence, results: operations.map((operation) => this.#history.run(operation)) };
    if (operations.some(({ kind }) => kind === "TRIAL_STEP")) {
      const { weights, span } = this.state;
      weights.view(span).set(this.#piece("trial", span, Infinity));
      weights.upload(span);
    }
    return this.#latest.results;
  }

  override async computeSquaredNorms(): Promise<{ squaredNorms: Float32Array; tableSquares: number[] }> {
    const sum = this.sumFor();
    const { span } = this.state;
    if (sum.hasDense) this.#piece("trialGradient", span, Infinity).set(sum.values);
    return { squaredNorms: new Float32Array(), tableSquares: [] };
  }

  override expectNorms(): void {}

  override async finishBatch(): Promise<void> {
    this.drop();
  }

  override async read(vector: string, span: Span): Promise<Float32Array> {
    return this.#piece(vector, span).slice();
  }

  override write({ vector, offset, values }: StatePiece): void {
    this.#piece(vector, { offset, size: values.length }).set(values);
  }

  #piece(name: string, { offset, size }: Span, max = PIECE_SIZE): Float32Array {
    const vector = this.#history.vectors.get(name);
    const { span } = this.state;
    if (vector && size <= max && offset >= span.offset && overlap({ offset, size }, span).size === size)
      return vector.subarray(offset - span.offset, offset - span.offset + size);
    throw new PreconditionError(`this shard has no piece of ${size} values at ${offset} in "${name}"`);
  }
}
