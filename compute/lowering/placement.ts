// Decides which tensors get a place in memory. Every other one is recomputed inside the kernels that read it.

import { flatten, Index } from "../graph/indexing.js";
import { type Tensor, Variable } from "../graph/tensor.js";
import { DEPTH, type Matrix, ROW } from "./kernel.js";

/** A reduction of at most this many values is written out as a formula, and so fuses like any other. */
export const UNROLL_LIMIT = 16;

/** How many elements of its input each element of `tensor` reads. */
export function depthOf(tensor: Tensor): number {
  return tensor.primitive.kind === "reduce" ? tensor.inputs[0].size / tensor.size : 1;
}

/** Follows a matrix operand's views down to the deepest tensor that still holds it at row(r) + depth(k). */
export function asMatrix(operand: Tensor): Matrix & { buffer: Tensor } {
  const deepest = (tensor: Tensor, position: Index[]): (Matrix & { buffer: Tensor }) | undefined => {
    const { primitive } = tensor;
    if (primitive.kind === "view" && primitive.fill === undefined) {
      const below = deepest(tensor.inputs[0], primitive.locate(position));
      if (below) return below;
    }
    const [depth, row] = flatten(position, tensor.shape).partition(DEPTH);
    return depth.axes.has(ROW) ? undefined : { buffer: tensor, row, depth };
  };
  return deepest(operand, [Index.axis(ROW, operand.shape[0]), Index.axis(DEPTH, operand.shape[1])])!;
}

const needsOwnKernel = (tensor: Tensor): boolean =>
  tensor.primitive.kind === "inner" || tensor.primitive.kind === "contiguous" || depthOf(tensor) > UNROLL_LIMIT;

/** `order` lists `results` and all they depend on, inputs first. A kernel may read up to `maxReads` buffers. */
export function placeInMemory(order: readonly Tensor[], results: readonly Tensor[], maxReads: number): Set<Tensor> {
  const stored = new Set([
    ...results,
    ...order.filter((tensor) => tensor instanceof Variable || needsOwnKernel(tensor)),
  ]);
  storeRepeatedWork(order, stored);
  limitReads(order, stored, maxReads);
  return stored;
}

/** Stores what matrix products read, and whatever would otherwise be computed at least twice over. */
function storeRepeatedWork(order: readonly Tensor[], stored: Set<Tensor>): void {
  // Formulas of positions and scalars read next to no memory, so repeating them is cheaper than storing them.
  const free = new Set<Tensor>();
  for (const tensor of order) {
    const derived = !stored.has(tensor) && tensor.inputs.every((input) => free.has(input));
    if (derived || tensor.size === 1) free.add(tensor);
  }

  const evaluations = new Map<Tensor, number>();
  for (const tensor of order.toReversed()) {
    const demand = evaluations.get(tensor) ?? 0;
    if (tensor.primitive.kind !== "view" && !free.has(tensor) && demand >= 2 * tensor.size) stored.add(tensor);
    const reads = (stored.has(tensor) ? tensor.size : demand) * depthOf(tensor);
    for (const input of tensor.inputs) {
      if (tensor.primitive.kind === "inner") stored.add(asMatrix(input).buffer);
      else evaluations.set(input, (evaluations.get(input) ?? 0) + reads);
    }
  }
}

function limitReads(order: readonly Tensor[], stored: Set<Tensor>, maxReads: number): void {
  const reads = new Map<Tensor, Tensor[]>();
  const through = (input: Tensor): Tensor[] => (stored.has(input) ? [input] : reads.get(input)!);
  for (const tensor of order) {
    const gather = (): Tensor[] => [...new Set(tensor.inputs.flatMap(through))];
    for (const widest of tensor.inputs.toSorted((a, b) => through(b).length - through(a).length)) {
      if (gather().length > maxReads) stored.add(widest);
    }
    reads.set(tensor, gather());
  }
}
