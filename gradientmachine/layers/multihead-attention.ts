// Multi-head attention, with the tensors of PyTorch's MultiheadAttention.

import { z } from "zod";
import * as t from "../../compute/index.js";
import { asTokens, type TokenCache, type Value } from "../rows.js";
import { attentionField, dropOut, keyMask, roundedIfMixed, timeMajor } from "./common.js";
import { count, defineLayer, filledWith, type LayerContext, scaledUniform } from "./layer.js";
import { rotarySchema, rotate } from "./rotary.js";

const IN_PROJECTIONS = ["query", "key", "value"] as const;
const PROJECTIONS = [...IN_PROJECTIONS, "output"] as const;
type InProjection = (typeof IN_PROJECTIONS)[number];

const headOptions = {
  heads: count.default(1).describe("Without `headSize`, it must divide the number of features."),
  keyHeads: count
    .optional()
    .describe(
      "Fewer heads of keys and values, each shared by a run of `heads` (Ainslie and others, 2023). It must divide `heads`.",
    ),
  headSize: count.optional().describe("By default, the features divided by `heads`."),
  dropout: z.number().min(0).lt(1).default(0).describe("In training, the share of attention weights that are zeroed."),
  bias: z
    .union([z.boolean(), z.array(z.enum(PROJECTIONS))])
    .default(true)
    .describe("Whether the projections add a learned bias, or which of them do."),
};
const selfOptions = {
  ...headOptions,
  causal: z.boolean().default(false).describe("Hides later tokens from each."),
  rotary: rotarySchema
    .optional()
    .describe(
      "Turns queries and keys by their positions (Su and others, 2021): `{ base, scaling }`. `base` defaults to 10,000, and " +
        "`scaling` is Llama 3's `{ type: llama3, factor, lowFrequencyFactor, highFrequencyFactor, originalLength }`.",
    ),
};
type Options = z.output<z.ZodObject<typeof headOptions>> & Partial<z.output<z.ZodObject<typeof selfOptions>>>;

const HEAD_TENSORS = "in_proj_weight, in_proj_bias, out_proj.weight, out_proj.bias";

const hasBias = ({ bias }: Options, projection: (typeof PROJECTIONS)[number]): boolean =>
  Array.isArray(bias) ? bias.includes(projection) : bias;

function headSizeOf(width: number, options: Options, layer: LayerContext): number {
  const { heads, keyHeads = heads, headSize = width / heads } = options;
  if (!Number.isInteger(headSize)) layer.refuse("heads", `expected a divisor of the ${width} features, found ${heads}`);
  if (heads % keyHeads !== 0) layer.refuse("keyHeads", `expected a divisor of the ${heads} heads, found ${keyHeads}`);
  if (options.rotary && headSize % 2 !== 0)
    layer.refuse("rotary", `expected heads of an even size, since features turn in pairs, found ${headSize}`);
  return headSize;
}

/** The queries, keys and values, each [tokens, rows, its heads, depth]. Those of one input are one matmul. */
function projectIn([query, source]: readonly Value[], options: Options, layer: LayerContext): t.Tensor[] {
  const { heads, keyHeads = heads } = options;
  const [width, sourceWidth] = [query, source].map((input) => timeMajor(input).shape[2]);
  if (sourceWidth !== width) layer.refuse("input", `expected inputs of one size, found ${width} and ${sourceWidth}`);
  const depth = headSizeOf(width, options, layer);
  const headsOf = (part: InProjection): number => (part === "query" ? heads : keyHeads);
  const sizeOf = (parts: readonly InProjection[]): number => t.sumOf(parts.map(headsOf)) * depth;
  const startOf = (part: InProjection, among: readonly InProjection[]): number =>
    sizeOf(among.slice(0, among.indexOf(part)));

  const size = sizeOf(IN_PROJECTIONS);
  // Xavier's bound, √(6 / (fanIn + fanOut)).
  const weight = layer.parameter("in_proj_weight", [size, width], scaledUniform((width + size) / 6));
  const biased = IN_PROJECTIONS.filter((part) => hasBias(options, part));
  const stored = biased.length > 0 ? layer.parameter("in_proj_bias", [sizeOf(biased)], filledWith(0)) : undefined;
  const biasOf = (part: InProjection): t.Tensor =>
    biased.includes(part)
      ? t.slice(stored!, 0, startOf(part, biased), sizeOf([part]))
      : t.broadcast(t.constant(0), [sizeOf([part])]);
  const bias = stored && stored.size < size ? t.concatenate(IN_PROJECTIONS.map(biasOf), 0) : stored;

  const project = (input: Value, parts: readonly InProjection[]): t.Tensor[] => {
    const x = timeMajor(input);
    const own = (whole: t.Tensor): t.Tensor => t.slice(whole, 0, startOf(parts[0], IN_PROJECTIONS), sizeOf(parts));
    const runs = parts.map((part) => ({ part, firstRow: startOf(part, IN_PROJECTIONS), rows: sizeOf([part]) }));
    const y = layer.adapt(t.matmulNT(asTokens(x), own(weight)), asTokens(x), "in_proj_weight", runs, input.items);
    const shape = [...x.shape.slice(0, 2), sizeOf(parts) / depth, depth];
    const all = t.reshape(roundedIfMixed(bias ? t.add(y, own(bias)) : y, layer), shape);
    return parts.map((part) => t.slice(all, 2, startOf(part, parts) / depth, headsOf(part)));
  };
  return query === source
    ? project(query, IN_PROJECTIONS)
    : [...project(query, ["query"]), ...project(source, ["key", "value"])];
}

/** [tokens, rows, some heads, depth] → [rows · heads, tokens, depth], in which each of those serves a run of `heads`. */
function byHead(x: t.Tensor, heads: number): t.Tensor {
  const [tokens, rows, own, depth] = x.shape;
  const moved = t.reshape(t.transpose(x, [1, 2, 0, 3]), [rows, own, 1, tokens, depth]);
  return t.reshape(t.broadcast(moved, moved.shape.with(2, heads / own)), [rows * heads, tokens, depth]);
}

/** The heads' results, [rows · heads, steps, depth]. `mask` is [rows, tokens]. */
function attendToAll([q, k, v]: readonly t.Tensor[], mask: t.Tensor, options: Options, layer: LayerContext): t.Tensor {
  const [steps, rows, heads] = q.shape;
  const [tokens] = k.shape;
  const dropoutFactors = (): t.Tensor => {
    // With the tokens before the heads, a pair's noise does not depend on how far the batch is padded.
    const noise = t.reshape(layer.noise([steps * rows, tokens, heads]), [steps, rows, tokens, heads]);
    const ofPairs = t.reshape(t.transpose(noise, [1, 3, 0, 2]), [rows * heads, steps, tokens]);
    return dropOut(t.broadcast(t.constant(1), ofPairs.shape), ofPairs, options.dropout);
  };
  const maskByHead = t.broadcast(t.reshape(mask, [rows, 1, tokens]), [rows, heads, tokens]);
  return t.attend(byHead(q, heads), byHead(k, heads), byHead(v, heads), {
    keyMask: t.reshape(maskByHead, [rows * heads, 1, tokens]),
    isCausal: options.causal,
    dropout: layer.training && options.dropout > 0 ? dropoutFactors() : undefined,
  });
}

/** The same for the latest tokens, in decoding. The queries that share a head of keys are one matrix, which reads it once. */
function attendToCache([q, ...latest]: readonly t.Tensor[], cache: TokenCache, layer: LayerContext): t.Tensor {
  const [steps, rows, heads, depth] = q.shape;
  const [, , keyHeads] = latest[0].shape;
  const [k, v] = ["keys", "values"].map((part, i) => {
    const all = t.transpose(cache.extend(`${layer.name}.${part}`, latest[i]), [0, 2, 1, 3]);
    return t.reshape(all, [rows * keyHeads, all.shape[2], depth]);
  });
  const [batch, length] = k.shape;
  const queries = t.reshape(t.transpose(q, [1, 2, 0, 3]), [batch, (heads / keyHeads) * steps, depth]);
  const positions = t.broadcast(t.reshape(t.transpose(cache.positions), [rows, 1, steps]), [rows, heads, steps]);
  const isLater = t.less(t.reshape(positions, queries.shape.with(2, 1)), t.toFloat(t.iota(length)));
  return t.plainAttention(queries, k, v, { keyMask: t.sub(1, isLater) });
}

function multihead([query, source]: readonly Value[], options: Options, layer: LayerContext): t.Tensor {
  const mask = keyMask(source, layer);
  const [q, k, v] = projectIn([query, source], options, layer);
  const [steps, rows, heads, depth] = q.shape;
  const withRotary = (x: t.Tensor): t.Tensor =>
    options.rotary ? roundedIfMixed(rotate(x, layer.sequence!, options.rotary), layer) : x;
  const projected = [withRotary(q), withRotary(k), v];
  const cache = layer.sequence?.cache;
  const attended = cache ? attendToCache(projected, cache, layer) : attendToAll(projected, mask, options, layer);

  const [, , width] = timeMajor(query).shape;
  const byToken = t.transpose(t.reshape(attended, [rows, heads, steps, depth]), [2, 0, 1, 3]);
  const joined = roundedIfMixed(t.reshape(byToken, [steps * rows, heads * depth]), layer);
  const weight = layer.parameter("out_proj.weight", [width, heads * depth], scaledUniform(heads * depth));
  const y = layer.adapt(t.matmulNT(joined, weight), joined, "out_proj.weight", [
    { part: "output", firstRow: 0, rows: width },
  ]);
  return hasBias(options, "output") ? t.add(y, layer.parameter("out_proj.bias", [width], filledWith(0))) : y;
}

export const selfAttention = defineLayer({
  type: "selfAttention",
  autocast: "f16",
  description: "Multi-head attention of each token to those of its own sequence (Vaswani and others, 2017).",
  takes: "sequence",
  tensors: HEAD_TENSORS,
  options: selfOptions,
  receptiveField: ({ causal }) => [[-Infinity, causal ? 0 : Infinity]],
  decodes: ({ causal }) => causal,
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
