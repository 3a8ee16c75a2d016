// Layers for rows of any shape.

import { z } from "zod";
import * as t from "../../compute/index.js";
import { describeRow, flattenRows, perRow } from "../rows.js";
import { count, defineLayer, filledWith, scaledUniform } from "./layer.js";

export const fc = defineLayer({
  type: "fc",
  description: "Fully connected: x·Wᵀ + b, on each row flattened.",
  options: { size: count.describe("The number of outputs."), bias: z.boolean().default(true) },
  build([input], { size, bias }, layer) {
    const x = flattenRows(input);
    const start = scaledUniform(x.shape[1]);
    const y = t.inner(x, layer.parameter("weight", [size, x.shape[1]], start));
    return bias ? t.add(y, layer.parameter("bias", [size], start)) : y;
  },
});

export const add = defineLayer({
  type: "add",
  description: "The sum of inputs of one shape.",
  options: {},
  takes: "several",
  build(inputs, _, layer) {
    const shapes = inputs.map(describeRow);
    if (new Set(shapes).size > 1) layer.refuse("input", `expected inputs of one shape, found ${shapes.join(" and ")}`);
    return inputs.reduce((a, b) => t.add(a, b));
  },
});

export const concat = defineLayer({
  type: "concat",
  description: "Each input's row flattened, one after another.",
  options: {},
  takes: "several",
  build: (inputs) => t.concatenate(inputs.map(flattenRows), 1),
});

export const dropout = defineLayer({
  type: "dropout",
  description: "In training, zeroes each value with probability `rate` and scales up the rest.",
  options: { rate: z.number().min(0).lt(1).default(0.5) },
  build: ([x], { rate }, layer) =>
    layer.training ? t.where(t.less(layer.noise(x.shape), rate), 0, t.mul(x, 1 / (1 - rate))) : x,
});

export const batchNorm = defineLayer({
  type: "batchNorm",
  description: "Normalises each feature or channel: by the batch in training, and by running averages otherwise.",
  options: { momentum: z.number().min(0).max(1).default(0.1), epsilon: z.number().positive().default(1e-5) },
  build([x], { momentum, epsilon }, layer) {
    const shape = x.shape.slice(-1);
    if (layer.training && x.size === shape[0] && !layer.sequence) {
      layer.refuse(
        "type",
        "batchNorm needs more than one row in a slice; raise train.batchSize, or use fewer trainers",
      );
    }
    const present = perRow(layer.present, x);
    const samples = t.mul(layer.count, t.product(x.shape.slice(1, -1)));
    const average = (values: t.Tensor): t.Tensor =>
      t.div(t.reshape(t.sum(t.where(present, values, 0), t.range(x.shape.length - 1)), shape), t.max(samples, 1));
    const batchMean = average(x);
    const batchVariance = average(t.square(t.sub(x, batchMean)));
    const unbiased = t.mul(batchVariance, t.div(samples, t.max(t.sub(samples, 1), 1)));

    const towards = (value: t.Tensor) => (old: t.Tensor) =>
      // One value, as a short last batch may have, says nothing of the variance.
      t.where(t.less(samples, 2), old, t.add(t.mul(old, 1 - momentum), t.mul(value, momentum)));
    const runningMean = layer.statistic("running_mean", shape, filledWith(0), towards(batchMean));
    const runningVariance = layer.statistic("running_var", shape, filledWith(1), towards(unbiased));
    const [mean, variance] = layer.training ? [batchMean, batchVariance] : [runningMean, runningVariance];
    const gain = t.div(layer.parameter("weight", shape, filledWith(1)), t.sqrt(t.add(variance, epsilon)));
    return t.where(present, t.add(t.mul(t.sub(x, mean), gain), layer.parameter("bias", shape, filledWith(0))), 0);
  },
});
