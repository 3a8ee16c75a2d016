// What a cost is: a way to read a layer's output as a prediction, and a formula for how wrong that is.

import { z } from "zod";
import * as t from "../../compute/index.js";
import type { Activation } from "../activations.js";
import type { LayerContext } from "../layers/index.js";
import type { Ids, Value } from "../rows.js";

/** An output as its cost reads it. Each tensor has a row for each of the output's items; evaluators use what is there. */
export interface Reading {
  /** The prediction: probabilities, or the values themselves. */
  readonly output: t.Tensor;
  /** [items, 1]. Padding need only be finite. */
  loss(label: Value): t.Tensor;
  /** The class that is predicted, [items, 1]. */
  readonly choice?: t.Tensor;
  readonly logProbabilities?: t.Tensor;
  /** One number that ranks the items, [items, 1]: for two classes, the margin of the second. */
  readonly score?: t.Tensor;
  /** Estimates of the label's values, as it is scaled for the loss. Where there are any, they are the `output` too. */
  readonly estimates?: t.Tensor;
  /** For estimates of a scaled label, each value's scale over the largest, [size]. */
  readonly relativeScale?: t.Tensor;
  /** The logits of labels that each hold or not. */
  readonly marks?: t.Tensor;
  /** The likeliest symbol of each frame, [items, 1]: 0 for the blank, or 1 more than a class. */
  readonly symbols?: t.Tensor;
}

export interface CostContext extends LayerContext {
  /** The label's classes, or its values. */
  readonly size: number;
  readonly isOfClasses: boolean;
  /** Whether its lower classes are commoner. */
  readonly isRanked: boolean;
  /** Refuses an output of another size. `besides` is what it holds that the label does not. */
  expectSize(size: number, besides?: string): void;
  expectLabelSize(size: number): void;
  /** The same ids for every slice of a step. */
  draw(count: number, draw: (random: t.Random) => number): Ids;
}

export interface CostSignature<Options = object> {
  readonly label: "class" | "dense" | "either";
  /** The largest value of a dense label that is never negative. */
  readonly labelsUpTo?: number;
  /** The layers that it compares, if more than one. */
  readonly inputs?: readonly string[];
  /** Needs sequences, and is then a mean over their `tokens` or `rows`. Others are a mean over the output's items. */
  readonly perSequence?: "tokens" | "rows";
  /** Whether the label may be shorter than the output. */
  readonly aligns?: boolean;
  /** The activation that it applies itself. */
  readonly applies?: Activation;
  /** Whether its layer's output, as it is, estimates a dense label. */
  regresses?(options: Options): boolean;
}

export const classWeights = z
  .array(z.number().min(0))
  .refine((weights) => weights.some((weight) => weight > 0), "expected a weight above 0")
  .optional()
  .describe("One for each class, in order.");

const common = {
  label: z.string().describe("The input that holds the right answers."),
  input: z
    .union([z.string(), z.array(z.string()).min(1)])
    .optional()
    .describe("The layer that is judged. By default, the last."),
  weight: z.number().min(0).default(1).describe("Multiplies this cost in the sum of all."),
  rowWeight: z
    .string()
    .optional()
    .describe("A dense input of one value, which weights each row in the mean, and in every evaluator."),
  autoencoder: z.boolean().optional().describe("Lets the model see the very tokens of the label that it gives back."),
  name: z
    .string()
    .regex(/^[^.]+$/, "expected a name that has no dot")
    .optional()
    .describe("By default, the type."),
};

export interface Definition<Type extends string, Options extends z.ZodRawShape> extends CostSignature<
  z.output<z.ZodObject<Options>>
> {
  readonly type: Type;
  readonly description: string;
  readonly options: Options;
  /** Outputs are [items, size], before any softmax or sigmoid. */
  read(outputs: t.Tensor[], cost: CostContext, options: z.output<z.ZodObject<Options>>): Reading;
}

type Schema<Type extends string, Options extends z.ZodRawShape> = z.ZodObject<
  { type: z.ZodLiteral<Type> } & typeof common & Options,
  z.core.$strict
>;

export function defineCost<const Type extends string, Options extends z.ZodRawShape>(
  definition: Definition<Type, Options>,
): Definition<Type, Options> & { readonly schema: Schema<Type, Options> } {
  const { type, options, description } = definition;
  const schema = z.strictObject({ type: z.literal(type), ...common, ...options }).describe(description);
  return { ...definition, schema: schema as Schema<Type, Options> };
}

/** Each item's value for its class, [items, 1], or 0 where `classes` names none. */
export function pick(values: t.Tensor, classes: t.Tensor): t.Tensor {
  return t.sum(t.where(t.equal(t.places(values, [1]), classes), values, 0), [1]);
}

/** The reading of a logit for each class, with cross entropy as its loss. */
export function readLogits(logits: t.Tensor): Reading {
  const logProbabilities = t.logSoftmax(logits, 1);
  return {
    logProbabilities,
    output: t.exp(logProbabilities),
    choice: t.argmax(logits, [1]),
    // The margin, not the probability, which would round distinct scores into ties.
    score: logits.shape[1] === 2 ? t.sub(t.slice(logits, 1, 1, 1), t.slice(logits, 1, 0, 1)) : undefined,
    loss: (label) => t.neg(pick(logProbabilities, label.tensor)),
  };
}

/** −log σ(logit) where `isTrue`, and −log σ(−logit) elsewhere. */
export const logisticLoss = (logit: t.Tensor, isTrue: t.Operand): t.Tensor =>
  t.softplus(t.where(isTrue, t.neg(logit), logit));

/** As `logisticLoss`, for a label that may lie between 0 and 1. */
export const softLogisticLoss = (logit: t.Tensor, label: t.Tensor): t.Tensor =>
  t.sub(t.softplus(logit), t.mul(logit, label));
