// The score of the best constant answer, which a model must beat to have learned anything.

import type { RunMetadata } from "../checkpoint/index.js";
import { product, sumOf } from "../compute/index.js";
import { BadRows, type FileSet, readRows, type Sequences, specOf, type Values } from "../data/index.js";
import { UsageError } from "../files/index.js";
import {
  inOwnUnits,
  isSequence,
  NO_ID,
  type Scaling,
  scalingOf,
  scoredIds,
  rowValuesOf,
} from "../gradientmachine/index.js";

export interface Baseline {
  readonly answer: "majority" | "mean";
  readonly evaluator: "accuracy" | "rmse";
  readonly score: number;
}

/** The baseline for the first cost's label, over the rows, tokens or pixels of `files`. A multi-label one has none. */
export async function computeBaseline(
  { job, encoding }: RunMetadata<"model">,
  files: FileSet,
): Promise<Baseline | undefined> {
  const [cost] = [job.cost].flat();
  if (!("label" in cost)) return undefined;
  const { label, rowWeight } = cost;
  if (!Object.hasOwn(job.inputs, label) || encoding[label]?.type !== job.inputs[label].type)
    throw new UsageError(`the job's label, ${label}, is not one of its model's inputs`);
  const spec = specOf(job.inputs[label], encoding[label]);
  if (spec.type === "dense" && job.inputs[label].type === "class") return undefined;
  const inputs = rowWeight === undefined ? [label] : [label, rowWeight];
  const isMask = spec.type === "dense" && spec.maskClasses !== undefined;
  const scorer =
    spec.type === "dense" && !isMask
      ? new MeanBaseline(product(spec.shape), spec.divideBy === 1 ? scalingOf(spec) : undefined)
      : new MajorityBaseline();
  const badRows = BadRows.allowedBy(job.data);
  for await (const { values, count } of readRows(job, encoding, files, { inputs, badRows })) {
    for (let row = 0; row < count; row++) {
      const weight = rowWeight === undefined ? 1 : (values[rowWeight] as Values)[row];
      const words = rowIn(values[label], row, count);
      const own = isSequence(spec) && spec.type !== "dense" ? scoredIds(spec, cost, words) : words;
      const isLacking = Number.isNaN(own[0]) || (spec.type === "class" && own[0] === NO_ID);
      if (weight > 0 && !isLacking) scorer.add(isMask ? own.filter(Boolean) : own, weight);
    }
  }
  return Number.isNaN(scorer.baseline.score) ? undefined : scorer.baseline;
}

/** A row's label, which for a sequence is all its tokens. */
function rowIn(input: Values | Sequences, row: number, rows: number): Values {
  if ("starts" in input) return rowValuesOf(input, row);
  const width = input.length / rows;
  return input.subarray(row * width, (row + 1) * width);
}

/** The share of the weight that the commonest class has. */
class MajorityBaseline {
  readonly #weights = new Map<number, number>();
  #max = 0;
  #total = 0;

  add(values: Values, weight: number): void {
    for (const id of values) {
      const sum = (this.#weights.get(id) ?? 0) + weight;
      this.#weights.set(id, sum);
      this.#max = Math.max(this.#max, sum);
      this.#total += weight;
    }
  }

  get baseline(): Baseline {
    return { answer: "majority", evaluator: "accuracy", score: this.#max / this.#total };
  }
}

/** The RMSE of predicting each output's weighted mean, by West's update (1979). */
class MeanBaseline {
  readonly #means: Float64Array;
  readonly #squares: Float64Array;
  #total = 0;

  /** Rows are read in their own units, unless they have this `scaling`. */
  constructor(
    private readonly size: number,
    private readonly scaling?: Scaling,
  ) {
    this.#means = new Float64Array(size);
    this.#squares = new Float64Array(size);
  }

  add(values: Values, weight: number): void {
    for (let first = 0; first < values.length; first += this.size) {
      this.#total += weight;
      for (let i = 0; i < this.size; i++) {
        const value = inOwnUnits(values[first + i], i, this.scaling);
        const distance = value - this.#means[i];
        this.#means[i] += (weight * distance) / this.#total;
        this.#squares[i] += weight * distance * (value - this.#means[i]);
      }
    }
  }

  get baseline(): Baseline {
    const squares = sumOf(this.#squares);
    return { answer: "mean", evaluator: "rmse", score: Math.sqrt(squares / (this.#total * this.size)) };
  }
}
