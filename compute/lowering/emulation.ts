// An f32 matmul on f16 matrix units (Ootomo and Yokota, 2022). Each operand is scaled into f16's range and split into a
// high and a low half, and the product is low·high + high·low + high·high: one f16 matmul of three times the depth.

import { roundUp, sumOf } from "../arithmetic.js";
import { Index } from "../graph/indexing.js";
import { abs, applyOperation, div, isFinite, max, min, mul, sub, toFloat, where } from "../graph/elementwise.js";
import { contiguous, iota, largest, matmulNT } from "../graph/primitives.js";
import { type Locate, type Shape, Tensor } from "../graph/tensor.js";
import { pad, reshape, slice, transpose } from "../graph/views.js";
import { contiguousRun, DEPTH, ROW, type Target, TERMS, WIDEST_LOAD } from "./kernel.js";
import { matricesOf } from "./matrices.js";
import type { OrderedGraph } from "./ordered-graph.js";

/** A row's largest value is scaled to between this and twice this. Values down to 2⁻¹⁷ of it then keep all their bits. */
const PEAK = 2 ** 13;
/** Between these, a scale and its inverse are both normal numbers. */
const LEAST_POWER = 2 ** -112;
const GREATEST_POWER = 2 ** 126;

/** Replaces the matmuls that `target` expects to be faster so. */
export function emulateF32(graph: OrderedGraph, target: Target): OrderedGraph {
  const chunks = new Map(graph.order.map((tensor) => [tensor, chunkFor(tensor, target)]));
  if (![...chunks.values()].some(Boolean)) return graph;
  // The chunks of a large matmul share its weight.
  const known = new Map<Tensor, Halves[]>();
  return graph.rewrite((tensor, copyOf) => {
    const chunk = chunks.get(tensor);
    if (!chunk) return undefined;
    const operands = tensor.inputs.map((operand) => {
      const byChunk = known.get(operand) ?? known.set(operand, []).get(operand)!;
      return (byChunk[chunk] ??= split(aligned(copyOf(operand), chunk)));
    });
    const product = unscaled(multiplyHalves(operands, chunk), operands);
    return tensor.shape.reduce((x, size, axis) => slice(x, axis, 0, size), product);
  });
}

/** How much of a matmul's depth each part should sum, if it is to be emulated. */
function chunkFor({ primitive, inputs, shape, size, loop }: Tensor, target: Target): number | undefined {
  if (primitive.kind !== "matmul" || loop) return undefined;
  const [m, n] = shape.slice(-2);
  const k = inputs[0].shape.at(-1)!;
  const valuesIn = (operands: readonly Tensor[]): number => sumOf(operands.map((one) => findSource(one).source.size));
  return target.emulatedChunks({ batch: size / (m * n), m, n, k }, valuesIn(inputs)).find((chunk) => {
    const operands = inputs.map((operand) => aligned(operand, chunk));
    // Padding the windows of a convolution would write them all out.
    return valuesIn(operands) < 1.1 * valuesIn(inputs) && loadsVectors(multiplyHalves(operands.map(split), chunk));
  });
}

function loadsVectors(matmul: Tensor): boolean {
  return matricesOf(matmul).every(({ buffer, row, depth }, side) => {
    const [rows, k] = matmul.inputs[side].shape.slice(-2);
    const runs = [contiguousRun(row, ROW, rows), contiguousRun(depth, DEPTH, k)];
    return buffer !== matmul.inputs[side] && runs.some((run) => run % WIDEST_LOAD === 0);
  });
}

/** An operand with zeros up to whole parts and, if its rows are what lies along memory, up to whole vectors of those. */
function aligned(operand: Tensor, chunk: number): Tensor {
  const last = operand.shape.length - 1;
  const inParts = padded(operand, last, chunk);
  return orderOf(operand)?.[last - 1] === last ? padded(inParts, last - 1, WIDEST_LOAD) : inParts;
}

const orderOf = ({ primitive }: Tensor): readonly number[] | undefined =>
  primitive.kind === "view" && primitive.view.kind === "transpose" ? primitive.view.order : undefined;

/** Pads an axis to a multiple of `unit`, beneath any transposes. */
function padded(x: Tensor, axis: number, unit: number): Tensor {
  const missing = roundUp(x.shape[axis], unit) - x.shape[axis];
  const order = missing > 0 && !x.loop ? orderOf(x) : undefined;
  return order ? transpose(padded(x.inputs[0], order[axis], unit), order) : pad(x, axis, 0, missing);
}

function unscaled(product: Tensor, operands: readonly Halves[]): Tensor {
  const [a, b] = operands.map(({ unit, locate }, side) =>
    viewOf(unit, product.shape, (position) =>
      locate([...position.slice(0, -2), position.at(side - 2)!, Index.constant(0)]).map((index, axis) =>
        unit.shape[axis] === 1 ? Index.constant(0) : index,
      ),
    ),
  );
  // In this order, nothing overflows or underflows unless the result does.
  return mul(mul(product, min(a, b)), max(a, b));
}

/** An operand, as a view of a tensor that holds each of its values once, in the order in which they lie in memory. */
interface Source {
  readonly source: Tensor;
  readonly locate: Locate;
}

/** Sees through transposes and windows, but through no slice, since the rest of its tensor is not needed. */
function findSource(operand: Tensor): Source {
  const { primitive, inputs, size, loop } = operand;
  const itself = { source: operand, locate: (position: readonly Index[]) => [...position] };
  if (primitive.kind !== "view" || primitive.fill !== undefined || loop || inputs[0].size > size) return itself;
  const { source, locate } = findSource(inputs[0]);
  // A reshape of the source keeps its order, and may tell rows apart that share an axis in it.
  if (source === inputs[0] && ["reshape", "identity"].includes(primitive.view.kind)) return itself;
  return { source, locate: (position) => locate(primitive.locate(position)) };
}

interface Halves {
  /** The operand's. */
  readonly shape: Shape;
  /** The source's shape, with one more axis before the last: the low half, and the high one. */
  readonly halves: Tensor;
  /** What 1 stands for in the halves. It has the source's shape, with 1 for each axis that the depth runs along. */
  readonly unit: Tensor;
  readonly locate: Locate;
}

/** Each row has its own scale, or each image where rows are windows that overlap. */
function split(operand: Tensor): Halves {
  const { shape } = operand;
  const { source, locate } = findSource(operand);
  const located = locate(shape.map((size, i) => Index.axis(i === shape.length - 1 ? DEPTH : `axis${i}`, size)));
  const depthAxes = [...located.keys()].filter((axis) => located[axis].axes.has(DEPTH));
  const peak = largest(where(isFinite(source), abs(source), 0), depthAxes);
  const power = min(max(applyOperation("leadingPower", peak), LEAST_POWER), GREATEST_POWER);
  const scaled = reshape(mul(source, contiguous(div(PEAK, power))), source.shape.toSpliced(-1, 0, 1));
  const isHigh = reshape(toFloat(iota(2)), [2, 1]);
  const rest = sub(scaled, applyOperation("toHalf", scaled));
  const halves = applyOperation("toHalf", where(isHigh, scaled, rest));
  return { shape, halves, unit: contiguous(mul(power, 1 / PEAK)), locate };
}

/**
 * Each part takes its `chunk` of the depth three times. Matrix units round every sum towards zero, so the small terms
 * come first, while the sum is small too.
 */
function multiplyHalves(operands: readonly Halves[], chunk: number): Tensor {
  const terms = operands.map(({ shape: own, halves, locate }, side) =>
    viewOf(halves, own.with(-1, TERMS * own.at(-1)!), (position) => {
      const step = position.at(-1)!;
      const depth = step
        .div(TERMS * chunk)
        .times(chunk)
        .plus(step.mod(chunk));
      const term = step.div(chunk).mod(TERMS).plus(1);
      return locate(position.with(-1, depth)).toSpliced(-1, 0, side === 0 ? term.div(2) : term.mod(2));
    }),
  );
  return new Tensor({ kind: "matmul", f16Chunk: TERMS * chunk }, terms, matmulNT(terms[0], terms[1]).shape, "f32");
}

const viewOf = (x: Tensor, shape: Shape, locate: Locate): Tensor =>
  new Tensor({ kind: "view", view: { kind: "broadcast" }, locate }, [x], shape, "f32");
