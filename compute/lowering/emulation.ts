// An f32 matmul on f16 matrix units (Ootomo and Yokota, 2022). Each operand is scaled into f16's range and split into a
// high and a low half, and the product is low·high + high·low + high·high: one f16 matmul of three times the depth.

import { roundUp, sumOf } from "../arithmetic.js";
import { max, min, mul } from "../graph/elementwise.js";
import { matmulNT } from "../graph/primitives.js";
import { Tensor } from "../graph/tensor.js";
import { pad, slice, transpose } from "../graph/views.js";
import { findSource, type Halves, scaledTwice, split, viewOf } from "./halves.js";
import { contiguousRun, DEPTH, ROW, type Target, TERMS, WIDEST_LOAD } from "./kernel.js";
import { matricesOf } from "./matrices.js";
import type { OrderedGraph } from "./ordered-graph.js";
import { isFused, partsOfWeights, weightsIn } from "./placement.js";

/** Replaces the matmuls that `target` expects to be faster so. Attention's scores belong to a kernel of their own, and stay. */
export function emulateF32(graph: OrderedGraph, target: Target): OrderedGraph {
  const scores = new Set(
    graph.order
      .filter(isFused)
      .flatMap(weightsIn)
      .flatMap((weights) => partsOfWeights(weights)),
  );
  const depths = new Map(graph.order.map((tensor) => [tensor, !scores.has(tensor) && partDepthFor(tensor, target)]));
  if (![...depths.values()].some(Boolean)) return graph;
  // The chunks of a large matmul share the halves of its weight.
  const weights = new Map<Tensor, Map<string, Halves>>();
  return graph.rewrite((tensor, copyOf) => {
    const partDepth = depths.get(tensor);
    if (!partDepth) return undefined;
    const [a, b] = tensor.inputs.map((operand) => aligned(copyOf(operand), partDepth));
    const scalesSteps = isPlain(a) && isPlain(b);
    const known = weights.get(tensor.inputs[1]) ?? new Map<string, Halves>();
    const key = `${partDepth} ${scalesSteps}`;
    const right = known.get(key) ?? split(b, scalesSteps);
    weights.set(tensor.inputs[1], known.set(key, right));
    // A step's scale moves from one operand to the other, so a large feature with a small weight hides no other.
    const left = split(right.stepUnits ? times(a, right.stepUnits) : a);
    const units = [left.rowUnits, transpose(right.rowUnits)] as const;
    // In this order, nothing overflows or underflows unless the result does.
    const product = scaledTwice(multiplyHalves([left, right], partDepth), min(...units), max(...units));
    return tensor.shape.reduce((x, size, axis) => slice(x, axis, 0, size), product);
  });
}

/** How much of a matmul's depth each part should sum, if it is to be emulated. */
function partDepthFor({ primitive, inputs, shape, size, loop }: Tensor, target: Target): number | undefined {
  if (primitive.kind !== "matmul" || loop) return undefined;
  const [m, n] = shape.slice(-2);
  const k = inputs[0].shape.at(-1)!;
  const valuesIn = (operands: readonly Tensor[]): number => sumOf(operands.map((one) => findSource(one).source.size));
  return target.emulatedDepths({ batch: size / (m * n), m, n, k }, valuesIn(inputs)).find((partDepth) => {
    const operands = inputs.map((operand) => aligned(operand, partDepth));
    // Padding the windows of a convolution would write them all out.
    if (valuesIn(operands) > 1.1 * valuesIn(inputs)) return false;
    return loadsVectors(
      multiplyHalves(
        operands.map((operand) => split(operand)),
        partDepth,
      ),
    );
  });
}

/**
 * Each part takes its share of the depth three times. Matrix units round every sum towards zero, so the small terms
 * come first, while the sum is small too.
 */
function multiplyHalves(operands: readonly Halves[], partDepth: number): Tensor {
  const [a, b] = operands.map(({ shape, halves, locate }, side) =>
    viewOf(halves, shape.with(-1, TERMS * shape.at(-1)!), (position) => {
      const step = position.at(-1)!;
      const depth = step
        .div(TERMS * partDepth)
        .times(partDepth)
        .plus(step.mod(partDepth));
      const term = step.div(partDepth).mod(TERMS).plus(1);
      return locate(position.with(-1, depth)).toSpliced(-1, 0, side === 0 ? term.div(2) : term.mod(2));
    }),
  );
  return new Tensor({ kind: "matmul", f16PartDepth: TERMS * partDepth }, [a, b], matmulNT(a, b).shape, "f32");
}

function loadsVectors(matmul: Tensor): boolean {
  return matricesOf(matmul).every(({ buffer, row, depth }, side) => {
    const [rows, k] = matmul.inputs[side].shape.slice(-2);
    const runs = [contiguousRun(row, ROW, rows), contiguousRun(depth, DEPTH, k)];
    return buffer !== matmul.inputs[side] && runs.some((run) => run % WIDEST_LOAD === 0);
  });
}

/** An operand with zeros up to whole parts and, if its rows are what lies along memory, up to whole vectors of those. */
function aligned(operand: Tensor, partDepth: number): Tensor {
  const last = operand.shape.length - 1;
  const inParts = padded(operand, last, partDepth);
  return orderOf(operand)?.[last - 1] === last ? padded(inParts, last - 1, WIDEST_LOAD) : inParts;
}

// What follows works beneath an operand's transposes, so that its values stay in the order in which they lie in memory.

const orderOf = ({ primitive, loop }: Tensor): readonly number[] | undefined =>
  primitive.kind === "view" && primitive.view.kind === "transpose" && !loop ? primitive.view.order : undefined;

/** Whether an operand is its own source, but for transposes. */
const isPlain = (x: Tensor): boolean => (orderOf(x) ? isPlain(x.inputs[0]) : findSource(x).source === x);

function padded(x: Tensor, axis: number, unit: number): Tensor {
  const missing = roundUp(x.shape[axis], unit) - x.shape[axis];
  const order = missing > 0 ? orderOf(x) : undefined;
  return order ? transpose(padded(x.inputs[0], order[axis], unit), order) : pad(x, axis, 0, missing);
}

function times(x: Tensor, factor: Tensor): Tensor {
  const order = orderOf(x);
  if (!order) return mul(x, factor);
  const inverse = order.map((_, axis) => order.indexOf(axis));
  return transpose(times(x.inputs[0], transpose(factor, inverse)), order);
}
