// Takes the numbers of an input out of a row, whether they lie in columns, lists, an array or index:value pairs.

import { z } from "zod";
import { product } from "../../compute/index.js";
import { UsageError } from "../../files/index.js";
import { formatShape } from "../../util/index.js";
import { ArrayCell, type Cell, CellError, describe, numberIn, type Row, SparseCell } from "../cells/cell.js";
import { parseIfLiteral } from "../cells/literals.js";
import { isUsuallyMissing } from "../cells/missing.js";
import { type DecimalMark, parseNumber } from "../cells/numerals.js";
import { limits } from "../limits.js";
import type { Binding } from "./input.js";

export const shapeSchema = z
  .array(z.int().positive())
  .min(1)
  .refine((shape) => product(shape) <= limits.rowSize, `a row holds at most ${limits.rowSize} numbers`);

/** How the numbers of one row are laid out in the output. */
export interface NumberLayout {
  shape: readonly number[];
  /** The LIBSVM index of the first number. */
  firstIndex?: number;
  /** Whether a byte can fail the check. If not, arrays of bytes are copied whole. */
  checkBytes?: boolean;
}

type Output = Float64Array | Float32Array | Uint8Array | Uint32Array;

/** Writes a row's numbers over all of `output`. Throws CellError. */
export type NumberReader = (row: Row, output: Output) => void;

/** Returns a cell's number. Throws CellError. */
export type NumberCheck = (cell: Cell, column: number) => number;

/** The shape of an input's rows: the one that the job gives, or else that of the first row. */
export function inferShape(
  name: string,
  given: number[] | undefined,
  columns: readonly number[],
  first: Row,
): number[] {
  const found = columns.length > 1 ? [columns.length] : shapeOf(parseIfLiteral(first[columns[0]]), columns[0]);
  const shape = given ?? (found.length > 0 ? [...found] : [1]);
  const size = product(shape);
  if (columns.length > 1 && size !== columns.length) {
    const expected = `${size} columns for shape ${formatShape(shape)}`;
    throw new UsageError(`inputs.${name}: expected ${expected}, found ${columns.length}`);
  }
  if (size > limits.rowSize) throw new CellError(columns[0], `at most ${limits.rowSize} numbers`, String(size));
  return shape;
}

/** The shape of the numbers in a cell. That of nested lists is taken from the first at each level. */
function shapeOf(cell: Cell, column: number): readonly number[] {
  if (cell instanceof ArrayCell) return cell.shape;
  const shape: number[] = [];
  for (let list = cell; Array.isArray(list); list = list[0] as Cell) {
    if (list.length === 0) throw new CellError(column, "numbers", "an empty list");
    if (shape.push(list.length) > limits.nesting) {
      throw new CellError(column, `lists nested at most ${limits.nesting} deep`, "deeper ones");
    }
  }
  return shape;
}

/** Accepts the numbers that `dtype` can hold. */
export function numberChecker(dtype: "float32" | "uint8", marks: Binding<unknown>["marks"]): NumberCheck {
  const bytes = dtype === "uint8";
  return (cell, column) => {
    const value = typeof cell === "number" ? cell : numberIn(cell, marks[column].decimal);
    if (bytes ? value === (value & 0xff) : Number.isFinite(Math.fround(value))) return value;
    if (Number.isNaN(value)) throw notANumber(cell, column, marks[column].decimal);
    const expected = bytes ? "a whole number from 0 to 255" : "a number within float32's range, ±3.4e38";
    throw new CellError(column, expected, String(value));
  };
}

function notANumber(cell: Cell, column: number, decimal?: DecimalMark): CellError {
  const refuse = (advice?: string): CellError => new CellError(column, "a number", describe(cell), advice);
  if (isUsuallyMissing(cell)) return refuse("to accept missing numbers, give the input a `fill`");
  if (typeof cell !== "string") return refuse();
  if (!/\d/.test(cell)) return refuse("if it stands for a missing number, list it in the input's `missing`");
  if (Number.isNaN(parseNumber(cell.replace(/[.,]/g, "")))) return refuse();
  return refuse(`the column's decimal mark is "${decimal ?? "."}", which data.decimal changes`);
}

export function numberReader(columns: readonly number[], check: NumberCheck, layout: NumberLayout): NumberReader {
  if (columns.length > 1) {
    return (row, output) => {
      for (let at = 0; at < columns.length; at++) output[at] = check(row[columns[at]], columns[at]);
    };
  }

  const [column] = columns;
  const { shape, firstIndex = 0, checkBytes } = layout;
  const size = product(shape);

  function readPairs({ pairs: { indices, values }, first, end }: SparseCell, output: Output): void {
    output.fill(0);
    for (let entry = first; entry < end; entry++) {
      const index = indices[entry];
      if (index < firstIndex || index >= firstIndex + size) {
        const advice = "the range is fixed in training, by the input's `shape` and `firstIndex` or else by the data";
        throw new CellError(column, `an index from ${firstIndex} to ${firstIndex + size - 1}`, String(index), advice);
      }
      output[index - firstIndex] = check(values[entry], column);
    }
  }

  /** Returns the offset after the last number written. */
  function readLists(cell: Cell, lengths: readonly number[], depth: number, output: Output, offset: number): number {
    if (depth === lengths.length) {
      output[offset] = check(cell, column);
      return offset + 1;
    }
    if (!Array.isArray(cell) || cell.length !== lengths[depth]) {
      throw new CellError(column, `a list of ${lengths[depth]} like the first`, describe(cell));
    }
    for (const item of cell as Cell[]) offset = readLists(item, lengths, depth + 1, output, offset);
    return offset;
  }

  let accepted: readonly number[] | undefined;
  return (row, output) => {
    const cell = parseIfLiteral(row[column]);
    if (cell instanceof SparseCell) return readPairs(cell, output);
    const found = shapeOf(cell, column);
    if (found !== accepted && !fits(found, shape)) {
      const description =
        Array.isArray(cell) && found.length > 1 ? `lists of shape ${formatShape(found)}` : describe(cell);
      throw new CellError(column, `numbers of shape ${formatShape(shape)}`, description);
    }
    accepted = found;
    if (!(cell instanceof ArrayCell)) readLists(cell, found, 0, output, 0);
    else if (cell.values instanceof Uint8Array && !checkBytes) output.set(cell.values);
    else for (let at = 0; at < size; at++) output[at] = check(cell.values[at], column);
  };
}

/** Numbers may be regrouped, but [28, 28, 3] is not [3, 28, 28]: reading one as the other would scramble an image. */
function fits(found: readonly number[], shape: readonly number[]): boolean {
  const [a, b] = [found, shape].map((lengths) => lengths.filter((length) => length > 1));
  return a.length === b.length ? a.every((length, axis) => length === b[axis]) : product(a) === product(b);
}
