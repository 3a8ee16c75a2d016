import { dense, type Model } from "../support.js";

type Layers = Model["layers"];

/** Gives an input weights of its own, with no matrix product to compile. */
const learned = (input: string) => ({ type: "scaleShift", input, perChannel: true });

/** `layers`, and their outputs side by side. */
const joined = (layers: Layers): Layers => ({ ...layers, all: { type: "concat", input: Object.keys(layers) } });

const ACTIVATIONS =
  "linear brelu leakyRelu softrelu elu gelu geluTanh silu hardswish stanh abs square exponential".split(" ");

export const models: Record<string, Model> = {
  activations: {
    inputs: { x: dense(2), label: dense(2) },
    layers: {
      ...Object.fromEntries(ACTIVATIONS.map((activation) => [activation, { ...learned("x"), activation }])),
      sum: { type: "add", input: ACTIVATIONS, bias: true },
    },
    cost: "squaredError",
  },
  "arithmetic on rows": {
    inputs: { x: dense(3), y: dense(3), z: dense(1), label: dense(3) },
    layers: {
      a: learned("x"),
      b: { type: "prelu", input: "y", perChannel: true },
      w: learned("z"),
      outer: { type: "outProd", input: ["a", "b"] },
      mixed: { type: "linearComb", input: ["b", "outer"] },
      shifted: { type: "convShift", input: ["mixed", "a"] },
      unit: { type: "rowL2Norm" },
      blend: { type: "interpolation", input: ["w", "unit", "b"] },
      positive: { type: "slopeIntercept", slope: 0.5, intercept: 0.1, activation: "softrelu" },
      raised: { type: "power", input: ["w", "positive"] },
      shares: { type: "sumToOneNorm" },
      scaled: { type: "scaling", input: ["w", "shares"] },
      clipped: { type: "clip", input: "a", min: -0.5, max: 0.5 },
      chosen: { type: "multiplex", input: ["z", "clipped", "b"] },
      product: { type: "multiply", input: ["chosen", "scaled"] },
    },
    cost: "squaredError",
  },
  "one number from each row": {
    inputs: { x: dense(3), y: dense(3), label: dense(7) },
    layers: {
      a: learned("x"),
      b: { type: "layerNorm", input: "y" },
      odds: { type: "slopeIntercept", input: "a", activation: "softmax" },
      ...joined({
        dot: { type: "dotProd", input: ["a", "b"] },
        distance: { type: "l2Distance", input: ["a", "b"] },
        cosine: { type: "cosSim", input: ["a", "b"], scale: 5 },
        best: { type: "maxId", input: "a" },
        drawn: { type: "samplingId", input: "odds" },
        // These two share the shapes of their products.
        bilinear: { type: "tensor", input: ["a", "b"], size: 1 },
        pairs: { type: "factorizationMachine", input: "b", factors: 3 },
      }),
    },
    cost: "squaredError",
  },
  "a vector made an image, moved about and pooled": {
    inputs: { x: dense(24), label: dense(12) },
    layers: {
      a: learned("x"),
      image: { type: "reshape", shape: [2, 3, 4] },
      augment: { type: "augment", size: 3, padding: [1, 0] },
      pad: { type: "pad", channels: [1, 0], width: [0, 1], value: 0.5 },
      repeat: { type: "repeat", times: 2 },
      norm: { type: "localResponseNorm", size: 2, alpha: 0.5 },
      slice: { type: "slice", start: 1, size: 4 },
      maxout: { type: "maxout", pieces: 2 },
      transpose: { type: "transpose" },
      depthwise: { type: "conv", filters: 2, groups: 2, size: 2, dilation: [2, 1], padding: 1 },
      crop: { type: "crop", size: [4, 3] },
      pool: { type: "avgPool", size: 2, stride: [1, 2], ceil: true },
      ...joined({
        pyramid: { type: "spp", input: "pool", levels: 2 },
        global: { type: "globalPool", input: "pool", mode: "mean" },
      }),
    },
    cost: "squaredError",
  },
  "a transposed convolution in groups, resized": {
    inputs: { image: dense(4, 2, 1), label: dense(2, 3, 3) },
    layers: {
      a: learned("image"),
      up: { type: "convTranspose", filters: 2, groups: 2, size: 2, stride: 2, dilation: [1, 2], outputPadding: [1, 0] },
      resize: { type: "bilinearResize", size: 3 },
    },
    cost: "squaredError",
  },
};
