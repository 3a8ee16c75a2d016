// Finds an image whose pixels are a table's columns, row after row and then channel after channel.

import { range } from "../../compute/index.js";
import { adjacentRuns, type Field } from "./fields.js";
import { correlation } from "./statistics.js";

export interface ImageColumns {
  readonly fields: readonly Field[];
  /** [channels, height, width] */
  readonly shape: readonly number[];
  readonly brightest: number;
}

const MIN_SIDE = 8;

/** A corner may be blank in every image. */
const mayBePixel = ({ kind, profile }: Field): boolean =>
  (kind === "number" || kind === "constant") &&
  profile.missing + profile.nonNumeric.total === 0 &&
  profile.min >= 0 &&
  profile.max <= 255;

/** A run of neighbouring `fields` that makes a square in grey or in three colours, in which pixels are like those above. */
export function findImage(fields: readonly Field[]): ImageColumns | undefined {
  for (const run of adjacentRuns(fields.filter(mayBePixel))) {
    for (const channels of [1, 3]) {
      const side = Math.sqrt(run.length / channels);
      if (!Number.isInteger(side) || side < MIN_SIDE) continue;
      // In a spectrum or a series, columns grow less alike with their distance. In an image, a row later they are near again.
      if (autocorrelation(run, side) < Math.max(0.2, autocorrelation(run, side >> 1) + 0.15)) continue;
      const brightest = run.reduce((max, { profile }) => Math.max(max, profile.max), 0);
      return { fields: run, shape: [channels, side, side], brightest };
    }
  }
  return undefined;
}

/** The mean correlation of columns that lie `lag` apart, of those that vary. */
function autocorrelation(run: readonly Field[], lag: number): number {
  const pairs = range(run.length - lag).filter((at) => run[at].kind === "number" && run[at + lag].kind === "number");
  return pairs.reduce((sum, at) => sum + correlation(run[at].numbers, run[at + lag].numbers), 0) / (pairs.length || 1);
}
