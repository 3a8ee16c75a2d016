// Chooses the training rows that are held out for validation.

import { hashWords, randomKey } from "../compute/index.js";
import type { DataOptions } from "./formats/index.js";
import type { BoundChunk } from "./read.js";

/** A row in the `gap` shares tokens with one that is held out, and so is in neither split. */
export type RowSplit = "train" | "validation" | "gap";

/** Assigns each row of a chunk to its split. */
export type HoldOut = (bound: BoundChunk) => (row: number) => RowSplit;

/** How many rows apart two rows must be to share nothing. Only windows that overlap need more than 1. */
export function rowSpanOf(data: DataOptions): number {
  return data.format === "text" && data.window && data.stride ? Math.ceil(data.window / data.stride) : 1;
}

/**
 * Of the rows that are `span` apart, takes one at random from each run of 1 / `fraction`, so even a small or sorted file
 * gives its fair share.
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
