// The options of L-BFGS and OWL-QN.

import { z } from "zod";
import { nonNegative, penalties } from "../param-options.js";

const fraction = z.number().positive().lt(1);

function quasiNewton<const Type extends string, L1 extends z.ZodType<number>>(type: Type, l1: L1) {
  return z.strictObject({
    type: z.literal(type),
    l1,
    l2: penalties.l2.default(0),
    history: z.int().positive().max(100).default(10).describe("The past updates that L-BFGS keeps."),
    c1: fraction.default(1e-4).describe("The share of the expected decrease that a pass must reach to be accepted."),
    backoff: fraction.default(0.5).describe("Multiplies the step after a pass is rejected."),
    maxBackoffs: z.int().positive().default(60).describe("The most rejections in a row before a restart."),
    tolerance: nonNegative
      .default(1e-7)
      .describe("Stops when five accepted passes gain less than this share on average."),
  });
}

export const owlqnSchema = quasiNewton("owlqn", penalties.l1.default(0));
export const lbfgsSchema = quasiNewton("lbfgs", z.literal(0, "expected 0, or the type owlqn").default(0));
export type QuasiNewtonOptions = z.output<typeof owlqnSchema | typeof lbfgsSchema>;
