// Costs. Each takes the output flattened to [rows, size], before any softmax or sigmoid, and gives one number a row.

import { z } from "zod";
import * as t from "../compute/index.js";
import type { Activation } from "./activations.js";

export interface Cost {
  /** The type of input that its label must be. Classes arrive as numbers, [rows, 1]; dense labels as [rows, size]. */
  readonly label: "class" | "dense";
  /** The size of output that it needs for a label of `size` classes or values, or undefined if it can take none. */
  outputSize(size: number): number | undefined;
  perRow(output: t.Tensor, label: t.Tensor): t.Tensor;
  /** For a classifier: a logit for each class, [rows, classes], and the activation that the cost itself applies. */
  readonly classifier?: { logits(output: t.Tensor): t.Tensor; readonly applies: Activation };
}

export const costs = {
  crossEntropy: {
    label: "class",
    outputSize: (classes) => classes,
    perRow: (logits, label) =>
      t.neg(t.sum(t.where(t.equal(t.places(logits, [1]), label), t.logSoftmax(logits, 1), 0), [1])),
    classifier: { logits: (logits) => logits, applies: "softmax" },
  },
  logistic: {
    label: "class",
    outputSize: (classes) => (classes === 2 ? 1 : undefined),
    perRow: (logit, label) => t.softplus(t.where(label, t.neg(logit), logit)),
    classifier: { logits: (logit) => t.pad(logit, 1, 1, 0), applies: "sigmoid" },
  },
  squaredError: {
    label: "dense",
    outputSize: (size) => size,
    perRow: (output, label) => t.mean(t.square(t.sub(output, label)), [1]),
  },
} satisfies Record<string, Cost>;

export const costSchema = z.strictObject({
  type: z.enum(Object.keys(costs) as (keyof typeof costs)[]),
  label: z.string().describe("The input that holds the right answers."),
  input: z.string().optional().describe("The layer whose output is judged. By default, the last."),
});
