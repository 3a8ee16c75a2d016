// A table's gradient on the host, in forms that no split among trainers or servers changes by a bit.

import { joinArrays } from "../../compute/index.js";
import { type DistinctKeys, pick } from "../../embedding/index.js";

export interface SparseGradient {
  /** Distinct keys, of two words each. */
  readonly keys: Uint32Array;
  /** How often each key occurred. A row whose count is 0 has been added to another, and is to be ignored. */
  readonly counts: Uint32Array;
  readonly values: Float32Array;
}

/** Adds each key's rows and counts to its first, in the order of `parts`. `distinct` and `firsts` are scratch memory. */
export function mergeInPlace(
  parts: readonly SparseGradient[],
  size: number,
  distinct: DistinctKeys,
  firsts: Uint32Array,
): void {
  distinct.clear(firsts.length / 2);
  for (const [part, { keys, counts, values }] of parts.entries()) {
    for (let row = 0; row < counts.length; row++) {
      if (counts[row] === 0) continue;
      const known = distinct.count;
      const number = distinct.add(keys[2 * row], keys[2 * row + 1]);
      if (number === known) {
        firsts[2 * number] = part;
        firsts[2 * number + 1] = row;
        continue;
      }
      const { counts: totals, values: sums } = parts[firsts[2 * number]];
      const first = firsts[2 * number + 1];
      for (let j = 0; j < size; j++) sums[first * size + j] += values[row * size + j];
      totals[first] += counts[row];
      counts[row] = 0;
    }
  }
}

/** One gradient of the rows of merged parts. */
export function joinParts(parts: readonly SparseGradient[], size: number): SparseGradient {
  const kept = parts.map((part) => {
    if (!part.counts.includes(0)) return part;
    const rows = part.counts.map((_, row) => row).filter((row) => part.counts[row] > 0);
    return {
      keys: pick(part.keys, 2, rows),
      counts: pick(part.counts, 1, rows),
      values: pick(part.values, size, rows),
    };
  });
  const [keys, counts, values] = (["keys", "counts", "values"] as const).map((name) =>
    joinArrays<Uint32Array | Float32Array>(kept.map((part) => part[name])),
  );
  return { keys, counts, values } as SparseGradient;
}

export const EXPONENTS = 256;

/**
 * Adds to a squared norm, which is kept as a sum for each f32 exponent of the rows' own. Those sums are exact in float64,
 * so rows and shards may be added in any order.
 */
export function addSquares(sums: Float64Array, { counts, values }: Omit<SparseGradient, "keys">, size: number): void {
  const squares = new Float32Array(4);
  const bits = new Uint32Array(squares.buffer);
  const last = counts.length - 1;
  // Four rows at a time, since each addition of one row waits for the one before.
  for (let row = 0; row <= last; row += 4) {
    const a = row * size;
    const b = Math.min(row + 1, last) * size;
    const c = Math.min(row + 2, last) * size;
    const d = Math.min(row + 3, last) * size;
    let sumA = 0;
    let sumB = 0;
    let sumC = 0;
    let sumD = 0;
    for (let j = 0; j < size; j++) {
      sumA += values[a + j] * values[a + j];
      sumB += values[b + j] * values[b + j];
      sumC += values[c + j] * values[c + j];
      sumD += values[d + j] * values[d + j];
    }
    squares[0] = sumA;
    squares[1] = sumB;
    squares[2] = sumC;
    squares[3] = sumD;
    for (let i = 0; i < 4 && row + i <= last; i++)
      if (counts[row + i] > 0) sums[(bits[i] >>> 23) % EXPONENTS] += squares[i];
  }
}

/** The squared norm, from each shard's sums. */
export function totalOf(shards: readonly ArrayLike<number>[]): number {
  let total = 0;
  for (let exponent = 0; exponent < EXPONENTS; exponent++)
    total += shards.reduce((sum, sums) => sum + sums[exponent], 0);
  return total;
}
