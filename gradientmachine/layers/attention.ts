// Additive attention: each query takes a weighted mean of a sequence's tokens.

import * as t from "../../compute/index.js";
import { asTokens } from "../rows.js";
import { attentionField, keyMask, timeMajor } from "./common.js";
import { count, defineLayer, scaledUniform } from "./layer.js";

export const attention = defineLayer({
  type: "attention",
  description:
    "The mean of a sequence's tokens x, weighted by the softmax of v·tanh(Wq·query + Wk·x) (Bahdanau and others, 2015). " +
    "The query may be a row, a sequence, or a memory of a recurrent group.",
  takes: "apart",
  inputs: ["query", "sequence"],
  tensors: "query_weight, key_weight, score_weight",
  options: { size: count.describe("The size of the hidden layer that scores a pair.") },
  receptiveField: attentionField,
  build([query], layer, { size }) {
    const mask = keyMask(layer.inputs[1], layer);
    const [queries, keys] = layer.inputs.map(timeMajor);
    const project = (input: number, part: string): t.Tensor => {
      const x = [queries, keys][input];
      const name = `${part}_weight`;
      const y = t.matmulNT(asTokens(x), layer.parameter(name, [size, x.shape[2]], scaledUniform(x.shape[2])));
      const adapted = layer.adapt(y, asTokens(x), name, [{ part, firstRow: 0, rows: size }], layer.inputs[input].items);
      return t.reshape(adapted, x.shape.with(2, size));
    };
    // Pairs are [steps, rows, tokens, features]. They are formulas, not matmuls, since a step has one query a row.
    const byRow = (x: t.Tensor): t.Tensor => t.transpose(x, [1, 0, 2]);
    const projected = t.reshape(project(0, "query"), [...queries.shape.slice(0, 2), 1, size]);
    const hidden = t.tanh(t.add(projected, byRow(project(1, "key"))));
    const scores = t.sum(t.mul(hidden, layer.parameter("score_weight", [size], scaledUniform(size))), [3]);
    const probs = t.maskedSoftmax(scores, t.reshape(mask, [...mask.shape, 1]), 2);
    return t.reshape(t.sum(t.mul(probs, byRow(keys)), [2]), [query.shape[0], keys.shape[2]]);
  },
});
