// What a job may set for one parameter in place of the optimizer's own options.

import { z } from "zod";

export const treatmentShape = {
  learningRateScale: z.number().min(0).optional().describe("Multiplies the scheduled rate."),
  weightDecay: z.number().min(0).optional(),
  l1: z.number().min(0).optional(),
  prune: z.number().min(0).lt(1).optional().describe("This share of its first weights, the smallest, stay at zero."),
};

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
