// The mean and standard deviation of each feature, in one pass, by Welford's method.

export class Moments {
  readonly #features: ({ count: number; mean: number; squares: number } | undefined)[] = [];

  add(index: number, value: number): void {
    const feature = (this.#features[index] ??= { count: 0, mean: 0, squares: 0 });
    const delta = value - feature.mean;
    feature.mean += delta / ++feature.count;
    feature.squares += delta * (value - feature.mean);
  }

  /** The mean of the values that each of the first `size` features was given, or NaN if it had none. */
  means(size: number): number[] {
    return Array.from({ length: size }, (_, index) => this.#features[index]?.mean ?? NaN);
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
      const { count, mean, squares } = this.#features[index] ?? { count: 0, mean: 0, squares: 0 };
      const share = count / rows;
      const absent = fill?.[index] ?? 0;
      summary.mean.push(absent + (mean - absent) * share);
      summary.deviation.push(Math.sqrt(squares / rows + (mean - absent) ** 2 * share * (1 - share)) || 1);
    }
    return summary;
  }
}
