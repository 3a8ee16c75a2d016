// The cost of a two-tower model, whose negatives are the other rows' items.

import { z } from "zod";
import * as t from "../../compute/index.js";
import { createSchema } from "../declaration.js";
import { count } from "../layers/layer.js";
import { asTokens, byStep, describeRow } from "../rows.js";
import { type BuiltInCost, costShape } from "./cost.js";

/** The logit of a pair that does not count. Unlike LOWEST, another can be subtracted from it. */
const MASKED = -1e30;

const options = {
  item: z.string().describe("The ids input that tells which item each row's candidate is."),
  user: z
    .union([z.string(), z.int().min(0)])
    .optional()
    .describe(
      "The input or column that tells whose row it is. By default the query's input, if that is one id and it has no other.",
    ),
  repeats: z.boolean().default(false).describe("Whether an item that a user has had may be offered again."),
  temperature: z.number().positive().default(1).describe("Divides the dot products."),
  logQ: z
    .boolean()
    .default(true)
    .describe(
      "Subtracts from each logit the log of its item's share of the training data, so that popular items are not penalised.",
    ),
  group: count
    .max(2 ** 14)
    .optional()
    .describe("How many rows of a batch are one another's negatives. By default 1024, or 16 for sequences."),
};

/** The rows in a group of negatives. Sequences get fewer, since a group has a logit for each pair of its tokens. */
export const groupRowsOf = ({ group }: { group?: number }, isOfSequences: boolean): number =>
  group ?? (isOfSequences ? 16 : 1024);

const definition: BuiltInCost<"inBatchSoftmax", typeof options> = {
  type: "inBatchSoftmax",
  description:
    "Cross entropy of each query's dot products with the candidates in its group of rows, of which its own is right. " +
    "Other rows of the same item are left out. If `item` is a sequence, each token's query predicts the next token. " +
    "See [retrieval](recommenders.md#retrieval).",
  label: "item",
  inputs: ["query", "candidate"],
  options,
  build([given, candidates], cost, settings) {
    if (given.shape[1] !== candidates.shape[1])
      cost.refuse(
        "input",
        `expected vectors of one length, found ${describeRow(given)} and ${describeRow(candidates)}`,
      );
    const { sequence, validMask } = cost;
    const previous = sequence ? asTokens(t.pad(byStep(given, sequence), 0, 1, -1)) : given;
    const queries = t.div(previous, settings.temperature);
    const score = t.sum(t.mul(queries, candidates), [1]);

    const steps = sequence?.steps ?? 1;
    const rows = validMask.size / steps;
    const size = Math.min(rows, groupRowsOf(settings, sequence !== undefined));
    const groups = t.ceilDiv(rows, size);
    /** [items, width] → [groups, steps · size, width]. */
    const grouped = (x: t.Tensor): t.Tensor => {
      const padded = t.pad(t.reshape(x, [steps, rows, x.shape[1]]), 1, 0, groups * size - rows);
      const apart = t.transpose(t.reshape(padded, [steps, groups, size, x.shape[1]]), [1, 0, 2, 3]);
      return t.reshape(apart, [groups, steps * size, x.shape[1]]);
    };
    const asColumns = (x: t.Tensor): t.Tensor => t.transpose(grouped(x));

    function loss(): t.Tensor {
      const { numbers, logShares } = cost.itemStatistics();
      const isReal = t.reshape(validMask, score.shape);
      const isTarget = sequence ? t.where(sequence.isFirst, 0, isReal) : isReal;
      const dots = t.matmulNT(grouped(queries), grouped(candidates));
      const logits = settings.logQ ? t.sub(dots, asColumns(logShares)) : dots;
      const isOwn = t.equal(t.indices(logits, [1]), t.indices(logits, [2]));
      const counts = t.where(t.equal(grouped(numbers), asColumns(numbers)), isOwn, t.max(isOwn, asColumns(isTarget)));
      const losses = t.sub(t.logSumExp(t.where(counts, logits, MASKED), 2), t.sum(t.where(isOwn, logits, 0), [2]));
      const byTime = t.reshape(t.transpose(t.reshape(losses, [groups, steps, size]), [1, 0, 2]), [
        steps,
        groups * size,
      ]);
      return t.where(isTarget, t.reshape(t.slice(byTime, 1, 0, rows), score.shape), 0);
    }
    return { output: score, loss };
  },
};

export const inBatchSoftmax = { ...definition, schema: createSchema(definition, costShape) };
