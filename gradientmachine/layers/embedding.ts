// The layer that makes numbers from ids.

import { z } from "zod";
import * as t from "../../compute/index.js";
import { hashingShape, MAX_ROW_SIZE } from "../../optimizers/index.js";
import { poolTokens } from "./common.js";
import { count, defineLayer, standardNormal } from "./layer.js";

export const embedding = defineLayer({
  type: "embedding",
  description:
    "A learned vector for each id. A row with several ids gets their vectors one after another. " +
    "With `sparse` or `capacity`, it is a [sparse table](embeddings.md).",
  takes: "ids",
  tensors: "weight",
  options: {
    size: count.describe("The length of a vector."),
    rows: count.optional().describe("By default, as many as the input has ids."),
    pool: z.enum(["sum", "mean"]).optional().describe("Makes one vector of all a row's ids, or of its sequence."),
    sparse: z.boolean().optional().describe("Reads, sends and trains only the rows that a batch uses."),
    ...hashingShape,
  },
  pools: ({ pool }) => pool !== undefined,
  build([ids], layer, { size, rows, pool, sparse, capacity, evict, admitAfter, expireAfter }) {
    const { input, below, lookUp } = layer.inputs[0].ids!;
    const hashing = { evict, admitAfter, expireAfter };
    if (capacity === undefined) {
      const [stray] = Object.entries(hashing).find(([, value]) => value !== undefined) ?? [];
      if (stray) layer.refuse(stray, "this is for a hash table, so expected a `capacity` too");
      if (below === Infinity) layer.refuse("input", `expected a \`capacity\`, since ${input} holds 64-bit keys`);
      rows ??= below;
      if (rows < below) layer.refuse("rows", `expected at least ${below}, for the input's ids, found ${rows}`);
      layer.addConstraint({ input, below: rows, why: `the rows of layer ${layer.name}` });
    } else if (rows !== undefined) layer.refuse("rows", "expected `rows` or `capacity`, not both");
    else if (sparse === false) layer.refuse("sparse", "a table with a `capacity` is always sparse");

    const isSparse = sparse ?? capacity !== undefined;
    if (isSparse && size > MAX_ROW_SIZE) layer.refuse("size", `expected at most ${MAX_ROW_SIZE} for a sparse table`);
    const vectors = isSparse
      ? layer.lookUp("weight", { size, rows, capacity, ...hashing }, standardNormal)
      : lookUp(layer.parameter("weight", [rows!, size], standardNormal));

    const [items, each] = ids.shape;
    if (!pool) return t.reshape(vectors, [items, each * size]);
    if (layer.sequence) return poolTokens(vectors, pool, layer);
    return t.reshape((pool === "sum" ? t.sum : t.mean)(t.reshape(vectors, [items, each, size]), [1]), [items, size]);
  },
});
