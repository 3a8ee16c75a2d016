// The two kinds of layer that hold other layers, and the blocks that a job defines for the first.

import { z } from "zod";
import { common, count, layerNameSchema, nameSchema } from "./layer.js";

const argumentsSchema = z.record(z.string(), z.json()).default({});

/** A block's layers are checked where it is used, once their arguments are known. */
export const blockDefinitionSchema = z.strictObject({
  inputs: z.array(nameSchema).min(1).default(["input"]).describe("The names by which its layers read its inputs."),
  defaults: argumentsSchema.describe("Values for the arguments that a use leaves out."),
  layers: z
    .record(layerNameSchema, z.unknown())
    .describe("An option's value may be $NAME, an argument. The last is the output."),
});
export type BlockDefinition = z.output<typeof blockDefinitionSchema>;

export const blockSchema = z
  .strictObject({
    type: z.literal("block"),
    ...common,
    block: z.string().describe("One of the job's `blocks`."),
    with: argumentsSchema.describe("Its arguments."),
    repeat: count
      .max(1000)
      .optional()
      .describe("Chains this many copies by their first input, each with its own weights."),
    recompute: z
      .boolean()
      .optional()
      .describe(
        "Keeps only each copy's inputs for backward, which runs its forward again. It saves memory, and costs time.",
      ),
  })
  .describe("The layers of a block, named LAYER.NAME or, with `repeat`, LAYER.0.NAME and so on.");
export type BlockOptions = z.output<typeof blockSchema>;

const memorySchema = z.strictObject({
  of: z.string().describe("The layer of the step whose previous output this is."),
  size: count,
  start: z.string().optional().describe("An earlier layer, of rows, for the first step. By default, zeros."),
});

const groupShape = {
  type: z.literal("recurrentGroup"),
  ...common,
  memories: z.record(nameSchema, memorySchema).describe("Each is `{ of, size, start }`, and is read like a layer."),
  output: z.string().optional().describe("A layer of the step. By default, its last."),
  reverse: z.boolean().default(false).describe("Reads each sequence from its end."),
};
export type GroupOptions<Layers> = z.output<z.ZodObject<typeof groupShape>> & { readonly step: Layers };

export type WrittenGroup<Layers> = z.input<z.ZodObject<typeof groupShape>> & { readonly step: Layers };

export function groupSchema<Step extends z.ZodType>(
  layers: Step,
): z.ZodObject<typeof groupShape & { step: Step }, z.core.$strict> {
  return z
    .strictObject({ ...groupShape, step: layers.describe("Layers, which may also read any earlier one.") })
    .describe(
      "Runs the layers of `step` on each token of its input in turn, with memories of the step before. " +
        "See [recurrent groups](sequences.md#recurrent-groups).",
    );
}
