// Attention: each query takes a weighted mean of a sequence's tokens.

import { z } from "zod";
import * as t from "../../compute/index.js";
import { byStep, describeRow, flattenRows, type Value } from "../rows.js";
import { bias, dropOut } from "./common.js";
import { count, defineLayer, EVERY_TOKEN, filledWith, type LayerContext, scaledUniform } from "./layer.js";

/** Queries as [steps, rows, features], where rows have one step. */
function stacked({ tensor, items: { sequence } }: Value): t.Tensor {
  const x = flattenRows(tensor);
  return sequence ? byStep(x, sequence) : t.reshape(x, [1, ...x.shape]);
}

/** The key padding mask, [rows, tokens]: 1 for each real token. */
function keyMask({ tensor, items: { sequence, validMask } }: Value, layer: LayerContext): t.Tensor {
  if (!sequence) layer.refuse("input", `expected a sequence to attend to, found rows of ${describeRow(tensor)}`);
  return t.transpose(byStep(validMask, sequence));
}

/** x·Wᵀ along the last of three axes. */
function project(x: t.Tensor, weight: t.Tensor, bias?: t.Tensor): t.Tensor {
  const y = t.matmulNT(t.reshape(x, [x.shape[0] * x.shape[1], x.shape[2]]), weight);
  return t.reshape(bias ? t.add(y, bias) : y, x.shape.with(2, weight.shape[0]));
}

const attentionField = (_: object, input: number) => (input === 0 ? ([[0, 0]] as const) : EVERY_TOKEN);

export const attention = defineLayer({
  type: "attention",
  description:
    "The mean of a sequence's tokens x, weighted by the softmax of v·tanh(Wq·query + Wk·x) (Bahdanau and others, 2015). " +
    "The query may be a row, a sequence, or a memory of a recurrent group.",
  takes: "apart",
  inputs: ["query", "sequence"],
  tensors: "query_weight, key_weight, score_weight",
  options: { size: count.describe("The size of the hidden layer that scores a pair.") },
  receptiveField: attentionField,
  build([query], layer, { size }) {
    const mask = keyMask(layer.inputs[1], layer);
    const [queries, keys] = layer.inputs.map(stacked);
    const weight = (name: string, x: t.Tensor): t.Tensor =>
      layer.parameter(`${name}_weight`, [size, x.shape[2]], scaledUniform(x.shape[2]));
    // Pairs are [steps, rows, tokens, features]. They are formulas, not matmuls, since a step has one query a row.
    const byRow = (x: t.Tensor): t.Tensor => t.transpose(x, [1, 0, 2]);
    const projected = t.reshape(project(queries, weight("query", queries)), [...queries.shape.slice(0, 2), 1, size]);
    const hidden = t.tanh(t.add(projected, byRow(project(keys, weight("key", keys)))));
    const scores = t.sum(t.mul(hidden, layer.parameter("score_weight", [size], scaledUniform(size))), [3]);
    const probs = t.maskedSoftmax(scores, t.reshape(mask, [...mask.shape, 1]), 2);
    return t.reshape(t.sum(t.mul(probs, byRow(keys)), [2]), [query.shape[0], keys.shape[2]]);
  },
});

const headOptions = {
  heads: count.default(1).describe("It must divide the number of features."),
  keyHeads: count
    .optional()
    .describe(
      "Fewer heads of keys and values, each shared by a run of `heads` (Ainslie and others, 2023). It must divide `heads`.",
    ),
  dropout: z.number().min(0).lt(1).default(0).describe("In training, the share of attention weights that are zeroed."),
  bias,
};
const HEAD_TENSORS = "in_proj_weight, in_proj_bias, out_proj.weight, out_proj.bias";

/** PyTorch's MultiheadAttention. */
function multihead(
  [query, source]: readonly Value[],
  options: z.output<z.ZodObject<typeof headOptions>> & { causal?: boolean },
  layer: LayerContext,
): t.Tensor {
  const { heads, keyHeads = heads, dropout } = options;
  const mask = keyMask(source, layer);
  const [queries, keys] = [query, source].map(stacked);
  const [steps, rows, width] = queries.shape;
  const [tokens] = keys.shape;
  if (keys.shape[2] !== width)
    layer.refuse("input", `expected inputs of one size, found ${width} and ${keys.shape[2]}`);
  if (width % heads !== 0) layer.refuse("heads", `expected a divisor of the ${width} features, found ${heads}`);
  if (heads % keyHeads !== 0) layer.refuse("keyHeads", `expected a divisor of the ${heads} heads, found ${keyHeads}`);
  const depth = width / heads;
  const projected = (heads + 2 * keyHeads) * depth;

  // Xavier's bound, √(6 / (fanIn + fanOut)).
  const weight = layer.parameter("in_proj_weight", [projected, width], scaledUniform((width + projected) / 6));
  const biasOf = (name: string, size: number): t.Tensor | undefined =>
    options.bias ? layer.parameter(name, [size], filledWith(0)) : undefined;
  const rounded = (x: t.Tensor): t.Tensor => (layer.precision === "mixed" ? t.roundToHalf(x) : x);
  const inBias = biasOf("in_proj_bias", projected);
  /** Projections of `x` that have these `counts` of heads, from head `first` on. Each is [rows · heads, tokens, depth]. */
  const split = (x: t.Tensor, first: number, counts: readonly number[]): t.Tensor[] => {
    const [length] = x.shape;
    const total = t.sumOf(counts);
    const part = (whole: t.Tensor): t.Tensor => t.slice(whole, 0, first * depth, total * depth);
    const all = t.reshape(rounded(project(x, part(weight), inBias && part(inBias))), [length, rows, total, 1, depth]);
    return counts.map((count, i) => {
      const own = t.transpose(t.slice(all, 2, t.sumOf(counts.slice(0, i)), count), [1, 2, 3, 0, 4]);
      return t.reshape(t.broadcast(own, own.shape.with(2, heads / count)), [rows * heads, length, depth]);
    });
  };
  const [q, k, v] =
    query === source
      ? split(queries, 0, [heads, keyHeads, keyHeads])
      : [...split(queries, 0, [heads]), ...split(keys, heads, [keyHeads, keyHeads])];

  const dropoutFactors = (): t.Tensor => {
    // With the tokens before the heads, a pair's noise does not depend on how far the batch is padded.
    const noise = t.reshape(layer.noise([steps * rows, tokens, heads]), [steps, rows, tokens, heads]);
    const byHead = t.reshape(t.transpose(noise, [1, 3, 0, 2]), [rows * heads, steps, tokens]);
    return dropOut(t.broadcast(t.constant(1), byHead.shape), byHead, dropout);
  };
  const maskByHead = t.broadcast(t.reshape(mask, [rows, 1, tokens]), [rows, heads, tokens]);
  const attended = t.attend(q, k, v, {
    keyMask: t.reshape(maskByHead, [rows * heads, 1, tokens]),
    isCausal: options.causal,
    dropout: layer.training && dropout > 0 ? dropoutFactors() : undefined,
  });
  const joined = t.reshape(t.transpose(t.reshape(attended, [rows, heads, steps, depth]), [2, 0, 1, 3]), queries.shape);
  const outWeight = layer.parameter("out_proj.weight", [width, width], scaledUniform(width));
  return t.reshape(project(rounded(joined), outWeight, biasOf("out_proj.bias", width)), [steps * rows, width]);
}

export const selfAttention = defineLayer({
  type: "selfAttention",
  autocast: "f16",
  description: "Multi-head attention of each token to those of its own sequence (Vaswani and others, 2017).",
  takes: "sequence",
  tensors: HEAD_TENSORS,
  options: { ...headOptions, causal: z.boolean().default(false).describe("Hides later tokens from each.") },
  receptiveField: ({ causal }) => [[-Infinity, causal ? 0 : Infinity]],
  build: (_, layer, options) => multihead([layer.inputs[0], layer.inputs[0]], options, layer),
});

export const crossAttention = defineLayer({
  type: "crossAttention",
  autocast: "f16",
  description:
    "Multi-head attention of a row, or of each token of a sequence, to another sequence. For the memory of a " +
    "recurrent group, use `attention`.",
  takes: "apart",
  inputs: ["query", "sequence"],
  tensors: HEAD_TENSORS,
  options: headOptions,
  receptiveField: attentionField,
  build: (_, layer, options) => multihead(layer.inputs, options, layer),
});
