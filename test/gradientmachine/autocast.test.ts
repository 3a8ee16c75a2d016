// Which activations mixed precision rounds to f16.
import { expect, test } from "vitest";
import * as t from "../../dist/compute/index.js";
import { Feed } from "../../dist/gradientmachine/feed.js";
import { classes, dense, networkOf } from "./support.js";

const network = networkOf({
  inputs: { x: dense(6), label: classes(3) },
  layers: {
    first: { type: "fc", size: 6, activation: "relu" },
    residual: { type: "add", input: ["x", "first"] },
    second: { type: "fc", size: 6, activation: "tanh" },
    both: { type: "add", input: ["first", "second"] },
    squares: { type: "fc", size: 6, activation: "square" },
    hidden: { type: "fc", size: 3 },
    logits: { type: "fc", size: 3 },
    out: { type: "dropout" },
  },
  cost: "crossEntropy",
});

function roundedIn(precision: t.Precision) {
  const parameters = new Map(network.parameters.map(({ name, shape }) => [name, new t.Variable(shape)]));
  const graph = network.graph(new Feed(network.inputs, 2, 0), {
    training: true,
    seed: 0,
    precision,
    find: (name) => parameters.get(name)!,
  });
  return network.layers.filter((name) => graph.value(name).tensor.isHalf);
}

test("mixed precision rounds all but the logits, a sum with an f32 term, and an activation that could overflow", () => {
  expect(roundedIn("mixed")).toEqual(["first", "second", "both", "hidden"]);
});

test("f32 rounds nothing", () => {
  expect(roundedIn("f32")).toEqual([]);
});
