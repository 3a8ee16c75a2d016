// What a model declares before any device is opened: its tensors, their first values, and its faults.
import { expect, test } from "vitest";
import { Random } from "../../dist/compute/index.js";
import { classes, dense, frames, type Model, networkOf, tags } from "./support.js";

const out = { type: "fc", size: 3 };
const sound: Model = { inputs: { x: dense(2, 5, 4), label: classes(3) }, layers: { out }, cost: "crossEntropy" };
const before = (layer: Model["layers"][string]) => ({ layers: { a: layer, out } });

test("tensors have PyTorch's names, shapes and first values", () => {
  const layers = { conv: { type: "conv", filters: 6, size: [2, 4] }, norm: { type: "batchNorm" }, out };
  const { parameters, buffers } = networkOf({ ...sound, layers });
  const found = [...parameters, ...buffers].map(({ name, shape, initializer }) => {
    const random = new Random(name);
    const draws = Array.from({ length: 5000 }, () => initializer(random));
    return [name, shape, Math.min(...draws), Math.max(...draws)];
  });
  const uniform = (fanIn: number) => [-1, 1].map((sign) => expect.closeTo(sign / Math.sqrt(fanIn), 3));
  expect(found).toEqual([
    ["conv.weight", [6, 2, 2, 4], ...uniform(16)],
    ["conv.bias", [6], ...uniform(16)],
    ["norm.weight", [6], 1, 1],
    ["norm.bias", [6], 0, 0],
    ["out.weight", [3, 24], ...uniform(24)],
    ["out.bias", [3], ...uniform(24)],
    ["norm.running_mean", [6], 0, 0],
    ["norm.running_var", [6], 1, 1],
  ]);
});

test("an initializer that needs a fan-in leaves vectors to an earlier entry, or as they were", () => {
  const { parameters } = networkOf({
    ...sound,
    ...before({ type: "layerNorm" }),
    parameters: {
      out: { initializer: { type: "constant", value: 7 } },
      "*": { initializer: { type: "kaiming", gain: 0 } },
    },
  });
  const firsts = parameters.map(({ name, initializer }) => [name, Math.abs(initializer(new Random(name)))]);
  expect(Object.fromEntries(firsts)).toEqual({ "a.weight": 1, "a.bias": 0, "out.weight": 0, "out.bias": 7 });
});

test("a prediction needs only the inputs that layers read", () => {
  const inputs = { ...sound.inputs, spare: dense(1) };
  expect(networkOf({ ...sound, inputs, layers: { out: { ...out, input: "x" } } }).featuresOf()).toEqual(["x"]);
});

const entropy = { type: "crossEntropy", label: "label" };
const tagger = { inputs: { x: frames(2), id: { type: "ids", below: 5, count: 1 }, label: tags(3) } } as const;
const cell = { type: "gruStep", input: ["x", "h"] };
const group = (memory: object, step: object = { cell }) => ({
  ...tagger,
  ...before({ type: "recurrentGroup", input: "x", memories: { h: { of: "cell", size: 1, ...memory } }, step }),
});
const blocks = (b: object, use: object = {}) => ({ blocks: { b }, ...before({ type: "block", block: "b", ...use }) });
const setting = (parameters: object) => ({ layers: { a: out, norm: { type: "batchNorm" }, out }, parameters });

const faults: [path: string, message: string, change: Partial<Model>][] = [
  ["cost.label", 'an input (x, label), found "lable"', { cost: { type: "crossEntropy", label: "lable" } }],
  ["cost.input", 'a layer (out), found "x"', { cost: { type: "crossEntropy", label: "label", input: "x" } }],
  ["cost.label", "`multiple`) for squaredError, found a class input", { cost: "squaredError" }],
  ["cost.type", "logistic cannot be used here: label has 3 classes", { cost: "logistic" }],
  [
    "layers.out.size",
    "[3] for crossEntropy, since label has 3 classes, found [4]",
    { layers: { out: { ...out, size: 4 } } },
  ],
  ["layers.pool", "found [8]", { layers: { a: { type: "batchNorm" }, pool: { type: "maxPool", size: 2 } } }],
  ["layers.x", "an input or an earlier layer has this name too", { layers: { x: out } }],
  ["layers.a", "neither the cost nor a later layer reads", { layers: { a: out, out: { ...out, input: "x" } } }],
  ["layers.a.input", 'an earlier layer (x), found "out"', before({ ...out, input: "out" })],
  ["layers.a.input", 'an earlier layer (x), found "label"', before({ ...out, input: "label" })],
  ["layers.out.input", "the first layer to name its input", { inputs: { ...sound.inputs, y: dense(1) } }],
  ["layers.a.input", "one input, found 2", before({ type: "dropout", input: ["x", "x"] })],
  ["layers.b.input", "found [2, 5, 4] and [3]", { layers: { a: out, b: { type: "add", input: ["x", "a"] } } }],
  ["layers.b.input", "[channels, height, width], found [3]", { layers: { a: out, b: { type: "maxPool", size: 1 } } }],
  ["layers.a.size", "input, 7 × 4, found 5 × 5", before({ type: "conv", filters: 1, size: 5, padding: [1, 0] })],
  ["layers.a.padding", "at most half of the window", before({ type: "avgPool", size: 3, padding: 2 })],
  [
    "layers",
    "a layer with weights",
    { inputs: { x: dense(3), label: classes(3) }, layers: { a: { type: "dropout" } } },
  ],
  [
    "evaluators.1",
    "auc needs 2 classes, or one score for each row or token, but the cost is crossEntropy, and label has 3",
    { evaluators: ["accuracy", "auc"] },
  ],
  [
    "evaluators.0",
    "accuracy needs a classifier",
    { inputs: { x: dense(1), label: dense(3) }, cost: "squaredError", evaluators: ["accuracy"] },
  ],
  ["evaluators.0", "more than k classes", { evaluators: [{ type: "topK", k: 3 }] }],
  [
    "evaluators.0",
    "with tags such as B-PER",
    {
      inputs: { x: frames(2), label: { type: "class", classes: 3, names: ["ADJ", "NOUN", "SYM"], sequence: true } },
      evaluators: ["chunkF1"],
    },
  ],
  [
    "evaluators.0.cost",
    "several costs are named crossEntropy",
    { cost: [entropy, entropy], evaluators: [{ type: "accuracy", cost: "crossEntropy" }] },
  ],
  ["cost.weight", "a weight above 0", { cost: { ...entropy, weight: 0 } }],
  [
    "cost.classWeights",
    "expected 3, since label has 3 classes, found 2",
    { cost: { ...entropy, classWeights: [1, 2] } },
  ],
  ["cost.label", "expected a sequence for crf", { cost: "crf" }],
  ["layers.out", "an output for each token", { inputs: { x: dense(2), label: tags(3) } }],
  [
    "layers.out.size",
    "[4] for ctc, since label has 3 classes besides the blank",
    { inputs: { x: frames(2), label: tags(3) }, cost: "ctc" },
  ],
  // By default it would read the label.
  [
    "layers.out.input",
    "the first layer to name its input",
    { inputs: { x: classes(4), label: dense(3) }, cost: "squaredError" },
  ],
  ["layers.a.memories.h.of", 'a layer of the step (cell), found "cel"', group({ of: "cel" })],
  ["layers.a.memories.h.of", "expected [1] for each token, found [3]", group({}, { cell: { ...out, input: "h" } })],
  ["layers.a.memories.h.start", "expected [1] for each row, found ids", group({ start: "id" })],
  ["layers.a.memories.h.start", "found [2] for each token", group({ start: "x", size: 2 })],
  ["layers.a.step.cell", "works across tokens", group({}, { cell: { type: "lstm", input: "h", size: 1 } })],
  [
    "layers.a.step.cell",
    "works across tokens",
    group(
      {},
      {
        cell: {
          type: "recurrentGroup",
          input: "h",
          memories: { m: { of: "k", size: 1 } },
          step: { k: { type: "add", input: ["h", "m"] } },
        },
      },
    ),
  ],
  ["layers.a.block", "blocks (there is none)", before({ type: "block", block: "b" })],
  ["blocks.b", "no layer uses this block", { blocks: { b: { layers: { c: { type: "fcc" } } } } }],
  [
    "blocks.b.layers.again.block",
    "so that none holds itself",
    blocks({ layers: { again: { type: "block", block: "b" } } }),
  ],
  [
    "blocks.b.defaults.widht",
    "an argument of b (width)",
    blocks({ defaults: { widht: 1 }, layers: { c: { type: "fc", size: "$width" } } }),
  ],
  [
    "blocks.b.layers.c.input",
    "found [3] (in layer a.1.c)",
    blocks({ layers: { c: { type: "maxPool", size: 1 }, out } }, { repeat: 2 }),
  ],
  [
    "layers.a",
    "at most 2000 layers",
    {
      blocks: { one: { layers: { out } }, many: { layers: { c: { type: "block", block: "one", repeat: 1000 } } } },
      ...before({ type: "block", block: "many", repeat: 1000 }),
    },
  ],
  ["parameters", "a tensor that is not frozen", setting({ "*": { frozen: true } })],
  ["parameters.b", "a tensor, or a layer that has one", setting({ b: { frozen: true } })],
  ["parameters.out.sameAs", "out.weight is [3, 3], but a.weight is [3, 40]", setting({ out: { sameAs: "a" } })],
  ["parameters.out.sameAs", "out.weight would be the same as itself", setting({ out: { sameAs: "out" } })],
  [
    "parameters.a*bias.sameAs",
    "but out.bias has those of a.bias",
    setting({ "a*bias": { sameAs: "out.bias" }, "out.bias": { sameAs: "a.bias" } }),
  ],
  ["parameters.*var.sameAs", "a statistic for norm.running_var", setting({ "*var": { sameAs: "a.bias" } })],
  [
    "parameters.out*bias.frozen",
    "out.bias has the values of a.bias",
    setting({ "out*bias": { sameAs: "a.bias", frozen: true } }),
  ],
  ["parameters.*var.l1", "norm.running_var is a statistic", setting({ "*var": { l1: 1 } })],
  ["parameters.norm.initializer", "norm.weight is a vector", setting({ norm: { initializer: { type: "xavier" } } })],
];

test.for(faults)("%s is blamed: %s", ([path, message, change]) => {
  expect(() => networkOf({ ...sound, ...change })).toThrow(
    expect.objectContaining({
      name: "ModelError",
      path: path.split(".").map((key) => (/^\d+$/.test(key) ? Number(key) : key)),
      message: expect.stringContaining(message),
    }),
  );
});
