// Copies between a variable and a table's rows, which lie outside the device's memory. Nearly every row misses the
// caches, so the time is latency, and threads divide it.

import type { RowCopy } from "../device.js";

/** The rows in a task. */
export const ROWS_IN_TASK = 1024;

/** Rows are asked for this many at a time before any is copied, so that their cache misses overlap. */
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
