// Each loss's gradient and curvature, from the margins.

import { type Examples, MIN_ROW_CURVATURE, type Problem } from "../problem.js";

/** Turns each group's `margins` into its `gradHess`, which hold g and h for each row. Returns what `Partition.computeGradients` does. */
export function differentiate(
  { loss, groups, positiveWeight }: Problem,
  { labels, rowWeights }: Pick<Examples, "labels" | "rowWeights">,
  margins: readonly Float32Array[],
  gradHess: readonly Float32Array[],
): Float64Array {
  const sums = new Float64Array(1 + 2 * groups);
  const exponentials = new Float64Array(groups);
  for (let row = 0; row < rowWeights.length; row++) {
    let total = 0;
    if (loss === "softmax") {
      let max = -Infinity;
      for (let group = 0; group < groups; group++) max = Math.max(max, margins[group][row]);
      for (let group = 0; group < groups; group++) total += exponentials[group] = Math.exp(margins[group][row] - max);
      sums[0] += rowWeights[row] * (max + Math.log(total) - margins[labels[row]][row]);
    }
    for (let group = 0; group < groups; group++) {
      const margin = margins[group][row];
      const label = loss === "softmax" ? Number(labels[row] === group) : labels[row * groups + group];
      const weight = rowWeights[row] * (label === 1 ? positiveWeight : 1);
      let prediction = margin;
      let curvature = weight;
      if (loss === "squared") sums[0] += (weight * (margin - label) ** 2) / 2;
      else if (loss === "logistic") {
        const small = Math.exp(-Math.abs(margin));
        prediction = (margin < 0 ? small : 1) / (1 + small);
        curvature *= Math.max(prediction * (1 - prediction), MIN_ROW_CURVATURE);
        sums[0] += weight * (Math.max(margin, 0) - margin * label + Math.log(1 + small));
      } else {
        prediction = exponentials[group] / total;
        // Twice the diagonal bounds the whole Hessian, so all groups may step at once.
        curvature = Math.max(2 * prediction * (1 - prediction) * weight, MIN_ROW_CURVATURE);
      }
      sums[1 + 2 * group] += gradHess[group][2 * row] = (prediction - label) * weight;
      sums[2 + 2 * group] += gradHess[group][2 * row + 1] = curvature;
    }
  }
  return sums;
}
