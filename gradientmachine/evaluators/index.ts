// The catalogue of evaluators.

import { z } from "zod";
import type { BuiltInEvaluator } from "./evaluator.js";
import * as pointwise from "./pointwise.js";
import * as ranking from "./ranking.js";
import * as sequences from "./sequences.js";

export { type Column, itemWeights, rowsOf } from "./evaluator.js";

const catalogue = { ...pointwise, ...ranking, ...sequences };
const [first, ...others] = Object.values(catalogue).map((evaluator) => evaluator.schema);
const optionsSchema = z.discriminatedUnion("type", [first, ...others]);

/** A type alone stands for its defaults. */
export const evaluatorSchema = z.union([z.enum(Object.keys(catalogue) as (keyof typeof catalogue)[]), optionsSchema]);

export interface Evaluator {
  readonly name: string;
  readonly options: z.output<typeof optionsSchema>;
  readonly definition: BuiltInEvaluator<object>;
}

export function evaluatorOf(given: z.output<typeof evaluatorSchema>): Evaluator {
  const options = typeof given === "string" ? optionsSchema.parse({ type: given }) : given;
  const name = options.name ?? (options.type === "topK" ? `top${options.k}` : options.type);
  return { name, options, definition: catalogue[options.type] };
}
