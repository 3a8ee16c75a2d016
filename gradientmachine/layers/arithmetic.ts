// Arithmetic on rows. Each formula and its gradient are finite on a row of zeros, such as those that pad a batch.

import { z } from "zod";
import * as t from "../../compute/index.js";
import { describeRow, flattenRows, perRow } from "../rows.js";
import { expectOneShape, rowSize } from "./common.js";
import { allSources, count, defineLayer, filledWith, type LayerContext } from "./layer.js";

/** The first input, of one value in each row, shaped to broadcast against `x`. */
function scalar(first: t.Tensor, x: t.Tensor, layer: LayerContext): t.Tensor {
  if (rowSize(first) !== 1) layer.refuse("input", `expected a first input of [1], found ${describeRow(first)}`);
  return perRow(first, x);
}

/** Inputs of one shape, flattened. */
function flattenSameShape(inputs: readonly t.Tensor[], layer: LayerContext): t.Tensor[] {
  expectOneShape(inputs, layer);
  return inputs.map(flattenRows);
}

export const add = defineLayer({
  type: "add",
  autocast: "promote",
  description: "The sum of inputs of one shape.",
  takes: "several",
  tensors: "bias",
  options: { bias: z.boolean().default(false).describe("Whether to add a learned bias for each feature or channel.") },
  passthrough: ({ bias }, sources) => (bias || sources.length > 1 ? [] : sources),
  build(inputs, layer, { bias }) {
    expectOneShape(inputs, layer);
    const y = inputs.reduce((a, b) => t.add(a, b));
    return bias ? t.add(y, layer.parameter("bias", y.shape.slice(-1), filledWith(0))) : y;
  },
});

/** Inputs of one rank, in which a vector lies along the channels, and whose axes are each of one size or of 1. */
function broadcastable(inputs: readonly t.Tensor[], layer: LayerContext): t.Tensor[] {
  const rank = Math.max(...inputs.map(({ shape }) => shape.length));
  const lifted = inputs.map((x) =>
    x.shape.length === 2 ? t.reshape(x, x.shape.toSpliced(1, 0, ...Array<number>(rank - 2).fill(1))) : x,
  );
  const agree = (axis: number): boolean => new Set([1, ...lifted.map(({ shape }) => shape[axis])]).size <= 2;
  const found = inputs.map(describeRow).join(" and ");
  if (lifted.some(({ shape }) => shape.length !== rank))
    layer.refuse("input", `expected inputs that are vectors or have the same number of axes, found ${found}`);
  if (!t.range(rank).every(agree)) {
    const hint = lifted.some((x, i) => x.shape.length > inputs[i].shape.length)
      ? "; a vector lies along the channels"
      : "";
    layer.refuse("input", `expected sizes that are equal or 1 along each axis, found ${found}${hint}`);
  }
  return lifted;
}

export const multiply = defineLayer({
  type: "multiply",
  description:
    "The element-wise product. An axis of size 1 is repeated to fit the other inputs, and a vector lies along the " +
    "channels: an image [C, H, W] can be multiplied by [C], [C, 1, 1], [1, H, W] or [1].",
  takes: "several",
  options: {},
  passthrough: allSources,
  build: (inputs, layer) => broadcastable(inputs, layer).reduce((a, b) => t.mul(a, b)),
});

export const slopeIntercept = defineLayer({
  type: "slopeIntercept",
  description: "slope·x + intercept.",
  options: { slope: z.number().default(1), intercept: z.number().default(0) },
  passthrough: ({ slope, intercept }, sources) => (slope === 1 && intercept === 0 ? sources : []),
  build: ([x], _, { slope, intercept }) => t.add(t.mul(x, slope), intercept),
});

export const clip = defineLayer({
  type: "clip",
  description: "Each value limited to [min, max]. One of the two may be left out.",
  options: { min: z.number().optional(), max: z.number().optional() },
  passthrough: allSources,
  build([x], layer, options) {
    if (options.min === undefined && options.max === undefined) layer.refuse("type", "expected a min, a max or both");
    const { min = t.LOWEST, max = -t.LOWEST } = options;
    if (max < min) layer.refuse("max", `expected at least the min, ${min}, found ${max}`);
    return t.clamp(x, min, max);
  },
});

export const scaling = defineLayer({
  type: "scaling",
  description: "weight·x, with one weight in each row.",
  inputs: ["weight", "x"],
  options: {},
  build: ([weight, x], layer) => t.mul(scalar(weight, x, layer), x),
});

export const interpolation = defineLayer({
  type: "interpolation",
  description: "weight·a + (1 − weight)·b, with one weight in each row.",
  inputs: ["weight", "a", "b"],
  options: {},
  passthrough: (_, sources) => sources.slice(1),
  build([weight, a, b], layer) {
    expectOneShape([a, b], layer);
    return t.add(b, t.mul(scalar(weight, a, layer), t.sub(a, b)));
  },
});

export const power = defineLayer({
  type: "power",
  description: "x^exponent where x is positive and 0 elsewhere, with one exponent in each row.",
  inputs: ["exponent", "x"],
  options: {},
  build([exponent, x], layer) {
    const isPositive = t.less(0, x);
    return t.where(isPositive, t.exp(t.mul(scalar(exponent, x, layer), t.log(t.where(isPositive, x, 1)))), 0);
  },
});

export const multiplex = defineLayer({
  type: "multiplex",
  description:
    "Each row from one of several inputs of one shape. The first input holds one value, which chooses the " +
    "nearest-numbered of the others, counted from 0. It may be a class or an id.",
  takes: "several",
  takesIds: [0],
  options: {},
  passthrough: (_, sources) => sources.slice(1),
  build([selector, ...choices], layer) {
    if (choices.length < 2) {
      layer.refuse("input", `expected a selector and at least 2 inputs to choose from, found ${choices.length}`);
    }
    expectOneShape(choices, layer);
    const chosen = scalar(selector, choices[0], layer);
    return choices.reduce((earlier, choice, i) => t.where(t.less(chosen, i - 0.5), earlier, choice));
  },
});

export const dotProd = defineLayer({
  type: "dotProd",
  description: "The dot product of two rows of one shape.",
  inputs: ["a", "b"],
  options: {},
  build(inputs, layer) {
    const [a, b] = flattenSameShape(inputs, layer);
    return t.sum(t.mul(a, b), [1]);
  },
});

export const l2Distance = defineLayer({
  type: "l2Distance",
  description: "The Euclidean distance between two rows of one shape.",
  inputs: ["a", "b"],
  options: {},
  build(inputs, layer) {
    const [a, b] = flattenSameShape(inputs, layer);
    return t.norm(t.sub(a, b), [1]);
  },
});

export const cosSim = defineLayer({
  type: "cosSim",
  description: "The cosine of the angle between a and b. A length below 1e-8 counts as 1e-8.",
  inputs: ["a", "b"],
  options: {
    scale: z.number().default(1).describe("Multiplies the result."),
    size: count.default(1).describe("The number of vectors in b, one after another. Each gives an output."),
  },
  build([a, b], layer, { scale, size }) {
    const rows = a.shape[0];
    const width = rowSize(a);
    if (rowSize(b) !== size * width) {
      layer.refuse("input", `expected a second input of ${size * width} values, found ${describeRow(b)}`);
    }
    const directions = (x: t.Tensor, number: number): t.Tensor => {
      const vectors = t.reshape(flattenRows(x), [rows, number, width]);
      return t.div(vectors, t.max(t.norm(vectors, [2]), 1e-8));
    };
    return t.mul(t.reshape(t.sum(t.mul(directions(a, 1), directions(b, size)), [2]), [rows, size]), scale);
  },
});

export const outProd = defineLayer({
  type: "outProd",
  description: "The outer product of two rows, flattened: a₀·b, a₁·b and so on.",
  inputs: ["a", "b"],
  options: {},
  build(inputs) {
    const [a, b] = inputs.map(flattenRows);
    const [rows, m] = a.shape;
    const [, n] = b.shape;
    return t.reshape(t.mul(t.reshape(a, [rows, m, 1]), t.reshape(b, [rows, 1, n])), [rows, m * n]);
  },
});

export const linearComb = defineLayer({
  type: "linearComb",
  description: "The weighted sum of vectors that lie one after another in a row, one for each weight.",
  inputs: ["weights", "vectors"],
  options: {},
  build(inputs, layer) {
    const [weights, vectors] = inputs.map(flattenRows);
    const [rows, terms] = weights.shape;
    const width = vectors.shape[1] / terms;
    if (!Number.isInteger(width)) {
      layer.refuse("input", `expected ${terms} vectors of one length, found ${vectors.shape[1]} values`);
    }
    const weighted = t.mul(t.reshape(weights, [rows, terms, 1]), t.reshape(vectors, [rows, terms, width]));
    return t.reshape(t.sum(weighted, [1]), [rows, width]);
  },
});

export const convShift = defineLayer({
  type: "convShift",
  description: "Circular correlation: output i is Σⱼ x[i + j]·kernel[j], with j counted from the kernel's middle.",
  inputs: ["x", "kernel"],
  options: {},
  build(inputs, layer) {
    const [x, kernel] = inputs.map(flattenRows);
    const [rows, width] = x.shape;
    const [, taps] = kernel.shape;
    if (taps % 2 === 0 || taps > width) {
      layer.refuse("input", `expected a kernel of an odd length, at most ${width}, found ${taps}`);
    }
    const wrapped = t.slice(t.tile(x, 1, 3), 1, width - (taps - 1) / 2, width + taps - 1);
    return t.reshape(t.sum(t.mul(t.windows(wrapped, 1, taps, 1), t.reshape(kernel, [rows, 1, taps])), [2]), x.shape);
  },
});

export const maxId = defineLayer({
  type: "maxId",
  description: "The place of a row's first largest value, as a number. It passes no gradient.",
  options: {},
  build: ([x]) => t.argmax(flattenRows(x), [1]),
});

export const samplingId = defineLayer({
  type: "samplingId",
  description: "A place drawn in proportion to a row's values, as a number. It passes no gradient.",
  options: {},
  build([input], layer) {
    const odds = flattenRows(input);
    // The argmax of weight / Exp(1) is a draw in proportion to the weights.
    const waits = t.max(t.neg(t.log(t.max(layer.noise(odds.shape), 2 ** -32))), 2 ** -24);
    return t.argmax(t.div(odds, waits), [1]);
  },
});
