// Costs over very many classes. Each holds the last layer's weights itself, and trains only a few of their rows a step.

import { z } from "zod";
import * as t from "../../compute/index.js";
import { count, scaledUniform } from "../layers/layer.js";
import type { Ids } from "../rows.js";
import { type CostContext, defineCost } from "./cost.js";
import { fromLogits, logisticLoss } from "./losses.js";

/** A linear layer of `size` outputs, of which some can be computed alone. */
function outputLayer(x: t.Tensor, size: number, cost: CostContext) {
  const [items, width] = x.shape;
  const weight = cost.parameter("weight", [size, width], scaledUniform(width));
  const bias = cost.parameter("bias", [size], scaledUniform(width));
  const biasAt = (ids: Ids): t.Tensor => t.reshape(ids.lookUp(t.reshape(bias, [size, 1])), ids.numbers.shape);
  return {
    all: t.add(t.matmulNT(x, weight), bias),
    /** For ids [1, count], which all items share. */
    shared: (ids: Ids): t.Tensor => t.add(t.matmulNT(x, ids.lookUp(weight)), biasAt(ids)),
    /** For ids [items, count]. */
    own(ids: Ids): t.Tensor {
      const rows = t.reshape(ids.lookUp(weight), [...ids.numbers.shape, width]);
      return t.add(t.reshape(t.sum(t.mul(rows, t.reshape(x, [items, 1, width])), [2]), ids.numbers.shape), biasAt(ids));
    },
  };
}

export const nce = defineCost({
  type: "nce",
  description:
    "Noise-contrastive estimation (Gutmann and Hyvärinen, 2010): tells the label from classes drawn at random for each " +
    "step. A class's logit is a linear layer's output plus the log of its chance of being drawn. Outside training it is " +
    "`crossEntropy` over all classes. Its tensors are `weight` and `bias`.",
  label: "class",
  options: {
    samples: count
      .max(2 ** 16)
      .default(10)
      .describe("The classes drawn."),
    noise: z
      .enum(["uniform", "zipf"])
      .optional()
      .describe("`zipf` favours low numbers, as a text's common words have. It is the default for a `text` label."),
  },
  build([x], cost, options) {
    const { size } = cost;
    const { samples, noise = cost.isRanked ? "zipf" : "uniform" } = options;
    const layer = outputLayer(x, size, cost);
    const chance = (id: number): number =>
      noise === "uniform" ? 1 / size : Math.log1p(1 / (id + 1)) / Math.log1p(size);
    // The layer learns how a class differs from the noise. Were that left to the bias, a class that is seldom drawn
    // would start at, and decay to, a logit of 0: a probability of 1.
    const logChances = cost.constant([size], (id) => Math.log(chance(id)));
    const result = fromLogits(t.add(layer.all, logChances));
    if (!cost.training) return result;

    const draw = (random: t.Random): number =>
      noise === "uniform" ? random.below(size) : Math.floor(Math.expm1(random.uniform() * Math.log1p(size)));
    const lossOf = (logits: t.Tensor, isLabel: number): t.Tensor =>
      logisticLoss(t.sub(logits, Math.log(samples)), isLabel);
    return {
      ...result,
      loss: ({ ids }) =>
        t.add(lossOf(layer.own(ids!), 1), t.sum(lossOf(layer.shared(cost.draw(samples, draw)), 0), [1])),
    };
  },
});

export const hsigmoid = defineCost({
  type: "hsigmoid",
  description:
    "Hierarchical sigmoid (Morin and Bengio, 2005): a class is a path of binary choices through a complete tree. " +
    "Its tensors are `weight` and `bias`.",
  label: "class",
  options: {},
  build([x], cost) {
    // As in a heap: node n, counted from 1, has the children 2n and 2n + 1, and class c is the leaf size + c.
    const { size } = cost;
    const depth = Math.floor(Math.log2(2 * size - 1));
    const layer = outputLayer(x, size - 1, cost);

    const levels = [t.broadcast(t.constant(0), [x.shape[0], 1])];
    for (let first = 1; levels.length <= depth; first *= 2) {
      const [above, logits] = [levels.at(-1)!, t.slice(layer.all, 1, first - 1, first)].map((row) =>
        t.reshape(row, [...row.shape, 1]),
      );
      levels.push(t.reshape(t.sub(above, logisticLoss(logits, t.toFloat(t.iota(2)))), [x.shape[0], 2 * first]));
    }
    const leaves = t.slice(t.concatenate(levels.slice(-2), 1), 1, size - 2 ** (depth - 1), size);
    return {
      ...fromLogits(leaves),
      loss({ ids }) {
        const nodes = ids!.derive(depth, (id, i) =>
          (size + id) >> (i + 1) ? ((size + id) >> (i + 1)) - 1 : undefined,
        );
        const turns = ids!.derive(depth, (id, i) => ((size + id) >> i) & 1);
        return t.sum(t.where(t.less(nodes.numbers, size), logisticLoss(layer.own(nodes), turns.numbers), 0), [1]);
      },
    };
  },
});
