// Chooses the training rows that are held out for validation.

import { hashWords, randomKey } from "../compute/index.js";
import { UsageError } from "../files/index.js";
import { appendTo } from "../util/index.js";
import { keyTextOf } from "./cells/cell.js";
import { ColumnFinder } from "./cells/columns.js";
import { TimeColumn } from "./cells/time-column.js";
import { type LastRows, windowOf } from "./formats/fields.js";
import { type DataOptions, type Files, readChunks, type ReadOptions } from "./formats/index.js";
import { seriesKeyIn } from "./formats/windows.js";
import type { BoundChunk } from "./read.js";

/** A row in the `gap` shares tokens or labels with one that is held out, and so is in neither split. */
export type RowSplit = "train" | "validation" | "gap";

/** Assigns each row of a chunk to its split. */
export type HoldOut = (bound: BoundChunk) => (row: number) => RowSplit;

/** How many rows apart two rows must be to share nothing. Only windows that overlap need more than 1. */
export function rowSpanOf(data: DataOptions): number {
  return data.format === "text" && data.window && data.stride ? Math.ceil(data.window / data.stride) : 1;
}

/**
 * A stratified sample: one row at random from each run of 1 / `fraction` candidates, so that even a small or sorted file
 * gives its share. Every `span`th row is a candidate.
 */
export function holdOut(fraction: number, seed: number, span: number): HoldOut {
  const startOf = (run: number): number => Math.ceil(run / fraction);
  return ({ place: { index: file, offset } }) => {
    const key = randomKey(seed, "validation", file);
    const isHeld = (place: number): boolean => {
      let run = Math.floor(place * fraction);
      // Rounding may put a place at the edge of a run on either side.
      if (place < startOf(run)) run--;
      else if (place >= startOf(run + 1)) run++;
      return place === startOf(run) + (hashWords(key, run) % (startOf(run + 1) - startOf(run)));
    };
    return (row) => {
      const place = (offset + row) / span;
      if (Number.isInteger(place)) return isHeld(place) ? "validation" : "train";
      return isHeld(Math.floor(place)) || isHeld(Math.ceil(place)) ? "gap" : "train";
    };
  };
}

const SPLITS: readonly RowSplit[] = ["train", "validation", "gap"];
const [TRAIN, VALIDATION, GAP] = SPLITS.keys();

/**
 * Holds out the last rows, of all or of each group. A group keeps at least one row for training. Without groups, rows
 * of the same time are never parted. Reads the files once.
 */
export async function holdOutLast(options: LastRows, files: readonly Files[], data: ReadOptions): Promise<HoldOut> {
  const window = windowOf(data);
  const { last, by = window?.by, per } = options;
  /** A row shares tokens or labels with this many before and after it, in its series. */
  const overlap = (window?.horizon ?? rowSpanOf(data)) - 1;
  const column = new TimeColumn("data.validation.by");
  const groups = new Map<string, number[]>();
  const series = new Map<string, number[]>();
  const firstRows: number[] = [];
  let count = 0;
  for (const [index, file] of files.entries()) {
    firstRows.push(count);
    for await (const chunk of readChunks(
      file,
      data,
      [by, per].filter((key) => key !== undefined),
    )) {
      if (chunk.rows.length === 0) continue;
      const finder = new ColumnFinder(chunk.table);
      if (by !== undefined) column.add(chunk, finder.find(by));
      const position = per === undefined ? undefined : finder.find(per);
      const seriesOf = seriesKeyIn(chunk.table, window);
      for (const row of chunk.rows) {
        appendTo(groups, position === undefined ? "" : keyTextOf(row[position]), count);
        if (overlap > 0) appendTo(series, `${index} ${seriesOf(row)}`, count);
        count++;
      }
    }
  }

  const times = by === undefined ? undefined : column.finish();
  const splits = new Uint8Array(count);
  for (const rows of groups.values()) {
    if (times) rows.sort((a, b) => times[a] - times[b]);
    let first = Math.max(1, rows.length - (last < 1 ? Math.max(1, Math.round(last * rows.length)) : last));
    if (times && per === undefined) while (first > 0 && times[rows[first - 1]] === times[rows[first]]) first--;
    for (const row of rows.slice(first)) splits[row] = VALIDATION;
  }
  for (const rows of series.values()) {
    for (const order of [rows, rows.toReversed()]) {
      let distance = Infinity;
      for (const row of order) {
        distance = splits[row] === VALIDATION ? 0 : distance + 1;
        if (distance > 0 && distance <= overlap) splits[row] = GAP;
      }
    }
  }
  if (count > 0 && !splits.includes(TRAIN))
    throw new UsageError("data.validation: no row is left for training before the last ones");
  return ({ place }) =>
    (row) =>
      SPLITS[splits[firstRows[place.index] + place.offset + row]];
}
