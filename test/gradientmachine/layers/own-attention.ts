// Rotary positions and causal attention with a learned bias for each distance, as a user would write them.
import { defineLayer } from "../../../dist/api/index.js";
import * as t from "../../../dist/api/tensor.js";

/** Turns each pair of features i and i + size / 2 by an angle in proportion to the position. `x` is [rows, heads, steps, size]. */
function rotate(x: t.Tensor, positions: t.Tensor): t.Tensor {
  const [rows, , steps, size] = x.shape;
  const half = size / 2;
  const angles = t.mul(t.reshape(positions, [rows, 1, steps, 1]), t.pow(100, t.div(t.arange(half), -half)));
  const [a, b] = [t.slice(x, -1, 0, half), t.slice(x, -1, half, half)];
  const [sin, cos] = [t.sin(angles), t.cos(angles)];
  return t.concatenate([t.sub(t.mul(a, cos), t.mul(b, sin)), t.add(t.mul(b, cos), t.mul(a, sin))]);
}

const DISTANCES = 3;

export const ownAttention = defineLayer<{ heads: number; causal: boolean }>({
  type: "ownAttention",
  receptiveField: ({ causal }) => [-Infinity, causal ? 0 : Infinity],
  build([x], layer, { heads, causal }) {
    const [rows, steps, width] = x.shape;
    const { positions, lengths } = layer.sequence;
    const [query, key, value] = ["query", "key", "value"].map((name) => {
      const projected = t.matmul(x, layer.parameter(name, [width, width]));
      return t.transpose(t.reshape(projected, [rows, steps, heads, -1]), [0, 2, 1, 3]);
    });
    const [here, there] = [t.reshape(positions, [rows, 1, steps, 1]), t.reshape(positions, [rows, 1, 1, steps])];
    const biases = t.reshape(layer.parameter("bias", [heads, DISTANCES]), [1, heads, 1, DISTANCES]);
    const bias = t.gather(biases, -1, t.min(t.abs(t.sub(here, there)), DISTANCES - 1));
    const products = t.matmul(rotate(query, positions), t.transpose(rotate(key, positions)));
    const scores = t.add(t.div(products, Math.sqrt(width / heads)), bias);
    const isSeen = t.less(there, causal ? t.add(here, 1) : t.reshape(lengths, [rows, 1, 1, 1]));
    const mixed = t.matmul(t.softmax(t.where(isSeen, scores, -1e30)), value);
    return t.reshape(t.transpose(mixed, [0, 2, 1, 3]), x.shape);
  },
});
