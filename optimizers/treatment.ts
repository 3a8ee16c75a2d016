// What a job may set for one parameter in place of the optimizer's own options.

import { z } from "zod";

export const treatmentShape = {
  learningRateScale: z.number().min(0).optional().describe("Multiplies the scheduled rate."),
  weightDecay: z.number().min(0).optional().describe("Overrides the optimizer's."),
  l1: z.number().min(0).optional().describe("Overrides the optimizer's."),
  prune: z.number().min(0).lt(1).optional().describe("Holds this share of the smallest initial weights at zero."),
};

/** Parsing drops any other key. */
export const treatmentSchema = z.object(treatmentShape);
export type ParamOptions = z.output<typeof treatmentSchema>;
