// A table's gradient on the host, in forms that no split among trainers or servers changes by a bit.

import { joinArrays } from "../../compute/index.js";
import { DistinctKeys } from "../../embedding/index.js";

export interface SparseGradient {
  /** Distinct keys, of two words each. */
  readonly keys: Uint32Array;
  /** How often each key occurred. */
  readonly counts: Uint32Array;
  readonly values: Float32Array;
}

/** Joins gradients that have no key in common. */
export function joinDisjoint(parts: readonly SparseGradient[]): SparseGradient {
  const [keys, counts, values] = (["keys", "counts", "values"] as const).map((name) =>
    joinArrays<Uint32Array | Float32Array>(parts.map((part) => part[name])),
  );
  return { keys, counts, values } as SparseGradient;
}

/** Adds up each key's rows and counts, in the order of `parts`. */
export function merge(parts: readonly SparseGradient[], size: number): SparseGradient {
  if (parts.length === 1) return parts[0];
  const capacity = parts.reduce((sum, { counts }) => sum + counts.length, 0);
  const distinct = new DistinctKeys(capacity);
  const counts = new Uint32Array(capacity);
  const values = new Float32Array(capacity * size);
  for (const part of parts) {
    for (let i = 0; i < part.counts.length; i++) {
      const row = distinct.add(part.keys[2 * i], part.keys[2 * i + 1]);
      const isFirst = counts[row] === 0;
      counts[row] += part.counts[i];
      if (isFirst) for (let j = 0; j < size; j++) values[row * size + j] = part.values[i * size + j];
      else for (let j = 0; j < size; j++) values[row * size + j] += part.values[i * size + j];
    }
  }
  const { count, keys } = distinct;
  return {
    keys: keys.subarray(0, 2 * count),
    counts: counts.subarray(0, count),
    values: values.subarray(0, count * size),
  };
}

export const EXPONENTS = 256;

/**
 * The squared norm, as a sum for each f32 exponent of the rows' own. Those sums are exact in float64, so shards may add
 * them in any order.
 */
export function squaresOf({ values }: SparseGradient, size: number): Float64Array {
  const sums = new Float64Array(EXPONENTS);
  const row = new Float32Array(1);
  const bits = new Uint32Array(row.buffer);
  for (let start = 0; start < values.length; start += size) {
    let sum = 0;
    for (let at = start; at < start + size; at++) sum += values[at] * values[at];
    row[0] = sum;
    sums[(bits[0] >>> 23) % EXPONENTS] += row[0];
  }
  return sums;
}

/** The squared norm, from each shard's `squaresOf`. */
export function totalOf(shards: readonly ArrayLike<number>[]): number {
  let total = 0;
  for (let exponent = 0; exponent < EXPONENTS; exponent++)
    total += shards.reduce((sum, sums) => sum + sums[exponent], 0);
  return total;
}
