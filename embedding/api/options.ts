// A table's options, checked and with their defaults, and what each strategy of eviction means.

import { z } from "zod";
import { deviceChoices } from "../../compute/index.js";
import { UsageError } from "../../files/index.js";
import type { Scoring } from "../backend.js";
import { BUCKET_SIZE, bucketsFor } from "../keys.js";
import { MAX_CAPACITY } from "../table.js";
import type { HashTableOptions } from "./types.js";

export type Options = Required<HashTableOptions>;

/** Where a strategy has an epoch, that is the high word of every score. */
export const STRATEGIES: Record<Options["evict"], { scoring: Scoring; hasEpoch: boolean }> = {
  lru: { scoring: "clock", hasEpoch: false },
  lfu: { scoring: "count", hasEpoch: false },
  epochLru: { scoring: "clock", hasEpoch: true },
  epochLfu: { scoring: "epochCount", hasEpoch: true },
  custom: { scoring: "given", hasEpoch: false },
};

const slots = (min: number): z.ZodType<number, number> =>
  z
    .int()
    .min(min)
    .max(MAX_CAPACITY)
    .transform((count) => bucketsFor(count) * BUCKET_SIZE);

/** The options that a saved table holds. */
export const savedOptionsSchema = z.strictObject({
  dim: z.int().min(1).max(65_536),
  capacity: slots(1),
  maxCapacity: slots(1),
  maxLoadFactor: z.number().positive().max(1),
  hostCapacity: slots(0),
  evict: z.enum(Object.keys(STRATEGIES) as Options["evict"][]),
});
const allSchema = savedOptionsSchema.extend({ device: z.enum(deviceChoices) }).partial();

const newOptionsSchema = allSchema.extend(savedOptionsSchema.pick({ dim: true, capacity: true }).shape);

export const loadOptionsSchema = allSchema.omit({ dim: true, evict: true });
export const epochSchema = z.uint32();

export function check<T>(schema: z.ZodType<T>, name: string, value: unknown): T {
  const { data, error } = schema.safeParse(value);
  if (error) throw new UsageError(`${[name, ...error.issues[0].path].join(".")}: ${error.issues[0].message}`);
  return data;
}

export function resolveOptions(options: HashTableOptions): Options {
  const given = check(newOptionsSchema, "options", options);
  const { dim, capacity, maxCapacity = capacity, maxLoadFactor = 0.5 } = given;
  const { hostCapacity = 0, evict = "lru", device = "auto" } = given;
  if (maxCapacity < capacity)
    throw new UsageError(
      `options.maxCapacity: expected at least the capacity, ${capacity}, found ${options.maxCapacity}`,
    );
  return { dim, capacity, maxCapacity, maxLoadFactor, hostCapacity, evict, device };
}
