// Each activation in ONNX's operators. Axis 1 has a row's features or channels.

import type { Activation } from "../../gradientmachine/index.js";
import type { Builder } from "./builder.js";

export const activations: Record<Activation, (g: Builder, x: string) => string> = {
  linear: (_, x) => x,
  relu: (g, x) => g.op("Relu", [x]),
  brelu: (g, x) => g.op("Clip", [x, 0, 24]),
  leakyRelu: (g, x) => g.op("LeakyRelu", [x], { alpha: { float: 0.01 } }),
  softrelu: (g, x) => g.op("Softplus", [x]),
  elu: (g, x) => g.op("Elu", [x]),
  gelu: (g, x) => g.mul(g.mul(x, g.add(g.op("Erf", [g.div(x, Math.SQRT2)]), 1)), 0.5),
  silu: (g, x) => g.mul(x, g.op("Sigmoid", [x])),
  sigmoid: (g, x) => g.op("Sigmoid", [x]),
  tanh: (g, x) => g.op("Tanh", [x]),
  stanh: (g, x) => g.mul(g.op("Tanh", [g.mul(x, 2 / 3)]), 1.7159),
  softmax: (g, x) => g.op("Softmax", [x], { axis: 1 }),
  abs: (g, x) => g.op("Abs", [x]),
  square: (g, x) => g.mul(x, x),
  exponential: (g, x) => g.op("Exp", [x]),
};
