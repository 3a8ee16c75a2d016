// Functions composed of primitives. Where one states its own gradient, that form stays finite for any finite input and,
// if it can, reads only the output, so that the input need not be kept.

import { product, sumOf } from "../arithmetic.js";
import { recordCall } from "./calls.js";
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
  sqrt,
  square,
  sub,
  toFloat,
  where,
} from "./elementwise.js";
import type { Operand } from "./elementwise.js";
import { LOWEST } from "./operations.js";
import { iota, largest, sum } from "./primitives.js";
import type { Tensor } from "./tensor.js";
import { broadcast, pad, reshape, stopGradient, withGradient } from "./views.js";

/** e^x is finite in f32 up to here. */
const EXP_LIMIT = 88;

/** `y`, as the result of the function `name` of `x`, whose gradient is `backward`. */
function unary(name: string, x: Tensor, y: Tensor, backward: (gradient: Tensor) => Tensor): Tensor {
  const result = withGradient(y, [x], (gradient) => [backward(gradient)]);
  return recordCall(name, [x], result);
}

export function relu(x: Tensor): Tensor {
  const y = max(x, 0);
  return unary("relu", x, y, (gradient) => where(less(0, y), gradient, 0));
}

export function leakyRelu(x: Tensor, slope: Operand): Tensor {
  return recordCall("leakyRelu", [x, slope], where(less(0, x), x, mul(x, slope)));
}

export function elu(x: Tensor): Tensor {
  const y = where(less(0, x), x, sub(exp(min(x, 0)), 1));
  return unary("elu", x, y, (gradient) => mul(gradient, add(min(y, 0), 1)));
}

export function clamp(x: Operand, low: number, high: number): Tensor {
  return recordCall("clamp", [x, low, high], min(max(x, low), high));
}

export function sigmoid(x: Tensor): Tensor {
  const y = div(1, add(1, exp(min(neg(x), EXP_LIMIT))));
  return unary("sigmoid", x, y, (gradient) => mul(gradient, mul(y, sub(1, y))));
}

/** This avoids the devices' own tanh, which WGSL allows to be wrong in the fifth decimal place. */
export function tanh(x: Tensor): Tensor {
  const squared = square(x);
  // Near 0 the exponential form cancels; there the Taylor series is good to 1e-9.
  const series = powerSeries(squared, [62 / 2835, -17 / 315, 2 / 15, -1 / 3]);
  const far = sub(1, div(2, add(exp(min(mul(x, 2), EXP_LIMIT / 2)), 1)));
  const y = where(less(squared, 0.04), mul(x, add(1, series)), far);
  return unary("tanh", x, y, (gradient) => mul(gradient, sub(1, square(y))));
}

/** log(1 + e^x). */
export function softplus(x: Tensor): Tensor {
  const y = add(max(x, 0), log(add(1, exp(neg(abs(x))))));
  return unary("softplus", x, y, (gradient) => mul(gradient, sigmoid(x)));
}

/** x·P(X ≤ x) for an X that is symmetric about 0, from P(X > z) and the density at z = |x|. Both vanish by `limit`. */
function selfGated(x: Tensor, limit: number, tailAt: (z: Tensor) => [tail: Tensor, density: Tensor]): Tensor {
  const z = min(abs(x), limit);
  const [tail, density] = tailAt(z);
  return withGradient(sub(max(x, 0), mul(z, tail)), [x], (gradient) => {
    const leftSlope = sub(tail, mul(z, density));
    return [mul(gradient, where(less(x, 0), leftSlope, sub(1, leftSlope)))];
  });
}

export function silu(x: Tensor): Tensor {
  const y = selfGated(x, 80, (z) => {
    const tail = div(1, add(1, exp(z)));
    return [tail, mul(tail, sub(1, tail))];
  });
  return recordCall("silu", [x], y);
}

/** P(X > z)·e^(z²/2) for a standard normal X, in powers 9 to 1 of 3/(3 + z): a minimax fit on [0, 13], within 4e-8. */
const NORMAL_TAIL = [
  -0.0234330458, 0.132777581, -0.2776938828, 0.2260900314, -0.0581447647, 0.1218765473, 0.1119367533, 0.1336395067,
  0.1329512921,
];

/** x·Φ(x): the exact form, not the one with tanh. */
export function gelu(x: Tensor): Tensor {
  const y = selfGated(x, 13, (z) => {
    const bell = exp(mul(square(z), -0.5));
    return [mul(bell, powerSeries(div(3, add(z, 3)), NORMAL_TAIL)), mul(bell, 1 / Math.sqrt(2 * Math.PI))];
  });
  return recordCall("gelu", [x], y);
}

/** ½x·(1 + tanh(√(2/π)·(x + 0.044715x³))), the approximation of `gelu` that GPT-2 was trained with. */
export function geluTanh(x: Tensor): Tensor {
  const linear = 2 * Math.sqrt(2 / Math.PI);
  const cubic = 0.044715 * linear;
  const y = selfGated(x, 9.5, (z) => {
    const tail = div(1, add(1, exp(mul(z, add(mul(square(z), cubic), linear)))));
    return [tail, mul(mul(tail, sub(1, tail)), add(mul(square(z), 3 * cubic), linear))];
  });
  return recordCall("geluTanh", [x], y);
}

/** x·clamp(x + 3, 0, 6) / 6. */
export function hardswish(x: Tensor): Tensor {
  const y = mul(x, clamp(add(div(x, 6), 0.5), 0, 1));
  const slope = where(less(-3, x), where(less(x, 3), add(div(x, 3), 0.5), 1), 0);
  return unary("hardswish", x, y, (gradient) => mul(gradient, slope));
}

/** A polynomial with no constant term, from its highest coefficient down. */
export function powerSeries(x: Tensor, [highest, ...rest]: readonly number[]): Tensor {
  return rest.reduce((total, coefficient) => mul(add(total, coefficient), x), mul(x, highest));
}

export function logSoftmax(x: Tensor, axis: number): Tensor {
  const shifted = sub(x, stopGradient(largest(x, [axis])));
  return recordCall("logSoftmax", [x, axis], sub(shifted, log(sum(exp(shifted), [axis]))));
}

export function softmax(x: Tensor, axis: number): Tensor {
  return recordCall("softmax", [x, axis], exp(logSoftmax(x, axis)));
}

/** Softmax over the `allowed` positions. The result is zero elsewhere, even if no position is allowed. */
export function maskedSoftmax(x: Tensor, allowed: Tensor, axis: number): Tensor {
  const peak = largest(where(allowed, x, LOWEST), [axis]);
  const odds = where(allowed, exp(min(sub(x, peak), 0)), 0);
  const y = div(odds, max(sum(odds, [axis]), 1));
  const result = withGradient(y, [x], (gradient) => [mul(y, sub(gradient, sum(mul(gradient, y), [axis])))]);
  return recordCall("maskedSoftmax", [x, allowed, axis], result);
}

/** log Σ eˣ along `axis`, which stays with size 1. */
export function logSumExp(x: Tensor, axis: number): Tensor {
  const peak = stopGradient(largest(x, [axis]));
  return recordCall("logSumExp", [x, axis], add(peak, log(sum(exp(sub(x, peak)), [axis]))));
}

export function mean(x: Tensor, axes: readonly number[]): Tensor {
  return recordCall("mean", [x, ...axes], div(sum(x, axes), product(axes.map((axis) => x.shape[axis]))));
}

/** The Euclidean length along `axes`. Where that is 0, so is its gradient. */
export function norm(x: Tensor, axes: readonly number[]): Tensor {
  const y = sqrt(sum(square(x), axes));
  const result = withGradient(y, [x], (gradient) => [mul(gradient, div(x, where(y, y, 1)))]);
  return recordCall("norm", [x, ...axes], result);
}

/** Each element's row-major index among `axes`, shaped to broadcast against `x`. */
export function indices(x: Tensor, axes: readonly number[]): Tensor {
  const shape = x.shape.map((size, axis) => (axes.includes(axis) ? size : 1));
  return reshape(toFloat(iota(product(shape))), shape);
}

/** The first index among `axes` that holds the largest value, which a caller that has it passes as `peak`. */
export function argmax(x: Tensor, axes: readonly number[], peak: Tensor = largest(x, axes)): Tensor {
  const first = neg(largest(where(equal(x, peak), neg(indices(x, axes)), -x.size), axes));
  return recordCall("argmax", [x, ...axes], stopGradient(first));
}

/**
 * The elements of `x` at `places` along an axis, or 0 for a place that it lacks. The two have one rank, and their other
 * axes broadcast. Each result is a sum over the whole axis, which makes the gradient one too, with no scatter.
 */
export function takeAlong(x: Tensor, places: Tensor, axis: number): Tensor {
  const choices = reshape(x, x.shape.toSpliced(axis, 0, 1));
  const isTaken = equal(reshape(places, places.shape.toSpliced(axis + 1, 0, 1)), indices(choices, [axis + 1]));
  const taken = sum(where(isTaken, choices, 0), [axis + 1]);
  return recordCall("takeAlong", [x, places, axis], reshape(taken, taken.shape.toSpliced(axis + 1, 1)));
}

export function concatenate(parts: readonly Tensor[], axis: number): Tensor {
  const total = sumOf(parts.map(({ shape }) => shape[axis]));
  let end = 0;
  const placed = parts.map((part) => {
    const start = end;
    end += part.shape[axis];
    return pad(part, axis, start, total - end);
  });
  const result = placed.reduce((a, b) => add(a, b));
  return recordCall("concatenate", [...parts, axis], result);
}

/** `times` copies of `x`, end to end along an axis. */
export function tile(x: Tensor, axis: number, times: number): Tensor {
  const copies = broadcast(reshape(x, x.shape.toSpliced(axis, 0, 1)), x.shape.toSpliced(axis, 0, times));
  return reshape(copies, x.shape.with(axis, x.shape[axis] * times));
}
