// The mean and standard deviation of each feature, in one pass, by Welford's method.

import { resized } from "../rows.js";

/**
 * Whether a feature varies by no more than rounding would make it: that of float64 at any size, or that of float32, as
 * between 0.3 and 0.30000001, where the steps are too small to be a count or a time.
 */
export function variesByRounding(mean: number, deviation: number): boolean {
  return deviation <= 1e-14 * Math.abs(mean) || deviation <= Math.min(1e-4, 2 ** -23 * Math.abs(mean));
}

/** Whether a value is a cancellation error, as 0.1 + 0.2 − 0.3 is. A real tiny value has more significant bits. */
const isResidue = (value: number): boolean => Math.abs(value) < 1e-12 && Number.isInteger(value * 2 ** 62);

type Summary = { mean: number[]; deviation: number[] };

export class Moments {
  /** For each feature in turn: its count, its mean, and its sum of squared deviations. */
  #sums = new Float64Array(0);
  /** For each feature, 1 once it has had a value that is neither zero nor a residue of rounding. */
  #isNonzero = new Uint8Array(0);

  add(index: number, value: number): void {
    const at = 3 * index;
    if (at >= this.#sums.length) {
      this.#sums = resized(this.#sums, 2 * at + 3);
      this.#isNonzero = resized(this.#isNonzero, 2 * index + 1);
    }
    if (!this.#isNonzero[index] && !isResidue(value)) this.#isNonzero[index] = 1;
    const sums = this.#sums;
    const delta = value - sums[at + 1];
    sums[at + 1] += delta / ++sums[at];
    sums[at + 2] += delta * (value - sums[at + 1]);
  }

  /** The mean of the values that each of the first `size` features was given, or NaN if it had none. */
  means(size: number): number[] {
    return Array.from({ length: size }, (_, index) => (this.#sums[3 * index] > 0 ? this.#sums[3 * index + 1] : NaN));
  }

  /**
   * The statistics over `rows` rows of the `size` features from index `first`. Rows that did not give a feature count
   * as its `fill`, or zero. A feature that is constant, or would be but for rounding, gets a deviation of 1.
   */
  summarize(rows: number, first: number, size: number, fill?: readonly number[]): Summary {
    const summary: Summary = { mean: [], deviation: [] };
    for (let index = first; index < first + size; index++) {
      const [count = 0, mean = 0, squares = 0] = this.#sums.subarray(3 * index, 3 * index + 3);
      const share = count / rows;
      const absent = fill?.[index] ?? 0;
      const centre = absent + (mean - absent) * share;
      const deviation = Math.sqrt(squares / rows + (mean - absent) ** 2 * share * (1 - share));
      const isZero = !this.#isNonzero[index] && Math.abs(absent) < 1e-12;
      summary.mean.push(centre);
      summary.deviation.push(isZero || variesByRounding(centre, deviation) ? 1 : deviation || 1);
    }
    return summary;
  }
}
