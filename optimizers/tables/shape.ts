// A sparse table's options, and the vectors that its rows hold.

import { z } from "zod";
import type { Variable } from "../../compute/index.js";
import { type KeyGroups, MAX_CAPACITY } from "../../embedding/index.js";
import { type OptimizerOptions, optimizerSchema } from "../options.js";
import { distributionSchema, paramOptionsSchema } from "../param-options.js";
import { createRule, ROW_SLOT, settingsOf } from "../rules.js";
import { type Clock, rateAt } from "../schedules.js";

/** A row and its optimizer's state must fit in one message. */
export const MAX_ROW_SIZE = 16_384;

export const hashingShape = {
  capacity: z
    .int()
    .positive()
    .max(MAX_CAPACITY)
    .optional()
    .describe("Makes it a hash table of this many rows, for 64-bit or text ids."),
  evict: z
    .enum(["lru", "lfu"])
    .optional()
    .describe("Which row a full table gives up: that used longest ago, by default, or least often."),
  admitAfter: z.int().positive().max(1e6).optional().describe("Gives an id a row once it has occurred this often."),
  expireAfter: z.int().positive().optional().describe("Drops a row that has gone unused for this many steps."),
};

/** A hash table if it has a `capacity`, and otherwise an array of `rows`. */
export const tableShapeSchema = z.object({
  name: z.string(),
  size: z.int().positive(),
  rows: z.int().positive().optional(),
  ...hashingShape,
  /** The distribution of a hash table's new rows. */
  init: distributionSchema.optional(),
  frozen: z.boolean().optional(),
  paramOptions: paramOptionsSchema.optional(),
  /** Replaces the job's optimizer. */
  optimizer: optimizerSchema.optional(),
});
export type TableShape = z.output<typeof tableShapeSchema>;

/** The distinct keys of one use of a table in one slice, with buffers on the device for their rows. */
export interface TableLookup {
  readonly table: string;
  /** The keys, of two words each, and how often each occurs. */
  keys: Uint32Array;
  counts: Uint32Array;
  /** Both are [capacity, size]. Past the last key, the gradient is zero. */
  readonly rows: Variable;
  readonly gradient?: Variable;
  /** Whether that is the table's whole gradient, which can therefore stay on the GPU. */
  readonly isWhole?: boolean;
  /**
   * If set, the keys are the batch's own ids, repeats and all, of one word each for an array. Each gets a row, the
   * table groups them here, and the last copy of each gets the gradient of all.
   */
  readonly groups?: KeyGroups;
}

/** Keys with a row each. A table is one store, or two if it counts the keys that it has yet to admit. */
export interface StoreShape {
  readonly name: string;
  readonly rows?: number;
  readonly capacity?: number;
  /** The parts of a row, in order, with their widths. */
  readonly vectors: ReadonlyMap<string, number>;
}

export const widthOf = ({ vectors }: StoreShape): number => [...vectors.values()].reduce((a, b) => a + b);

/** Tables are never averaged. */
export const optimizerOf = (table: TableShape, common: OptimizerOptions): OptimizerOptions => ({
  ...(table.optimizer ?? common),
  average: undefined,
});

/** The regularisation that is applied lazily, for the steps that a row misses. FTRL needs none. */
export function lazyDecayOf(table: TableShape, options: OptimizerOptions): { weightDecay: number; l1: number } {
  const { weightDecay, l1 } = settingsOf(options, table);
  return table.frozen || options.type === "ftrl" ? { weightDecay: 0, l1: 0 } : { weightDecay, l1 };
}

export function isLazy(table: TableShape, options: OptimizerOptions): boolean {
  const { weightDecay, l1 } = lazyDecayOf(table, options);
  return weightDecay + l1 > 0;
}

/** A step that a row misses multiplies it by exp(`logKept`), and moves it `shrinkage` towards zero. */
export interface MissedStep {
  readonly logKept: number;
  readonly shrinkage: number;
}

/** `time` is a `scheduleTime`. */
export function missedStepAt(time: Clock, table: TableShape, options: OptimizerOptions): MissedStep {
  const { weightDecay, l1 } = lazyDecayOf(table, options);
  const rate = rateAt(time, options) * settingsOf(options, table).learningRateScale;
  return { logKept: Math.log1p(-Math.min(rate * weightDecay, 1 - 1e-9)), shrinkage: rate * l1 };
}

/** See admission.ts. */
const CANDIDATE_VECTORS = new Map(["count", "recount", "pass"].map((name) => [name, 1]));

export function storesOf(table: TableShape, common: OptimizerOptions): StoreShape[] {
  const { name, size, rows, capacity, frozen, admitAfter = 1, expireAfter } = table;
  const options = optimizerOf(table, common);
  const vectors = new Map(
    ["weight", ...(frozen ? [] : createRule(options, [table], true).slots)].map((part) => [
      part,
      part === ROW_SLOT ? 1 : size,
    ]),
  );
  if (isLazy(table, options) || (expireAfter && !frozen)) vectors.set("lastStep", 1);
  const candidates = { name: `${name}.candidates`, capacity, vectors: CANDIDATE_VECTORS };
  return [{ name, rows, capacity, vectors }, ...(admitAfter > 1 && !frozen ? [candidates] : [])];
}
