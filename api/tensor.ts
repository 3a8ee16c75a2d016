// What `import * as t from "scull/tensor"` gives: the functions that formulas are written in. They compute nothing, but
// build a graph that is then differentiated, fused and compiled. Operands broadcast as in NumPy, and a negative axis
// counts from the end.

import * as t from "../compute/index.js";
import { UsageError } from "./errors.js";

/** A value of a graph, in f32. Only its `shape` and `size` are for users. */
export type Tensor = t.Tensor;
export type Shape = readonly number[];
/** A number stands for a constant. */
export type Operand = Tensor | number;

export { abs, add, div, exp, log, max, min, mul, neg, sqrt, square, sub } from "../compute/index.js";
/** A condition is 1 where it holds, and 0 elsewhere. */
export { equal, less, where } from "../compute/index.js";
export { clamp, elu, gelu, leakyRelu, relu, sigmoid, silu, softplus, tanh } from "../compute/index.js";
export { broadcast, stopGradient } from "../compute/index.js";

/** −1, 0 or 1. */
export const sign = (x: Operand): Tensor => t.sub(t.less(0, x), t.less(x, 0));

/** For a `base` above 0. */
export const pow = (base: Operand, exponent: Operand): Tensor =>
  t.exp(t.mul(exponent, typeof base === "number" ? Math.log(base) : t.log(base)));

const show = (shape: Shape): string => `[${shape.join(", ")}]`;

function axisOf({ shape }: Tensor, axis: number): number {
  if (!Number.isInteger(axis) || axis < -shape.length || axis >= shape.length)
    throw new UsageError(`${show(shape)} has no axis ${axis}`);
  return axis < 0 ? axis + shape.length : axis;
}

/** One axis or several; by default, all. They stay in the result, with size 1. */
export type Axes = number | readonly number[];

const axesOf = (x: Tensor, axes: Axes = [...x.shape.keys()]): number[] => [
  ...new Set([axes].flat().map((axis) => axisOf(x, axis))),
];

export const sum = (x: Tensor, axes?: Axes): Tensor => t.sum(x, axesOf(x, axes));
export const mean = (x: Tensor, axes?: Axes): Tensor => t.mean(x, axesOf(x, axes));
/** Of equal values, the first takes the gradient. */
export const largest = (x: Tensor, axes?: Axes): Tensor => t.largest(x, axesOf(x, axes));
/** The Euclidean length. Where that is 0, so is its gradient. */
export const norm = (x: Tensor, axes?: Axes): Tensor => t.norm(x, axesOf(x, axes));

export const softmax = (x: Tensor, axis = -1): Tensor => t.softmax(x, axisOf(x, axis));
export const logSoftmax = (x: Tensor, axis = -1): Tensor => t.logSoftmax(x, axisOf(x, axis));
/** log Σ eˣ. The axis stays, with size 1. */
export const logSumExp = (x: Tensor, axis = -1): Tensor => t.logSumExp(x, axisOf(x, axis));

/** [..., m, k] times [k, n], or [batch, m, k] times [batch, k, n]. */
export function matmul(a: Tensor, b: Tensor): Tensor {
  const isBatched = a.shape.length === 3 && b.shape.length === 3 && a.shape[0] === b.shape[0];
  if (a.shape.length < 2 || !(isBatched || b.shape.length === 2) || a.shape.at(-1) !== b.shape.at(-2))
    throw new UsageError(`cannot multiply ${show(a.shape)} by ${show(b.shape)}`);
  if (isBatched) return t.inner(a, transpose(b));
  return t.reshape(t.inner(reshape(a, [-1, b.shape[0]]), transpose(b)), a.shape.with(-1, b.shape[1]));
}

/** One size may be −1, for whatever is left. */
export function reshape(x: Tensor, shape: Shape): Tensor {
  const filled = shape.map((size) => (size === -1 ? x.size / -t.product(shape) : size));
  if (!filled.every((size) => Number.isInteger(size) && size > 0) || t.product(filled) !== x.size)
    throw new UsageError(`cannot reshape ${show(x.shape)} to ${show(shape)}`);
  return t.reshape(x, filled);
}

/** Axis i of the result is axis `order[i]` of `x`. By default, the last two change places. */
export function transpose(x: Tensor, order: readonly number[] = [...x.shape.slice(2).keys(), -1, -2]): Tensor {
  const axes = axesOf(x, order);
  if (axes.length !== x.shape.length || order.length !== axes.length)
    throw new UsageError(`expected each axis of ${show(x.shape)} once, found ${show(order)}`);
  return t.transpose(x, axes);
}

export function slice(x: Tensor, axis: number, start: number, size: number): Tensor {
  const along = axisOf(x, axis);
  if (![start, size].every(Number.isInteger) || start < 0 || size < 1 || start + size > x.shape[along])
    throw new UsageError(`axis ${axis} of ${show(x.shape)} has no ${size} places from ${start} on`);
  return t.slice(x, along, start, size);
}

export function concatenate(parts: readonly Tensor[], axis = -1): Tensor {
  const along = axisOf(parts[0], axis);
  if (new Set(parts.map(({ shape }) => `${shape.length} ${show(shape.toSpliced(along, 1))}`)).size > 1)
    throw new UsageError(`cannot join ${parts.map(({ shape }) => show(shape)).join(" and ")} along axis ${axis}`);
  return t.concatenate(parts, along);
}
