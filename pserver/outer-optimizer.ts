// The outer optimizer of local SGD (DiLoCo: Douillard and others, 2023). It runs on the servers, and its gradient is
// the centre less the mean of the trainers' weights.

import { z } from "zod";
import { createRule, type OptimizerOptions, optimizerSchema } from "../optimizers/index.js";
import { isMapping } from "../util/index.js";

/** Moves the centre to the trainers' mean. */
export const PLAIN_AVERAGING = optimizerSchema.parse({ type: "sgd", learningRate: 1 });

/** The optimizers' default rates suit gradients of one batch, and would all but stop the centre. */
function requireRate(options: unknown, context: z.RefinementCtx): unknown {
  if (isMapping(options) && options.learningRate === undefined)
    context.addIssue({ code: "custom", path: ["learningRate"], message: "expected a number, such as 0.7 for sgd" });
  return options;
}

export const outerSchema = z
  .preprocess(requireRate, optimizerSchema)
  .refine(({ type }) => type !== "custom", { path: ["type"], error: "expected a built-in optimizer" })
  .refine(({ average }) => !average, { path: ["average"], error: "expected only in the job's own `optimizer`" });

/**
 * The outer optimizer's slots, by their names in a checkpoint. Those include its type, since a resumed run may change
 * that, and two optimizers may keep different things under one name.
 */
export function outerSlotsOf(options: OptimizerOptions): Map<string, string> {
  return new Map(createRule(options, []).slots.map((slot) => [`outer.${options.type}.${slot}`, slot]));
}
