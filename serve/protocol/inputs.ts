// Turns a request's tensors, one for each column, into rows.

import { isUtf8 } from "node:buffer";
import { type ModelColumn, UsageError } from "../../api/index.js";
import { product } from "../../compute/index.js";
import { quote } from "../errors.js";
import { checkBroadcast, checkCount, MAX_LISTS, MAX_ROWS } from "../limits.js";
import { checkValues, inputError, type Tensor } from "./datatypes.js";

const MAX_DIMENSIONS = 8;

/** A scalar is one row. */
export function parseShape(name: string, given: unknown): number[] {
  const isLength = (length: unknown): boolean => Number.isSafeInteger(length) && (length as number) >= 0;
  if (!Array.isArray(given) || given.length > MAX_DIMENSIONS || !given.every(isLength))
    throw inputError(name, `a shape of at most ${MAX_DIMENSIONS} whole numbers`, quote(given));
  const shape = given.length === 0 ? [1] : (given as number[]);
  if (shape[0] === 0) throw inputError(name, "a row or more", `the shape ${quote(shape)}`);
  checkCount(shape[0], MAX_ROWS, "rows");
  return shape;
}

/** A tensor's first dimension is the rows, and one of a single row is broadcast. */
export function rowsOf(tensors: readonly Tensor[], columns: readonly ModelColumn[]): object[] {
  if (tensors.length === 0) throw new UsageError("inputs: expected a tensor for each column, found none");
  const count = tensors.reduce((most, { shape }) => Math.max(most, shape[0]), 1);
  checkTensors(tensors, count);
  for (const tensor of tensors) checkValues(tensor);
  const types = new Map(columns.map(({ name, type }) => [String(name), type]));
  const cells = tensors.map((tensor) => cellsOf(tensor, types.get(tensor.name)));
  return Array.from({ length: count }, (_, row) =>
    Object.fromEntries(tensors.map(({ name }, i) => [name, cells[i][row % cells[i].length]])),
  );
}

function checkTensors(tensors: readonly Tensor[], rows: number): void {
  const names = new Set<string>();
  let lists = 0;
  for (const { name, shape, values } of tensors) {
    if (names.size === names.add(name).size) throw inputError(name, "one tensor of this name", "several");
    if (values.length !== product(shape))
      throw inputError(name, `${product(shape)} values for the shape ${quote(shape)}`, values.length);
    if (shape[0] !== 1 && shape[0] !== rows) throw inputError(name, `${rows} rows as the others have, or 1`, shape[0]);
    for (let axis = 1; axis < shape.length && !isScalar(shape); axis++) lists += product(shape.slice(0, axis));
  }
  checkCount(lists, MAX_LISTS, "lists within the tensors");
  const shared = tensors.filter(({ shape }) => shape[0] === 1).flatMap(({ values }) => values);
  const sizeOf = (value: unknown): number => (typeof value === "string" || Buffer.isBuffer(value) ? value.length : 8);
  const sharedColumns = tensors.filter(({ shape }) => shape[0] === 1).length;
  checkBroadcast(
    sharedColumns,
    shared.reduce((sum: number, value) => sum + sizeOf(value), 0),
    rows,
  );
}

/** Clients write a column of single values as [rows] or as [rows, 1]. */
const isScalar = (shape: readonly number[]): boolean => shape.length === 1 || (shape.length === 2 && shape[1] === 1);

function cellsOf({ name, datatype, shape, values }: Tensor, type?: ModelColumn["type"]): readonly unknown[] {
  const toText = (value: unknown): unknown => {
    if (!Buffer.isBuffer(value)) return value;
    if (isUtf8(value)) return value.toString();
    throw inputError(name, "text in UTF-8", "other bytes");
  };
  const flat = datatype === "BYTES" && type !== "image" && type !== "mask" ? values.map(toText) : values;
  // A sparse input would read a list as pairs, and takes all its features as a typed array.
  if (type === "sparse" && datatype !== "BYTES" && shape.length === 2)
    return nest(flat, shape).map((features) => Float64Array.from(features as unknown[], Number));
  return isScalar(shape) ? flat : nest(flat, shape);
}

function nest(flat: readonly unknown[], [length, ...inner]: readonly number[]): readonly unknown[] {
  if (inner.length === 0) return flat;
  const size = product(inner);
  return Array.from({ length }, (_, i) => nest(flat.slice(i * size, (i + 1) * size), inner));
}
