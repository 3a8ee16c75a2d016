// The increasing functions that a dense input may put its numbers through, and their inverses.

import * as t from "../compute/index.js";

export type Transform =
  | { readonly type: "log" | "log1p" }
  | {
      readonly type: "quantile";
      /** For each feature, its training values at evenly spaced levels from 0 to 1. */
      readonly quantiles: readonly (readonly number[])[];
      /** Whether a value past the ends gives a level outside [0, 1]. A label must, or its error would be understated. */
      readonly extrapolates: boolean;
    };

/** The number of `sorted` values that are below `x` or, with `orEqual`, at most `x`. */
export function countBelow(sorted: readonly number[], x: number, orEqual = false): number {
  let low = 0;
  for (let high = sorted.length; low < high;) {
    const middle = (low + high) >>> 1;
    if (sorted[middle] < x || (orEqual && sorted[middle] === x)) low = middle + 1;
    else high = middle;
  }
  return low;
}

const spanOf = (quantiles: readonly number[]): number => quantiles.at(-1)! - quantiles[0] || 1;

/** A value that several quantiles share takes the middle of their levels. */
function levelOf(quantiles: readonly number[], x: number, extrapolates: boolean): number {
  const last = quantiles.length - 1;
  const first = countBelow(quantiles, x);
  if (quantiles[first] === x) return (first + countBelow(quantiles, x, true) - 1) / 2 / last;
  if (first === 0) return extrapolates ? (x - quantiles[0]) / spanOf(quantiles) : 0;
  if (first > last) return extrapolates ? 1 + (x - quantiles[last]) / spanOf(quantiles) : 1;
  return (first - 1 + (x - quantiles[first - 1]) / (quantiles[first] - quantiles[first - 1])) / last;
}

export function applyTransform(transform: Transform, feature: number, x: number): number {
  if (transform.type === "quantile") return levelOf(transform.quantiles[feature], x, transform.extrapolates);
  return transform.type === "log" ? Math.log(x) : Math.sign(x) * Math.log1p(Math.abs(x));
}

export function undoTransform(transform: Transform, feature: number, y: number): number {
  if (transform.type !== "quantile")
    return transform.type === "log" ? Math.exp(y) : Math.sign(y) * Math.expm1(Math.abs(y));
  const quantiles = transform.quantiles[feature];
  const last = quantiles.length - 1;
  if (y <= 0) return quantiles[0] + y * spanOf(quantiles);
  if (y >= 1) return quantiles[last] + (y - 1) * spanOf(quantiles);
  const below = Math.floor(y * last);
  return quantiles[below] + (y * last - below) * (quantiles[below + 1] - quantiles[below]);
}

/** `undoTransform` as a formula, for `y` of [items, features]. */
export function undoTransformInGraph(
  transform: Transform,
  y: t.Tensor,
  constant: (shape: t.Shape, value: (i: number) => number) => t.Tensor,
): t.Tensor {
  if (transform.type !== "quantile") {
    if (transform.type === "log") return t.exp(y);
    const magnitude = t.sub(t.exp(t.abs(y)), 1);
    return t.where(t.less(y, 0), t.neg(magnitude), magnitude);
  }
  const { quantiles } = transform;
  const [items, features] = y.shape;
  const intervals = quantiles[0].length - 1;
  const widths = constant([features, intervals], (i) => {
    const own = quantiles[Math.floor(i / intervals)];
    return own[(i % intervals) + 1] - own[i % intervals];
  });
  const passed = t.clamp(
    t.sub(t.reshape(t.mul(y, intervals), [items, features, 1]), t.toFloat(t.iota(intervals))),
    0,
    1,
  );
  const within = t.reshape(t.sum(t.mul(passed, widths), [2]), y.shape);
  const beyond = t.mul(
    t.sub(y, t.clamp(y, 0, 1)),
    constant([features], (i) => spanOf(quantiles[i])),
  );
  return t.add(
    t.add(within, beyond),
    constant([features], (i) => quantiles[i][0]),
  );
}
