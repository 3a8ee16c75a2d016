// Functions composed of primitives. Where one states its own gradient, that form reads only the output (so the input
// need not be kept) and stays finite for any finite input.

import { product } from "../arithmetic.js";
import {
  abs,
  add,
  div,
  equal,
  exp,
  less,
  log,
  max,
  min,
  mul,
  neg,
  square,
  sub,
  toFloat,
  where,
} from "./elementwise.js";
import { iota, largest, sum } from "./primitives.js";
import type { Tensor } from "./tensor.js";
import { pad, reshape, stopGradient, withGradient } from "./views.js";

/** e^x is finite in f32 up to here. */
const EXP_LIMIT = 88;

export function relu(x: Tensor): Tensor {
  const y = max(x, 0);
  return withGradient(y, [x], (gradient) => [where(less(0, y), gradient, 0)]);
}

export function sigmoid(x: Tensor): Tensor {
  const y = div(1, add(1, exp(min(neg(x), EXP_LIMIT))));
  return withGradient(y, [x], (gradient) => [mul(gradient, mul(y, sub(1, y)))]);
}

/** Not the devices' own tanh, which WGSL allows to be wrong in the fifth decimal place. */
export function tanh(x: Tensor): Tensor {
  const squared = square(x);
  // Near 0 the exponential form cancels; there the Taylor series is good to 1e-9.
  const series = [62 / 2835, -17 / 315, 2 / 15, -1 / 3].reduce(
    (tail, term) => mul(add(tail, term), squared),
    mul(0, 0),
  );
  const far = sub(1, div(2, add(exp(min(mul(x, 2), EXP_LIMIT / 2)), 1)));
  const y = where(less(squared, 0.04), mul(x, add(1, series)), far);
  return withGradient(y, [x], (gradient) => [mul(gradient, sub(1, square(y)))]);
}

/** log(1 + e^x). */
export function softplus(x: Tensor): Tensor {
  const y = add(max(x, 0), log(add(1, exp(neg(abs(x))))));
  return withGradient(y, [x], (gradient) => [mul(gradient, sigmoid(x))]);
}

export function logSoftmax(x: Tensor, axis: number): Tensor {
  const shifted = sub(x, stopGradient(largest(x, [axis])));
  return sub(shifted, log(sum(exp(shifted), [axis])));
}

export function softmax(x: Tensor, axis: number): Tensor {
  return exp(logSoftmax(x, axis));
}

export function mean(x: Tensor, axes: readonly number[]): Tensor {
  return div(sum(x, axes), product(axes.map((axis) => x.shape[axis])));
}

/** Each element's row-major place among `axes`, shaped to broadcast against `x`. */
export function places(x: Tensor, axes: readonly number[]): Tensor {
  const shape = x.shape.map((size, axis) => (axes.includes(axis) ? size : 1));
  return reshape(toFloat(iota(product(shape))), shape);
}

/** The first place among `axes` that holds the largest value, which a caller that has it passes as `peak`. */
export function argmax(x: Tensor, axes: readonly number[], peak: Tensor = largest(x, axes)): Tensor {
  return stopGradient(neg(largest(where(equal(x, peak), neg(places(x, axes)), -x.size), axes)));
}

export function concatenate(parts: readonly Tensor[], axis: number): Tensor {
  const total = parts.reduce((size, part) => size + part.shape[axis], 0);
  let end = 0;
  const placed = parts.map((part) => {
    const start = end;
    end += part.shape[axis];
    return pad(part, axis, start, total - end);
  });
  return placed.reduce((a, b) => add(a, b));
}
