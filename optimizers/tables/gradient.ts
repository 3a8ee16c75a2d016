// A table's gradient on the host, in forms that no split among trainers or servers changes by a bit.

import type { DistinctKeys } from "../../embedding/index.js";
import { gatherByIndex, joinArrays } from "../../util/index.js";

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
      keys: gatherByIndex(part.keys, 2, rows),
      counts: gatherByIndex(part.counts, 1, rows),
      values: gatherByIndex(part.values, size, rows),
    };
  });
  const [keys, counts, values] = (["keys", "counts", "values"] as const).map((name) =>
    joinArrays<Uint32Array | Float32Array>(kept.map((part) => part[name])),
  );
  return { keys, counts, values } as SparseGradient;
}
