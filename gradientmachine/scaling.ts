// Converts a dense input's values from the scale that a model sees back to the units of its files.

import { product } from "../compute/index.js";
import type { InputSpec } from "./batch.js";
import { type Transform, undoTransform } from "./transform.js";

/** For each value of a row or a token, with its channels first: transform(own) = scaled · scale + offset. */
export interface Scaling {
  readonly scale: readonly number[];
  readonly offset: readonly number[];
  readonly transform?: Transform;
}

/** An input's scaling, or undefined if it has none. */
export function scalingOf(spec: InputSpec): Scaling | undefined {
  if (spec.type !== "dense") return undefined;
  const { shape, divideBy, normalize, standardized, transform } = spec;
  if (standardized) return { scale: standardized.deviation, offset: standardized.mean, transform };
  if (!normalize && divideBy === 1 && !transform) return undefined;
  const length = product(shape);
  const forEachValue = (byChannel: readonly number[]): number[] =>
    Array.from({ length }, (_, i) => divideBy * byChannel[Math.floor(i / (length / byChannel.length))]);
  return { scale: forEachValue(normalize?.deviation ?? [1]), offset: forEachValue(normalize?.mean ?? [0]), transform };
}

/** Value number `i` of some rows, in its own units. */
export function inOwnUnits(scaled: number, i: number, scaling?: Scaling): number {
  if (!scaling) return scaled;
  const { scale, offset, transform } = scaling;
  const feature = i % scale.length;
  const value = scaled * scale[feature] + offset[feature];
  return transform ? undoTransform(transform, feature, value) : value;
}

/** Past this ratio of their size to their spread, float32 rounds values by a ten-thousandth of that spread. */
const MAX_FLOAT32_RATIO = 2 ** 10;

/** Whether values lie so close together, for their size, that their own units need doubles, as times and latitudes do. */
export function needsDoubles(scaling: Scaling): boolean {
  return scaling.scale.some((_, i) => {
    const [low, high] = [-1, 1].map((scaled) => inOwnUnits(scaled, i, scaling));
    return Math.abs(low + high) > MAX_FLOAT32_RATIO * (high - low);
  });
}

/** The relative error of a few float32 operations. */
const ROUNDING = 2 ** -21;

/** Rows of `scaled` values in their own units. A whole number comes back exactly, so that a 0 is still 0. */
export function unscale(scaled: Float32Array, scaling: Scaling): Float64Array {
  return Float64Array.from(scaled, (value, i) => {
    const own = inOwnUnits(value, i, scaling);
    const error = Math.abs(own - inOwnUnits(value * (1 - ROUNDING), i, scaling));
    return Math.abs(own - Math.round(own)) <= error ? Math.round(own) : own;
  });
}
