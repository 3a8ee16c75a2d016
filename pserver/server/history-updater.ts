// The updater that a server hosts for L-BFGS and OWL-QN. A step only leaves the trainers' gradient in its shard of the
// history. All else is done by trainer 0's operations, and what trainers pull is the trial weights.

import { History, OPERATIONS, overlap } from "../../optimizers/index.js";
import type { Operation, QuasiNewtonOptions, Span } from "../../optimizers/index.js";
import { PIECE_SIZE, PreconditionError } from "../../rpc/index.js";
import type { StatePiece } from "../updater.js";
import type { Wait } from "./barrier.js";
import { type Holdings, SyncUpdater } from "./shard-updater.js";

export class HistoryUpdater extends SyncUpdater {
  readonly #history: History;
  #latest?: { turn: number; results: number[][] };

  constructor(holdings: Holdings, options: QuasiNewtonOptions, trainers: number, wait: Wait) {
    super(holdings, trainers, wait);
    this.#history = new History(options, holdings.layout, holdings.span);
  }

  /** Each operation's result, block by block. Asking again with the same `turn` only repeats the answer. */
  operate(turn: number, operations: readonly Operation[]): number[][] {
    if (turn === this.#latest?.turn) return this.#latest.results;
    if (turn < (this.#latest?.turn ?? 0)) throw new PreconditionError("the operations are of a turn that is over");
    if (turn > (this.#latest?.turn ?? -1) + 1)
      throw new PreconditionError("the operations are of a turn that is yet to come");
    for (const { kind, vectors, scalars } of operations) {
      const takes = Object.hasOwn(OPERATIONS, kind) ? OPERATIONS[kind] : undefined;
      const isKnown = vectors.every((name) => this.#history.vectors.has(name));
      if (!isKnown || vectors.length !== takes?.vectors || scalars.length !== takes.scalars)
        throw new PreconditionError(`there is no operation ${kind} on these vectors and scalars`);
    }
    this.#latest = { turn, results: operations.map((operation) => this.#history.run(operation)) };
    if (operations.some(({ kind }) => kind === "PROPOSE")) {
      const { weights, span } = this.holdings;
      weights.view(span).set(this.#piece("trial", span, Infinity));
      weights.upload(span);
    }
    return this.#latest.results;
  }

  override async measure(): Promise<{ squares: Float32Array; tableSquares: number[] }> {
    const sum = this.sumFor();
    const { span } = this.holdings;
    if (sum.hasDense) this.#piece("trialGradient", span, Infinity).set(sum.values);
    return { squares: new Float32Array(), tableSquares: [] };
  }

  override expectFit(): void {}

  override async finishBatch(): Promise<void> {
    this.drop();
  }

  override async read(vector: string, span: Span): Promise<Float32Array> {
    return this.#piece(vector, span).slice();
  }

  override write({ vector, offset, values }: StatePiece): void {
    this.#piece(vector, { offset, size: values.length }).set(values);
  }

  #piece(name: string, { offset, size }: Span, most = PIECE_SIZE): Float32Array {
    const vector = this.#history.vectors.get(name);
    const { span } = this.holdings;
    if (vector && size <= most && offset >= span.offset && overlap({ offset, size }, span).size === size)
      return vector.subarray(offset - span.offset, offset - span.offset + size);
    throw new PreconditionError(`this shard has no piece of ${size} values at ${offset} in "${name}"`);
  }
}
