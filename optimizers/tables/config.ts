// A sparse table's options, and the vectors that its rows hold.

import { z } from "zod";
import { MAX_CAPACITY } from "../../embedding/index.js";
import { type OptimizerOptions, optimizerSchema } from "../options.js";
import { distributionSchema, paramOptionsSchema } from "../param-options.js";
import { createRule, ROW_SLOT } from "../rules.js";
import { isLazy } from "./lazy-decay.js";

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
export const tableConfigSchema = z.object({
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
export type TableConfig = z.output<typeof tableConfigSchema>;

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
export const optimizerOf = (table: TableConfig, common: OptimizerOptions): OptimizerOptions => ({
  ...(table.optimizer ?? common),
  average: undefined,
});

/** The vectors of a key that is waiting for a row, which admission.ts describes. */
const CANDIDATE_VECTORS = new Map(["count", "recount", "pass"].map((name) => [name, 1]));

export function storesOf(table: TableConfig, common: OptimizerOptions): StoreShape[] {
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
