// Views move no data: each says where to read its input, and how a gradient flows back.

import { ceilDiv, product, range } from "../arithmetic.js";
import { recordCall } from "./calls.js";
import { flatten, Index, unflatten } from "./indexing.js";
import { sum } from "./primitives.js";
import { type Adjoint, type Locate, type Primitive, type Shape, Tensor, type View } from "./tensor.js";

interface ViewRule {
  readonly view: View;
  readonly locate: Locate;
  readonly backward: (gradient: Tensor) => Tensor;
  readonly fill?: number;
}

function createView(x: Tensor, shape: Shape, { view, locate, backward, fill }: ViewRule): Tensor {
  const adjoint: Adjoint = { sources: [x], backward: (gradient) => [backward(gradient)] };
  return new Tensor({ kind: "view", view, locate, fill }, [x], shape, x.dtype, adjoint);
}

const sameShape = (a: Shape, b: Shape): boolean => a.length === b.length && a.every((size, axis) => size === b[axis]);

const IDENTITY: Primitive = { kind: "view", view: { kind: "identity" }, locate: (position) => [...position] };

/** `value`, differentiated by `backward` in place of the formula that computes it. */
export function withGradient(value: Tensor, sources: readonly Tensor[], backward: Adjoint["backward"]): Tensor {
  return new Tensor(IDENTITY, [value], value.shape, value.dtype, { sources, backward });
}

/** `x`, as a node of its own. */
export function identity(x: Tensor): Tensor {
  return withGradient(x, [x], (gradient) => [gradient]);
}

export function stopGradient(x: Tensor): Tensor {
  const y = withGradient(x, [], () => []);
  return recordCall("stopGradient", [x], y);
}

export function reshape(x: Tensor, shape: Shape): Tensor {
  if (product(shape) !== x.size) throw new Error(`cannot reshape [${x.shape.join()}] to [${shape.join()}]`);
  if (sameShape(x.shape, shape)) return x;
  return createView(x, shape, {
    view: { kind: "reshape" },
    locate: (position) => unflatten(flatten(position, shape), x.shape),
    backward: (gradient) => reshape(gradient, x.shape),
  });
}

const lastTwoSwapped = (rank: number): number[] => [...range(rank - 2), rank - 1, rank - 2];

/** Axis `i` of the result is axis `order[i]` of `x`. By default, the last two change places. */
export function transpose(x: Tensor, order: readonly number[] = lastTwoSwapped(x.shape.length)): Tensor {
  const inverse = order.map((_, axis) => order.indexOf(axis));
  const shape = order.map((axis) => x.shape[axis]);
  return createView(x, shape, {
    view: { kind: "transpose", order },
    locate: (position) => inverse.map((axis) => position[axis]),
    backward: (gradient) => transpose(gradient, inverse),
  });
}

/** Repeats `x` along its axes of size 1, and along new leading axes. */
export function broadcast(x: Tensor, shape: Shape): Tensor {
  if (sameShape(x.shape, shape)) return x;
  const added = shape.length - x.shape.length;
  if (added < 0 || x.shape.some((size, axis) => size !== 1 && size !== shape[added + axis])) {
    throw new Error(`cannot broadcast [${x.shape.join()}] to [${shape.join()}]`);
  }
  const repeated = [...shape.keys()].filter((axis) => axis < added || x.shape[axis - added] === 1);
  return createView(x, shape, {
    view: { kind: "broadcast" },
    locate: (position) => x.shape.map((size, axis) => (size === 1 ? Index.constant(0) : position[added + axis])),
    backward: (gradient) => reshape(sum(gradient, repeated), x.shape),
  });
}

/** Adds `fill` at both ends of an axis. A negative amount cuts instead. */
export function pad(x: Tensor, axis: number, before: number, after: number, fill = 0): Tensor {
  if (before === 0 && after === 0) return x;
  return createView(x, x.shape.with(axis, before + x.shape[axis] + after), {
    view: { kind: "pad", axis, before, after },
    locate: (position) => position.with(axis, position[axis].plus(-before)),
    backward: (gradient) => pad(gradient, axis, -before, -after),
    fill: before > 0 || after > 0 ? fill : undefined,
  });
}

export function slice(x: Tensor, axis: number, start: number, size: number): Tensor {
  return pad(x, axis, -start, start + size - x.shape[axis]);
}

export function flip(x: Tensor, axis: number): Tensor {
  return createView(x, x.shape, {
    view: { kind: "flip", axis },
    locate: (position) => position.with(axis, position[axis].times(-1).plus(x.shape[axis] - 1)),
    backward: (gradient) => flip(gradient, axis),
  });
}

/** Follows each element along an axis with zeros, so that the elements lie `step` apart. */
export function interleave(x: Tensor, axis: number, step: number): Tensor {
  if (step === 1) return x;
  const spaced = pad(reshape(x, x.shape.toSpliced(axis + 1, 0, 1)), axis + 1, 0, step - 1);
  return reshape(spaced, x.shape.with(axis, x.shape[axis] * step));
}

/** Replaces an axis with two: the windows that fit in it, `stride` apart, and their `size` taps, `dilation` apart. */
export function windows(x: Tensor, axis: number, size: number, stride: number, dilation = 1): Tensor {
  if (dilation > 1) {
    const spans = windows(x, axis, (size - 1) * dilation + 1, stride);
    return reshape(windows(spans, axis + 1, 1, dilation), spans.shape.with(axis + 1, size));
  }
  const count = Math.floor((x.shape[axis] - size) / stride) + 1;
  return createView(x, x.shape.toSpliced(axis, 1, count, size), {
    view: { kind: "windows", axis, stride },
    locate: (position) => position.toSpliced(axis, 2, position[axis].times(stride).plus(position[axis + 1])),
    backward: (gradient) => fold(gradient, axis, stride, x.shape),
  });
}

/** Adds windows back where they came from. Each position gathers from the windows that cover it, so no writes collide. */
function fold(x: Tensor, axis: number, stride: number, shape: Shape): Tensor {
  const size = x.shape[axis + 1];
  const covering = createView(x, shape.toSpliced(axis + 1, 0, ceilDiv(size, stride)), {
    view: { kind: "fold" },
    locate: (position) => {
      const [place, back] = position.slice(axis);
      const window = place.div(stride).plus(back.times(-1));
      return position.toSpliced(axis, 2, window, place.mod(stride).plus(back.times(stride)));
    },
    backward: () => {
      throw new Error("windows have no second derivative");
    },
    fill: 0,
  });
  return reshape(sum(covering, [axis + 1]), shape);
}
