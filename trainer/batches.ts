// Cuts rows into batches and slices. The order of rows depends only on the seed and the pass.

import { ceilDiv, type HostArray, type Random } from "../compute/index.js";
import type { Batch } from "../gradientmachine/index.js";
import type { Rows } from "./data/index.js";

/** Copies chosen rows into arrays with room for `capacity`, which it uses again for each batch. */
export class BatchBuffer {
  readonly #values: Record<string, HostArray> = {};

  constructor(private readonly capacity: number) {}

  fill(source: Rows, rows: ArrayLike<number>): Batch {
    for (const [name, from] of Object.entries(source.values)) {
      const width = from.length / source.count;
      const to = (this.#values[name] ??= new (from.constructor as new (length: number) => HostArray)(
        this.capacity * width,
      ));
      if (width === 1) for (let i = 0; i < rows.length; i++) to[i] = from[rows[i]];
      else
        for (let i = 0; i < rows.length; i++) to.set(from.subarray(rows[i] * width, (rows[i] + 1) * width), i * width);
      to.fill(0, rows.length * width);
    }
    return { values: this.#values, rows: rows.length };
  }

  /** All of `source` in order. Each batch is good until the next is asked for. */
  *inOrder(source: Rows): Generator<Batch> {
    const order = rowOrder(source.count);
    for (let first = 0; first < source.count; first += this.capacity)
      yield this.fill(source, order.subarray(first, first + this.capacity));
  }
}

/** The numbers below `count`: in order, or shuffled by `random`. */
export function rowOrder(count: number, random?: Random): Uint32Array {
  const order = new Uint32Array(count);
  for (let i = 0; i < count; i++) {
    const j = random ? random.below(i + 1) : i;
    order[i] = order[j];
    order[j] = i;
  }
  return order;
}

/** Where a slice starts in a batch of `rows`. Sizes differ by at most one, and slice 0 is never empty. */
export function sliceStart(slice: number, slices: number, rows: number): number {
  return ceilDiv(slice * rows, slices);
}
