// A job: data, inputs, a model, an optimizer, and how and where to train.

import { z } from "zod";
import { dataSchema, inputSchema } from "../data/index.js";
import { generationSchema, modelShape, nameSchema } from "../gradientmachine/index.js";
import { methodSchema } from "../optimizers/index.js";
import { clusterSchema } from "./cluster.js";

const trainSchema = z.strictObject({
  passes: z.int().positive().default(1).describe("The passes (epochs) over the training data."),
  batchSize: z
    .int()
    .positive()
    .max(2 ** 24)
    .default(32)
    .describe("The rows in a batch, over all trainers."),
  accumulate: z.int().positive().max(1024).default(1).describe("The batches whose gradients make one step."),
  shuffle: z.boolean().default(true).describe("Gives each pass a new order of rows."),
  seed: z.int().default(0).describe("Seeds the initial weights, the order of rows and dropout."),
  precision: z
    .enum(["f32", "mixed", "auto"])
    .default("f32")
    .describe("`mixed` has f16 activations, with f32 sums and weights. `auto` is `mixed` where the device has it."),
  checkpointEvery: z
    .int()
    .positive()
    .optional()
    .describe("Steps between checkpoints. By default one pass, unless the data is followed."),
  checkpointSeconds: z
    .number()
    .positive()
    .optional()
    .describe(
      "The most seconds between checkpoints. By default 600, or 60 under `data.follow`, unless `checkpointEvery` is set.",
    ),
  publishSeconds: z
    .number()
    .positive()
    .optional()
    .describe(
      "The seconds between [publications](streaming.md#publishing) of the model while it trains. Under `data.follow`, by default 60.",
    ),
  keepCheckpoints: z.int().positive().max(1000).default(2).describe("The latest checkpoints kept during a run."),
  best: z
    .string()
    .optional()
    .describe(
      "Saves the pass that is best by this score on `data.validation`: an evaluator or `cost`. With `patience`, by default `cost`.",
    ),
  patience: z.int().positive().optional().describe("Stops after this many passes that are no better than the best."),
  minImprovement: z.number().min(0).default(0).describe("By how much a pass must beat the best."),
});

const conversionSchema = z
  .strictObject({
    from: z
      .union([z.string(), z.array(z.string()).min(1)])
      .describe("The name in the file, or several whose tensors are joined along their first axis."),
    rows: z
      .array(z.int().positive())
      .optional()
      .describe("The rows of each joined tensor. By default all have as many."),
    transpose: z.boolean().optional().describe("The file's matrices are [in, out]. Vectors stay as they are."),
    dropAxes: z.int().min(1).max(8).optional().describe("The file's tensor has this many more axes of 1, in front."),
  })
  .refine(({ from, rows }) => !rows || rows.length === [from].flat().length, {
    path: ["rows"],
    message: "expected a number for each name in `from`",
  });

const initSchema = z.strictObject({
  from: z
    .string()
    .min(1)
    .optional()
    .describe("The weights to start from, unless --init names others. The path starts at `data.dir`."),
  unused: z.array(z.string()).default([]).describe("Tensors or layers of the --init file that the model may lack."),
  fresh: z
    .array(z.string())
    .default([])
    .describe("Tensors or layers of the model that the --init file may lack, or have in another shape."),
  names: z
    .record(z.string(), z.union([z.string(), z.int().min(0), conversionSchema]))
    .optional()
    .describe(
      "For tensors or layers of the model, their [names and layouts](pretrained.md#the-table-of-names) in the --init file. One `*` stands for any text.",
    ),
  schedule: z
    .enum(["restart", "continue"])
    .optional()
    .describe("Whether learning-rate schedules start anew, as by default, or go on from the run that --init names."),
});

export const jobSchema = z.strictObject({
  data: dataSchema,
  inputs: z.record(nameSchema, inputSchema),
  ...modelShape,
  optimizer: methodSchema,
  train: trainSchema.prefault({}),
  cluster: clusterSchema.prefault({}),
  init: initSchema.prefault({}),
  generate: generationSchema.prefault({}),
});

export type Job = z.output<typeof jobSchema>;

/** Whether `train.patience` has run out after `passes`, so that the run stops early. */
export function isOutOfPatience({ train }: Job, passes: number, best?: { waited: number }): boolean {
  return (best?.waited ?? passes) >= (train.patience ?? Infinity);
}
