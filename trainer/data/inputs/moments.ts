// The mean and standard deviation of each feature, in one pass, by Welford's method.

export class Moments {
  readonly #features: ({ count: number; mean: number; squares: number } | undefined)[] = [];

  add(index: number, value: number): void {
    const feature = (this.#features[index] ??= { count: 0, mean: 0, squares: 0 });
    const delta = value - feature.mean;
    feature.mean += delta / ++feature.count;
    feature.squares += delta * (value - feature.mean);
  }

  /**
   * The statistics over `rows` rows of the `size` features from index `first`. Rows that did not give a feature count
   * as zero. A constant feature gets a deviation of 1, so that dividing by it is safe.
   */
  summarize(rows: number, first: number, size: number): { mean: number[]; deviation: number[] } {
    const summary = { mean: [] as number[], deviation: [] as number[] };
    for (let index = first; index < first + size; index++) {
      const { count, mean, squares } = this.#features[index] ?? { count: 0, mean: 0, squares: 0 };
      const share = count / rows;
      summary.mean.push(mean * share);
      summary.deviation.push(Math.sqrt(squares / rows + mean ** 2 * share * (1 - share)) || 1);
    }
    return summary;
  }
}
