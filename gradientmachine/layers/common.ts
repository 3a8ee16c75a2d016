// Options and checks that several families of layers share.

import { z } from "zod";
import * as t from "../../compute/index.js";
import { byStep, describeRow, flattenRows, type Items, perRow, type Value } from "../rows.js";
import { count, EVERY_TOKEN, type LayerContext, type ReceptiveField, scaledUniform } from "./layer.js";

export const bias = z.boolean().default(true).describe("Whether to add a learned bias.");

/** One number for both of two things, or one for each. */
export type Extent = number | t.Pair;

export const extent = (number: z.ZodInt): z.ZodType<Extent, Extent> => z.union([number, z.tuple([number, number])]);
export const pair = (value: Extent): t.Pair => (typeof value === "number" ? [value, value] : value);
export const eachAxis = (value: (axis: number) => number): t.Pair => [value(0), value(1)];

export const margin = z
  .int()
  .min(0)
  .max(2 ** 16);
export const windowSize = extent(count).describe("The window's size.");
export const padding = extent(margin).default(0).describe("Added on each side.");

/** The axis of the features or channels. */
export const channelAxis = (x: t.Tensor): number => x.shape.length - 1;
export const rowAxes = (x: t.Tensor): number[] => t.range(x.shape.length).slice(1);
export const rowSize = (x: t.Tensor): number => x.size / x.shape[0];

/** The height and width of `x`, which must be images. */
export function imageSize(x: t.Tensor, layer: LayerContext): t.Pair {
  if (x.shape.length !== 4) {
    layer.refuse("input", `expected an image, [channels, height, width], found ${describeRow(x)}`);
  }
  return [x.shape[1], x.shape[2]];
}

export function expectToFit(window: t.Pair, bounds: t.Pair, layer: LayerContext): void {
  if (window.every((side, axis) => side <= bounds[axis])) return;
  const expected = bounds.join(" × ");
  const found = window.join(" × ");
  layer.refuse("size", `expected a window that fits the padded input, ${expected}, found ${found}`);
}

export function expectOneShape(inputs: readonly t.Tensor[], layer: LayerContext): void {
  const shapes = inputs.map(describeRow);
  if (new Set(shapes).size > 1) layer.refuse("input", `expected inputs of one shape, found ${shapes.join(" and ")}`);
}

/** Zeroes the values whose uniform `noise` is below `rate`, and scales the rest to keep the mean. */
export function dropOut(x: t.Tensor, noise: t.Tensor, rate: number): t.Tensor {
  return t.where(t.less(noise, rate), 0, t.mul(x, 1 / (1 - rate)));
}

/** For a value inside a layer that goes on to a matmul. */
export const roundedIfMixed = (x: t.Tensor, { precision }: Pick<LayerContext, "precision">): t.Tensor =>
  precision === "mixed" ? t.roundToHalf(x) : x;

/** x·Wᵀ + b, with the tensors NAME.weight and NAME.bias, which start as those of an `fc` do. `items` are as for `adapt`. */
export function linear(
  x: t.Tensor,
  size: number,
  layer: LayerContext,
  name: string,
  options: { bias?: boolean; items?: Items } = {},
): t.Tensor {
  const { bias = true, items } = options;
  const [, features] = x.shape;
  const weight = layer.parameter(`${name}.weight`, [size, features], scaledUniform(features));
  const y = layer.adapt(t.matmulNT(x, weight), x, `${name}.weight`, [{ part: name, firstRow: 0, rows: size }], items);
  return bias ? t.add(y, layer.parameter(`${name}.bias`, [size], scaledUniform(features))) : y;
}

/** An input of attention as [steps, rows, features], where rows have one step. */
export function timeMajor({ tensor, items: { sequence } }: Value): t.Tensor {
  const x = flattenRows(tensor);
  return sequence ? byStep(x, sequence) : t.reshape(x, [1, ...x.shape]);
}

/** The key padding mask, [rows, tokens]: 1 for each real token. */
export function keyMask({ tensor, items: { sequence, validMask } }: Value, layer: LayerContext): t.Tensor {
  if (!sequence) layer.refuse("input", `expected a sequence to attend to, found rows of ${describeRow(tensor)}`);
  return t.transpose(byStep(validMask, sequence));
}

/** For a layer whose inputs are a query, and a sequence to attend to. */
export const attentionField = (_: object, input: number): ReceptiveField => (input === 0 ? [[0, 0]] : EVERY_TOKEN);

/** One row from each sequence. */
export function poolTokens(
  tokens: t.Tensor,
  mode: "max" | "mean" | "sum" | "first" | "last",
  layer: LayerContext,
): t.Tensor {
  const sequence = layer.sequence!;
  const x = byStep(tokens, sequence);
  const only = (chosen: t.Tensor, otherwise = 0): t.Tensor =>
    t.where(byStep(perRow(chosen, tokens), sequence), x, otherwise);
  const lengths = perRow(sequence.lengths, { shape: x.shape.slice(1) });
  const pools = {
    // A row with no tokens gives zeros.
    max: () => t.where(lengths, t.largest(only(layer.validMask, t.LOWEST), [0]), 0),
    mean: () => t.div(t.sum(only(layer.validMask), [0]), t.max(lengths, 1)),
    sum: () => t.sum(only(layer.validMask), [0]),
    first: () => t.slice(only(layer.validMask), 0, 0, 1),
    last: () => t.sum(only(sequence.isLast), [0]),
  };
  return t.reshape(pools[mode](), x.shape.slice(1));
}
