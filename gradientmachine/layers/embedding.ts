// The layers that make vectors from ids, from single numbers, and from the patches of an image.

import { z } from "zod";
import * as t from "../../compute/index.js";
import { hashingShape, MAX_ROW_SIZE } from "../../optimizers/index.js";
import { asTokens, describeRow, flattenRows } from "../rows.js";
import { expectToFit, imageSize, pair, poolTokens, windowSize } from "./common.js";
import { count, defineLayer, filledWith, scaledUniform, standardNormal } from "./layer.js";

export const embedding = defineLayer({
  type: "embedding",
  description:
    "A learned vector for each id. A row with several ids gets their vectors one after another. " +
    "A second input may give a weight for each id, which multiplies its vector; a mean is then divided by their sum. " +
    "With `sparse` or `capacity`, it is a [sparse table](embeddings.md).",
  takes: "ids",
  tensors: "weight",
  options: {
    size: count.describe("The length of a vector."),
    rows: count.optional().describe("By default, as many as the input has ids."),
    pool: z.enum(["sum", "mean"]).optional().describe("Makes one vector of all a row's ids, or of its sequence."),
    paddingId: z
      .int()
      .nonnegative()
      .optional()
      .describe(
        "An id whose vector gets no gradient here, as under PyTorch's `padding_idx`. It does not start as zeros.",
      ),
    sparse: z.boolean().optional().describe("Reads, sends and trains only the rows that a batch uses."),
    ...hashingShape,
  },
  pools: ({ pool }) => pool !== undefined,
  fieldSize: ({ size }) => size,
  build([ids, weights], layer, { size, rows, pool, paddingId, sparse, capacity, evict, admitAfter, expireAfter }) {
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

    if (paddingId !== undefined && paddingId >= (rows ?? 0))
      layer.refuse(
        "paddingId",
        rows ? `expected one of the ${rows} rows, found ${paddingId}` : "a hash table has none",
      );

    const isSparse = sparse ?? capacity !== undefined;
    if (isSparse && size > MAX_ROW_SIZE) layer.refuse("size", `expected at most ${MAX_ROW_SIZE} for a sparse table`);
    const found = isSparse
      ? layer.lookUp("weight", { size, rows, capacity, ...hashing }, standardNormal)
      : lookUp(layer.parameter("weight", [rows!, size], standardNormal));
    const withoutPadding = (gradient: t.Tensor): t.Tensor[] => [
      t.where(t.equal(t.reshape(ids, [ids.size, 1]), paddingId!), 0, gradient),
    ];
    const vectors = paddingId === undefined ? found : t.withGradient(found, [found], withoutPadding);

    const [items, each] = ids.shape;
    if (weights && weights.size !== ids.size)
      layer.refuse("input", `expected a weight for each of ${each} ids, found ${describeRow(weights)}`);
    const column = weights && t.reshape(weights, [ids.size, 1]);
    const weighted = column ? t.mul(vectors, column) : vectors;
    if (!pool) return t.reshape(weighted, [items, each * size]);

    const pooled = (x: t.Tensor, mode: "sum" | "mean"): t.Tensor => {
      if (layer.sequence) return poolTokens(x, mode, layer);
      const [, width] = x.shape;
      return t.reshape((mode === "sum" ? t.sum : t.mean)(t.reshape(x, [items, each, width]), [1]), [items, width]);
    };
    if (!column || pool === "sum") return pooled(weighted, pool);
    const total = pooled(column, "sum");
    return t.div(pooled(weighted, "sum"), t.where(total, total, 1));
  },
});

export const tokenTypes = defineLayer({
  type: "tokenTypes",
  description:
    "A learned vector for each token's type, which says which text of a pair it is in. An input that has no types " +
    "has only type 0.",
  takes: "ids",
  tensors: "weight",
  options: {
    size: count.describe("The length of a vector."),
    rows: count.default(2).describe("The number of types."),
  },
  build([ids, weights], layer, { size, rows }) {
    if (weights || !layer.sequence) layer.refuse("input", "expected one sequence of ids");
    const { types } = layer.inputs[0];
    if (types && rows < 2) layer.refuse("rows", `expected at least 2, since the input has two types, found ${rows}`);
    const weight = layer.parameter("weight", [rows, size], standardNormal);
    const [first, second] = [0, 1].map((type) => t.slice(weight, 0, type, 1));
    return types ? t.where(types, second, first) : t.broadcast(first, [ids.shape[0], size]);
  },
});

export const patches = defineLayer({
  type: "patches",
  description:
    "A sequence from each image: a learned map of each of its patches, row by row (Dosovitskiy and others, 2021). " +
    "Pixels past the last whole patch are left out.",
  makesTokens: true,
  tensors: "weight, bias, class_token",
  options: {
    size: windowSize.describe("A patch's size."),
    features: count.describe("The length of a token's vector."),
    classToken: z.boolean().default(false).describe("Puts a learned token first."),
  },
  build([x], layer, { size, features, classToken }) {
    const window = pair(size);
    expectToFit(window, imageSize(x, layer), layer);
    const [rows, , , channels] = x.shape;
    const init = scaledUniform(channels * t.product(window));
    const weight = layer.parameter("weight", [features, channels, ...window], init);
    const convolved = t.convolve(x, weight, { stride: window, padding: [0, 0] });
    const mapped = t.add(convolved, layer.parameter("bias", [features], init));
    const tokens = t.transpose(t.reshape(mapped, [rows, mapped.size / rows / features, features]), [1, 0, 2]);
    if (!classToken) return asTokens(tokens);
    const first = t.broadcast(layer.parameter("class_token", [features], filledWith(0)), [1, rows, features]);
    return asTokens(t.concatenate([first, tokens], 0));
  },
});

export const piecewiseLinear = defineLayer({
  type: "piecewiseLinear",
  description:
    "A learned vector for each number of an input that has `transform: quantile`, one after another. A number's " +
    "level is cut into even bins, and each bin adds its own vector times the share of it that the level has passed " +
    "(Gorishniy and others, 2022).",
  tensors: "weight, bias",
  options: {
    size: count.describe("The length of a vector."),
    bins: count.max(1024).default(32),
  },
  fieldSize: ({ size }) => size,
  build([input], layer, { size, bins }) {
    if (!layer.inputs[0].isQuantile)
      layer.refuse("input", "expected a dense input that has `transform: quantile`, and no `standardize`");
    const [items, features] = flattenRows(input).shape;
    const levels = t.reshape(t.transpose(flattenRows(input)), [features, items, 1]);
    const passed = t.clamp(t.sub(t.mul(levels, bins), t.toFloat(t.iota(bins))), 0, 1);
    const vectors = t.matmulNT(passed, layer.parameter("weight", [features, size, bins], scaledUniform(bins)));
    const bias = layer.parameter("bias", [features, size], scaledUniform(bins));
    return t.reshape(t.add(t.transpose(vectors, [1, 0, 2]), bias), [items, features * size]);
  },
});
