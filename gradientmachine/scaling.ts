// Converts a dense input's values from the scale that a model sees back to the units of its files.

import { product } from "../compute/index.js";
import type { InputSpec } from "./batch.js";

/** For each value of a row or a token, with its channels first: own = scaled · scale + offset. */
export interface Scaling {
  readonly scale: readonly number[];
  readonly offset: readonly number[];
}

/** An input's scaling, or undefined if it has none. */
export function scalingOf(spec: InputSpec): Scaling | undefined {
  if (spec.type !== "dense") return undefined;
  const { shape, divideBy, normalize, standardized } = spec;
  if (standardized) return { scale: standardized.deviation, offset: standardized.mean };
  if (!normalize && divideBy === 1) return undefined;
  const length = product(shape);
  const forEachValue = (byChannel: readonly number[]): number[] =>
    Array.from({ length }, (_, i) => divideBy * byChannel[Math.floor(i / (length / byChannel.length))]);
  return { scale: forEachValue(normalize?.deviation ?? [1]), offset: forEachValue(normalize?.mean ?? [0]) };
}

export const largestScale = ({ scale }: Scaling): number => scale.reduce((a, b) => Math.max(a, b));

/** The relative error of a few float32 operations. */
const ROUNDING = 2 ** -21;

/** Rows of `scaled` values in their own units. A whole number comes back exactly, so that a 0 is still 0. */
export function unscale(scaled: Float32Array, { scale, offset }: Scaling): Float64Array {
  return Float64Array.from(scaled, (value, i) => {
    const distance = value * scale[i % scale.length];
    const own = distance + offset[i % scale.length];
    return Math.abs(own - Math.round(own)) <= ROUNDING * Math.abs(distance) ? Math.round(own) : own;
  });
}
