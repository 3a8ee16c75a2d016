// What a job may set for one parameter: options that override the optimizer's, and its initial distribution.

import { z } from "zod";

export const paramOptionsShape = {
  learningRateScale: z.number().min(0).optional().describe("Multiplies the scheduled rate."),
  weightDecay: z.number().min(0).optional().describe("Overrides the optimizer's."),
  l1: z.number().min(0).optional().describe("Overrides the optimizer's."),
  prune: z.number().min(0).lt(1).optional().describe("Holds this share of the smallest initial weights at zero."),
};

/** Parsing drops any other key. */
export const paramOptionsSchema = z.object(paramOptionsShape);
export type ParamOptions = z.output<typeof paramOptionsSchema>;

export const nonNegative = z.number().min(0);
export const penalties = {
  l1: nonNegative.describe("Adds this times the weights' L1 norm to the mean loss. Biases are free."),
  l2: nonNegative.describe("Adds half of this times their squared L2 norm."),
};

/** Initializers that need no shape, and so serve the new rows of a hash table too. */
export const distributionSchema = z.discriminatedUnion("type", [
  z.strictObject({ type: z.literal("constant"), value: z.number().default(0) }),
  z.strictObject({ type: z.literal("normal"), mean: z.number().default(0), deviation: nonNegative.default(1) }),
  z
    .strictObject({ type: z.literal("uniform"), low: z.number().default(0), high: z.number().default(1) })
    .refine(({ low, high }) => low <= high, "expected low to be at most high, which is 1 by default"),
]);
