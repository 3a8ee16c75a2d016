import { defineCost, defineLayer } from "../../../dist/api/index.js";
import * as t from "../../../dist/api/tensor.js";
import { classes, dense, frames, type Model, tags } from "../support.js";

/** Gives an input weights of its own, with no matrix product to compile. */
const learned = (input: string) => ({ type: "scaleShift", input, perChannel: true });

const gate = defineLayer({
  type: "gate",
  build: ([x], layer) => t.mul(x, t.sigmoid(t.add(layer.parameter("weight", [3]), layer.noise(x.shape)))),
});
const logCosh = defineCost({ type: "logCosh", loss: (x, y) => t.add(t.sub(x, y), t.softplus(t.mul(2, t.sub(y, x)))) });

export const models: Record<string, Model> = {
  "a layer and a cost from outside the package": {
    inputs: { x: dense(3), y: dense(3) },
    layers: { out: gate({ input: "x" }) },
    cost: logCosh({ label: "y" }),
  },
  "several costs of rows, with weights": {
    inputs: {
      x: dense(3),
      y: dense(1),
      z: dense(1),
      marks: dense(3),
      order: dense(1),
      importance: { ...dense(1), dtype: "uint8", divideBy: 100 },
    },
    layers: { wide: learned("x"), left: learned("y"), right: { ...learned("z"), activation: "tanh" } },
    cost: [
      { type: "multiLabel", input: "wide", label: "marks", weight: 2 },
      { type: "smoothL1", input: "wide", label: "marks", beta: 0.7, rowWeight: "importance" },
      { type: "rank", input: ["left", "right"], label: "order", weight: 0.5 },
    ],
  },
  "costs over many classes": {
    inputs: { x: dense(2), label: classes(6) },
    layers: { hidden: learned("x") },
    cost: [
      { type: "nce", label: "label", samples: 3, noise: "zipf" },
      { type: "hsigmoid", label: "label" },
    ],
  },
  lambda: {
    inputs: { x: frames(2), label: { ...frames(1), dtype: "uint8", divideBy: 100 } },
    layers: { score: { type: "fc", size: 1, activation: "tanh" } },
    cost: { type: "lambda", label: "label", cutoff: 3 },
  },
  crf: { inputs: { x: frames(3), label: tags(3) }, layers: { scores: learned("x") }, cost: "crf" },
  ctc: {
    inputs: { x: frames(4), short: tags(3) },
    layers: { logits: learned("x") },
    cost: { type: "ctc", label: "short" },
  },
};
