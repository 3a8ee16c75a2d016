// The quantiles of each feature, in one pass, from a seeded reservoir sample of its values.

import { Random, range } from "../../compute/index.js";
import { UsageError } from "../../files/index.js";
import { limits } from "../limits.js";

/** The values that are kept, of one feature and of all. */
const MAX_VALUES = 2 ** 17;
const ALL_VALUES = 2 ** 22;

export class QuantileSample {
  /** By feature: the values that are kept, and the number that it has had. */
  readonly values: number[][];
  readonly #counts: number[];
  readonly #capacity: number;
  readonly #random = new Random("quantiles");

  constructor(
    private readonly input: string,
    features: number,
  ) {
    if (features > limits.quantileFeatures)
      throw new UsageError(
        `inputs.${input}: expected at most ${limits.quantileFeatures} features for quantiles, found ${features}`,
      );
    this.values = range(features).map(() => []);
    this.#counts = range(features).fill(0);
    this.#capacity = Math.min(MAX_VALUES, Math.floor(ALL_VALUES / features));
  }

  add(feature: number, value: number): void {
    const count = ++this.#counts[feature];
    const place = count <= this.#capacity ? count - 1 : this.#random.below(count);
    if (place < this.#capacity) this.values[feature][place] = value;
  }

  /** A feature's values at the levels 0, 1 / `intervals` and so on to 1, interpolated as NumPy does. */
  quantilesOf(feature: number, intervals: number): number[] {
    const sorted = Float64Array.from(this.values[feature]).sort();
    if (sorted.length === 0)
      throw new UsageError(
        `inputs.${this.input}: feature ${feature} (counting from 0) is missing in every row; leave it out`,
      );
    return range(intervals + 1).map((level) => {
      const place = (level * (sorted.length - 1)) / intervals;
      const below = sorted[Math.floor(place)];
      return below + (place % 1) * (sorted[Math.ceil(place)] - below) + 0;
    });
  }
}
