// Copies a slice's rows out for the device.

import type { Batch } from "../gradientmachine/index.js";
import { gatherSequences, gatherValues, rowOrder, zerosLike } from "./rows.js";
import type { Rows, Sequences, Values } from "./store.js";

/** Copies chosen rows into arrays of `capacity` rows, which it reuses for each batch. */
export class BatchBuffer {
  readonly #arrays: Record<string, Values> = {};

  constructor(readonly capacity: number) {}

  fill(source: Rows, rows: Uint32Array): Batch {
    const values: Record<string, Values | Sequences> = {};
    for (const [name, from] of Object.entries(source.values)) {
      values[name] =
        "starts" in from ? gatherSequences(from, rows) : this.#gather(name, from, from.length / source.count, rows);
    }
    return { values, rows: rows.length };
  }

  /** All of `source` in order. Each batch is valid until the next is asked for. */
  *inOrder(source: Rows): Generator<Batch> {
    const order = rowOrder(source.count);
    for (let first = 0; first < source.count; first += this.capacity)
      yield this.fill(source, order.subarray(first, first + this.capacity));
  }

  /** The batches of a dataset's `pieces()`, in order. */
  async *through(pieces: AsyncIterable<Rows>): AsyncGenerator<Batch> {
    for await (const piece of pieces) yield* this.inOrder(piece);
  }

  #gather(name: string, from: Values, width: number, rows: Uint32Array): Values {
    const to = (this.#arrays[name] ??= zerosLike(from, this.capacity * width));
    return gatherValues(from, width, rows, to).fill(0, rows.length * width);
  }
}
