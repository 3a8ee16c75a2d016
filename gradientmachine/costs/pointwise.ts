// Costs that score each row, or each token, by itself.

import { z } from "zod";
import * as t from "../../compute/index.js";
import { classWeights, type CostContext, type CostOutput, defineCost } from "./cost.js";
import { fromLogits, logisticLoss, pick, softLogisticLoss } from "./losses.js";

export const crossEntropy = defineCost({
  type: "crossEntropy",
  description: "−log softmax(output)[label], of a logit for each class. With a [mask](data.md#mask), for each pixel.",
  label: "class",
  takesMasks: true,
  applies: "softmax",
  options: {
    classWeights,
    labelSmoothing: z
      .number()
      .min(0)
      .lt(1)
      .optional()
      .describe("The share of the label's probability that is spread evenly over all classes."),
    skipFirst: z
      .boolean()
      .optional()
      .describe("Leaves each sequence's first token unscored, as transformers does for a language model."),
  },
  build([logits], cost, options) {
    const { labelSmoothing } = options;
    cost.expectSize(cost.size);
    const plain = fromLogits(logits);
    if (!labelSmoothing) return plain;
    if (options.classWeights) cost.refuse("labelSmoothing", "expected this or `classWeights`, not both");
    const margin = (label: t.Tensor): t.Tensor => t.sub(pick(logits, label), t.mean(logits, [1]));
    return { ...plain, loss: (label) => t.add(plain.loss(label), t.mul(margin(label.tensor), labelSmoothing)) };
  },
});

export const logistic = defineCost({
  type: "logistic",
  description: "Cross entropy of two classes, from one logit, which is the second's.",
  label: "class",
  takesMasks: true,
  applies: "sigmoid",
  options: {
    classWeights,
    negativesKept: z
      .number()
      .gt(0)
      .max(1)
      .optional()
      .describe(
        "The share of the first class's rows that the training files kept. Outside training, its logarithm is added " +
          "to the logit, which calibrates predictions for all the rows.",
      ),
  },
  build([output], cost, { negativesKept }) {
    cost.expectLabelSize(2);
    cost.expectSize(1);
    const logit = negativesKept && !cost.training ? t.add(output, Math.log(negativesKept)) : output;
    return { ...fromLogits(t.pad(logit, 1, 1, 0)), loss: (label) => logisticLoss(logit, label.tensor) };
  },
});

export const modifiedHuber = defineCost({
  type: "modifiedHuber",
  description: "For two classes, with a = ±output: −4a below −1, (1 − a)² below 1, else 0 (Zhang, 2004).",
  label: "class",
  takesMasks: true,
  options: { classWeights },
  build([score], cost) {
    cost.expectLabelSize(2);
    cost.expectSize(1);
    const second = t.min(t.max(t.mul(t.add(score, 1), 0.5), 0), 1);
    return {
      score,
      output: t.concatenate([t.sub(1, second), second], 1),
      choice: t.less(0, score),
      loss(label) {
        const margin = t.where(label.tensor, score, t.neg(score));
        return t.where(t.less(margin, -1), t.mul(margin, -4), t.square(t.relu(t.sub(1, t.max(margin, -1)))));
      },
    };
  },
});

export const multiLabel = defineCost({
  type: "multiLabel",
  description: "The mean over labels of binary cross entropy, from a logit for each. A label is 0, 1 or in between.",
  label: "dense",
  labelsUpTo: 1,
  applies: "sigmoid",
  options: {},
  build([logits], cost) {
    cost.expectSize(cost.size);
    const loss: CostOutput["loss"] = (label) => t.mean(softLogisticLoss(logits, label.tensor), [1]);
    return { loss, output: t.sigmoid(logits), binaryLogits: logits, score: cost.size === 1 ? logits : undefined };
  },
});

/** The mean over the label's values of a `penalty` on each error. */
function regression(output: t.Tensor, cost: CostContext, penalty: (error: t.Tensor) => t.Tensor): CostOutput {
  cost.expectSize(cost.size);
  const loss: CostOutput["loss"] = (label) => t.mean(penalty(t.sub(output, label.tensor)), [1]);
  return { loss, output, estimates: output, score: cost.size === 1 ? output : undefined };
}

function huberPenalty(error: t.Tensor, delta: number): t.Tensor {
  const near = t.min(t.abs(error), delta);
  return t.mul(near, t.sub(t.abs(error), t.mul(near, 0.5)));
}

export const squaredError = defineCost({
  type: "squaredError",
  description: "The mean of the squared errors.",
  label: "dense",
  regresses: () => true,
  options: {},
  build: ([output], cost) => regression(output, cost, t.square),
});

export const huber = defineCost({
  type: "huber",
  description: "The mean of e²/2 for errors e within `delta`, and of delta·(abs(e) − delta/2) for the rest.",
  label: "dense",
  regresses: () => true,
  options: { delta: z.number().positive().default(1) },
  build: ([output], cost, { delta }) => regression(output, cost, (error) => huberPenalty(error, delta)),
});

export const smoothL1 = defineCost({
  type: "smoothL1",
  description: "`huber` with a delta of `beta`, divided by `beta`. With 0, the mean absolute error.",
  label: "dense",
  regresses: () => true,
  options: { beta: z.number().min(0).default(1) },
  build: ([output], cost, { beta }) =>
    regression(output, cost, (error) => (beta > 0 ? t.div(huberPenalty(error, beta), beta) : t.abs(error))),
});
