// The weight decay and L1 shrinkage that a table applies lazily, for the steps in which a row has no gradient.

import type { OptimizerOptions } from "../options.js";
import { settingsOf } from "../rules.js";
import { type Clock, rateAt } from "../schedules.js";
import type { TableConfig } from "./config.js";

/** The regularisation that is applied lazily, for the steps that a row misses. FTRL needs none. */
export function lazyDecayOf(table: TableConfig, options: OptimizerOptions): { weightDecay: number; l1: number } {
  const { weightDecay, l1 } = settingsOf(options, table);
  return table.frozen || options.type === "ftrl" ? { weightDecay: 0, l1: 0 } : { weightDecay, l1 };
}

export function isLazy(table: TableConfig, options: OptimizerOptions): boolean {
  const { weightDecay, l1 } = lazyDecayOf(table, options);
  return weightDecay + l1 > 0;
}

/** A step that a row misses multiplies it by exp(`logDecayFactor`), and moves it `shrinkage` towards zero. */
export interface MissedStep {
  readonly logDecayFactor: number;
  readonly shrinkage: number;
}

/** `time` is a `scheduleTime`. */
export function missedStepAt(time: Clock, table: TableConfig, options: OptimizerOptions): MissedStep {
  const { weightDecay, l1 } = lazyDecayOf(table, options);
  const rate = rateAt(time, options) * settingsOf(options, table).learningRateScale;
  return { logDecayFactor: Math.log1p(-Math.min(rate * weightDecay, 1 - 1e-9)), shrinkage: rate * l1 };
}
