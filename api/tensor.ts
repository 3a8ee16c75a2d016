// What `import * as t from "scull/tensor"` gives: the functions that formulas are written in. They compute nothing, but
// build a graph that is then differentiated, fused and compiled. Operands broadcast as in NumPy, and a negative axis
// counts from the end.

import * as compute from "../compute/index.js";
import { formatShape } from "../util/index.js";
import { UsageError } from "./errors.js";

/** A value of a graph, in f32. Only scull's functions can make one. */
export interface Tensor {
  readonly shape: Shape;
  /** The number of elements. */
  readonly size: number;
}
export type Shape = readonly number[];
/** A number stands for a constant. */
export type Operand = Tensor | number;

/** `T` with the public `Tensor` in place of the compiler's class, which would bring the whole IR into users' types. */
type Public<T> = T extends compute.Tensor ? Tensor : T extends readonly compute.Tensor[] ? readonly Tensor[] : T;
type PublicFunction<F> = F extends (...args: infer Args) => infer Result
  ? (...args: { [I in keyof Args]: Public<Args[I]> }) => Public<Result>
  : never;
const t = compute as unknown as { [Name in keyof typeof compute]: PublicFunction<(typeof compute)[Name]> };

export const abs = t.abs;
export const add = t.add;
export const cos = t.cos;
export const div = t.div;
export const exp = t.exp;
export const floor = t.floor;
export const log = t.log;
export const max = t.max;
export const min = t.min;
export const mul = t.mul;
export const neg = t.neg;
export const sin = t.sin;
export const sqrt = t.sqrt;
export const square = t.square;
export const sub = t.sub;
/** 1 where a = b, and 0 elsewhere. */
export const equal = t.equal;
/** 1 where a < b, and 0 elsewhere. */
export const less = t.less;
export const where = t.where;
export const clamp = t.clamp;
export const elu = t.elu;
export const leakyRelu = t.leakyRelu;
export const relu = t.relu;
export const sigmoid = t.sigmoid;
export const silu = t.silu;
export const softplus = t.softplus;
export const stopGradient = t.stopGradient;
export const tanh = t.tanh;
/** x·Φ(x): the exact form, not the one with tanh. */
export const gelu = t.gelu;
/** Repeats `x` along its axes of size 1, and along new leading axes. */
export const broadcast: (x: Tensor, shape: Shape) => Tensor = t.broadcast;

/** −1, 0 or 1. */
export const sign = (x: Operand): Tensor => t.sub(t.less(0, x), t.less(x, 0));

/** For a `base` above 0. */
export const pow = (base: Operand, exponent: Operand): Tensor =>
  t.exp(t.mul(exponent, typeof base === "number" ? Math.log(base) : t.log(base)));

/** The numbers 0 to `size` − 1, as [size]. */
export function arange(size: number): Tensor {
  if (!Number.isInteger(size) || size < 1) throw new UsageError(`arange takes a whole number from 1, found ${size}`);
  return t.toFloat(t.iota(size));
}

function normalizeAxis({ shape }: Tensor, axis: number): number {
  if (!Number.isInteger(axis) || axis < -shape.length || axis >= shape.length)
    throw new UsageError(`${formatShape(shape)} has no axis ${axis}`);
  return axis < 0 ? axis + shape.length : axis;
}

/** One axis or several; by default, all. Reduced axes stay in the result, with size 1. */
export type Axes = number | readonly number[];

const normalizeAxes = (x: Tensor, axes: Axes = [...x.shape.keys()]): number[] => [
  ...new Set([axes].flat().map((axis) => normalizeAxis(x, axis))),
];

export const sum = (x: Tensor, axes?: Axes): Tensor => t.sum(x, normalizeAxes(x, axes));
export const mean = (x: Tensor, axes?: Axes): Tensor => t.mean(x, normalizeAxes(x, axes));
/** Of equal values, the first takes the gradient. */
export const largest = (x: Tensor, axes?: Axes): Tensor => t.largest(x, normalizeAxes(x, axes));
/** The Euclidean length. Where that is 0, so is its gradient. */
export const norm = (x: Tensor, axes?: Axes): Tensor => t.norm(x, normalizeAxes(x, axes));

export const softmax = (x: Tensor, axis = -1): Tensor => t.softmax(x, normalizeAxis(x, axis));
export const logSoftmax = (x: Tensor, axis = -1): Tensor => t.logSoftmax(x, normalizeAxis(x, axis));
/** log Σ eˣ. The axis stays, with size 1. */
export const logSumExp = (x: Tensor, axis = -1): Tensor => t.logSumExp(x, normalizeAxis(x, axis));

/** [..., m, k] times [k, n], or times [..., k, n] with the same leading axes. */
export function matmul(a: Tensor, b: Tensor): Tensor {
  const isBatched = b.shape.length > 2 && a.shape.slice(0, -2).join() === b.shape.slice(0, -2).join();
  if (a.shape.length < 2 || !(isBatched || b.shape.length === 2) || a.shape.at(-1) !== b.shape.at(-2))
    throw new UsageError(`cannot multiply ${formatShape(a.shape)} by ${formatShape(b.shape)}`);
  if (isBatched) {
    const [left, right] = [a, b].map((x) => reshape(x, [-1, ...x.shape.slice(-2)]));
    return t.reshape(t.matmulNT(left, transpose(right)), a.shape.with(-1, b.shape.at(-1)!));
  }
  return t.reshape(t.matmulNT(reshape(a, [-1, b.shape[0]]), transpose(b)), a.shape.with(-1, b.shape[1]));
}

/** One size may be −1, for whatever is left. */
export function reshape(x: Tensor, shape: Shape): Tensor {
  const filled = shape.map((size) => (size === -1 ? x.size / -t.product(shape) : size));
  if (!filled.every((size) => Number.isInteger(size) && size > 0) || t.product(filled) !== x.size)
    throw new UsageError(`cannot reshape ${formatShape(x.shape)} to ${formatShape(shape)}`);
  return t.reshape(x, filled);
}

/** Axis i of the result is axis `order[i]` of `x`. By default, the last two change places. */
export function transpose(x: Tensor, order: readonly number[] = [...x.shape.slice(2).keys(), -1, -2]): Tensor {
  if (!Array.isArray(order))
    throw new UsageError("transpose takes a list of all axes in their new order, such as [0, 2, 1]");
  const axes = normalizeAxes(x, order);
  if (axes.length !== x.shape.length || order.length !== axes.length)
    throw new UsageError(`expected each axis of ${formatShape(x.shape)} once, found ${formatShape(order)}`);
  return t.transpose(x, axes);
}

/** `size` elements from `start` on, as `torch.narrow` gives. */
export function slice(x: Tensor, axis: number, start: number, size: number): Tensor {
  const along = normalizeAxis(x, axis);
  if (![start, size].every(Number.isInteger) || start < 0 || size < 1 || start + size > x.shape[along])
    throw new UsageError(`axis ${axis} of ${formatShape(x.shape)} has no slice of size ${size} from ${start} on`);
  return t.slice(x, along, start, size);
}

/**
 * The elements of `x` at `index` along an axis, as `torch.gather` gives, but the other axes broadcast. An index that is
 * outside the axis, or is not whole, gives 0. Each result takes time in proportion to the size of the axis.
 */
export function gather(x: Tensor, axis: number, index: Tensor): Tensor {
  const along = normalizeAxis(x, axis);
  const fits = (size: number, i: number): boolean => i === along || new Set([1, size, index.shape[i]]).size <= 2;
  if (index.shape?.length !== x.shape.length)
    throw new UsageError(`gather takes an index that is a tensor with as many axes as ${formatShape(x.shape)}`);
  if (!x.shape.every(fits))
    throw new UsageError(
      `cannot gather from ${formatShape(x.shape)} by ${formatShape(index.shape)} along axis ${axis}`,
    );
  return t.takeAlong(x, index, along);
}

export function concatenate(parts: readonly Tensor[], axis = -1): Tensor {
  const along = normalizeAxis(parts[0], axis);
  if (new Set(parts.map(({ shape }) => `${shape.length} ${formatShape(shape.toSpliced(along, 1))}`)).size > 1)
    throw new UsageError(
      `cannot join ${parts.map(({ shape }) => formatShape(shape)).join(" and ")} along axis ${axis}`,
    );
  return t.concatenate(parts, along);
}
