// Finds the tensors that can be computed a few rows at a time, starting from the rows of one matmul.

import { Index } from "../graph/indexing.js";
import type { Tensor } from "../graph/tensor.js";
import type { OrderedGraph } from "./ordered-graph.js";

/** For each input, the axis along which it is cut, or undefined if all of it is read. */
export type InputAxes = readonly (number | undefined)[];

const PIECE = "piece";

/** How each of `pieces` equal runs along an axis of `tensor` comes from the same run of its inputs, if it does. */
export function inputAxesOf(tensor: Tensor, axis: number, pieces: number): InputAxes | undefined {
  const { primitive, inputs, shape } = tensor;
  if (tensor.loop || shape[axis] % pieces !== 0) return undefined;
  switch (primitive.kind) {
    case "elementwise":
    case "contiguous":
    case "reduce":
      return inputs.map(() => axis);
    case "matmul": {
      const rows = shape.length - 2;
      if (axis < rows) return [axis, axis];
      return axis === rows ? [rows, undefined] : [undefined, rows];
    }
    case "view": {
      const piece = Index.axis(PIECE, pieces);
      const run = shape[axis] / pieces;
      const position = shape.map((size, i) => Index.axis(`axis${i}`, i === axis ? run : size));
      const located = primitive.locate(position.with(axis, piece.times(run).plus(position[axis])));
      const [moving, ...others] = [...located.keys()].filter((i) => located[i].axes.has(PIECE));
      if (moving === undefined) return [undefined];
      const inputRun = inputs[0].shape[moving] / pieces;
      const within = located[moving].plus(piece.times(-inputRun));
      return others.length === 0 && !within.axes.has(PIECE) && within.isInside(inputRun) ? [moving] : undefined;
    }
    default:
      return undefined;
  }
}

/** The axes of its inputs that a tensor reduces, each as one way to compute it from parts. */
function reducedAxesOf({ primitive, inputs, loop }: Tensor): InputAxes[] {
  if (loop) return [];
  if (primitive.kind === "reduce") return primitive.axes.map((axis) => [axis]);
  return primitive.kind === "matmul" ? [inputs.map(({ shape }) => shape.length - 1)] : [];
}

/** How a tensor is computed in chunks. Without an `axis`, each chunk gives a partial sum or maximum of all of it. */
export interface Cut {
  readonly axis?: number;
  readonly inputAxes: InputAxes;
}

export interface Separable {
  /** The first axis of the matmul is this many equal pieces, of which each chunk takes some. */
  readonly pieces: number;
  readonly cuts: ReadonlyMap<Tensor, Cut>;
  /** Those of the cut tensors that others need whole. */
  readonly outputs: readonly Tensor[];
  /** Large tensors that only the cut ones read, such as a second matmul or a one-hot label. They may be cut too. */
  readonly feeders: ReadonlySet<Tensor>;
}

/**
 * Follows the rows of `matmul` until they are reduced, or a smaller matmul has taken them in. Fails if a tensor of more
 * than `maxSize` elements would have to be put together again, since nothing is then gained.
 */
export function findSeparable(
  matmul: Tensor,
  pieces: number,
  graph: OrderedGraph,
  maxSize: number,
): Separable | undefined {
  const cuts = new Map<Tensor, Cut>([[matmul, { axis: 0, inputAxes: inputAxesOf(matmul, 0, pieces)! }]]);
  const outputs = new Set<Tensor>();
  /** What cannot be had until every chunk is done. */
  const later = new Set<Tensor>();
  const cutOf = (tensor: Tensor): Cut | undefined =>
    [
      ...tensor.shape.map((_, axis) => ({ axis, inputAxes: inputAxesOf(tensor, axis, pieces) })),
      ...reducedAxesOf(tensor).map((inputAxes) => ({ inputAxes })),
    ].find((cut): cut is Cut =>
      tensor.inputs.every((input, i) => !cuts.has(input) || cuts.get(input)!.axis === cut.inputAxes?.[i]),
    );
  const isTooLarge = (tensor: Tensor): boolean => tensor.size > maxSize && cuts.get(tensor)!.axis !== undefined;

  for (const tensor of graph.order) {
    const needed = graph.dependenciesOf(tensor);
    const chunked = needed.filter((input) => cuts.has(input));
    const mustWait = needed.some((input) => later.has(input));
    if (chunked.length === 0 && !mustWait) continue;
    const cut = mustWait || graph.precedence.has(tensor) ? undefined : cutOf(tensor);
    if (cut) cuts.set(tensor, cut);
    else if (chunked.some(isTooLarge)) return undefined;
    else for (const input of chunked) outputs.add(input);
    const isLast = cut?.axis === undefined || (tensor.primitive.kind === "matmul" && tensor.size <= maxSize);
    if (isLast) for (const waiting of [tensor, ...(tensor.loop?.body ?? [])]) later.add(waiting);
  }
  for (const result of graph.results) if (cuts.has(result)) outputs.add(result);
  if ([...outputs].some(isTooLarge)) return undefined;
  return { pieces, cuts, outputs: [...outputs], feeders: findFeeders(cuts, graph, maxSize) };
}

function findFeeders(cuts: Separable["cuts"], graph: OrderedGraph, maxSize: number): Set<Tensor> {
  const feeders = new Set<Tensor>();
  const neededWhole = new Set(graph.results);
  for (const tensor of graph.order.toReversed()) {
    if (cuts.has(tensor)) continue;
    if (tensor.size > maxSize && !tensor.loop && !neededWhole.has(tensor)) feeders.add(tensor);
    else for (const input of graph.dependenciesOf(tensor)) neededWhole.add(input);
  }
  return feeders;
}
