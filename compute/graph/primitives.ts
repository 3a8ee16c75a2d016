// The primitives that need no other: constants, reductions and matmul.

import type { DType, Reducer } from "./operations.js";
import { Tensor } from "./tensor.js";

export function constant(value: number, dtype: DType = "f32"): Tensor {
  return new Tensor({ kind: "constant", value }, [], [], dtype);
}

/** The u32 numbers 0 to `size` − 1. */
export function iota(size: number): Tensor {
  return new Tensor({ kind: "iota" }, [], [size], "u32");
}

function reduce(reducer: Reducer, x: Tensor, along: readonly number[]): Tensor {
  const axes = along.filter((axis) => x.shape[axis] !== 1).toSorted((a, b) => a - b);
  if (axes.length === 0) return x;
  const shape = x.shape.map((size, axis) => (axes.includes(axis) ? 1 : size));
  return new Tensor({ kind: "reduce", reducer, axes }, [x], shape, "f32");
}

/** Sums along `axes` (by default all), which stay with size 1. */
export function sum(x: Tensor, axes: readonly number[] = [...x.shape.keys()]): Tensor {
  return reduce("add", x, axes);
}

/** The largest value along `axes`, which stay with size 1. Of equal values, the first takes the gradient. */
export function largest(x: Tensor, axes: readonly number[]): Tensor {
  return reduce("max", x, axes);
}

/** a [m, k] and b [n, k] give a·bᵀ [m, n]; a [batch, m, k] and b [batch, n, k] give [batch, m, n]. */
export function matmulNT(a: Tensor, b: Tensor): Tensor {
  const [left, right] = [a, b].map(({ shape }) => shape.toSpliced(-2, 1).join());
  if (![2, 3].includes(a.shape.length) || a.shape.length !== b.shape.length || left !== right) {
    throw new Error(`cannot matmul [${a.shape.join()}] by the transpose of [${b.shape.join()}]`);
  }
  return new Tensor({ kind: "matmul" }, [a, b], a.shape.with(-1, b.shape.at(-2)!), "f32");
}

/** Lays a view out in memory, for one that will be read many times in its new order. */
export function contiguous(x: Tensor): Tensor {
  return new Tensor({ kind: "contiguous" }, [x], x.shape, x.dtype);
}
