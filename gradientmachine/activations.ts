// The functions that any layer's `activation` may name.

import * as t from "../compute/index.js";

type Apply = (x: t.Tensor) => t.Tensor;

const define = (description: string, apply: Apply): Apply & { readonly description: string } =>
  Object.assign((x: t.Tensor) => apply(x), { description });

export const activations = {
  linear: define("x, the same as none", (x) => x),
  relu: define("max(x, 0)", t.relu),
  brelu: define("x limited to [0, 24]", (x) => t.min(t.relu(x), 24)),
  leakyRelu: define("x if positive, else 0.01·x", (x) => t.leakyRelu(x, 0.01)),
  softrelu: define("ln(1 + eˣ), also known as softplus", t.softplus),
  elu: define("x if positive, else eˣ − 1", t.elu),
  gelu: define("x·Φ(x), where Φ is the standard normal distribution function", t.gelu),
  geluTanh: define("½x·(1 + tanh(√(2/π)·(x + 0.044715x³))), which is close to gelu", t.geluTanh),
  silu: define("x·sigmoid(x)", t.silu),
  hardswish: define("x·min(max(x + 3, 0), 6) / 6", t.hardswish),
  sigmoid: define("1 / (1 + e⁻ˣ)", t.sigmoid),
  tanh: define("tanh(x)", t.tanh),
  stanh: define("1.7159·tanh(2x / 3)", (x) => t.mul(t.tanh(t.mul(x, 2 / 3)), 1.7159)),
  softmax: define("eˣ / Σeˣ over a row's features, or over the channels at each place of an image", (x) =>
    t.softmax(x, x.shape.length - 1),
  ),
  abs: define("The absolute value of x", t.abs),
  square: define("x²", t.square),
  exponential: define("eˣ", t.exp),
};

export type Activation = keyof typeof activations;
