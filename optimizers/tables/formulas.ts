// The graphs over a batch of a table's rows: reading them, and updating them in a step.

import * as t from "../../compute/index.js";
import type { KeyBatch } from "../../embedding/index.js";
import type { OptimizerOptions } from "../options.js";
import { createRule, flushed, type Rule, settingsOf, softThreshold } from "../rules.js";
import { type Clock, rateAt, scheduleTime, TIME_ZERO } from "../schedules.js";
import { isLazy, missedStepAt, type TableShape } from "./shape.js";
import type { RowStore } from "./store.js";

const DEFAULT_INIT = { type: "normal", mean: 0, deviation: 0.05 } as const;

export class RowFormulas {
  /** The values of `scalarsAt`. */
  readonly scalars: t.Variable;
  readonly #rule: Rule;
  readonly #named: Record<string, t.Tensor>;

  constructor(
    private readonly table: TableShape,
    private readonly options: OptimizerOptions,
    private readonly store: RowStore,
    private readonly seed: number,
    private readonly scheduleStart: Clock,
  ) {
    this.#rule = createRule(options, [table], true);
    const names = Object.keys(this.scalarsAt(TIME_ZERO, 0));
    this.scalars = new t.Variable([names.length]);
    this.#named = Object.fromEntries(names.map((name, i) => [name, t.slice(this.scalars, 0, i, 1)]));
  }

  /** `age` counts the table's steps so far. */
  scalarsAt(clock: Clock, age: number): Record<string, number> {
    const time = scheduleTime(clock, this.scheduleStart);
    const rate = rateAt(time, this.options);
    return { age, rate, ...missedStepAt(time, this.table, this.options), ...this.#rule.scalars(clock.step + 1) };
  }

  /** The weights as they are now. A key with no row reads as its initial row if `isNew`, and otherwise as zeros. */
  weights(batch: KeyBatch, isNew: boolean): t.Tensor {
    let weight = this.#vector(batch, "weight");
    if (isLazy(this.table, this.options)) {
      const { age, logKept, shrinkage } = this.#named;
      const missed = t.sub(age, this.#vector(batch, "lastStep"));
      weight = softThreshold(t.mul(weight, t.exp(t.mul(missed, logKept))), t.mul(missed, shrinkage));
    }
    return this.#ifFound(batch, weight, () => (isNew ? this.#initialRows(batch) : 0));
  }

  /** The whole rows after a step. `clipAndSkip` is the gradient's factor, and whether the step is taken. */
  updated(batch: KeyBatch, gradient: t.Tensor, clipAndSkip: t.Tensor): t.Tensor {
    const [factor, proceed] = [0, 1].map((i) => t.slice(clipAndSkip, 0, i, 1));
    const state = this.#rule.slots.map(
      (slot) => [slot, this.#ifFound(batch, this.#vector(batch, slot), () => 0)] as const,
    );
    const old: Record<string, t.Tensor> = { weight: this.weights(batch, true), ...Object.fromEntries(state) };
    const { learningRateScale, weightDecay, l1 } = settingsOf(this.options, this.table);
    const next = this.#rule.update(
      { ...old, ...this.#named, weight: old.weight, rate: this.#named.rate, direction: t.mul(gradient, factor) },
      { learningRateScale: t.constant(learningRateScale), weightDecay: t.constant(weightDecay), l1: t.constant(l1) },
    );
    const parts = [...this.store.shape.vectors.keys()].map((name) =>
      name === "lastStep"
        ? t.broadcast(t.add(this.#named.age, 1), [batch.capacity, 1])
        : t.where(proceed, flushed(name, next[name]!), old[name]),
    );
    return t.concatenate(parts, 1);
  }

  #vector({ values }: KeyBatch, name: string): t.Tensor {
    return t.slice(values, 1, ...this.store.spanOf(name));
  }

  #ifFound({ slots, capacity }: KeyBatch, stored: t.Tensor, otherwise: () => t.Operand): t.Tensor {
    if (this.table.capacity === undefined) return stored;
    return t.where(t.less(t.reshape(t.toFloat(slots), [capacity, 1]), 2 ** 31), stored, otherwise());
  }

  /** Initial values follow from the seed, the table's name and the key, so a row need not exist to be read. */
  #initialRows({ keys }: KeyBatch): t.Operand {
    const { name, size, init = DEFAULT_INIT } = this.table;
    if (init.type === "constant") return init.value;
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
