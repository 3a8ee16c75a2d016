// Copies between a variable and a table's rows, which lie outside the device's memory. Nearly every row misses the
// caches, so the time is latency, and threads divide it.

/** A copy between the rows of `values` and the rows of `pages` that `slots` names. Other slots are skipped. */
export interface RowCopy {
  /** The pages hold `count` slots from `first` on, 2 ** `pageBits` in each. */
  readonly pages: readonly Uint32Array[];
  readonly pageBits: number;
  readonly first: number;
  readonly count: number;
  /** The words in a row. */
  readonly width: number;
  /** Both are from `hostView`. */
  readonly slots: Uint32Array;
  readonly values: Uint32Array;
  /** Whether the copy is to the pages. If so, no slot may come twice. */
  readonly writes: boolean;
}

export const ROWS_IN_TASK = 1024;

/** Rows are prefetched this many at a time before any is copied, so that their cache misses overlap. */
const AHEAD = 32;

/** One task of a copy of `length` slots. It returns what it has read ahead only so that the compiler keeps those reads. */
export function copyRows(copy: RowCopy, length: number, task: number): number {
  const { pages, pageBits, first, count, width, slots, values, writes } = copy;
  const last = Math.min(length, (task + 1) * ROWS_IN_TASK);
  const inPage = 2 ** pageBits - 1;
  let seen = 0;
  for (let start = task * ROWS_IN_TASK; start < last; start += AHEAD) {
    const end = Math.min(start + AHEAD, last);
    for (let i = start; i < end; i++) {
      const row = slots[i] - first;
      if (row < 0 || row >= count) continue;
      const page = pages[row >>> pageBits];
      const at = (row & inPage) * width;
      seen |= page[at] | page[at + width - 1];
    }
    for (let i = start; i < end; i++) {
      const row = slots[i] - first;
      if (row < 0 || row >= count) continue;
      const page = pages[row >>> pageBits];
      const at = (row & inPage) * width;
      const place = i * width;
      if (writes) for (let j = 0; j < width; j++) page[at + j] = values[place + j];
      else for (let j = 0; j < width; j++) values[place + j] = page[at + j];
    }
  }
  return seen;
}
