// What each of a row's features adds to a linear model's margins.

import { type FileSet, readRows, type Rows, type Sequences, type Values } from "../../data/index.js";
import { allFinite, asFloats } from "../../util/index.js";
import { notFiniteError } from "../predictor.js";
import type { FeatureRange, LinearModel } from "./model.js";

export interface Contributions {
  /** The features that the row has, by their numbers in the model. */
  readonly features: readonly number[];
  /** For each output, x·w for each of `features`, and last the bias and the base together. */
  readonly values: readonly Float32Array[];
  /** The text of the columns that were asked for. */
  readonly kept: readonly string[];
}

/** Yields each row's contributions, in order. After the last, `omissions` gains notes on the values that were ignored. */
export async function* computeContributions(
  model: LinearModel,
  files: FileSet,
  { keep, omissions }: { keep?: readonly string[]; omissions?: string[] },
): AsyncGenerator<Contributions> {
  const { job, encoding, ranges, weights, bias, base } = model;
  const inputs = [...new Set(ranges.map(({ input }) => input))];
  let done = 0;
  for await (const rows of readRows(job, encoding, files, { inputs, keep, omissions, isForPrediction: true })) {
    for (let row = 0; row < rows.count; row++) {
      const features: number[] = [];
      const numbers: number[] = [];
      for (const range of ranges) collect(rows, row, range, features, numbers);
      const values = Array.from(bias, (own, output) => {
        const parts = new Float32Array(features.length + 1).fill(own + base, -1);
        features.forEach((feature, i) => (parts[i] = numbers[i] * weights[output * model.features + feature]));
        return parts;
      });
      if (!values.every(allFinite)) throw notFiniteError(files, `a contribution for row ${done + row + 1}`);
      yield { features, values, kept: rows.kept[row] };
    }
    done += rows.count;
  }
}

/** Adds the row's features that are not 0, with their numbers as the file had them. */
function collect({ values }: Rows, row: number, range: FeatureRange, features: number[], numbers: number[]): void {
  const { input, first, size, mean, scale } = range;
  const add = (feature: number, number: number): void => {
    if (number === 0) return;
    features.push(first + feature);
    numbers.push(number);
  };
  if ("starts" in values[input]) {
    const { starts, values: words } = values[input] as Sequences;
    const floats = asFloats(words);
    for (let at = 2 * starts[row]; at < 2 * starts[row + 1]; at += 2) add(words[at], floats[at + 1]);
    return;
  }
  // A row is standardized as it is read, but divided only on the device.
  (values[input] as Values).subarray(row * size, (row + 1) * size).forEach((value, j) => {
    if (!mean) add(j, value);
    else if (value !== Math.fround(-mean[j] / scale(j))) add(j, value * scale(j) + mean[j]);
  });
}
