// The layers of ranking models: interactions among fields, attention to a history, and experts for several tasks.

import { z } from "zod";
import * as t from "../../compute/index.js";
import { byStep, describeRow, flattenRows, overTime, sharedFieldSize } from "../rows.js";
import { attentionField, expectOneShape, linear, rowSize } from "./common.js";
import { count, defineLayer, filledWith, type Initializer, type LayerContext, nameSchema } from "./layer.js";

const fieldSize = count
  .optional()
  .describe("The length of a field's vector. By default an embedding's `size`, and any other input is one field.");

/** The vectors in all the inputs, [rows, fields, size]. */
function fieldsOf(inputs: readonly t.Tensor[], layer: LayerContext, size = sharedFieldSize(layer.inputs)): t.Tensor {
  if (size === undefined || inputs.some((x) => rowSize(x) % size !== 0)) {
    const found = layer.inputs.map(({ tensor, fieldSize: own }) => (size ? undefined : own) ?? rowSize(tensor));
    return layer.refuse(
      "input",
      `expected vectors of ${size ?? "one length"}, found lengths of ${found.join(" and ")}`,
    );
  }
  const all = t.concatenate(inputs.map(flattenRows), 1);
  const [rows, width] = all.shape;
  if (width === size) layer.refuse("input", `expected 2 fields or more, found one of ${size}; give \`size\` to cut it`);
  return t.reshape(all, [rows, width / size, size]);
}

export const fm = defineLayer({
  type: "fm",
  description:
    "A factorization machine over fields: the sum of the dot products of all pairs of its inputs' vectors, as in " +
    "DeepFM (Guo and others, 2017).",
  takes: "several",
  options: { size: fieldSize },
  build(inputs, layer, { size }) {
    const x = fieldsOf(inputs, layer, size);
    const twice = t.sub(t.square(t.sum(x, [1])), t.sum(t.square(x), [1]));
    return t.mul(t.reshape(t.sum(twice, [2]), [x.shape[0], 1]), 0.5);
  },
});

export const dotInteraction = defineLayer({
  type: "dotInteraction",
  description:
    "The dot product of each pair of its inputs' vectors, in the order (0, 1), (0, 2) … (1, 2) …, as in DLRM " +
    "(Naumov and others, 2019).",
  takes: "several",
  options: { size: fieldSize },
  build(inputs, layer, { size }) {
    const x = fieldsOf(inputs, layer, size);
    const [rows, fields] = x.shape;
    const aboveDiagonal = t.range(fields * fields).filter((i) => i % fields > Math.floor(i / fields));
    return layer.pickColumns(t.reshape(t.matmulNT(x, x), [rows, fields * fields]), aboveDiagonal);
  },
});

const xavierNormal =
  ([fanOut, fanIn]: t.Shape): Initializer =>
  (random) =>
    Math.sqrt(2 / (fanIn + fanOut)) * random.normal();

export const cross = defineLayer({
  type: "cross",
  description:
    "DCNv2's cross network (Wang and others, 2021). With x₀ its inputs one after another, each step gives " +
    "x₀ ⊙ (W·x + b) + x. With a `rank`, W·x is W·(V·x).",
  takes: "several",
  tensors: "`0.weight`, `0.bias`, with a rank `0.down`, which is V, and so on for each step",
  options: {
    depth: count.max(64).default(1).describe("The number of steps."),
    rank: count.optional().describe("By default W is a full matrix."),
  },
  build(inputs, layer, { depth, rank }) {
    const first = t.concatenate(inputs.map(flattenRows), 1);
    const [, width] = first.shape;
    const project = (x: t.Tensor, name: string, size: number): t.Tensor => {
      const shape = [size, x.shape[1]];
      return t.matmulNT(x, layer.parameter(name, shape, xavierNormal(shape)));
    };
    return t.range(depth).reduce((x, i) => {
      const mixed = project(rank ? project(x, `${i}.down`, rank) : x, `${i}.weight`, width);
      return t.add(t.mul(first, t.add(mixed, layer.parameter(`${i}.bias`, [width], filledWith(0)))), x);
    }, first);
  },
});

export const targetAttention = defineLayer({
  type: "targetAttention",
  description:
    "The sum of a history's tokens h, each weighted by a small net of [q, h, q − h, q ⊙ h], where q is the target, " +
    "as in DIN (Zhou and others, 2018). An empty history gives zeros.",
  takes: "apart",
  inputs: ["target", "history"],
  tensors: "`hidden.weight`, `hidden.bias`, `score.weight`, `score.bias`",
  options: {
    size: count.default(32).describe("The size of the net's hidden layer, which has a ReLU."),
    softmax: z.boolean().default(false).describe("Makes a history's weights add up to 1."),
  },
  receptiveField: attentionField,
  build([target, history], layer, { size, softmax }) {
    const { items } = layer.inputs[1];
    const { sequence, validMask } = items;
    if (layer.sequence || !sequence)
      return layer.refuse("input", "expected a target for each row, and then a sequence");
    expectOneShape([target, history], layer);
    const q = overTime(flattenRows(target), sequence);
    const h = flattenRows(history);
    const hidden = t.relu(linear(t.concatenate([q, h, t.sub(q, h), t.mul(q, h)], 1), size, layer, "hidden", { items }));
    const scores = byStep(linear(hidden, 1, layer, "score", { items }), sequence);
    const isReal = t.reshape(validMask, scores.shape);
    const weights = softmax ? t.maskedSoftmax(scores, isReal, 0) : t.where(isReal, scores, 0);
    return t.reshape(t.sum(t.mul(weights, byStep(h, sequence)), [0]), [target.shape[0], h.shape[1]]);
  },
});

export const mixtureOfExperts = defineLayer({
  type: "mixtureOfExperts",
  description:
    "Nets that all read the inputs, and a softmax gate for each task that takes a weighted mean of their outputs " +
    "(MMoE; Ma and others, 2018). Later layers read a task's mean as LAYER.TASK. The layer's own output is the first task's.",
  takes: "several",
  tensors:
    "`experts.0.0.weight` and `.bias` for each expert and each of its layers, and `gates.TASK.weight` and `.bias`",
  options: {
    experts: count.min(2).max(64).describe("The number of nets."),
    size: z
      .union([count, z.array(count).min(1).max(8)])
      .describe("The outputs of an expert's layer, or of each of its layers. Each has a ReLU."),
    tasks: z
      .array(nameSchema)
      .min(1)
      .max(64)
      .refine((names) => new Set(names).size === names.length, "expected each name once")
      .describe("A name for each gate."),
  },
  outputs: ({ tasks }) => tasks,
  build(inputs, layer, { experts, size, tasks }) {
    const x = t.concatenate(inputs.map(flattenRows), 1);
    const outputs = t
      .range(experts)
      .map((expert) =>
        [size].flat().reduce((y, width, i) => t.relu(linear(y, width, layer, `experts.${expert}.${i}`)), x),
      );
    const means = tasks.map((task) => {
      const gate = t.softmax(linear(x, experts, layer, `gates.${task}`), 1);
      const mean = outputs.map((y, expert) => t.mul(t.slice(gate, 1, expert, 1), y)).reduce((a, b) => t.add(a, b));
      layer.output(task, mean);
      return mean;
    });
    return t.identity(means[0]);
  },
});

export const logitProduct = defineLayer({
  type: "logitProduct",
  description:
    "The logit of σ(a)·σ(b), from the logits a and b: the chance of a click and then a purchase, as in ESMM " +
    "(Ma and others, 2018).",
  inputs: ["a", "b"],
  options: {},
  build([a, b], layer) {
    if (rowSize(a) !== 1) layer.refuse("input", `expected one logit in each input, found ${describeRow(a)}`);
    expectOneShape([a, b], layer);
    // The odds against are e^−a + e^−b + e^−a−b.
    return t.neg(t.logSumExp(t.neg(t.concatenate([a, b, t.add(a, b)], 1)), 1));
  },
});
