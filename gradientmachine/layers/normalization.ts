// Layers that rescale their input by its own statistics.

import { z } from "zod";
import * as t from "../../compute/index.js";
import { perRow } from "../rows.js";
import { bias, channelAxis, rowAxes } from "./common.js";
import { allSources, count, defineLayer, filledWith, type StatisticUpdate } from "./layer.js";

const epsilon = z.number().positive().default(1e-5).describe("Added to the variance.");

/** Up to this many values of a channel are one run. More are cut into runs that stay in a cache between two passes. */
const ONE_RUN = 1024;
const SHORTEST_RUN = 32;
/** The rows of a GPU's matmul tile, so that a convolution's epilogue can take the statistics of its runs. */
const LONGEST_RUN = 128;

/**
 * Each channel's mean and variance over the `samples` places that are valid. Every run is centred on its own mean, and
 * the runs are then merged (Chan and others, 1979), so `x` comes from memory once and nothing cancels.
 */
function moments(x: t.Tensor, validMask: t.Tensor, samples: t.Tensor): t.Tensor[] {
  const channels = x.shape.at(-1)!;
  const places = x.size / channels;
  const even = t.divisorsOf(places).find((length) => length <= LONGEST_RUN)!;
  const run = places > ONE_RUN && even >= SHORTEST_RUN ? even : places;
  const values = t.reshape(x, [places / run, run, channels]);
  const isValid = t.reshape(t.broadcast(validMask, x.shape.with(-1, 1)), [places / run, run, 1]);
  const inRuns = (terms: t.Tensor): t.Tensor => t.sum(t.where(isValid, terms, 0), [1]);
  const average = (ofRuns: t.Tensor): t.Tensor => t.div(t.reshape(t.sum(ofRuns, [0]), [channels]), t.max(samples, 1));
  if (run === places) {
    const mean = average(inRuns(values));
    return [mean, average(inRuns(t.square(t.sub(values, mean))))];
  }
  const counts = t.sum(isValid, [1]);
  const means = t.div(inRuns(values), t.max(counts, 1));
  // Tensors are computed in the order of their use. With the counts first, a run's two passes are one kernel.
  const mean = average(t.mul(counts, means));
  const squares = inRuns(t.square(t.sub(values, means)));
  return [mean, average(t.add(squares, t.mul(counts, t.square(t.sub(means, mean)))))];
}

export const batchNorm = defineLayer({
  type: "batchNorm",
  autocast: "promote",
  description:
    "Normalises each feature or channel: by the batch in training, and by running averages otherwise. " +
    "It needs more than one value for each channel in a slice.",
  tensors: "weight, bias, running_mean, running_var",
  options: {
    momentum: z.number().min(0).max(1).default(0.1).describe("The share of a batch in the running averages."),
    epsilon,
  },
  build([x], layer, { momentum, epsilon }) {
    const shape = x.shape.slice(-1);
    const usesBatchStatistics = layer.training && !(layer.isFrozen("running_mean") && layer.isFrozen("running_var"));
    if (usesBatchStatistics && x.size === shape[0] && !layer.sequence) {
      layer.refuse(
        "type",
        "batchNorm needs more than one row in a slice; raise train.batchSize, lower train.accumulate, or use fewer trainers",
      );
    }
    const validMask = perRow(layer.validMask, x);
    const samples = t.mul(layer.count, t.product(x.shape.slice(1, -1)));
    const total = (values: t.Tensor): t.Tensor =>
      t.reshape(t.sum(t.where(validMask, values, 0), t.range(x.shape.length - 1)), shape);
    const [batchMean, batchVariance] = moments(x, validMask, samples);
    const unbiased = t.mul(batchVariance, t.div(samples, t.max(t.sub(samples, 1), 1)));

    const towards =
      (value: t.Tensor): StatisticUpdate =>
      (old, share) => {
        const next = t.add(t.mul(old, share ? t.sub(1, share) : 1 - momentum), t.mul(value, share ?? momentum));
        // One value, as a short last batch may have, says nothing of the variance.
        return t.where(t.less(samples, 2), old, next);
      };
    const runningMean = layer.statistic("running_mean", shape, filledWith(0), towards(batchMean));
    const runningVariance = layer.statistic("running_var", shape, filledWith(1), towards(unbiased));
    const [mean, variance] = usesBatchStatistics ? [batchMean, batchVariance] : [runningMean, runningVariance];
    const weight = layer.parameter("weight", shape, filledWith(1));
    const bias = layer.parameter("bias", shape, filledWith(0));
    const centred = t.sub(x, mean);
    const deviation = t.sqrt(t.add(variance, epsilon));
    const gain = t.div(weight, deviation);
    const y = t.add(t.mul(centred, gain), bias);
    // Two sums in one pass. Differentiating the statistics would take four, in two passes.
    const backward = (gradient: t.Tensor): t.Tensor[] => {
      const ofBias = total(gradient);
      const ofWeight = t.div(total(t.mul(gradient, centred)), deviation);
      const ofStatistics = t.div(t.add(ofBias, t.mul(centred, t.div(ofWeight, deviation))), t.max(samples, 1));
      return [t.where(validMask, t.mul(t.sub(gradient, ofStatistics), gain), 0), ofWeight, ofBias];
    };
    return t.where(validMask, usesBatchStatistics ? t.withGradient(y, [x, weight, bias], backward) : y, 0);
  },
});

export const layerNorm = defineLayer({
  type: "layerNorm",
  autocast: "f16",
  description: "Normalises a row's features, or the channels at each place of an image.",
  tensors: "weight, bias",
  options: { epsilon, bias },
  build([x], layer, { epsilon, bias }) {
    const axes = [channelAxis(x)];
    const shape = x.shape.slice(-1);
    const centred = t.sub(x, t.mean(x, axes));
    const scale = t.div(1, t.sqrt(t.add(t.mean(t.square(centred), axes), epsilon)));
    const normalized = t.mul(centred, scale);
    // Both means take one pass. Differentiating the statistics would take two.
    const backward = (gradient: t.Tensor): t.Tensor[] => {
      const ofStatistics = t.add(t.mean(gradient, axes), t.mul(normalized, t.mean(t.mul(gradient, normalized), axes)));
      return [t.mul(t.sub(gradient, ofStatistics), scale)];
    };
    const y = t.mul(t.withGradient(normalized, [x], backward), layer.parameter("weight", shape, filledWith(1)));
    return bias ? t.add(y, layer.parameter("bias", shape, filledWith(0))) : y;
  },
});

export const rmsNorm = defineLayer({
  type: "rmsNorm",
  autocast: "f16",
  description:
    "Divides a row's features, or the channels at each place of an image, by their root mean square " +
    "(Zhang and Sennrich, 2019).",
  tensors: "weight",
  options: { epsilon: epsilon.describe("Added to the mean square.") },
  build([x], layer, { epsilon }) {
    const axes = [channelAxis(x)];
    const scale = t.div(1, t.sqrt(t.add(t.mean(t.square(x), axes), epsilon)));
    const normalized = t.mul(x, scale);
    const backward = (gradient: t.Tensor): t.Tensor[] => [
      t.mul(t.sub(gradient, t.mul(normalized, t.mean(t.mul(gradient, normalized), axes))), scale),
    ];
    const weight = layer.parameter("weight", x.shape.slice(-1), filledWith(1));
    return t.mul(t.withGradient(normalized, [x], backward), weight);
  },
});

export const localResponseNorm = defineLayer({
  type: "localResponseNorm",
  description: "x·(k + alpha·m)^−beta, where m is the mean of x² over neighbouring channels.",
  options: {
    size: count.max(2 ** 16).describe("The channels in a neighbourhood. Those past the ends count as zeros."),
    alpha: z.number().min(0).default(1e-4),
    beta: z.number().min(0).default(0.75),
    k: z.number().positive().default(1),
  },
  build([x], _, { size, alpha, beta, k }) {
    const axis = channelAxis(x);
    const neighbours = t.windows(t.pad(t.square(x), axis, size >> 1, (size - 1) >> 1), axis, size, 1);
    const energy = t.reshape(t.mean(neighbours, [axis + 1]), x.shape);
    return t.mul(x, t.exp(t.mul(t.log(t.add(t.mul(energy, alpha), k)), -beta)));
  },
});

export const rowL2Norm = defineLayer({
  type: "rowL2Norm",
  description: "Each row divided by its Euclidean length, or by 1e-12 if that is more.",
  options: {},
  build: ([x]) => t.div(x, t.max(t.norm(x, rowAxes(x)), 1e-12)),
});

export const sumToOneNorm = defineLayer({
  type: "sumToOneNorm",
  description: "Each row divided by its sum. A row whose sum is 0 stays as it is.",
  options: {},
  passthrough: allSources,
  build([x]) {
    const total = t.sum(x, rowAxes(x));
    return t.div(x, t.where(total, total, 1));
  },
});
