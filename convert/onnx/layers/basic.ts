// Learned maps of a row, embeddings, and dropout.

import { flattened, type Value, widthOf } from "../values.js";
import { byChannel, type Exporters, type Layer } from "./layer.js";
import { poolTokens } from "./sequences.js";

/** The product of an input with its columns of the weight, which start at `first`. */
function partialProduct(x: Value, first: number, { g, weights }: Layer): string {
  const [size, features] = weights.shapeOf("weight");
  const width = widthOf(x);
  const columns = weights.derived("weight", `from_${first}`, [width, size], async () => {
    const weight = await weights.read("weight");
    return new Float32Array(width * size).map((_, i) => weight[(i % size) * features + first + Math.floor(i / size)]);
  });
  if (!x.features) return g.op("MatMul", [flattened(g, x), columns]);
  return g.reduce("Sum", g.mul(g.op("Gather", [columns, x.features]), g.unsqueeze(x.tensor, 2)), [1]);
}

/** For inputs of which some are sparse, and so cannot be joined. */
function sumOfProducts(inputs: readonly Value[], layer: Layer): string {
  const sequence = inputs.find((x) => x.sequence)?.sequence;
  let first = 0;
  const products = inputs.map((x) => {
    const tensor = partialProduct(x, first, layer);
    first += widthOf(x);
    return sequence && !x.sequence ? sequence.spread({ tensor, row: layer.row }) : tensor;
  });
  return products.reduce((a, b) => layer.g.add(a, b));
}

export const basic: Exporters = {
  dropout: ([x]) => x.tensor,

  fc(inputs, { bias, boosted }, layer) {
    const { g, weights } = layer;
    const offsets = [weights.optional(bias), weights.optional(boosted === true, "base_margin")].flatMap((x) => x ?? []);
    const plus = (y: string, terms: string[]): string => terms.reduce((a, b) => g.add(a, b), y);
    if (inputs.some((x) => x.features)) return plus(sumOfProducts(inputs, layer), offsets);
    const parts = inputs.map((x) => flattened(g, x));
    const x = parts.length === 1 ? parts[0] : g.concat(parts, 1);
    return plus(g.linear(x, weights.get("weight"), offsets[0]), offsets.slice(1));
  },

  embedding([x], { size, pool, capacity }, layer) {
    const { g, weights, hashed } = layer;
    const vectors =
      capacity === undefined
        ? g.op("Gather", [weights.get("weight"), x.ids!.tensor])
        : hashed.lookUp(g, weights.nameOf("weight"), x.ids!);
    if (!pool) return g.rows(vectors, layer.row);
    if (x.sequence) return poolTokens({ tensor: vectors, row: [size], sequence: x.sequence }, pool, layer);
    return g.reduce(pool === "sum" ? "Sum" : "Mean", vectors, [1]);
  },

  tensor([a, b], { size, bias }, { g, weights }) {
    const halves = g.linear(flattened(g, b), g.rows(weights.get("weight"), [widthOf(b)]));
    const y = g.reduce("Sum", g.mul(g.rows(halves, [size, widthOf(a)]), g.rows(a.tensor, [1, widthOf(a)])), [2]);
    return bias ? g.add(y, weights.get("bias")) : y;
  },

  factorizationMachine([input], _, { g, weights }) {
    const x = flattened(g, input);
    const weight = weights.get("weight");
    const sums = g.linear(x, weight);
    const selfPairs = g.linear(g.mul(x, x), g.mul(weight, weight));
    return g.mul(g.reduce("Sum", g.sub(g.mul(sums, sums), selfPairs), [1], true), 0.5);
  },

  scaleShift([x], { bias }, layer) {
    const { g, weights } = layer;
    const y = g.mul(x.tensor, byChannel(weights.get("weight"), layer));
    return bias ? g.add(y, byChannel(weights.get("bias"), layer)) : y;
  },

  prelu: ([x], _, layer) => layer.g.op("PRelu", [x.tensor, byChannel(layer.weights.get("weight"), layer)]),

  maxout: ([x], { pieces }, { g, row }) => g.reduce("Max", g.rows(x.tensor, row.toSpliced(1, 0, pieces)), [2]),
};
