// The job's `optimizer`, with PyTorch's defaults.

import { z } from "zod";
import { averageSchema } from "./averaging.js";
import { checkRule, customShape } from "./custom.js";
import { scheduleSchema } from "./schedules.js";

const fraction = z.number().min(0).lt(1);
const epsilon = (byDefault: number) => z.number().min(1e-30).default(byDefault);
const moments = { beta1: fraction.default(0.9), beta2: fraction.default(0.999), epsilon: epsilon(1e-8) };

const accumulated = { initialAccumulator: z.number().min(0).default(0), epsilon: epsilon(1e-10) };

function optimizer<const Type extends string, Own extends z.ZodRawShape>(
  type: Type,
  rate: number,
  own: Own,
  decay = 0,
) {
  return z.strictObject({
    type: z.literal(type),
    learningRate: z.number().min(0).default(rate).describe("The rate, before any schedule."),
    weightDecay: z.number().min(0).default(decay).describe("Adds this times the weight to the gradient."),
    l1: z
      .number()
      .min(0)
      .default(0)
      .describe("After each update, moves every weight towards zero by this times the rate."),
    clipNorm: z.number().positive().optional().describe("Scales the whole gradient down to at most this L2 norm."),
    clipValue: z.number().positive().optional().describe("Clamps each element of the gradient to plus or minus this."),
    schedule: scheduleSchema.optional(),
    average: averageSchema.optional(),
    ...own,
  });
}

export const optimizerSchema = z.discriminatedUnion("type", [
  optimizer("sgd", 0.001, { momentum: fraction.default(0), nesterov: z.boolean().default(false) }).refine(
    ({ nesterov, momentum }) => !nesterov || momentum > 0,
    { path: ["nesterov"], error: "expected a `momentum` above 0 with it" },
  ),
  optimizer("adam", 0.001, moments),
  optimizer("adamW", 0.001, moments, 0.01),
  optimizer("adamax", 0.002, moments),
  optimizer("adagrad", 0.01, accumulated),
  optimizer("rowwiseAdagrad", 0.01, accumulated),
  optimizer("ftrl", 0.01, { initialAccumulator: z.number().min(0).default(0), beta: epsilon(1e-10) }),
  optimizer("decayedAdagrad", 0.01, { rho: fraction.default(0.95), epsilon: epsilon(1e-6) }),
  optimizer("adadelta", 1, { rho: fraction.default(0.9), epsilon: epsilon(1e-6) }),
  optimizer("rmsprop", 0.01, {
    alpha: fraction.default(0.99),
    epsilon: epsilon(1e-8),
    momentum: fraction.default(0),
    centered: z.boolean().default(false),
  }),
  optimizer("custom", 0.001, customShape).superRefine(checkRule),
]);

export type OptimizerOptions = z.output<typeof optimizerSchema>;
export type OptionsOf<Type extends OptimizerOptions["type"]> = Extract<OptimizerOptions, { type: Type }>;
