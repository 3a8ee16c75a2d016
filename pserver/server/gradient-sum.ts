// The gradient of one step on one server. Its slices are added in order, whatever the order in which they arrive.

import { type Offload, PreconditionError } from "../../rpc/index.js";
import { type ArrayPool, asBytes, Deferred, type Span } from "../../util/index.js";
import { alignedPieces, ALL_PIECES, type Fragment, isInFragment } from "../pieces.js";
import type { TableGradients } from "../table-gradients.js";
import { decoding, widthOfWire, type WireType } from "../wire.js";

/** The most bytes that are buffered of slices that arrive out of order. Past it, their senders wait. */
const MAX_OUT_OF_ORDER_BYTES = 1 << 25;

export interface GradientPiece {
  readonly slice: number;
  readonly offset: number;
  /** Encoded as on the wire. */
  readonly values: Uint8Array;
  readonly offload: Offload;
  /** Gets the time for which the piece was held back for an earlier slice. */
  readonly onWaited?: (ms: number) => void;
}

/** One piece of the gradient, which has the slices before `next`. */
interface PartialSum {
  readonly sum: Float32Array;
  next: number;
  /** The slices that are ready to be added. */
  readonly waiting: Map<number, Uint8Array>;
  advanced?: Deferred<void>;
}

export class GradientSum {
  /** The pieces that the step is of. */
  fragment: Fragment = ALL_PIECES;
  readonly #pieces = new Map<number, PartialSum>();
  /** By the names of the pieces that have come. */
  readonly #intakes = new Map<string, Promise<void>>();
  #outOfOrderBytes = 0;
  #hasDense = false;

  /** The sum is made in `values` and `tables`, whatever they held. `waitFor` waits, with a timeout, for a missing slice. */
  constructor(
    readonly values: Float32Array,
    readonly tables: TableGradients,
    private readonly plan: { span: Span; slices: number; wire: WireType; pool: ArrayPool },
    private readonly waitFor: (work: Promise<void>, slice: number) => Promise<void>,
  ) {
    tables.clear();
    for (const { offset, size } of alignedPieces(plan.span)) {
      const start = offset - plan.span.offset;
      this.#pieces.set(offset, {
        sum: values.subarray(start, start + size),
        next: 0,
        waiting: new Map(),
      });
    }
  }

  /** Whether there is a dense gradient, if only an empty fragment. Refuses if there is only part of one. */
  get hasDense(): boolean {
    this.expectWhole();
    return (
      this.#hasDense ||
      (this.fragment.count > 1 && ![...this.#pieces.keys()].some((offset) => isInFragment(offset, this.fragment)))
    );
  }

  /** Resolves when no other thread is writing to the sum. */
  get idle(): Promise<unknown> {
    return Promise.allSettled(this.#intakes.values());
  }

  /** Takes in the piece of this name. A repeat does nothing, and resolves with the first. */
  once(name: string, takeIn: () => Promise<void>): Promise<void> {
    if (!this.#intakes.has(name)) this.#intakes.set(name, takeIn());
    return this.#intakes.get(name)!;
  }

  expectWhole(fragment = this.fragment): void {
    const isMissing = ([offset, { next }]: [number, PartialSum]): boolean =>
      next < this.plan.slices && isInFragment(offset, fragment);
    if (this.#hasDense && [...this.#pieces].some(isMissing))
      throw new PreconditionError("the batch cannot be finished with a slice's gradient missing");
  }

  /** Resolves when the piece at `offset` has all its slices. */
  async whenSummed(offset: number): Promise<void> {
    const partial = this.#pieces.get(offset)!;
    while (partial.next < this.plan.slices) await (partial.advanced ??= new Deferred()).promise;
  }

  async add(piece: GradientPiece): Promise<void> {
    const { slice, offset, values, onWaited } = piece;
    const partial = this.#pieces.get(offset);
    const { slices, wire } = this.plan;
    if (slice >= slices || partial?.sum.length !== values.length / widthOfWire(wire))
      throw new PreconditionError(`slice ${slice} has no piece of ${values.length} bytes at ${offset} in this shard`);
    this.#hasDense = true;
    while (slice > partial.next && this.#outOfOrderBytes + values.length > MAX_OUT_OF_ORDER_BYTES) {
      const startMs = performance.now();
      await this.waitFor((partial.advanced ??= new Deferred()).promise, partial.next);
      onWaited?.(performance.now() - startMs);
    }
    await this.once(`dense ${slice} ${offset}`, () => this.#addInOrder(partial, piece));
  }

  /** Keeps a copy of a slice that is early. The call that has the next slice adds it, and all that wait behind it. */
  async #addInOrder(partial: PartialSum, { slice, values, offload }: GradientPiece): Promise<void> {
    const { wire, pool } = this.plan;
    const held = slice === partial.next ? values : asBytes(pool.take(Uint32Array, values.length / 4));
    this.#outOfOrderBytes += values.length;
    if (held !== values) await offload({ operation: "copy", from: values, into: held });
    partial.waiting.set(slice, held);
    for (let next; (next = partial.waiting.get(partial.next));) {
      partial.waiting.delete(partial.next);
      await offload(decoding(wire, next, partial.sum, partial.next === 0 ? "set" : "add"));
      if (next !== values) pool.give(next);
      this.#outOfOrderBytes -= next.length;
      partial.next++;
      partial.advanced?.resolve();
      partial.advanced = undefined;
    }
  }
}
