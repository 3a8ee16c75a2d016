// Attention: each query takes a weighted mean of a sequence's tokens.

import { LOWEST, type Shape } from "../../../compute/index.js";
import type { Builder } from "../builder.js";
import { flattened, type Value } from "../values.js";
import type { Exporters, Layer } from "./layer.js";

/** A `tensor` with an item for each of `x`'s, as [batch, steps, ...row], where rows have one step. */
const stacked = (g: Builder, tensor: string, x: Value, row: Shape): string =>
  x.sequence ? x.sequence.byRow(tensor, row) : g.rows(tensor, [1, ...row]);

const softmaxOver = (g: Builder, allowed: string, scores: string): string =>
  g.op("Softmax", [g.where(allowed, scores, LOWEST)], { axis: -1 });

function multihead(
  query: Value,
  source: Value,
  { heads, bias, causal }: { heads: number; bias: boolean; causal?: boolean },
  { g, weights, row }: Layer,
): string {
  const [width] = row;
  const sequence = source.sequence!;
  const depth = width / heads;
  /** One of the three projections, [batch, heads, steps, depth]. */
  const project = (x: Value, tensor: string, third: number): string => {
    const part = (name: string): string => g.slice(weights.get(name), 0, third * width, width);
    const projected = g.linear(tensor, part("in_proj_weight"), bias ? part("in_proj_bias") : undefined);
    return g.transpose(stacked(g, projected, x, [heads, depth]), 0, 2, 1, 3);
  };
  const tokens = g.rows(sequence.masked(source), row);
  const q = project(query, flattened(g, query), 0);
  const k = project(source, tokens, 1);
  const v = project(source, tokens, 2);

  const scores = g.mul(g.op("MatMul", [q, g.transpose(k, 0, 1, 3, 2)]), depth ** -0.5);
  const present = g.unsqueeze(sequence.present, 1, 2);
  const isPast = g.op("LessOrEqual", [sequence.places, g.unsqueeze(sequence.places, 1)]);
  const mixed = g.op("MatMul", [softmaxOver(g, causal ? g.op("And", [present, isPast]) : present, scores), v]);
  const joined = g.rows(g.transpose(mixed, 0, 2, 1, 3), row);
  return g.linear(joined, weights.get("out_proj.weight"), weights.optional(bias, "out_proj.bias"));
}

export const attention: Exporters = {
  selfAttention: ([x], options, layer) => multihead(x, x, options, layer),

  crossAttention: ([query, source], options, layer) => multihead(query, source, options, layer),

  attention([query, source], { size }, { g, weights, row }) {
    const project = (x: Value, weight: string): string =>
      stacked(g, g.linear(flattened(g, x), weights.get(weight)), x, [size]);
    // [batch, steps, tokens, size].
    const pairs = g.add(g.unsqueeze(project(query, "query_weight"), 2), g.unsqueeze(project(source, "key_weight"), 1));
    const scores = g.reduce("Sum", g.mul(g.op("Tanh", [pairs]), weights.get("score_weight")), [3]);
    const shares = softmaxOver(g, g.unsqueeze(source.sequence!.present, 1), scores);
    return g.rows(g.op("MatMul", [shares, source.sequence!.masked(source)]), row);
  },
};

/** Their queries stay rows, where other layers would repeat a row for each token. */
export const takesApart = (type: string): boolean => Object.hasOwn(attention, type);
