// The catalogue of evaluators.

import { z } from "zod";
import type { BuiltInEvaluator } from "./evaluator.js";
import * as pointwise from "./pointwise.js";
import * as ranking from "./ranking.js";
import * as regression from "./regression.js";
import * as retrieval from "./retrieval.js";
import * as sequences from "./sequences.js";

export { type Column, itemWeights, rowsOf } from "./evaluator.js";
export type { RankedRow } from "./retrieval.js";

const catalogue = { ...pointwise, ...regression, ...ranking, ...retrieval, ...sequences };
const [first, ...others] = Object.values(catalogue).map((evaluator) => evaluator.schema);
const optionsSchema = z.discriminatedUnion("type", [first, ...others]);

/** A type alone stands for its defaults. */
export const evaluatorSchema = z.union([z.enum(Object.keys(catalogue) as (keyof typeof catalogue)[]), optionsSchema]);

export interface Evaluator {
  readonly name: string;
  readonly options: z.output<typeof optionsSchema>;
  readonly definition: BuiltInEvaluator<object>;
}

const PREFIXES = { topK: "top", recallAtK: "recall@", ndcgAtK: "ndcg@" };

export function evaluatorOf(given: z.output<typeof evaluatorSchema>): Evaluator {
  const options = typeof given === "string" ? optionsSchema.parse({ type: given }) : given;
  const name = options.name ?? ("k" in options ? PREFIXES[options.type] + options.k : options.type);
  return { name, options, definition: catalogue[options.type] };
}

/** The input that puts an evaluator's rows in groups, if it has one. */
export const groupOf = ({ options }: Evaluator): string | undefined =>
  "group" in options ? options.group?.toString() : undefined;
