// Computes a very large matmul, with all that is made of it, a chunk of rows at a time. A language model's logits are
// the usual case: each chunk gives its loss and its share of the gradients, and is gone before the next is made.

import { ceilDiv, range } from "../arithmetic.js";
import { applyOperation } from "../graph/elementwise.js";
import { concatenate } from "../graph/functions.js";
import { contiguous } from "../graph/primitives.js";
import { copyLoops, copyWith } from "../graph/rewrite.js";
import { dependencyOrder, labelled, type Tensor, Variable } from "../graph/tensor.js";
import { slice } from "../graph/views.js";
import {
  type Cut,
  dependenciesIn,
  findSeparable,
  inputAxesOf,
  type OrderedGraph,
  type Separable,
} from "./separability.js";

/** Cuts up each matmul of more than `maxSize` elements, unless it is needed whole. */
export function chunkLargeMatmuls(
  results: readonly Tensor[],
  maxSize: number,
  precedence: OrderedGraph["precedence"] = new Map(),
): OrderedGraph {
  const order = dependencyOrder(results, (tensor) => dependenciesIn(precedence, tensor));
  const graph = { results, order, precedence };
  for (const matmul of order) {
    if (matmul.primitive.kind !== "matmul" || matmul.size <= maxSize || matmul.loop) continue;
    // Single rows are the finest pieces, but a reshape further on may keep only larger runs of them together.
    const [rows] = matmul.shape;
    for (let pieces = rows; matmul.size / pieces <= maxSize; pieces--) {
      const separable = rows % pieces === 0 && findSeparable(matmul, pieces, graph, maxSize);
      if (!separable) continue;
      const count = ceilDiv(pieces, Math.floor((maxSize * pieces) / matmul.size));
      const rewritten = rewrite(graph, separable, count, maxSize);
      return chunkLargeMatmuls(rewritten.results, maxSize, rewritten.precedence);
    }
  }
  return graph;
}

function rewrite(
  { results, order, precedence }: OrderedGraph,
  { pieces, cuts, outputs }: Separable,
  count: number,
  maxSize: number,
): Omit<OrderedGraph, "order"> {
  const copies = new Map<Tensor, Tensor>();
  const whole = (tensor: Tensor): Tensor => copies.get(tensor) ?? tensor;

  const chunks = range(count).map((i) => {
    const [from, to] = [i, i + 1].map((end) => Math.min(pieces, end * ceilDiv(pieces, count)));
    const parts = new Map<Tensor, Tensor[]>();
    /** A large input from elsewhere, such as a second matmul or a one-hot label, is also made a chunk at a time. */
    function partOf(tensor: Tensor, axis: number): Tensor {
      const known = parts.get(tensor) ?? parts.set(tensor, []).get(tensor)!;
      if (known[axis]) return known[axis];
      const run = tensor.shape[axis] / pieces;
      const inputAxes = cuts.has(tensor) || tensor.size > maxSize ? inputAxesOf(tensor, axis, pieces) : undefined;
      return (known[axis] = inputAxes
        ? compute(tensor, { axis, inputAxes })
        : labelled(tensor.label, () => slice(whole(tensor), axis, from * run, (to - from) * run)));
    }
    function compute(tensor: Tensor, { axis, inputAxes }: Cut): Tensor {
      const inputs = tensor.inputs.map((x, j) => (inputAxes[j] === undefined ? whole(x) : partOf(x, inputAxes[j])));
      const shape = tensor.shape.map((size, j) => (j === axis ? (size / pieces) * (to - from) : size));
      return copyWith(tensor, inputs, { shape });
    }
    return (tensor: Tensor): Tensor => {
      const cut = cuts.get(tensor)!;
      return cut.axis === undefined ? compute(tensor, cut) : partOf(tensor, cut.axis);
    };
  });

  /** What each chunk leaves in memory: its part of an output, or the total so far. */
  const left = chunks.map((): Tensor[] => []);
  function assemble(output: Tensor): Tensor {
    const { primitive } = output;
    const { axis } = cuts.get(output)!;
    const reducer = primitive.kind === "reduce" ? primitive.reducer : "add";
    const parts: Tensor[] = [];
    for (const [i, partOf] of chunks.entries()) {
      const part = partOf(output);
      parts.push(contiguous(axis === undefined && i > 0 ? applyOperation(reducer, parts[i - 1], part) : part));
      left[i].push(parts[i]);
    }
    return axis === undefined ? contiguous(parts.at(-1)!) : concatenate(parts, axis);
  }

  for (const tensor of order) {
    if (outputs.includes(tensor))
      copies.set(
        tensor,
        labelled(tensor.label, () => assemble(tensor)),
      );
    else if (!cuts.has(tensor) && !(tensor instanceof Variable))
      copies.set(tensor, copyWith(tensor, tensor.inputs.map(whole)));
  }
  copyLoops(copies);
  const renewed = new Map(Array.from(precedence, ([tensor, before]) => [whole(tensor), before.map(whole)]));
  for (const output of outputs) renewed.set(whole(output), left.flat());
  return { results: results.map(whole), precedence: renewed };
}
