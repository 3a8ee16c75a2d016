// The mean and standard deviation of each feature, in one pass, by Welford's method.

export class Moments {
  /** For each feature in turn: its count, its mean, and its sum of squared deviations. */
  #sums = new Float64Array(0);

  add(index: number, value: number): void {
    const at = 3 * index;
    if (at >= this.#sums.length) {
      const grown = new Float64Array(2 * at + 3);
      grown.set(this.#sums);
      this.#sums = grown;
    }
    const sums = this.#sums;
    const delta = value - sums[at + 1];
    sums[at + 1] += delta / ++sums[at];
    sums[at + 2] += delta * (value - sums[at + 1]);
  }

  /** Summed over all features. */
  get squaredDeviations(): number {
    return this.#sums.reduce((sum, value, at) => (at % 3 === 2 ? sum + value : sum), 0);
  }

  /** The mean of the values that each of the first `size` features was given, or NaN if it had none. */
  means(size: number): number[] {
    return Array.from({ length: size }, (_, index) => (this.#sums[3 * index] > 0 ? this.#sums[3 * index + 1] : NaN));
  }

  /**
   * The statistics over `rows` rows of the `size` features from index `first`. Rows that did not give a feature count
   * as its `fill`, or zero. A constant feature gets a deviation of 1, so that dividing by it is safe.
   */
  summarize(
    rows: number,
    first: number,
    size: number,
    fill?: readonly number[],
  ): { mean: number[]; deviation: number[] } {
    const summary = { mean: [] as number[], deviation: [] as number[] };
    for (let index = first; index < first + size; index++) {
      const [count = 0, mean = 0, squares = 0] = this.#sums.subarray(3 * index, 3 * index + 3);
      const share = count / rows;
      const absent = fill?.[index] ?? 0;
      summary.mean.push(absent + (mean - absent) * share);
      summary.deviation.push(Math.sqrt(squares / rows + (mean - absent) ** 2 * share * (1 - share)) || 1);
    }
    return summary;
  }
}
