// Resolves the views of a matmul's or a lookup's operands to offsets in a tensor that is in memory.

import { flatten, Index } from "../graph/indexing.js";
import type { Tensor } from "../graph/tensor.js";
import { BATCH, DEPTH, type Matrix, ROW, TIME } from "./kernel.js";

type PlacedMatrix = Matrix & { readonly buffer: Tensor };

/**
 * Follows a matrix's views down to the deepest tensor that still holds it as a sum of offsets, one for each axis, and
 * that `accepts` allows. Its first axis stacks `steps`.
 */
function asMatrix(matrix: Tensor, steps: number, accepts?: (placed: PlacedMatrix) => boolean): PlacedMatrix {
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
    return depth.axes.size <= 1 && !placed.start.axes.has(ROW) && accepts?.(placed) !== false ? placed : undefined;
  };
  const shape = matrix.shape.with(0, matrix.shape[0] / steps);
  const position = [BATCH, ROW, DEPTH].slice(-shape.length).map((axis, i) => Index.axis(axis, shape[i]));
  return deepest(matrix, position.with(0, position[0].plus(Index.axis(TIME, steps).times(shape[0]))))!;
}

/** The inputs that `tensor` addresses as matrices, and that must therefore be in memory. They come first. */
export function matricesOf({ primitive, inputs, shape, loop }: Tensor): PlacedMatrix[] {
  const [a] = inputs;
  if (primitive.kind === "fusedMatmul") return inputs.slice(0, shape[0]).map((values) => asMatrix(values, 1));
  if (primitive.kind === "gather" || primitive.kind === "segmentSum") {
    return [asMatrix(a, 1, ({ row }) => (row.strideAlong(ROW) ?? -1) >= 0)];
  }
  if (primitive.kind !== "matmul") return [];
  if (a.shape.length === 3) return inputs.map((operand) => asMatrix(operand, loop?.steps ?? 1));
  return inputs.map((operand, i) => asMatrix(operand, i === 0 ? (loop?.steps ?? 1) : 1));
}
