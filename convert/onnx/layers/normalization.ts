// Layers that rescale their input by statistics.

import { range } from "../../../compute/index.js";
import { widthOf } from "../values.js";
import type { Exporters } from "./layer.js";

const rowAxes = (row: readonly number[]): number[] => row.map((_, axis) => axis + 1);

export const normalization: Exporters = {
  batchNorm([x], { epsilon }, { g, weights }) {
    const tensors = ["weight", "bias", "running_mean", "running_var"].map((part) => weights.get(part));
    return g.op("BatchNormalization", [x.tensor, ...tensors], { epsilon: { float: epsilon } });
  },

  layerNorm([x], { epsilon, bias }, { g, weights, row }) {
    const tensors = (bias ? ["weight", "bias"] : ["weight"]).map((part) => weights.get(part));
    const normalized = (y: string): string =>
      g.op("LayerNormalization", [y, ...tensors], { epsilon: { float: epsilon } });
    if (row.length === 1) return normalized(x.tensor);
    const channelsLast = g.transpose(x.tensor, 0, ...rowAxes(row).slice(1), 1);
    return g.transpose(normalized(channelsLast), 0, row.length, ...range(row.length).slice(1));
  },

  // ONNX's LRN centres a window of an even size otherwise, and takes only images.
  localResponseNorm([x], { size, alpha, beta, k }, { g, row }) {
    const squares = g.rows(g.mul(x.tensor, x.tensor), [1, row[0], widthOf(x) / row[0]]);
    const window = { kernel_shape: [size, 1], pads: [size >> 1, 0, (size - 1) >> 1, 0], count_include_pad: 1 };
    const energy = g.rows(g.op("AveragePool", [squares], window), row);
    return g.mul(x.tensor, g.op("Pow", [g.add(g.mul(energy, alpha), k), -beta]));
  },

  rowL2Norm: ([x], _, { g, row }) =>
    g.div(x.tensor, g.op("Max", [g.reduce("L2", x.tensor, rowAxes(row), true), 1e-12])),

  sumToOneNorm([x], _, { g, row }) {
    const total = g.reduce("Sum", x.tensor, rowAxes(row), true);
    return g.div(x.tensor, g.where(g.op("Equal", [total, 0]), 1, total));
  },
};
