// Chooses the training rows that are held out for validation.

import { hashWords, randomKey } from "../../compute/index.js";
import type { Stretch } from "./walk.js";

/** Says whether a row of a stretch is held out. */
export type HoldOut = (stretch: Stretch) => (row: number) => boolean;

/** Takes one row at random from each run of 1 / `fraction`, so even a small or sorted file gives its fair share. */
export function holdOut(fraction: number, seed: number): HoldOut {
  const startOf = (run: number): number => Math.ceil(run / fraction);
  return ({ file, offset }) => {
    const key = randomKey(seed, "validation", file);
    return (row) => {
      const place = offset + row;
      let run = Math.floor(place * fraction);
      // Rounding may put a place at the edge of a run on either side.
      if (place < startOf(run)) run--;
      else if (place >= startOf(run + 1)) run++;
      return place === startOf(run) + (hashWords(key, run) % (startOf(run + 1) - startOf(run)));
    };
  };
}
