// Scalar expressions: what a kernel computes for one element. The back ends print them as WGSL or Wasm.

import type { Index } from "../graph/indexing.js";
import { bytesPerElement, operations } from "../graph/operations.js";
import type { DType, Operation, Reducer, Storage } from "../graph/operations.js";

/** A flat array on the device: a variable, or a temporary that one kernel leaves for others. */
export interface Buffer {
  readonly size: number;
  readonly storage: Storage;
  readonly label: string;
  /** Holds a loop's state, which one step writes and the next reads. */
  readonly isCarried?: boolean;
}

export const byteLength = (buffer: Buffer): number => buffer.size * bytesPerElement[buffer.storage];

/** An element of a buffer. The index is in range for every value of its axes, so no access needs a guard. */
export interface Access {
  readonly buffer: Buffer;
  readonly index: Index;
}

/** A part of an address that is data: `row` (a u32, taken as `last` if it is more) times `stride`. */
interface RowLookup {
  readonly row: Expression;
  readonly last: number;
  readonly stride: number;
}

export type Load = { readonly kind: "load"; readonly lookup?: RowLookup } & Access;

/** The sum of `body` as the SEGMENT axis runs from `from` up to `to`, which are data. */
export interface Segment {
  readonly kind: "segment";
  readonly from: Expression;
  readonly to: Expression;
  readonly body: Expression;
}

/** `body` reduced along the kernel's DEPTH axis. The body may use the totals of other reductions. */
export interface Reduction {
  readonly kind: "reduction";
  readonly reducer: Reducer;
  readonly body: Expression;
}

export type Expression =
  | { readonly kind: "constant"; readonly value: number; readonly dtype: DType }
  | { readonly kind: "index"; readonly index: Index }
  /** Whether 0 ≤ index < size. */
  | { readonly kind: "inside"; readonly index: Index; readonly size: number }
  | { readonly kind: "apply"; readonly operation: Operation; readonly operands: readonly Expression[] }
  /** This element of the kernel's matmul. `column` picks one of a coarsened matmul's, or one of an attention's scores. */
  | { readonly kind: "matmul"; readonly column?: number }
  | Load
  | Segment
  | Reduction;

export const literal = (value: number, dtype: DType = "f32"): Expression => ({ kind: "constant", value, dtype });

export const load = (buffer: Buffer, index: Index): Load => ({ kind: "load", buffer, index });

export function indexValue(index: Index): Expression {
  return index.isConstant ? literal(index.offset, "u32") : { kind: "index", index };
}

export function inside(index: Index, size: number): Expression {
  if (index.isInside(size)) return literal(1);
  return index.max < 0 || index.min >= size ? literal(0) : { kind: "inside", index, size };
}

/** Applies an operation, folding what is known already. */
export function apply(operation: Operation, ...operands: Expression[]): Expression {
  const known = operands.map((operand) => (operand.kind === "constant" ? operand.value : undefined));
  const [a, b, c] = known;
  if (operation === "where" && a !== undefined) return operands[a === 0 ? 2 : 1];
  if (known.every((value) => value !== undefined)) {
    const value = operations[operation].evaluate(a!, b!, c!);
    if (Number.isFinite(Math.fround(value))) return literal(value, operations[operation].gives);
  }
  const neutral = operation === "add" || operation === "sub" ? 0 : operation === "mul" || operation === "div" ? 1 : NaN;
  if (b === neutral) return operands[0];
  if (a === neutral && (operation === "add" || operation === "mul")) return operands[1];
  return { kind: "apply", operation, operands };
}

export function operandsOf(expression: Expression): readonly Expression[] {
  if (expression.kind === "apply") return expression.operands;
  if (expression.kind === "reduction") return [expression.body];
  if (expression.kind === "segment") return [expression.from, expression.to, expression.body];
  return expression.kind === "load" && expression.lookup ? [expression.lookup.row] : [];
}

/** Every distinct part of `roots`, each after its own operands. */
export function partsOf(roots: readonly Expression[]): Expression[] {
  const parts = new Set<Expression>();
  const visit = (expression: Expression): void => {
    if (parts.has(expression)) return;
    operandsOf(expression).forEach(visit);
    parts.add(expression);
  };
  roots.forEach(visit);
  return [...parts];
}

/** The length of the longest chain of operands in `roots`. */
export function nestingOf(roots: readonly Expression[]): number {
  const nesting = new Map<Expression, number>();
  const deepest = (parts: readonly Expression[]): number => Math.max(0, ...parts.map((part) => nesting.get(part)!));
  for (const part of partsOf(roots)) nesting.set(part, 1 + deepest(operandsOf(part)));
  return deepest(roots);
}

export const loadsOf = (roots: readonly Expression[]): Load[] => partsOf(roots).filter((part) => part.kind === "load");

/**
 * Rebuilds `roots`, keeping shared parts shared. `replace` gets each part but the operations, once its operands are new.
 * The parts in `known` are replaced whole.
 */
export function replaceParts(
  roots: readonly Expression[],
  replace: (part: Expression) => Expression,
  known?: ReadonlyMap<Expression, Expression>,
): Expression[] {
  const rebuilt = new Map<Expression, Expression>();
  const renew = (part: Expression): Expression => rebuilt.get(part)!;
  const renewed = (part: Expression): Expression => {
    if (part.kind === "reduction") return { ...part, body: renew(part.body) };
    if (part.kind === "segment") return { ...part, from: renew(part.from), to: renew(part.to), body: renew(part.body) };
    if (part.kind !== "load" || !part.lookup) return part;
    return { ...part, lookup: { ...part.lookup, row: renew(part.lookup.row) } };
  };
  const rebuild = (part: Expression): Expression =>
    part.kind === "apply" ? apply(part.operation, ...part.operands.map(renew)) : replace(renewed(part));
  for (const part of partsOf(roots)) rebuilt.set(part, known?.get(part) ?? rebuild(part));
  return roots.map(renew);
}

/** The parts in `kept` stay as they are. */
export function substitute(
  roots: readonly Expression[],
  axes: Readonly<Record<string, Index>>,
  kept: readonly Expression[] = [],
): Expression[] {
  const replace = (leaf: Expression): Expression => {
    if (leaf.kind === "load") return { ...leaf, index: leaf.index.substitute(axes) };
    if (leaf.kind === "index") return indexValue(leaf.index.substitute(axes));
    return leaf.kind === "inside" ? inside(leaf.index.substitute(axes), leaf.size) : leaf;
  };
  return replaceParts(roots, replace, new Map(kept.map((part) => [part, part])));
}
