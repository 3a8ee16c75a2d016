// What a job may set for one parameter in place of the optimizer's own options.

import { z } from "zod";

export const treatmentShape = {
  learningRateScale: z.number().min(0).optional().describe("Multiplies the scheduled rate."),
  weightDecay: z.number().min(0).optional(),
  l1: z.number().min(0).optional(),
  prune: z.number().min(0).lt(1).optional().describe("This share of its first weights, the smallest, stay at zero."),
};

export const spread = z.number().min(0);

/** Ways to draw first values that need no shape. */
export const distributionSchema = z.discriminatedUnion("type", [
  z.strictObject({ type: z.literal("constant"), value: z.number().default(0) }),
  z.strictObject({ type: z.literal("normal"), mean: z.number().default(0), deviation: spread.default(1) }),
  z
    .strictObject({ type: z.literal("uniform"), low: z.number().default(0), high: z.number().default(1) })
    .refine(({ low, high }) => low <= high, "expected low to be at most high, which is 1 by default"),
]);

/** Parsing drops any other key. */
export const treatmentSchema = z.object(treatmentShape);
export type Treatment = z.output<typeof treatmentSchema>;

/** Sets the `share` of smallest `weights` to zero, the later of equals first, and returns 1 for each of those. */
export function prune(weights: Float32Array, share: number): Float32Array {
  const pruned = new Float32Array(weights.length);
  const count = Math.round(weights.length * share);
  const sizes = weights.map(Math.abs).toSorted();
  const limit = sizes[count - 1];
  let ties = count - sizes.indexOf(limit);
  for (let i = weights.length - 1; i >= 0; i--) {
    const size = Math.abs(weights[i]);
    if (size < limit || (size === limit && ties-- > 0)) [weights[i], pruned[i]] = [0, 1];
  }
  return pruned;
}
