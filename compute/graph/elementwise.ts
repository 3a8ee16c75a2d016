// Element-wise arithmetic. Operands broadcast as in NumPy, and a number stands for a constant.

import { range } from "../arithmetic.js";
import { recordCall } from "./calls.js";
import { type Operation, operations } from "./operations.js";
import { constant } from "./primitives.js";
import { type Primitive, Tensor } from "./tensor.js";
import { broadcast } from "./views.js";

export type Operand = Tensor | number;

const primitives: Partial<Record<Operation, Primitive>> = {};

export function applyOperation(operation: Operation, ...operands: Operand[]): Tensor {
  const { takes, gives } = operations[operation];
  const tensors = operands.map((x) => (typeof x === "number" ? constant(x, takes) : x));
  if (tensors.some((x) => x.dtype !== takes)) throw new Error(`${operation} takes ${takes}`);
  const rank = Math.max(...tensors.map((x) => x.shape.length));
  const shape = range(rank).map((axis) => Math.max(...tensors.map((x) => x.shape.at(axis - rank) ?? 1)));
  const inputs = tensors.map((x) => broadcast(x, shape));
  // A deep network has hundreds of thousands of these, so they share what they can.
  const primitive = (primitives[operation] ??= { kind: "elementwise", operation });
  return new Tensor(primitive, inputs, inputs[0].shape, gives);
}

export const add = (a: Operand, b: Operand): Tensor => applyOperation("add", a, b);
export const sub = (a: Operand, b: Operand): Tensor => applyOperation("sub", a, b);
export const mul = (a: Operand, b: Operand): Tensor => applyOperation("mul", a, b);
export const div = (a: Operand, b: Operand): Tensor => applyOperation("div", a, b);
export const max = (a: Operand, b: Operand): Tensor => applyOperation("max", a, b);
export const abs = (x: Operand): Tensor => applyOperation("abs", x);
export const floor = (x: Operand): Tensor => applyOperation("floor", x);
export const exp = (x: Operand): Tensor => applyOperation("exp", x);
export const log = (x: Operand): Tensor => applyOperation("log", x);
export const sqrt = (x: Operand): Tensor => applyOperation("sqrt", x);
export const less = (a: Operand, b: Operand): Tensor => applyOperation("less", a, b);
export const equal = (a: Operand, b: Operand): Tensor => applyOperation("equal", a, b);
export const isFinite = (x: Operand): Tensor => applyOperation("isFinite", x);
export const where = (condition: Operand, a: Operand, b: Operand): Tensor => applyOperation("where", condition, a, b);
export const addWords = (a: Operand, b: Operand): Tensor => applyOperation("addWords", a, b);
export const subWords = (a: Operand, b: Operand): Tensor => applyOperation("subWords", a, b);
export const mulWords = (a: Operand, b: Operand): Tensor => applyOperation("mulWords", a, b);
export const shiftWords = (x: Operand, bits: number): Tensor => applyOperation("shiftWords", x, bits);
export const hash = (key: Operand, counter: Operand): Tensor => applyOperation("hash", key, counter);
export const toFloat = (x: Operand): Tensor => applyOperation("toFloat", x);

export const neg = (x: Operand): Tensor => recordCall("neg", [x], mul(x, -1));
export const square = (x: Operand): Tensor => recordCall("square", [x], mul(x, x));
export const min = (a: Operand, b: Operand): Tensor => recordCall("min", [a, b], where(less(b, a), b, a));
