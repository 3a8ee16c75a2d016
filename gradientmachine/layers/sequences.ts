// Layers that look along sequences, and make rows from them. Tokens are [steps · rows, features].

import { z } from "zod";
import * as t from "../../compute/index.js";
import { asTokens, byStep, describeRow, flattenRows, perRow, type Wave } from "../rows.js";
import { bias, margin, poolTokens } from "./common.js";
import { allSources, count, defineLayer, EVERY_TOKEN, scaledUniform, standardNormal } from "./layer.js";
import type { LayerContext } from "./layer.js";

export const positions = defineLayer({
  type: "positions",
  description: "Adds to each token a vector for its place: sines and cosines (Vaswani and others, 2017), or learned.",
  takes: "sequence",
  tensors: "weight, if learned",
  options: {
    learned: count.optional().describe("Learns a vector for this many places, and refuses longer sequences."),
  },
  decodes: () => true,
  build([tokens], layer, { learned }) {
    const x = flattenRows(tokens);
    const sequence = layer.sequence!;
    const { input, steps, isFixed } = sequence;
    const width = x.shape[1];
    const plus = (table: t.Tensor): t.Tensor => asTokens(t.add(byStep(x, sequence), table));
    if (!learned) {
      const waveOf = (feature: number): Wave => ({
        rate: 10_000 ** (-(feature - (feature % 2)) / width),
        phase: ((feature % 2) * Math.PI) / 2,
      });
      return plus(sequence.positions.sinusoids(t.range(width).map(waveOf)));
    }
    if (!isFixed) layer.addConstraint({ input, longest: learned, why: `the places of layer ${layer.name}` });
    else if (learned < steps)
      layer.refuse("learned", `expected at least ${steps}, for the tokens of layer ${input}, found ${learned}`);
    return plus(sequence.positions.lookUp(layer.parameter("weight", [learned, width], standardNormal)));
  },
});

/** [steps, rows, features], with zeros past the end of each sequence. */
function masked(tokens: t.Tensor, layer: LayerContext): t.Tensor {
  const x = flattenRows(tokens);
  return byStep(t.where(perRow(layer.validMask, x), x, 0), layer.sequence!);
}

/** Each token's neighbour `offset` positions on. */
const shifted = (x: t.Tensor, offset: number): t.Tensor => asTokens(t.pad(x, 0, -offset, offset));

export const delay = defineLayer({
  type: "delay",
  description: "Gives each token the one before it, and the first zeros. It lets a model predict its own input.",
  takes: "sequence",
  options: { by: count.default(1).describe("The number of places.") },
  receptiveField: ({ by }) => [[-by, -by]],
  passthrough: allSources,
  decodes: () => true,
  build([tokens], layer, { by }) {
    const x = masked(tokens, layer);
    return layer.sequence!.cache?.delay(layer.name, x, by) ?? shifted(x, -by);
  },
});

export const context = defineLayer({
  type: "context",
  description: "Each token's neighbours, one after another. Those beyond the sequence are zeros.",
  takes: "sequence",
  options: { offsets: z.array(z.int()).min(1).max(256).describe("Their places, such as [-1, 0, 1].") },
  receptiveField: ({ offsets }) => offsets.map((offset) => [offset, offset]),
  build([tokens], layer, { offsets }) {
    const x = masked(tokens, layer);
    const neighbours = offsets.map((offset) => t.reshape(shifted(x, offset), [tokens.shape[0], 1, x.shape[2]]));
    return t.reshape(t.concatenate(neighbours, 1), [tokens.shape[0], offsets.length * x.shape[2]]);
  },
});

/** How many positions before and after a token its window covers. */
function margins(options: { size: number; dilation: number; causal: boolean }): t.Pair {
  const span = (options.size - 1) * options.dilation;
  return options.causal ? [span, 0] : [Math.floor(span / 2), Math.ceil(span / 2)];
}

export const conv1d = defineLayer({
  type: "conv1d",
  autocast: "f16",
  description: 'Convolution along a sequence, which keeps its length, as padding "same" does.',
  takes: "sequence",
  tensors: "weight, bias",
  options: {
    filters: count.describe("The number of output features."),
    size: margin.min(1).describe("The tokens in the window."),
    dilation: margin.min(1).default(1).describe("The distance between them."),
    causal: z.boolean().default(false).describe("Ends the window at each token, rather than centring it there."),
    bias,
  },
  receptiveField(options) {
    const [before, after] = margins(options);
    if (options.dilation === 1) return [[-before, after]];
    return t.range(options.size).map((tap) => [tap * options.dilation - before, tap * options.dilation - before]);
  },
  build([tokens], layer, options) {
    const { filters, size, dilation } = options;
    const x = masked(tokens, layer);
    const init = scaledUniform(x.shape[2] * size);
    const weight = layer.parameter("weight", [filters, x.shape[2], size], init);
    // Time is the height of one image, and the rows are its width.
    const image = t.pad(t.reshape(x, [1, ...x.shape]), 1, ...margins(options));
    const geometry = { stride: [1, 1], padding: [0, 0], dilation: [dilation, 1] } as const;
    const convolved = t.convolve(image, t.reshape(weight, [...weight.shape, 1]), geometry);
    const y = t.reshape(convolved, [tokens.shape[0], filters]);
    return options.bias ? t.add(y, layer.parameter("bias", [filters], init)) : y;
  },
});

export const sequenceSoftmax = defineLayer({
  type: "sequenceSoftmax",
  description: "Softmax of each feature over the tokens of its sequence.",
  takes: "sequence",
  options: {},
  applies: "softmax",
  receptiveField: () => EVERY_TOKEN,
  build: ([x], layer) =>
    asTokens(t.maskedSoftmax(byStep(x, layer.sequence!), byStep(perRow(layer.validMask, x), layer.sequence!), 0)),
});

export const sequencePool = defineLayer({
  type: "sequencePool",
  description: "One row from each sequence.",
  takes: "sequence",
  pools: () => true,
  options: { mode: z.enum(["max", "mean", "sum", "first", "last"]) },
  passthrough: ({ mode }, sources) => (mode === "sum" ? [] : sources),
  build: ([tokens], layer, { mode }) => poolTokens(tokens, mode, layer),
});

export const lastToken = defineLayer({
  type: "lastToken",
  description:
    "One row from each sequence: that of its last token whose id is not `paddingId`, or else of its first. " +
    "The classifiers of transformers' decoders read this one.",
  inputs: ["tokens", "ids"],
  takes: "sequence",
  takesIds: [1],
  pools: () => true,
  options: { paddingId: z.int().nonnegative() },
  passthrough: (_, [tokens]) => [tokens],
  build([tokens, ids], layer, { paddingId }) {
    if (!layer.inputs[1].ids || ids.size !== ids.shape[0])
      layer.refuse("input", "expected an id for each token, second");
    const sequence = layer.sequence!;
    const time = byStep(sequence.time, sequence);
    const isText = t.where(t.equal(ids, paddingId), 0, perRow(layer.validMask, ids));
    const isLast = asTokens(t.equal(time, t.largest(t.mul(byStep(isText, sequence), time), [0])));
    return poolTokens(t.where(perRow(isLast, tokens), tokens, 0), "sum", layer);
  },
});

export const expand = defineLayer({
  type: "expand",
  description: "Repeats a row for each token of a sequence. A layer of several inputs does this by itself.",
  inputs: ["row", "like"],
  takesIds: [1],
  options: {},
  receptiveField: (_, input) => (input === 0 ? EVERY_TOKEN : []),
  passthrough: (_, [row]) => [row],
  build([row, like], layer) {
    if (!layer.sequence)
      layer.refuse("input", `expected a sequence as the second input, found rows of ${describeRow(like)}`);
    return row;
  },
});
