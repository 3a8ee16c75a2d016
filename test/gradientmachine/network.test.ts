// What a model declares before any device is opened: its tensors, their first values, and its faults.
import { expect, test } from "vitest";
import { Random } from "../../dist/compute/index.js";
import { classes, dense, type Model, networkOf } from "./support.js";

const out = { type: "fc", size: 3 };
const sound: Model = { inputs: { x: dense(2, 5, 4), label: classes(3) }, layers: { out }, cost: "crossEntropy" };
const before = (layer: Model["layers"][string]) => ({ layers: { a: layer, out } });

test("tensors have PyTorch's names, shapes and first values", () => {
  const layers = { conv: { type: "conv", filters: 6, size: [2, 4] }, norm: { type: "batchNorm" }, out };
  const { parameters, statistics } = networkOf({ ...sound, layers });
  const found = [...parameters, ...statistics].map(({ name, shape, initializer }) => {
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

test("a prediction needs only the inputs that layers read", () => {
  const inputs = { ...sound.inputs, spare: dense(1) };
  expect(networkOf({ ...sound, inputs, layers: { out: { ...out, input: "x" } } }).featuresOf()).toEqual(["x"]);
});

test("an activation that the cost applies again draws a warning", () => {
  expect(networkOf(sound).warnings).toEqual([]);
  expect(networkOf({ ...sound, layers: { out: { ...out, activation: "softmax" } } }).warnings).toEqual([
    "crossEntropy applies softmax itself, so layer out should not",
  ]);
});

const faults: [path: string, message: string, change: Partial<Model>][] = [
  ["cost.label", 'an input (x, label), found "lable"', { cost: { type: "crossEntropy", label: "lable" } }],
  ["cost.input", 'a layer (out), found "x"', { cost: { type: "crossEntropy", label: "label", input: "x" } }],
  ["cost.label", "a dense input for squaredError, found a class one", { cost: "squaredError" }],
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
  ["layers.a.input", "one input, found 2", before({ ...out, input: ["x", "x"] })],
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
