// A user's layers of whole sequences, and how far they say that they look. pytorch.test.ts has their values.
import { expect, test } from "vitest";
import { defineLayer, type LayerDefinition, type ReceptiveField } from "../../../dist/api/index.js";
import * as t from "../../../dist/api/tensor.js";
import { gradients, Variable } from "../../../dist/compute/index.js";
import { dense, frames, type Model, networkOf, words } from "../support.js";
import { ownAttention } from "./own-attention.js";
import { run } from "./support.js";

type Build = LayerDefinition<object>["build"];

const predicting = (layers: Model["layers"]) =>
  networkOf({
    inputs: { label: words(8) },
    layers: { embed: { type: "embedding", input: "label", size: 8 }, ...layers, out: { type: "fc", size: 8 } },
    cost: "crossEntropy",
  });

const shiftedBy =
  (offset: number): Build =>
  ([x], { sequence }) =>
    t.gather(x, 1, t.add(t.reshape(sequence.positions, x.shape.with(2, 1)), offset));

test("a model generates if its own layers see only earlier tokens, and leaks its label if not", () => {
  const delay = { type: "delay" };
  const causal = ownAttention({ heads: 2, causal: true });
  const earlier = defineLayer({ type: "earlier", receptiveField: [-1, -1], build: shiftedBy(-1) })();
  for (const layers of [
    { delay, causal },
    { causal, earlier },
  ])
    expect(predicting(layers)).toMatchObject({ generates: true, faults: [] });
  for (const layers of [{ causal }, { delay, whole: ownAttention({ heads: 2, causal: false }) }]) {
    const faults = [{ message: expect.stringContaining("can see the token of label") }];
    expect(predicting(layers)).toMatchObject({ generates: false, faults });
  }
});

const networkWith = (receptiveField: ReceptiveField | undefined, build: Build, input = frames(2)) =>
  networkOf({
    inputs: { x: input, label: input },
    layers: { own: defineLayer({ type: "own", receptiveField, build })({ input: "x" }), out: { type: "scaleShift" } },
    cost: "squaredError",
  });

const byLength: Build = ([x], { sequence }) => t.div(x, t.reshape(sequence.lengths, [-1, 1, 1]));
const centred: Build = ([x], layer) => t.sub(x, byLength([t.sum(x, 1)], layer, {}));
const dropped: Build = ([x], layer) => t.where(t.less(layer.noise(x.shape), 0.1), 0, x);
const inTraining: Build = (inputs, layer) => shiftedBy(+layer.training)(inputs, layer, {});

test.for<[ReceptiveField, Build, string?]>([
  [[0, 1], shiftedBy(1)],
  [[0, Infinity], byLength],
  [[-Infinity, Infinity], centred],
  [[0, 0], dropped],
  [[-Infinity, 0], shiftedBy(1), "see the token at offset 1, which is outside its receptiveField, [-Infinity, 0]"],
  [[-1, 0], shiftedBy(-2), "see the token at offset -2"],
  [[-Infinity, -1], shiftedBy(0), "see the token at offset 0"],
  [[-Infinity, 0], inTraining, "see the token at offset 1"],
  [[-Infinity, 0], byLength, "see where its sequence ends"],
  [[-Infinity, Infinity], ([x]) => t.sub(x, t.mean(x, 1)), "depends on how far its batch is padded"],
  [[-Infinity, Infinity], ([x]) => t.sub(x, t.mean(x, 0)), "lets rows affect one another"],
  [[0, 0], ([x], { sequence }) => t.mul(x, t.sum(sequence.lengths)), "lets rows affect one another"],
])("a formula is held to its receptiveField: %#", ([field, build, fault]) => {
  const messages = networkWith(field, build).faults.map(({ message }) => message);
  expect(messages).toEqual(fault ? [expect.stringContaining(fault)] : []);
});

test("the tokens of an image are of a fixed number, which a formula may use", () => {
  const build: Build = ([x], layer) => t.transpose(t.matmul(t.transpose(x), layer.parameter("weight", [6, 6])));
  const layers = {
    tokens: { type: "patches", input: "x", size: 2, features: 3, classToken: false },
    mixed: defineLayer({ type: "mixer", receptiveField: [-Infinity, Infinity], build })(),
    pooled: { type: "sequencePool", mode: "mean" },
  };
  expect(networkOf({ inputs: { x: dense(1, 4, 6), label: dense(3) }, layers, cost: "squaredError" }).faults).toEqual(
    [],
  );
});

test("mistakes are refused with their cause", () => {
  expect(() => networkWith(undefined, byLength)).toThrow("only a definition that has a receptiveField can read");
  expect(() => networkWith([0, 0], byLength, dense(2))).toThrow("expected a sequence, since it has a receptiveField");
  expect(() => networkWith([0, 0], ([x]) => t.sum(x, 1))).toThrow("steps as the first two axes, found [2, 1, 2]");
  for (const field of [[1, 0], [0, 0.5], [Infinity, Infinity], [0], "causal"])
    expect(() => networkWith(field as ReceptiveField, byLength)).toThrow("expected a receptiveField of two offsets");
});

test("gather broadcasts, gives 0 for a place that is not there, and adds up the gradients of repeats", async () => {
  const [x, index] = [new Variable([2, 3]), new Variable([1, 6])];
  const y = t.gather(x, -1, index);
  const values = new Map([
    [x, [1, 2, 3, 4, 5, 6]],
    [index, [2, 0, 2, 3, -1, 0.5]],
  ]);
  expect(await run([y, ...gradients(y, [x])], values)).toEqual([
    [3, 1, 3, 0, 0, 0, 6, 4, 6, 0, 0, 0],
    [1, 0, 2, 1, 0, 2],
  ]);
  expect(() => t.gather(x, 0, index)).toThrow("cannot gather from [2, 3] by [1, 6] along axis 0");
  expect(() => t.gather(x, 0, t.arange(2))).toThrow("as many axes as [2, 3]");
});
