// Layers that make sequences from ids, and rows from sequences. A sequence's tokens are [steps · rows, features].

import { z } from "zod";
import * as t from "../../compute/index.js";
import { count, defineLayer, standardNormal } from "./layer.js";

export const embedding = defineLayer({
  type: "embedding",
  description: "A learned vector for each id. A row with several ids gets their vectors one after another.",
  options: {
    size: count.describe("The length of a vector."),
    rows: count.optional().describe("By default, as many as the input has ids."),
  },
  takes: "ids",
  build([ids], { size, rows }, layer) {
    const { below, lookUp } = layer.ids!;
    if (rows !== undefined && rows < below)
      layer.refuse("rows", `expected at least ${below}, for the input's ids, found ${rows}`);
    const vectors = lookUp(layer.parameter("weight", [rows ?? below, size], standardNormal));
    return t.reshape(vectors, [ids.shape[0], ids.shape[1] * size]);
  },
});

export const sequencePool = defineLayer({
  type: "sequencePool",
  description: "One row from each sequence.",
  options: { mode: z.enum(["max", "mean", "sum", "first", "last"]) },
  takes: "sequence",
  pools: true,
  build([tokens], { mode }, layer) {
    const { steps } = layer.sequence!;
    const [rows, width] = [tokens.shape[0] / steps, tokens.shape[1]];
    const x = t.reshape(tokens, [steps, rows, width]);
    const present = t.reshape(layer.present, [steps, rows, 1]);
    const lengths = t.reshape(layer.sequence!.lengths, [rows, 1]);
    const total = (chosen: t.Tensor): t.Tensor => t.sum(t.where(chosen, x, 0), [0]);
    const pools = {
      // A row that only pads the batch has no tokens, and must still be finite.
      max: () => t.where(lengths, t.largest(t.where(present, x, t.LOWEST), [0]), 0),
      mean: () => t.div(total(present), t.max(lengths, 1)),
      sum: () => total(present),
      first: () => t.slice(x, 0, 0, 1),
      last: () => total(t.equal(t.places(x, [0]), t.sub(lengths, 1))),
    };
    return t.reshape(pools[mode](), [rows, width]);
  },
});
