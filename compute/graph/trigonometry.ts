// Sine and cosine. They avoid the devices' own, which WGSL allows to be wrong in the fourth decimal place, and by any
// amount beyond ±π.

import { recordCall } from "./calls.js";
import { add, floor, mul, neg, square, sub } from "./elementwise.js";
import { clamp, powerSeries } from "./functions.js";
import type { Tensor } from "./tensor.js";
import { withGradient } from "./views.js";

/** π in parts, of which the first two have so few bits that their multiples are exact in f32 (Cody and Waite, 1980). */
const PI_HIGH = 201 / 2 ** 6;
const PI_MIDDLE = 127 / 2 ** 17;
const PI_PARTS = [PI_HIGH, PI_MIDDLE, Math.PI - PI_HIGH - PI_MIDDLE];

/** sin(r)/r − 1 in powers 6 to 1 of r²: the Taylor series, within 7e-10 up to π/2. */
const SERIES = [1 / 6_227_020_800, -1 / 39_916_800, 1 / 362_880, -1 / 5040, 1 / 120, -1 / 6];

/** sin(x + phase·π). */
function wave(x: Tensor, phase: number): Tensor {
  const halfTurns = floor(add(mul(x, 1 / Math.PI), phase + 0.5));
  const multiple = sub(halfTurns, phase);
  const rest = PI_PARTS.reduce((left, part) => sub(left, mul(multiple, part)), x);
  // Where neighbouring floats are a turn apart, the rest means nothing, but the result must still be bounded.
  const r = clamp(rest, -2, 2);
  const isOdd = sub(halfTurns, mul(floor(mul(halfTurns, 0.5)), 2));
  return mul(sub(1, mul(isOdd, 2)), add(r, mul(r, powerSeries(square(r), SERIES))));
}

export function sin(x: Tensor): Tensor {
  const y = withGradient(wave(x, 0), [x], (gradient) => [mul(gradient, cos(x))]);
  return recordCall("sin", [x], y);
}

export function cos(x: Tensor): Tensor {
  const y = withGradient(wave(x, 0.5), [x], (gradient) => [mul(neg(gradient), sin(x))]);
  return recordCall("cos", [x], y);
}
