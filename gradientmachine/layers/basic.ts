// Learned maps of a row, and dropout.

import { z } from "zod";
import * as t from "../../compute/index.js";
import { activations } from "../activations.js";
import { flattenRows } from "../rows.js";
import { bias, channelAxis, dropOut, linear, roundedIfMixed, rowSize } from "./common.js";
import { activationSchema, allSources, count, defineLayer, filledWith, scaledUniform } from "./layer.js";

const outputs = count.describe("The number of outputs.");
const perChannel = z.boolean().default(false).describe("Learns one for each feature or channel, not one for all.");

/** A GPU loads f16 in eights only from rows whose length is a multiple of that. A large weight repays being padded. */
function alignedMatmul(x: t.Tensor, weight: t.Tensor): t.Tensor {
  const [size] = weight.shape;
  const padding = size < 1024 ? 0 : t.roundUp(size, 8) - size;
  return t.slice(t.matmulNT(x, t.pad(weight, 0, 0, padding)), 1, 0, size);
}

export const fc = defineLayer({
  type: "fc",
  autocast: "f16",
  description:
    "Fully connected: x·Wᵀ + b, on each row flattened. Several inputs count as one after another, and any may be " +
    "[sparse](data.md#sparse).",
  takes: "several",
  takesSparse: true,
  tensors: "weight, bias",
  options: {
    size: outputs,
    bias,
    boosted: z
      .boolean()
      .optional()
      .describe("Starts from zeros, and adds the constant `base_margin`. The [linear solvers](linear.md) set it."),
  },
  build(inputs, layer, { size, bias, boosted }) {
    const features = t.sumOf(inputs.map(rowSize));
    const init = boosted ? filledWith(0) : scaledUniform(features);
    const weight = layer.parameter("weight", [size, features], init);
    let first = 0;
    const terms = inputs.map((x, i) => {
      const part = inputs.length === 1 ? weight : t.slice(weight, 1, first, rowSize(x));
      first += rowSize(x);
      return (
        layer.inputs[i].sparse?.linear(part) ??
        (layer.precision === "mixed" ? alignedMatmul : t.matmulNT)(flattenRows(x), part)
      );
    });
    if (boosted) terms.push(layer.statistic("base_margin", [1], init));
    const product = terms.reduce((a, b) => t.add(a, b));
    const joined = t.concatenate(inputs.map(flattenRows), 1);
    const y = layer.adapt(product, joined, "weight", [{ firstRow: 0, rows: size }]);
    return bias ? t.add(y, layer.parameter("bias", [size], init)) : y;
  },
});

export const gatedFeedForward = defineLayer({
  type: "gatedFeedForward",
  autocast: "f16",
  description:
    "down(gate(x·Gᵀ) ⊙ x·Uᵀ), which has as many features as x (Shazeer, 2020). With the default gate it is SwiGLU.",
  tensors: "gate_proj.weight, up_proj.weight, down_proj.weight, and their biases",
  options: {
    size: count.describe("The number of hidden features."),
    gate: activationSchema.default("silu").describe("The gate's activation."),
    bias: z.boolean().default(false).describe("Whether each projection adds a learned bias."),
  },
  build([input], layer, { size, gate, bias }) {
    const x = flattenRows(input);
    const [gates, values] = ["gate_proj", "up_proj"].map((name) =>
      roundedIfMixed(linear(x, size, layer, name, { bias }), layer),
    );
    const hidden = roundedIfMixed(t.mul(activations[gate](gates), values), layer);
    return linear(hidden, x.shape[1], layer, "down_proj", { bias });
  },
});

export const tensor = defineLayer({
  type: "tensor",
  description: "Bilinear: output k is a·Wₖ·bᵀ + biasₖ, on rows flattened.",
  inputs: ["a", "b"],
  tensors: "weight, bias",
  options: { size: outputs, bias },
  build(inputs, layer, { size, bias }) {
    const [a, b] = inputs.map(flattenRows);
    const [rows, m] = a.shape;
    const [, n] = b.shape;
    const init = scaledUniform(m);
    const weight = t.reshape(layer.parameter("weight", [size, m, n], init), [size * m, n]);
    const terms = t.mul(t.reshape(t.matmulNT(b, weight), [rows, size, m]), t.reshape(a, [rows, 1, m]));
    const y = t.reshape(t.sum(terms, [2]), [rows, size]);
    return bias ? t.add(y, layer.parameter("bias", [size], init)) : y;
  },
});

export const factorizationMachine = defineLayer({
  type: "factorizationMachine",
  description: "The sum of ⟨vᵢ, vⱼ⟩·xᵢ·xⱼ over all pairs of features, where vᵢ is column i of the weight.",
  tensors: "weight",
  options: { factors: count.describe("The length of each feature's vector.") },
  build([input], layer, { factors }) {
    const x = flattenRows(input);
    const weight = layer.parameter("weight", [factors, x.shape[1]], scaledUniform(x.shape[1]));
    const allPairs = t.sum(t.square(t.matmulNT(x, weight)), [1]);
    const selfPairs = t.sum(t.mul(t.square(x), t.sum(t.square(weight), [0])), [1]);
    return t.mul(t.sub(allPairs, selfPairs), 0.5);
  },
});

export const scaleShift = defineLayer({
  type: "scaleShift",
  description: "w·x + b, with a learned w that starts at 1 and b that starts at 0.",
  tensors: "weight, bias",
  options: { perChannel, bias },
  build([x], layer, { perChannel, bias }) {
    const shape = perChannel ? x.shape.slice(-1) : [1];
    const y = t.mul(x, layer.parameter("weight", shape, filledWith(1)));
    return bias ? t.add(y, layer.parameter("bias", shape, filledWith(0))) : y;
  },
});

export const prelu = defineLayer({
  type: "prelu",
  autocast: "promote",
  description: "x if positive, else x times a learned slope.",
  tensors: "weight",
  options: { perChannel, slope: z.number().default(0.25).describe("The slope's first value.") },
  passthrough: allSources,
  build: ([x], layer, { perChannel, slope }) =>
    t.leakyRelu(x, layer.parameter("weight", perChannel ? x.shape.slice(-1) : [1], filledWith(slope))),
});

export const maxout = defineLayer({
  type: "maxout",
  autocast: "promote",
  description: "The largest of each run of neighbouring features or channels.",
  options: { pieces: count.describe("The length of a run.") },
  passthrough: allSources,
  build([x], layer, { pieces }) {
    const axis = channelAxis(x);
    const runs = x.shape[axis] / pieces;
    if (!Number.isInteger(runs)) {
      layer.refuse("pieces", `expected a divisor of the ${x.shape[axis]} features or channels, found ${pieces}`);
    }
    const shape = x.shape.with(axis, runs);
    return t.reshape(t.largest(t.reshape(x, [...shape, pieces]), [axis + 1]), shape);
  },
});

export const dropout = defineLayer({
  type: "dropout",
  autocast: "promote",
  description: "In training, zeroes each value with probability `rate` and scales up the rest.",
  options: { rate: z.number().min(0).lt(1).default(0.5) },
  passthrough: allSources,
  build: ([x], layer, { rate }) => (layer.training ? dropOut(x, layer.noise(x.shape), rate) : x),
});
