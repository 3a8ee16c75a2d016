// What each cost makes of the layers that it judges: the prediction.

import { range } from "../../compute/index.js";
import type { Network } from "../../gradientmachine/index.js";
import { activations } from "./activations.js";
import type { Builder } from "./builder.js";
import type { Weights } from "./weights.js";

type Objective = Network["objectives"][number];

/** The outputs and the result are [items, size]. */
type Prediction = (g: Builder, outputs: readonly string[], objective: Objective, weights: Weights) => string;

const asItIs: Prediction = (_, [x]) => x;
const inOwnUnits: Prediction = (g, [x], { scaling }) =>
  scaling ? g.add(g.mul(x, g.constant("float32", scaling.scale)), g.constant("float32", scaling.offset)) : x;
const softmax: Prediction = (g, [logits]) => activations.softmax(g, logits);
const bothSides = (g: Builder, logits: string): string =>
  g.concat([g.op("Sigmoid", [g.op("Neg", [logits])]), g.op("Sigmoid", [logits])], 1);

export const predictions: Partial<Record<Objective["options"]["type"], Prediction>> = {
  crossEntropy: softmax,
  ctc: softmax,
  logistic: (g, [logit]) => activations.softmax(g, g.op("Pad", [logit, [0, 1, 0, 0]])),
  multiLabel: (g, [logits]) => g.op("Sigmoid", [logits]),
  rank: (g, [left, right]) => g.op("Sigmoid", [g.sub(left, right)]),
  squaredError: inOwnUnits,
  huber: inOwnUnits,
  smoothL1: inOwnUnits,
  lambda: asItIs,

  modifiedHuber(g, [score]) {
    const second = g.op("Clip", [g.mul(g.add(score, 1), 0.5), 0, 1]);
    return g.concat([g.sub(1, second), second], 1);
  },

  nce(g, [x], { options, label, size }, weights) {
    const logits = g.linear(x, weights.get("weight"), weights.get("bias"));
    const noise = "noise" in options ? options.noise : undefined;
    const isZipf = noise ? noise === "zipf" : label.type === "ids" && label.isRanked;
    // A softmax ignores what all classes' chances share.
    const logChances = range(size).map((id) => Math.log(Math.log1p(1 / (id + 1))));
    return activations.softmax(g, isZipf ? g.add(logits, g.constant("float32", logChances)) : logits);
  },

  hsigmoid(g, [x], { size }, weights) {
    // The chances of every node's left turn, then of its right, and then a 1 for the step that a short path lacks.
    const turns = g.op("Pad", [bothSides(g, g.linear(x, weights.get("weight"), weights.get("bias"))), [0, 0, 0, 1], 1]);
    const depth = Math.floor(Math.log2(2 * size - 1));
    const turnTo = (node: number): number => (node > 1 ? (node & 1) * (size - 1) + (node >> 1) - 1 : 2 * (size - 1));
    const paths = range(size).flatMap((id) => range(depth).map((up) => turnTo((size + id) >> up)));
    return g.reduce("Prod", g.op("Gather", [turns, g.constant("int64", paths, [size, depth])], { axis: 1 }), [2]);
  },
};
