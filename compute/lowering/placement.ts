// Decides which tensors get a place in memory. Every other one is recomputed inside the kernels that read it.

import { flatten, Index } from "../graph/indexing.js";
import type { Tensor } from "../graph/tensor.js";
import { BATCH, DEPTH, type Matrix, ROW, TIME } from "./kernel.js";

/** A reduction of at most this many values is written out as a formula, and so fuses like any other. */
export const UNROLL_LIMIT = 16;

/** The longest chain of formulas that is inlined. Expressions are walked by recursion, here and in shader compilers. */
export const NESTING_LIMIT = 200;

/** How many elements of its input each element of `tensor` reads. */
export function depthOf(tensor: Tensor): number {
  return tensor.primitive.kind === "reduce" ? tensor.inputs[0].size / tensor.size : 1;
}

type PlacedMatrix = Matrix & { readonly buffer: Tensor };

/**
 * Follows a matrix's views down to the deepest tensor that still holds it as a sum of offsets, one for each axis, and
 * that `accepts` allows. Its first axis stacks `steps`.
 */
function asMatrix(
  matrix: Tensor,
  steps: number,
  accepts: (placed: PlacedMatrix) => boolean = () => true,
): PlacedMatrix {
  const deepest = (tensor: Tensor, position: Index[]): PlacedMatrix | undefined => {
    const { primitive } = tensor;
    // A loop keeps its states itself, so there is nothing to see through one.
    if (primitive.kind === "view" && primitive.fill === undefined && !tensor.loop?.next.includes(tensor)) {
      const below = deepest(tensor.inputs[0], primitive.locate(position));
      if (below) return below;
    }
    const [depth, rest] = flatten(position, tensor.shape).partition(DEPTH);
    const [timed, untimed] = rest.partition(TIME);
    const [batched, row] = untimed.partition(BATCH);
    const placed = { buffer: tensor, start: timed.plus(batched), row, depth };
    return depth.axes.size <= 1 && !placed.start.axes.has(ROW) && accepts(placed) ? placed : undefined;
  };
  const shape = matrix.shape.with(0, matrix.shape[0] / steps);
  const position = [BATCH, ROW, DEPTH].slice(-shape.length).map((axis, i) => Index.axis(axis, shape[i]));
  return deepest(matrix, position.with(0, position[0].plus(Index.axis(TIME, steps).times(shape[0]))))!;
}

/** The inputs that `tensor` addresses as matrices, and that must therefore be in memory. They come first. */
export function matricesOf({ primitive, inputs: [a, b], loop }: Tensor): PlacedMatrix[] {
  if (primitive.kind === "gather" || primitive.kind === "segmentSum") {
    return [asMatrix(a, 1, ({ row }) => (row.strideAlong(ROW) ?? -1) >= 0)];
  }
  if (primitive.kind !== "inner") return [];
  if (a.shape.length === 3) return [a, b].map((operand) => asMatrix(operand, loop?.steps ?? 1));
  return [asMatrix(a, loop?.steps ?? 1), asMatrix(b, 1)];
}

const mustBeStored = (tensor: Tensor): boolean =>
  ["variable", "inner", "contiguous", "segmentSum", "previous"].includes(tensor.primitive.kind) ||
  depthOf(tensor) > UNROLL_LIMIT ||
  (tensor.loop?.next.includes(tensor) ?? false);

/** `order` lists `results` and all they depend on, inputs first. A kernel may read up to `maxReads` buffers. */
export function placeInMemory(order: readonly Tensor[], results: readonly Tensor[], maxReads: number): Set<Tensor> {
  const stored = new Set([...results, ...order.filter(mustBeStored)]);
  storeRepeatedWork(order, stored);
  limitNesting(order, stored);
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
    const matrices = matricesOf(tensor);
    for (const { buffer } of matrices) stored.add(buffer);
    for (const input of tensor.inputs.slice(matrices.length))
      evaluations.set(input, (evaluations.get(input) ?? 0) + reads);
  }
}

function limitNesting(order: readonly Tensor[], stored: Set<Tensor>): void {
  const nesting = new Map<Tensor, number>();
  for (const tensor of order) {
    const own = 1 + Math.max(0, ...tensor.inputs.map((input) => (stored.has(input) ? 0 : nesting.get(input)!)));
    if (own >= NESTING_LIMIT && tensor.primitive.kind !== "view") stored.add(tensor);
    nesting.set(tensor, own);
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
