// Which tokens of a label a cost scores: those of type 1 if it has types, and under `skipFirst` not a row's first.

import { type HostArray, range } from "../compute/index.js";
import { hasTypes, type InputSpec, type Sequences } from "./batch.js";
import type { CostOptions } from "./costs/index.js";

export const skipsFirst = (cost: CostOptions): boolean => "skipFirst" in cost && cost.skipFirst === true;

export const leavesTokensOut = (label: InputSpec, cost: CostOptions): boolean => hasTypes(label) || skipsFirst(cost);

/** The values of one row's tokens. */
export const rowValuesOf = ({ values, starts, width }: Sequences, row: number): HostArray =>
  values.subarray(starts[row] * width, starts[row + 1] * width);

/** For each token of a row of ids: 1 if it is scored, and otherwise 0. */
export function scoredMask(label: InputSpec, cost: CostOptions, words: HostArray): number[] {
  const mask = hasTypes(label)
    ? range(words.length / 2).map((token) => words[2 * token + 1])
    : Array.from(words, () => 1);
  return skipsFirst(cost) ? mask.fill(0, 0, 1) : mask;
}

/** The ids of a row that are scored. */
export function scoredIds(label: InputSpec, cost: CostOptions, words: HostArray): HostArray {
  if (!leavesTokensOut(label, cost)) return words;
  const width = hasTypes(label) ? 2 : 1;
  return Uint32Array.from(
    scoredMask(label, cost, words).flatMap((isScored, token) => (isScored ? words[token * width] : [])),
  );
}
