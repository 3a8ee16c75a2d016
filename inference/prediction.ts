// A row's prediction, and its form in JSON.

import type { HeadOutput } from "../gradientmachine/index.js";
import { decimalsOf, shortestDecimal } from "./decimals.js";

export interface HeadPrediction {
  /** A row's values, or each token's: for a classifier, the classes' probabilities. For a generated text, its ids. */
  readonly output: HeadOutput["output"];
  /** The likeliest class or the generated text; a list for a sequence of labels, or for the labels that hold. */
  readonly label?: string | string[];
  /** The text that each token's values are for, as the vocabulary spells it. */
  readonly tokens?: string[];
}

/** A row's result, whose inherited fields are the first head's. In a search, `output` is the query's vector. */
export interface Prediction extends HeadPrediction {
  /** Each head's by its name, for a model that has several. */
  readonly heads?: Readonly<Record<string, HeadPrediction>>;
  /** The log-probability of a generated text. */
  readonly logProbability?: number;
  /** The best candidates of a search, in order. */
  readonly top?: readonly { readonly id: string; readonly score: number }[];
  /** The row's own cost, if it was asked for. Null if the row has no label. */
  readonly cost?: number | null;
  /** The inputs that held a value which the model knows nothing of, in the job's order. */
  readonly unknown: string[];
  /** The text of the columns that were asked for. */
  readonly kept: readonly string[];
}

type PlainHead = Omit<HeadPrediction, "output"> & { readonly output: number[] | number[][] };

export type PlainPrediction = PlainHead &
  Pick<Prediction, "logProbability" | "top" | "cost" | "unknown"> & { readonly heads?: Record<string, PlainHead> };

const plainHead = ({ output, label, tokens }: HeadPrediction): PlainHead => ({
  output: Array.isArray(output) ? output.map(decimalsOf) : decimalsOf(output),
  ...(label !== undefined && { label }),
  ...(tokens && { tokens }),
});

const asFloat32 = (value: number): number => shortestDecimal(Math.fround(value));

/** A prediction as JSON holds it. */
export function plainPrediction(prediction: Prediction): PlainPrediction {
  const { heads, logProbability, top, cost, unknown } = prediction;
  return {
    ...plainHead(prediction),
    ...(heads && { heads: Object.fromEntries(Object.entries(heads).map(([name, head]) => [name, plainHead(head)])) }),
    ...(logProbability !== undefined && { logProbability: asFloat32(logProbability) }),
    ...(top && { top: top.map(({ id, score }) => ({ id, score: asFloat32(score) })) }),
    ...(cost !== undefined && { cost: cost && asFloat32(cost) }),
    unknown,
  };
}
