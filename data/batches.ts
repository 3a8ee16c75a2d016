// Cuts a pass into batches and slices, and copies a slice's rows out for the device.

import { ceilDiv, range } from "../compute/index.js";
import type { Batch } from "../gradientmachine/index.js";
import { arrayLike, chooseSequences, chooseValues, rowOrder } from "./rows.js";
import type { Rows, Sequences, Values } from "./store.js";

/** This trainer computes slices rank, rank + trainers, and so on. Accumulation multiplies a batch's rows and its slices. */
export interface Share {
  readonly rank: number;
  readonly trainers: number;
  readonly slices: number;
}

/** One trainer's part in a batch. */
export interface BatchCut {
  /** The places to pick in the trainer's dataset: the whole batch, unless the data is split. */
  readonly first: number;
  readonly end: number;
  /** The rows in the batch, over all trainers. */
  readonly batchRows: number;
  /** Each is the picked rows `from` to `to` − 1, and starts at row `firstRow` of the whole batch. */
  readonly slices: readonly { slice: number; from: number; to: number; firstRow: number }[];
}

export interface PassPlan {
  /** The rows in a pass, over all trainers. */
  readonly rows: number;
  readonly batches: number;
  /** The most rows in a slice. */
  readonly capacity: number;
  /** Whether other trainers hold rows of a batch that this one does not. */
  readonly isSplit: boolean;
  cut(batch: number): BatchCut;
}

export const sliceCapacity = (rows: number, batchSize: number, slices: number): number =>
  ceilDiv(Math.min(batchSize, rows), slices);

/** For trainers that all hold the same `rows`. Slices differ in size by at most one, and slice 0 is never empty. */
export function sharedPlan(rows: number, batchSize: number, { rank, trainers, slices }: Share): PassPlan {
  const own = range(slices).filter((slice) => slice % trainers === rank);
  return {
    rows,
    batches: ceilDiv(rows, batchSize),
    capacity: sliceCapacity(rows, batchSize, slices),
    isSplit: false,
    cut(batch) {
      const first = batch * batchSize;
      const batchRows = Math.min(batchSize, rows - first);
      const edge = (slice: number): number => ceilDiv(slice * batchRows, slices);
      const cuts = own.map((slice) => ({ slice, from: edge(slice), to: edge(slice + 1), firstRow: edge(slice) }));
      return { first, end: first + batchRows, batchRows, slices: cuts };
    },
  };
}

/**
 * For trainers that each hold their own rows, `counts` by rank. All the rows are dealt to the batches like cards, one
 * trainer's after another's, so every batch and every trainer's part of it is within a row of its even share.
 */
export function splitPlan(counts: readonly number[], batchSize: number, { rank, trainers, slices }: Share): PassPlan {
  const parts = slices / trainers;
  const rowsBefore = (trainer: number): number => counts.slice(0, trainer).reduce((a, b) => a + b, 0);
  const [start, stop, rows] = [rank, rank + 1, counts.length].map(rowsBefore);
  const batches = ceilDiv(rows, batchSize);
  /** How many of the first `dealt` rows go to batches before `batch`. */
  const before = (batch: number, dealt: number): number =>
    Math.floor(dealt / batches) * batch + Math.min(dealt % batches, batch);
  return {
    rows,
    batches,
    capacity: ceilDiv(Math.max(...counts), batches * parts),
    isSplit: true,
    cut(batch) {
      const [first, end] = [batch, batch + 1].map((edge) => before(edge, stop) - before(edge, start));
      const [firstRow, batchRows] = [start, rows].map((dealt) => before(batch + 1, dealt) - before(batch, dealt));
      const edge = (part: number): number => ceilDiv(part * (end - first), parts);
      const cuts = range(parts).map((part) => ({
        slice: rank + part * trainers,
        from: edge(part),
        to: edge(part + 1),
        firstRow: firstRow + edge(part),
      }));
      return { first, end, batchRows, slices: cuts };
    },
  };
}

/** Copies chosen rows into arrays with room for `capacity`, which it uses again for each batch. */
export class BatchBuffer {
  readonly #arrays: Record<string, Values> = {};

  constructor(readonly capacity: number) {}

  fill(source: Rows, rows: Uint32Array): Batch {
    const values: Record<string, Values | Sequences> = {};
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

  /** As `inOrder`, for a dataset's `pieces()`. */
  async *through(pieces: AsyncIterable<Rows>): AsyncGenerator<Batch> {
    for await (const piece of pieces) yield* this.inOrder(piece);
  }

  #choose(name: string, from: Values, width: number, rows: Uint32Array): Values {
    const to = (this.#arrays[name] ??= arrayLike(from, this.capacity * width));
    return chooseValues(from, width, rows, to).fill(0, rows.length * width);
  }
}
