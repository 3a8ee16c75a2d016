// Finds a picture whose pixels are a table's columns, row after row and then channel after channel.

import { range } from "../../compute/index.js";
import type { Field } from "./fields.js";
import { correlation } from "./statistics.js";

export interface Picture {
  readonly fields: readonly Field[];
  /** [channels, height, width] */
  readonly shape: readonly number[];
  readonly brightest: number;
}

const LEAST_SIDE = 8;

/** A corner may be blank in every picture. */
const mayBePixel = ({ kind, census }: Field): boolean =>
  (kind === "number" || kind === "constant") &&
  census.missing + census.oddities.total === 0 &&
  census.least >= 0 &&
  census.most <= 255;

/** A run of neighbouring `fields` that makes a square in grey or in three colours, in which pixels are like those above. */
export function pictureIn(fields: readonly Field[]): Picture | undefined {
  const runs: Field[][] = [];
  for (const field of fields.filter(mayBePixel)) {
    if (runs.at(-1)?.at(-1)?.position !== field.position - 1) runs.push([]);
    runs.at(-1)!.push(field);
  }
  for (const run of runs) {
    for (const channels of [1, 3]) {
      const side = Math.sqrt(run.length / channels);
      if (!Number.isInteger(side) || side < LEAST_SIDE) continue;
      // In a spectrum or a series, columns grow less alike with their distance. In a picture, a row later they are near again.
      if (likeness(run, side) < Math.max(0.2, likeness(run, side >> 1) + 0.15)) continue;
      const brightest = run.reduce((most, { census }) => Math.max(most, census.most), 0);
      return { fields: run, shape: [channels, side, side], brightest };
    }
  }
  return undefined;
}

/** The mean correlation of columns that lie `lag` apart, of those that vary. */
function likeness(run: readonly Field[], lag: number): number {
  const pairs = range(run.length - lag).filter((at) => run[at].kind === "number" && run[at + lag].kind === "number");
  return pairs.reduce((sum, at) => sum + correlation(run[at].numbers, run[at + lag].numbers), 0) / (pairs.length || 1);
}
