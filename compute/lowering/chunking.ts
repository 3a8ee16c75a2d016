// Computes a very large matmul, with all that is made of it, a chunk of rows at a time. A language model's logits are
// the usual case: each chunk gives its loss and its share of the gradients, and is gone before the next is made.

import { ceilDiv, divisorsOf, range } from "../arithmetic.js";
import { applyOperation } from "../graph/elementwise.js";
import { concatenate } from "../graph/functions.js";
import { contiguous } from "../graph/primitives.js";
import { copyWith } from "../graph/rewrite.js";
import { labelled, type Tensor } from "../graph/tensor.js";
import { slice } from "../graph/views.js";
import { type CopyOf, OrderedGraph } from "./ordered-graph.js";
import { type Cut, findSeparable, inputAxesOf, type Separable } from "./separability.js";

/** Each chunk has kernels of its own, so a matmul of more than this many times the limit would take too long to compile. */
const MAX_CHUNKS = 64;

/** Cuts up each matmul of more than `maxSize` elements, unless it is needed whole. */
export function chunkLargeMatmuls(graph: OrderedGraph, maxSize: number): OrderedGraph {
  for (const matmul of graph.order) {
    if (matmul.primitive.kind !== "matmul" || matmul.loop) continue;
    if (matmul.size <= maxSize || matmul.size > MAX_CHUNKS * maxSize) continue;
    // Single rows are the finest pieces, but a reshape further on may keep only larger runs of them together.
    for (const pieces of divisorsOf(matmul.shape[0]).filter((count) => matmul.size / count <= maxSize)) {
      const separable = findSeparable(matmul, pieces, graph, maxSize);
      if (!separable) continue;
      const count = ceilDiv(pieces, Math.floor((maxSize * pieces) / matmul.size));
      const each = ceilDiv(pieces, count);
      const chunks = range(count).map((i) => new Chunk(separable, i * each, Math.min(each, pieces - i * each)));
      return chunkLargeMatmuls(inChunks(graph, separable, chunks), maxSize);
    }
  }
  return graph;
}

function inChunks(graph: OrderedGraph, { cuts, outputs }: Separable, chunks: readonly Chunk[]): OrderedGraph {
  /** What each chunk leaves in memory: its part of an output, or the total so far. */
  const left = chunks.map((): Tensor[] => []);
  const assembled: Tensor[] = [];
  const { results, precedence } = graph.rewrite((output, copyOf) => {
    if (!outputs.includes(output)) return undefined;
    const { axis } = cuts.get(output)!;
    const reducer = output.primitive.kind === "reduce" ? output.primitive.reducer : "add";
    const parts: Tensor[] = [];
    for (const [i, chunk] of chunks.entries()) {
      const share = chunk.shareOf(output, copyOf);
      parts.push(contiguous(axis === undefined && i > 0 ? applyOperation(reducer, parts[i - 1], share) : share));
      left[i].push(parts[i]);
    }
    assembled.push(axis === undefined ? contiguous(parts.at(-1)!) : concatenate(parts, axis));
    return assembled.at(-1);
  });
  // Whichever output is needed first, every chunk then ends before the next begins.
  return new OrderedGraph(results, new Map([...precedence, ...assembled.map((one) => [one, left.flat()] as const)]));
}

/** The tensors of `count` pieces, from number `first` on. */
class Chunk {
  /** By tensor, and by the axis along which it is cut. */
  readonly #parts = new Map<Tensor, Tensor[]>();

  constructor(
    private readonly separable: Separable,
    private readonly first: number,
    private readonly count: number,
  ) {}

  /** This chunk's part of a tensor that is cut, or its partial sum or maximum. */
  shareOf(tensor: Tensor, copyOf: CopyOf): Tensor {
    const cut = this.separable.cuts.get(tensor)!;
    return cut.axis === undefined ? this.#compute(tensor, cut, copyOf) : this.#partOf(tensor, cut.axis, copyOf);
  }

  #partOf(tensor: Tensor, axis: number, copyOf: CopyOf): Tensor {
    const { pieces, cuts, feeders } = this.separable;
    const known = this.#parts.get(tensor) ?? this.#parts.set(tensor, []).get(tensor)!;
    if (known[axis]) return known[axis];
    const run = tensor.shape[axis] / pieces;
    const inputAxes = cuts.has(tensor) || feeders.has(tensor) ? inputAxesOf(tensor, axis, pieces) : undefined;
    return (known[axis] = inputAxes
      ? this.#compute(tensor, { axis, inputAxes }, copyOf)
      : labelled(tensor.label, () => slice(copyOf(tensor), axis, this.first * run, this.count * run)));
  }

  /** A view locates the first rows of its input as it does any others, so its copy needs only a smaller shape. */
  #compute(tensor: Tensor, { axis, inputAxes }: Cut, copyOf: CopyOf): Tensor {
    const inputs = tensor.inputs.map((input, i) =>
      inputAxes[i] === undefined ? copyOf(input) : this.#partOf(input, inputAxes[i], copyOf),
    );
    const shape = tensor.shape.map((size, i) => (i === axis ? (size / this.separable.pieces) * this.count : size));
    return copyWith(tensor, inputs, { shape });
  }
}
