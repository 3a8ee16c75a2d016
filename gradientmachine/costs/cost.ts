// The interface of a cost: a prediction made from a layer's output, and its loss.

import { z } from "zod";
import type * as t from "../../compute/index.js";
import type { Activation } from "../activations.js";
import { createSchema, type Declaration, type Parsed, type Schema } from "../declaration.js";
import type { LayerContext } from "../layers/index.js";
import type { Ids, Value } from "../rows.js";

/** A cost's tensors, each with a row for each item. Evaluators use those that the cost defines. */
export interface CostOutput {
  /** The prediction: probabilities, or the values themselves. */
  readonly output: t.Tensor;
  /** Each item's loss, [items, 1]. For padding it need only be finite. */
  loss(label: Value): t.Tensor;
  /** The class that is predicted, [items, 1]. */
  readonly choice?: t.Tensor;
  readonly logProbabilities?: t.Tensor;
  /** One number that ranks the items, [items, 1]: for two classes, the margin of the second. */
  readonly score?: t.Tensor;
  /** Estimates of the label's values, as it is scaled for the loss. Where there are any, they are the `output` too. */
  readonly estimates?: t.Tensor;
  /** The logits of independent binary labels. */
  readonly binaryLogits?: t.Tensor;
  /** The likeliest symbol of each frame, [items, 1]: 0 for the blank, or 1 more than a class. */
  readonly symbols?: t.Tensor;
  /** For a mask, whose `output` is [items, classes, height, width]: each pixel's predicted class, [items, pixels]. */
  readonly mask?: t.Tensor;
  /** For a mask: the pixels of each class that are right, then those predicted, then the label's, [items, 3 · classes]. */
  countPixels?(label: t.Tensor): t.Tensor;
}

export interface CostContext extends LayerContext {
  /** The label's classes, or its values. */
  readonly size: number;
  readonly isOfClasses: boolean;
  /** Whether the label's lower classes are more frequent. */
  readonly isRanked: boolean;
  /** Refuses an output of another size. `besides` names any extra output, such as CTC's blank. */
  expectSize(size: number, besides?: string): void;
  expectLabelSize(size: number): void;
  /** Draws ids at random, the same for every slice of a step. */
  draw(count: number, draw: (random: t.Random) => number): Ids;
  /** For a label of items, each [items, 1]: a number that only equal ones share, and the log of their share of the data. */
  itemStatistics(): { numbers: t.Tensor; logShares: t.Tensor };
}

export interface CostSignature<Options = object> {
  /** An `item` is any id, which the cost only compares with others. In a sequence, each but the first is predicted. */
  readonly label: "class" | "dense" | "either" | "item";
  /** The largest value of a dense label that is never negative. */
  readonly labelsUpTo?: number;
  /** Whether the label may be a mask, of which each pixel is then an item. */
  readonly takesMasks?: boolean;
  /** The layers that the cost compares, if more than one. */
  readonly inputs?: readonly string[];
  /** Set if it needs sequences: what its mean is over. Other costs average over the output's items. */
  readonly perSequence?: "tokens" | "rows";
  /** Whether the label may be shorter than the output. */
  readonly aligns?: boolean;
  /** The activation that the cost applies itself. */
  readonly applies?: Activation;
  /** Whether the layer's output, as it is, estimates a dense label. */
  regresses?(options: Options): boolean;
}

export const classWeights = z
  .array(z.number().min(0))
  .refine((weights) => weights.some((weight) => weight > 0), "expected a weight above 0")
  .optional()
  .describe("One for each class, in order.");

/** The options that every cost takes. */
export const costShape = {
  input: z
    .union([z.string(), z.array(z.string()).min(1)])
    .optional()
    .describe("The layer that is scored. By default, the last."),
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
    .describe("By default, the type. A cost that has a name is one of the model's [heads](jobs.md#several-tasks)."),
  head: z.literal(false).optional().describe("False keeps a named cost after the first out of predictions."),
};
const common = { label: z.string().describe("The input that holds the right answers."), ...costShape };

export interface BuiltInCost<Type extends string, Options extends z.ZodRawShape>
  extends Declaration<Type, Options>, CostSignature<Parsed<Options>> {
  /** Outputs are [items, size], before any softmax or sigmoid. */
  build(outputs: t.Tensor[], cost: CostContext, options: Parsed<Options>): CostOutput;
}

export function defineCost<const Type extends string, Options extends z.ZodRawShape>(
  definition: BuiltInCost<Type, Options>,
): BuiltInCost<Type, Options> & { readonly schema: Schema<Type, typeof common & Options> } {
  return { ...definition, schema: createSchema(definition, common) };
}
