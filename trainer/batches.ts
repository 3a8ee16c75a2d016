// Cuts rows into batches and slices. The order of rows depends only on the seed and the pass.

import { ceilDiv, type HostArray, type Random } from "../compute/index.js";
import type { Batch, Sequences } from "../gradientmachine/index.js";
import type { Rows } from "./data/index.js";

/** Copies chosen rows into arrays with room for `capacity`, which it uses again for each batch. */
export class BatchBuffer {
  readonly #arrays: Record<string, HostArray> = {};

  constructor(private readonly capacity: number) {}

  fill(source: Rows, rows: Uint32Array): Batch {
    const values: Record<string, HostArray | Sequences> = {};
    for (const [name, from] of Object.entries(source.values)) {
      values[name] =
        "starts" in from ? chooseSequences(from, rows) : this.#choose(name, from, from.length / source.count, rows);
    }
    return { values, rows: rows.length };
  }

  /** All of `source` in order. Each batch is good until the next is asked for. */
  *inOrder(source: Rows): Generator<Batch> {
    const order = rowOrder(source.count);
    for (let first = 0; first < source.count; first += this.capacity)
      yield this.fill(source, order.subarray(first, first + this.capacity));
  }

  #choose(name: string, from: HostArray, width: number, rows: Uint32Array): HostArray {
    const to = (this.#arrays[name] ??= new (from.constructor as new (length: number) => HostArray)(
      this.capacity * width,
    ));
    if (width === 1) rows.forEach((row, i) => (to[i] = from[row]));
    else rows.forEach((row, i) => to.set(from.subarray(row * width, (row + 1) * width), i * width));
    return to.fill(0, rows.length * width);
  }
}

function chooseSequences(from: Sequences, rows: Uint32Array): Sequences {
  const starts = new Uint32Array(rows.length + 1);
  rows.forEach((row, i) => (starts[i + 1] = starts[i] + from.starts[row + 1] - from.starts[row]));
  const { width } = from;
  const values = new (from.values.constructor as new (length: number) => HostArray)(starts[rows.length] * width);
  rows.forEach((row, i) =>
    values.set(from.values.subarray(from.starts[row] * width, from.starts[row + 1] * width), starts[i] * width),
  );
  return { values, starts, width };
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
