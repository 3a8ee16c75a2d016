// The powers of two that bring a matmul's f32 operand within f16's range.

import { abs, applyOperation, div, isFinite, max, min, mul, where } from "../graph/elementwise.js";
import { Index } from "../graph/indexing.js";
import { contiguous, largest } from "../graph/primitives.js";
import { type Locate, Tensor } from "../graph/tensor.js";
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

/** An operand is multiplied by the `factors`, and the matmul's result by their `inverses`. */
interface Scale {
  readonly factors: Tensor;
  readonly inverses: Tensor;
}

/** For an operand [..., rows, depth]. */
export interface Scales {
  /** [..., rows, 1]. */
  readonly rows: Scale;
  /** [..., 1, depth], after the rows'. No inverse is above 1. */
  readonly steps?: Scale;
}

/** Each row has its own scale, or each image where rows are windows that overlap. With `scalesSteps`, so has each step of the depth. */
export function scalesOf(operand: Tensor, scalesSteps = false): Scales {
  const { shape } = operand;
  const { source, locate } = findSource(operand);
  const names = ["batch", ROW, DEPTH].slice(-shape.length);
  const located = locate(shape.map((size, i) => Index.axis(names[i], size)));
  /** The leading power of the largest finite value along one of the operand's axes, in the source's shape. */
  const powerAlong = (name: string, values: Tensor): Tensor => {
    const axes = [...located.keys()].filter((axis) => located[axis].axes.has(name));
    return applyOperation("leadingPower", largest(where(isFinite(values), abs(values), 0), axes));
  };
  /** From the source's shape to the operand's, with size 1 along `without`. */
  function inOperand(x: Tensor, without: number): Tensor {
    const inSource: Locate = (position) =>
      locate(position).map((index, axis) => (x.shape[axis] === 1 ? Index.constant(0) : index));
    return new Tensor(
      { kind: "view", view: { kind: "broadcast" }, locate: inSource },
      [x],
      shape.with(without, 1),
      "f32",
    );
  }

  const rowInverses = contiguous(mul(min(max(powerAlong(DEPTH, source), LEAST_POWER), GREATEST_POWER), 1 / PEAK));
  const rowFactors = contiguous(div(1, rowInverses));
  const rows = { factors: inOperand(rowFactors, -1), inverses: inOperand(rowInverses, -1) };
  if (!scalesSteps) return { rows };
  const stepInverses = contiguous(max(mul(powerAlong(ROW, mul(source, rowFactors)), 1 / PEAK), LEAST_POWER));
  return {
    rows,
    steps: { factors: inOperand(contiguous(div(1, stepInverses)), -2), inverses: inOperand(stepInverses, -2) },
  };
}
