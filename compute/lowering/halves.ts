// A matmul's f32 operand as two f16 halves, scaled by powers of two so that it lies within f16's range.

import { abs, applyOperation, div, isFinite, max, min, mul, sub, toFloat, where } from "../graph/elementwise.js";
import { Index } from "../graph/indexing.js";
import { contiguous, iota, largest } from "../graph/primitives.js";
import { type Locate, type Shape, Tensor } from "../graph/tensor.js";
import { reshape } from "../graph/views.js";
import { DEPTH, ROW } from "./kernel.js";

/** A row's largest value is scaled to between this and twice this. Values down to 2⁻¹⁷ of it then keep 22 bits. */
const PEAK = 2 ** 13;
/** Between these, a scale and its inverse are both normal numbers. */
const LEAST_POWER = 2 ** -112;
const GREATEST_POWER = 2 ** 126;

/** An operand, as a view of a tensor that holds each of its values once, in the order in which they lie in memory. */
interface Source {
  readonly source: Tensor;
  readonly locate: Locate;
}

/** Sees through transposes and windows, but through no slice, since the rest of its tensor is not needed. */
export function findSource(operand: Tensor): Source {
  const { primitive, inputs, size, loop } = operand;
  const itself = { source: operand, locate: (position: readonly Index[]) => [...position] };
  if (primitive.kind !== "view" || primitive.fill !== undefined || loop || inputs[0].size > size) return itself;
  const { source, locate } = findSource(inputs[0]);
  // A reshape of the source keeps its order, and may tell rows apart that share an axis in it.
  if (source === inputs[0] && ["reshape", "identity"].includes(primitive.view.kind)) return itself;
  return { source, locate: (position) => locate(primitive.locate(position)) };
}

/** An operand [..., rows, depth] is (low + high) · rowUnits · stepUnits. */
export interface Halves {
  /** The operand's. */
  readonly shape: Shape;
  /** The source's shape, with one more axis before the last: the low half, and the high one. */
  readonly halves: Tensor;
  /** From a position in the operand to one in the source. */
  readonly locate: Locate;
  /** [..., rows, 1]. */
  readonly rowUnits: Tensor;
  /** [..., 1, depth], if the steps have scales. None is above 1. */
  readonly stepUnits?: Tensor;
}

/** Each row has its own scale, or each image where rows are windows that overlap. With `scalesSteps`, so has each step of the depth. */
export function split(operand: Tensor, scalesSteps = false): Halves {
  const { shape } = operand;
  const { source, locate } = findSource(operand);
  const names = ["batch", ROW, DEPTH].slice(-shape.length);
  const located = locate(shape.map((size, i) => Index.axis(names[i], size)));
  /** The leading power of the largest finite value along one of the operand's axes, in the source's shape. */
  const powerAlong = (name: string, values: Tensor): Tensor => {
    const axes = [...located.keys()].filter((axis) => located[axis].axes.has(name));
    return applyOperation("leadingPower", largest(where(isFinite(values), abs(values), 0), axes));
  };
  const inOperand = (units: Tensor, without: number): Tensor =>
    viewOf(contiguous(units), shape.with(without, 1), (position) =>
      locate(position).map((index, axis) => (units.shape[axis] === 1 ? Index.constant(0) : index)),
    );

  const rowUnits = mul(min(max(powerAlong(DEPTH, source), LEAST_POWER), GREATEST_POWER), 1 / PEAK);
  const rowScales = contiguous(div(1, rowUnits));
  const stepUnits = scalesSteps ? max(mul(powerAlong(ROW, mul(source, rowScales)), 1 / PEAK), LEAST_POWER) : undefined;
  const scaled = reshape(
    stepUnits ? scaledTwice(source, rowScales, contiguous(div(1, stepUnits))) : mul(source, rowScales),
    source.shape.toSpliced(-1, 0, 1),
  );
  const isHigh = reshape(toFloat(iota(2)), [2, 1]);
  const halves = applyOperation("toHalf", where(isHigh, scaled, sub(scaled, applyOperation("toHalf", scaled))));
  return { shape, halves, locate, rowUnits: inOperand(rowUnits, -1), stepUnits: stepUnits && inOperand(stepUnits, -2) };
}

/** x·first·second. The choice keeps a driver from multiplying the factors first, whose product may be out of range. */
export const scaledTwice = (x: Tensor, first: Tensor, second: Tensor): Tensor =>
  mul(where(isFinite(x), mul(x, first), x), second);

export const viewOf = (x: Tensor, shape: Shape, locate: Locate): Tensor =>
  new Tensor({ kind: "view", view: { kind: "broadcast" }, locate }, [x], shape, "f32");
