// Models that can only give a wrong result, beside their sound neighbours; and the digests of a user's formulas.
import { describe, expect, test } from "vitest";
import { defineCost, defineLayer, type LayerContext } from "../../dist/api/index.js";
import * as t from "../../dist/api/tensor.js";
import { classes, dense, frames, type Model, networkOf, tags, words } from "./support.js";

type Layers = Model["layers"];
type Build = (x: t.Tensor, layer: LayerContext) => t.Tensor;

const faultsOf = (model: Model) => networkOf(model).faults.map(({ path, message }) => `${path.join(".")}: ${message}`);
const fc = (size: number, more = {}) => ({ type: "fc", size, ...more });
const own = (build: Build) => defineLayer({ type: "own", build: ([x], layer) => build(x, layer) })() as Layers[string];

describe("a label that the model can see", () => {
  const embed = { type: "embedding", input: "label", size: 2 };
  const delay = { type: "delay" };
  const ofWords = (layers: Layers, cost = {}): Model => ({
    inputs: { label: words(5) },
    layers: { embed, ...layers, out: fc(5) },
    cost: { type: "crossEntropy", label: "label", ...cost },
  });
  const ofFrames = (layers: Layers, cost = {}): Model => ({
    inputs: { label: frames(4) },
    layers,
    cost: { type: "squaredError", label: "label", ...cost },
  });
  const pool = { type: "sequencePool", mode: "mean" };

  test.for<[string, Model]>([
    ["ids, however narrow the way", ofWords({})],
    ["a look ahead after the delay", ofWords({ delay, both: { type: "gru", size: 3, bidirectional: true } })],
    [
      "a summary of the row",
      ofWords({ pool, delay: { ...delay, input: "embed" }, both: fc(3, { input: ["pool", "delay"] }) }),
    ],
    ["a path past the delay", ofWords({ delay, sum: { type: "add", input: ["embed", "delay"] } })],
    ["a crf, which sees later scores", ofWords({ delay }, { type: "crf" })],
    ["frames that stay as wide", ofFrames({ wide: fc(4), out: fc(4) })],
    ["a path past the narrow layer", ofFrames({ narrow: fc(2), out: fc(4, { input: ["narrow", "label"] }) })],
  ])("is a fault: %s", ([, model]) => {
    expect(faultsOf(model)).toEqual([
      expect.stringMatching(/^cost.label: layer out can see .*delay.*`autoencoder: true`/),
    ]);
  });

  test.for<[string, Model]>([
    ["a delay", ofWords({ delay, memory: { type: "lstm", size: 3 } })],
    ["neighbours alone", ofWords({ near: { type: "context", offsets: [-1, 1] } })],
    ["taps that skip the token", ofWords({ near: { type: "conv1d", filters: 2, size: 2, dilation: 2 } })],
    ["an autoencoder of ids that says so", ofWords({}, { autoencoder: true })],
    ["a wide autoencoder that says so", ofFrames({ out: fc(4) }, { autoencoder: true })],
    ["a narrower layer", ofFrames({ wide: fc(9), narrow: { type: "gru", size: 3 }, out: fc(4) })],
  ])("is none: %s", ([, model]) => expect(faultsOf(model)).toEqual([]));
});

describe("probabilities in place of logits", () => {
  const softmax = fc(3, { activation: "softmax" });
  const sigmoid = (size: number) => fc(size, { activation: "sigmoid" });
  const of = (layers: Layers, cost: Model["cost"] = "crossEntropy", label = classes(3), x = dense(2)): Model => ({
    inputs: { x, label },
    layers,
    cost,
  });
  const surprise = defineCost({ type: "surprise", loss: (z, y) => t.neg(t.mul(y, t.logSoftmax(z))) });
  const group = { type: "recurrentGroup", memories: {}, step: { inner: softmax } };

  test.for<[string, Model]>([
    ["layers.a.activation", of({ a: softmax })],
    ["layers.a.activation", of({ a: softmax, b: { type: "dropout" }, c: { type: "reshape", shape: [3] } })],
    [
      "layers.a.activation",
      of({ a: softmax, b: { type: "clip", min: 1e-7 }, c: own((x) => t.reshape(x, [-1, 3, 1])) }),
    ],
    [
      "layers.a.activation",
      of({ a: softmax, b: { type: "sequencePool", mode: "mean" } }, undefined, undefined, frames(2)),
    ],
    ["layers.a.activation", of({ a: sigmoid(1) }, "logistic", classes(2))],
    ["layers.a.activation", of({ a: softmax }, "multiLabel", dense(3))],
    [
      "layers.a.activation",
      of({ a: sigmoid(1), b: sigmoid(2), c: { type: "concat", input: ["a", "b"] } }, "multiLabel", dense(3)),
    ],
    ["layers.a.activation", of({ a: softmax }, "ctc", tags(2), frames(2))],
    ["layers.a.activation", of({ a: softmax }, "crf", tags(3), frames(2))],
    ["layers.a.activation", of({ a: softmax }, surprise({ label: "label" }))],
    ["layers.b.type", of({ a: fc(3), b: own((x) => t.softmax(x)) })],
    ["layers.b.type", of({ a: fc(3), b: { type: "sequenceSoftmax" } }, undefined, tags(3), frames(2))],
    ["layers.a.step.inner.activation", of({ a: group }, undefined, tags(3), frames(2))],
    [
      "blocks.head.layers.a.activation",
      { ...of({ out: { type: "block", block: "head" } }), blocks: { head: { layers: { a: softmax } } } },
    ],
  ])("%#: are a fault at %s", ([path, model]) => {
    expect(faultsOf(model)).toEqual([expect.stringMatching(`^${path}: .* applies (softmax|sigmoid) itself`)]);
  });

  test.for<[string, Model]>([
    ["a later fc", of({ a: softmax, b: fc(3) })],
    ["a learned scale", of({ a: softmax, b: { type: "scaleShift" } })],
    ["their logarithm", of({ a: softmax, b: own((x) => t.log(x)) })],
    ["a regression", of({ a: sigmoid(3) }, "squaredError", dense(3))],
    ["a cost with a layer of its own", of({ a: softmax }, "hsigmoid")],
  ])("are none with %s", ([, model]) => expect(faultsOf(model)).toEqual([]));
});

const around = (build: Build): Model => ({
  inputs: { x: dense(3), label: dense(1) },
  layers: { own: own(build), out: fc(1) },
  cost: "squaredError",
});
const rowsOf = (x: t.Tensor) => Array.from({ length: x.shape[0] }, (_, row) => t.slice(x, 0, row, 1));
const judgedBy = (definition: Omit<Parameters<typeof defineCost>[0], "type">): Model => ({
  ...around((x) => x),
  cost: defineCost({ type: "mine", ...definition })({ label: "label" }),
});

describe("rows that affect one another", () => {
  test.for<[string, Build]>([
    ["a mean over rows", (x) => t.sub(x, t.mean(x, 0))],
    ["a largest of all", (x) => t.div(x, t.largest(x))],
    ["a softmax over rows", (x) => t.softmax(x, 0)],
    ["the first row", (x) => t.add(x, rowsOf(x)[0])],
    ["rows in reverse", (x) => t.concatenate(rowsOf(x).toReversed(), 0)],
    ["a transposition that is reshaped", (x) => t.reshape(t.transpose(x), x.shape)],
    ["attention between rows", (x) => t.matmul(t.matmul(x, t.transpose(x)), x)],
    ["a mean in training alone", (x, layer) => (layer.training ? t.sub(x, t.mean(x, 0)) : x)],
    ["a mean outside training alone", (x, layer) => (layer.training ? x : t.sub(x, t.stopGradient(t.mean(x, 0))))],
    ["the noise of other rows", (x, layer) => t.add(x, t.mean(layer.noise(x.shape), 0))],
    [
      "pairs of rows, where they pair",
      (x) => (x.shape[0] % 2 ? x : t.reshape(t.softmax(t.reshape(x, [-1, 6])), x.shape)),
    ],
  ])("are a fault: %s", ([, build]) => {
    expect(faultsOf(around(build))).toEqual([
      expect.stringContaining("layers.own.type: own lets rows affect one another"),
    ]);
  });

  test("are a fault of a formula that needs an even number", () => {
    const paired: Build = (x) => t.reshape(t.softmax(t.reshape(x, [-1, 6])), x.shape);
    expect(faultsOf(around(paired))).toEqual([expect.stringContaining("must work on any number of rows")]);
  });

  test("are a fault of a cost's loss, and of its prediction", () => {
    const fault = [expect.stringContaining("cost.type: mine lets rows affect one another")];
    expect(faultsOf(judgedBy({ loss: (z, y) => t.square(t.sub(z, t.mean(y, 0))) }))).toEqual(fault);
    expect(faultsOf(judgedBy({ loss: (z, y) => t.sub(z, y), predict: (z) => t.softmax(z, 0) }))).toEqual(fault);
  });

  test.for<[string, Build]>([
    ["a mean over features", (x) => t.sub(x, t.mean(x, 1))],
    ["a sum over a parameter's first axis", (x, layer) => t.mul(x, t.sum(layer.parameter("w", [3, 3]), 0))],
    ["a product from the left", (x, layer) => t.transpose(t.matmul(layer.parameter("w", [3, 3]), t.transpose(x)))],
    ["a softmax of the transposition", (x) => t.transpose(t.softmax(t.transpose(x), 0))],
    ["a product within each row", (x) => t.matmul(t.reshape(x, [-1, 3, 1]), t.reshape(x, [-1, 1, 3]))],
    ["features that are made rows", (x) => t.reshape(t.tanh(t.reshape(x, [-1, 1])), x.shape)],
    [
      "one row at a time",
      (x) =>
        t.concatenate(
          rowsOf(x).map((row) => t.div(row, t.norm(row))),
          0,
        ),
    ],
    [
      "rows that are stacked and parted",
      (x) => t.slice(t.softmax(t.concatenate([x, t.neg(x)], 0)), 0, x.shape[0], x.shape[0]),
    ],
  ])("are none: %s", ([, build]) => expect(faultsOf(around(build))).toEqual([]));
});

describe("a formula's digest", () => {
  const digestOf = (build: Build) => networkOf(around(build)).formulaDigests["layer own"];

  test("differs wherever the result or the gradient does", () => {
    const builds: Build[] = [
      (x) => t.mul(x, 2),
      (x) => t.mul(x, -2),
      (x) => t.div(x, 2),
      (x) => t.div(2, x),
      (x) => t.mul(t.stopGradient(x), 2),
      (x, layer) => t.mul(x, layer.training ? 2 : 1),
      (x, layer) => t.mul(x, layer.training ? 1 : 2),
      (x) => t.slice(x, 1, 0, 2),
      (x) => t.slice(x, 1, 1, 2),
      (x) => t.gelu(x),
      (x) => t.silu(x),
      (x) => t.leakyRelu(x, 0.1),
      (x) => t.leakyRelu(x, 0.2),
      (x) => t.sum(x, 1),
      (x) => t.largest(x, 1),
      (x) => t.concatenate([x, t.neg(x)]),
      (x) => t.concatenate([t.neg(x), x]),
      (x, layer) => t.matmul(x, layer.parameter("w", [3, 3])),
      (x, layer) => t.matmul(x, t.transpose(layer.parameter("w", [3, 3]))),
      (x, layer) => t.add(t.mul(x, layer.parameter("a", [3])), layer.parameter("b", [3])),
      (x, layer) => t.add(t.mul(x, layer.parameter("b", [3])), layer.parameter("a", [3])),
    ];
    expect(new Set(builds.map(digestOf)).size).toBe(builds.length);
    const costs = [{}, { predict: (z: t.Tensor) => t.exp(z) }, { loss: (z: t.Tensor, y: t.Tensor) => t.sub(y, z) }];
    const digests = costs.map((change) =>
      JSON.stringify(networkOf(judgedBy({ loss: (z, y) => t.sub(z, y), ...change })).formulaDigests),
    );
    expect(new Set(digests).size).toBe(costs.length);
  });

  test("does not depend on how the code is laid out, nor on first values", () => {
    const spelled: Build = (x, layer) => {
      const gate = t.sigmoid(x);
      return t.add(t.mul(layer.parameter("w", [3], 1), gate), gate);
    };
    expect(digestOf((x, layer) => t.add(t.sigmoid(x), t.mul(t.sigmoid(x), layer.parameter("w", [3], 0))))).toBe(
      digestOf(spelled),
    );
  });

  test("is the one that saved models hold", () => {
    const build: Build = (x, layer) => t.gelu(t.matmul(t.sub(x, t.mean(x, 1)), layer.parameter("w", [3, 2])));
    expect(digestOf(build)).toMatchInlineSnapshot(`"1-rSQNWY8nV9yaTdh-VHuM"`);
  });
});
