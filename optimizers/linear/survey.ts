// What is worked out from all the rows before the first round.

import { ceilDiv } from "../../compute/index.js";
import type { LinearOptions } from "../solvers.js";
import { type Examples, type Loss, type Plan } from "./problem.js";
import { type Sharing, sumOverSlices } from "../slices.js";

export interface Shape {
  readonly loss: Loss;
  readonly features: number;
  readonly groups: number;
}

/** The margin that predicts `score`, which for `logistic` is a probability. It rounds where XGBoost does. */
export function marginOf(loss: Loss, score: number): number {
  if (loss !== "logistic") return Math.fround(score);
  const probability = Math.fround(Math.min(Math.max(score, 1e-6), 1 - 1e-6));
  return Math.fround(-Math.log(Math.fround(Math.fround(1 / probability) - 1)));
}

/** The rows' total weight, and XGBoost's estimate of the base margin, which goes by the first group alone. */
export async function surveyLabels(
  slices: readonly Examples[],
  sharing: Sharing,
  { loss, groups }: Shape,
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
  const [weight, ...parts] = await sumOverSlices(sharing, tallies, length);
  if (loss === "softmax") {
    const logs = parts.map((part) => Math.log(part / weight + 1e-6));
    return { weight, base: Math.fround(logs[0] - logs.reduce((a, b) => a + b) / groups) };
  }
  if (positiveWeight === 1) return { weight, base: marginOf(loss, parts[1] / weight) };
  // One Newton step from a margin of zero.
  const extra = (positiveWeight - 1) * parts[0];
  const [total, labelled] = [weight + extra, parts[1] + extra];
  const [gradient, curvature] = loss === "squared" ? [-labelled, total] : [total / 2 - labelled, total / 4];
  return { weight, base: Math.fround(-gradient / Math.max(curvature, 1e-6)) };
}

/** A row has about this many entries in each of shotgun's blocks. More would have to be damped harder. */
const ENTRIES_IN_BLOCK = 3;
const MAX_BLOCKS = 256;

/** Blocks need only be roughly even, so they go by about this many of a slice's entries. */
const SAMPLE = 1 << 20;

/** An estimate of each feature's entries. */
function sampleSizes({ starts, entries }: Examples, features: number): Uint32Array {
  const [sizes, stride] = [new Uint32Array(features), Math.max(1, ceilDiv(entries.length / 2, SAMPLE))];
  for (let row = 0; row + 1 < starts.length; row += stride)
    for (let entry = starts[row]; entry < starts[row + 1]; entry++) sizes[entries[2 * entry]] += stride;
  return sizes;
}

export async function planFor(
  { type, selector, topK }: LinearOptions,
  slices: readonly Examples[],
  sharing: Sharing,
  features: number,
): Promise<Plan> {
  if (selector === "greedy" || selector === "thrifty")
    return { kind: selector, picks: Math.min(topK || Infinity, features - 1) };
  if (type !== "shotgun") return { kind: "ordered" };
  const [rows] = await sumOverSlices(
    sharing,
    slices.map(({ rowWeights }) => [rowWeights.length]),
    1,
  );
  const sizes = await sumOverSlices(
    sharing,
    slices.map((slice) => sampleSizes(slice, features)),
    features,
  );
  const entries = sizes.reduce((a, b) => a + b);
  const most = Math.max(ENTRIES_IN_BLOCK * rows, entries / MAX_BLOCKS);
  const edges = [0];
  for (let feature = 0, held = 0; feature < features; held += sizes[feature++]) {
    if (held + sizes[feature] <= most || feature === 0) continue;
    edges.push(feature);
    held = 0;
  }
  return { kind: "shotgun", edges: [...edges, features] };
}
