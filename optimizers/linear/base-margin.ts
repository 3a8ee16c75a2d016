// The rows' total weight and the base margin, which are computed before the first round.

import { type SliceGroup, sumOverSlices } from "../slices.js";
import type { Examples, Loss, Problem } from "./problem.js";

/** The margin that predicts `score`, which for `logistic` is a probability. It rounds where XGBoost does. */
export function marginOf(loss: Loss, score: number): number {
  if (loss !== "logistic") return Math.fround(score);
  const probability = Math.fround(Math.min(Math.max(score, 1e-6), 1 - 1e-6));
  return Math.fround(-Math.log(Math.fround(Math.fround(1 / probability) - 1)));
}

/** The rows' total weight, and XGBoost's estimate of the base margin, which goes by the first group alone. */
export async function estimateBaseMargin(
  slices: readonly Examples[],
  sliceGroup: SliceGroup,
  { loss, groups }: Pick<Problem, "loss" | "groups">,
  positiveWeight: number,
): Promise<{ weight: number; base: number }> {
  // For softmax, each class's weight. Otherwise that of the rows labelled 1, and the weighted sum of the labels.
  const length = 1 + (loss === "softmax" ? groups : 2);
  const tallies = slices.map(({ labels, rowWeights }) => {
    const tally = new Float64Array(length);
    rowWeights.forEach((weight, row) => {
      tally[0] += weight;
      if (loss === "softmax") tally[1 + labels[row]] += weight;
      else {
        tally[1] += labels[row * groups] === 1 ? weight : 0;
        tally[2] += labels[row * groups] * weight;
      }
    });
    return tally;
  });
  const [weight, ...parts] = await sumOverSlices(sliceGroup, tallies, length);
  if (loss === "softmax") {
    const logs = parts.map((part) => Math.log(part / weight + 1e-6));
    return { weight, base: Math.fround(logs[0] - logs.reduce((a, b) => a + b) / groups) };
  }
  if (positiveWeight === 1) return { weight, base: marginOf(loss, parts[1] / weight) };
  // One Newton step from a margin of zero.
  const extra = (positiveWeight - 1) * parts[0];
  const total = weight + extra;
  const labelled = parts[1] + extra;
  const [gradient, curvature] = loss === "squared" ? [-labelled, total] : [total / 2 - labelled, total / 4];
  return { weight, base: Math.fround(-gradient / Math.max(curvature, 1e-6)) };
}
