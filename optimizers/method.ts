// A job's `optimizer`: a rule, which updates after each batch, or a solver, which updates once a pass.

import { z } from "zod";
import { type LinearOptions, linearSchema } from "./linear/options.js";
import { type OptimizerOptions, optimizerSchema } from "./options.js";
import { lbfgsSchema, owlqnSchema, type QuasiNewtonOptions } from "./quasi-newton/options.js";

export const methodSchema = z.discriminatedUnion("type", [
  ...optimizerSchema.options,
  linearSchema,
  owlqnSchema,
  lbfgsSchema,
]);
export type Method = OptimizerOptions | LinearOptions | QuasiNewtonOptions;

export const nameOfMethod = (method: Method): string => (method.type === "custom" ? method.definition : method.type);

export const isLinear = (method: Method): method is LinearOptions =>
  method.type === "coordinateDescent" || method.type === "shotgun";

export const isQuasiNewton = (method: Method): method is QuasiNewtonOptions =>
  method.type === "owlqn" || method.type === "lbfgs";

export const isSolver = (method: Method): method is LinearOptions | QuasiNewtonOptions =>
  isLinear(method) || isQuasiNewton(method);

/** What updates the weights after each batch. Under a solver that is a rule which has no state and moves nothing. */
export const stepRuleOf = (method: Method): OptimizerOptions =>
  isSolver(method) ? optimizerSchema.parse({ type: "sgd", learningRate: 0 }) : method;

/** What a solver knows after a pass. */
export interface PassObjective {
  /** The job's cost over all rows, and the penalized loss that the solver lowers. */
  readonly cost: number;
  readonly objective: number;
}
