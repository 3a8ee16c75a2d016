// Arithmetic on rows.

import { range } from "../../../compute/index.js";
import { flattened, type Value, widthOf } from "../values.js";
import { byChannel, type Exporters, type Layer } from "./layer.js";

/** An input of one value in each row, shaped to broadcast against the layer's items. */
const scalar = ({ tensor }: Value, { g, row }: Layer): string => g.rows(tensor, row.slice().fill(1));

export const arithmetic: Exporters = {
  add(inputs, { bias }, layer) {
    const { g, weights } = layer;
    const y = inputs.map(({ tensor }) => tensor).reduce((a, b) => g.add(a, b));
    return bias ? g.add(y, byChannel(weights.get("bias"), layer)) : y;
  },

  multiply: (inputs, _, { g }) => inputs.map(({ tensor }) => tensor).reduce((a, b) => g.mul(a, b)),

  slopeIntercept: ([x], { slope, intercept }, { g }) => g.add(g.mul(x.tensor, slope), intercept),

  clip: ([x], { min, max }, { g }) => g.op("Clip", [x.tensor, min ?? "", max ?? ""]),

  scaling: ([weight, x], _, layer) => layer.g.mul(scalar(weight, layer), x.tensor),

  interpolation([weight, a, b], _, layer) {
    const { g } = layer;
    return g.add(b.tensor, g.mul(scalar(weight, layer), g.sub(a.tensor, b.tensor)));
  },

  power([exponent, x], _, layer) {
    const { g } = layer;
    return g.where(g.op("Greater", [x.tensor, 0]), g.op("Pow", [x.tensor, scalar(exponent, layer)]), 0);
  },

  multiplex([selector, ...choices], _, layer) {
    const { g } = layer;
    const chosen = scalar(selector, layer);
    return choices
      .map(({ tensor }) => tensor)
      .reduce((earlier, choice, i) => g.where(g.op("Less", [chosen, i - 0.5]), earlier, choice));
  },

  dotProd: ([a, b], _, { g }) => g.reduce("Sum", g.mul(flattened(g, a), flattened(g, b)), [1], true),

  l2Distance: ([a, b], _, { g }) => g.reduce("L2", g.sub(flattened(g, a), flattened(g, b)), [1], true),

  cosSim([a, b], { scale, size }, { g }) {
    const directions = ({ tensor }: Value, count: number): string => {
      const vectors = g.rows(tensor, [count, widthOf(a)]);
      return g.div(vectors, g.op("Max", [g.reduce("L2", vectors, [2], true), 1e-8]));
    };
    return g.mul(g.reduce("Sum", g.mul(directions(a, 1), directions(b, size)), [2]), scale);
  },

  outProd: ([a, b], _, { g, row }) =>
    g.rows(g.mul(g.rows(a.tensor, [widthOf(a), 1]), g.rows(b.tensor, [1, widthOf(b)])), row),

  linearComb([weights, vectors], _, { g, row }) {
    const terms = widthOf(weights);
    return g.reduce("Sum", g.mul(g.rows(weights.tensor, [terms, 1]), g.rows(vectors.tensor, [terms, ...row])), [1]);
  },

  convShift([x, kernel], _, { g }) {
    const width = widthOf(x);
    const taps = widthOf(kernel);
    const places = range(width).flatMap((i) => range(taps).map((j) => (width + i + j - (taps >> 1)) % width));
    const windows = g.op("Gather", [flattened(g, x), g.constant("int64", places, [width, taps])], { axis: 1 });
    return g.reduce("Sum", g.mul(windows, g.rows(kernel.tensor, [1, taps])), [2]);
  },

  maxId: ([x], _, { g }) => g.cast(g.op("ArgMax", [flattened(g, x)], { axis: 1 }), "float32"),
};
