// The graphs over some of a table's rows: their first values, how they read, and what a step makes of them.

import * as t from "../../compute/index.js";
import type { OptimizerOptions } from "../options.js";
import { createRule, flushed, type Rule, settingsOf, softThreshold } from "../rules.js";
import { type Clock, rateAt, scheduleTime, TIME_ZERO } from "../schedules.js";
import { type TableConfig } from "./config.js";
import { isLazy, missedStepAt } from "./lazy-decay.js";

const DEFAULT_INIT = { type: "normal", mean: 0, deviation: 0.05 } as const;

/** The parts of some rows, by the names of a store's vectors. Each is [rows, its width]. */
export type RowVectors = Readonly<Record<string, t.Tensor>>;

export class RowFormulas {
  /** The values of `scalarsAt`. */
  readonly scalars: t.Variable;
  /** Whether a row's weights read other than they are stored. */
  readonly isLazy: boolean;
  readonly #rule: Rule;
  readonly #named: Record<string, t.Tensor>;

  constructor(
    private readonly table: TableConfig,
    private readonly options: OptimizerOptions,
    private readonly seed: number,
    private readonly scheduleStart: Clock,
  ) {
    this.isLazy = isLazy(table, options);
    this.#rule = createRule(options, [table], true);
    const names = Object.keys(this.scalarsAt(TIME_ZERO, 0));
    this.scalars = new t.Variable([names.length]);
    this.#named = Object.fromEntries(names.map((name, i) => [name, t.slice(this.scalars, 0, i, 1)]));
  }

  /** `tableStep` counts the table's steps so far. */
  scalarsAt(clock: Clock, tableStep: number): Record<string, number> {
    const time = scheduleTime(clock, this.scheduleStart);
    const rate = rateAt(time, this.options);
    return { tableStep, rate, ...missedStepAt(time, this.table, this.options), ...this.#rule.scalars(clock.step + 1) };
  }

  /** The weights as they are now, with the regularisation of the steps that they have missed. */
  weights({ weight, lastStep }: RowVectors): t.Tensor {
    if (!this.isLazy) return weight;
    const { tableStep, logDecayFactor, shrinkage } = this.#named;
    const missed = t.sub(tableStep, lastStep);
    return softThreshold(t.mul(weight, t.exp(t.mul(missed, logDecayFactor))), t.mul(missed, shrinkage));
  }

  /**
   * The vectors after a step, from those before it, whose "weight" is as it is now. `scaleAndProceed` is the gradient's
   * factor, and whether the step is taken.
   */
  updated(old: RowVectors, gradient: t.Tensor, scaleAndProceed: t.Tensor): RowVectors {
    const [factor, proceed] = [0, 1].map((i) => t.slice(scaleAndProceed, 0, i, 1));
    const { learningRateScale, weightDecay, l1 } = settingsOf(this.options, this.table);
    const next = this.#rule.update(
      { ...old, ...this.#named, weight: old.weight, rate: this.#named.rate, direction: t.mul(gradient, factor) },
      { learningRateScale: t.constant(learningRateScale), weightDecay: t.constant(weightDecay), l1: t.constant(l1) },
    );
    return mapVectors(old, (name, value) =>
      name === "lastStep" ? t.add(this.#named.tableStep, 1) : t.where(proceed, flushed(name, next[name]!), value),
    );
  }

  /** The vectors of new rows, shaped `like` others. A row has no optimizer state at first, and has missed no step. */
  initial(keys: t.Tensor, like: RowVectors): RowVectors {
    return mapVectors(like, (name) =>
      name === "weight" ? this.#initialWeights(keys) : name === "lastStep" ? this.#named.tableStep : t.constant(0),
    );
  }

  /** A row's first weights follow from the seed, the table's name and the key, so a row need not exist to be read. */
  #initialWeights(keys: t.Tensor): t.Tensor {
    const { name, size, init = DEFAULT_INIT } = this.table;
    if (init.type === "constant") return t.constant(init.value);
    const uniform = (stream: number): t.Tensor => {
      const [low, high] = [0, 1].map((word) => t.slice(keys, 1, word, 1));
      const key = t.hash(t.hash(t.randomKey(this.seed, "initial", name, stream), high), low);
      return t.mul(t.add(t.toFloat(t.hash(key, t.iota(size))), 0.5), 2 ** -32);
    };
    if (init.type === "uniform") return t.add(t.mul(uniform(0), init.high - init.low), init.low);
    // Box and Muller's transform, with the sine of a half turn as its Taylor series.
    const angle = t.mul(t.sub(uniform(1), 0.5), Math.PI);
    const horner = (tail: t.Operand, by: number): t.Operand => t.sub(1, t.mul(tail, t.div(t.square(angle), by)));
    const series = [72, 42, 20, 6].reduce(horner, 1);
    const radius = t.sqrt(t.abs(t.mul(t.log(uniform(0)), 2)));
    return t.add(t.mul(t.mul(radius, t.mul(angle, series)), init.deviation), init.mean);
  }
}

/** Each result is broadcast to its vector's shape. */
export function mapVectors(vectors: RowVectors, map: (name: string, value: t.Tensor) => t.Tensor): RowVectors {
  return Object.fromEntries(
    Object.entries(vectors).map(([name, value]) => [name, t.broadcast(map(name, value), value.shape)]),
  );
}
