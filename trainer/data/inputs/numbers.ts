// Takes the numbers of a dense input out of a row, whether they lie in columns, lists, an array or index:value pairs.

import { ArrayCell, CellError, describe, numberIn, SparseCell, type Cell, type Row } from "../cells.js";
import { limits } from "../limits.js";
import { parseNumber, type DecimalMark } from "../numerals.js";

/** How the numbers of one row are laid out in the output. */
export interface NumberLayout {
  shape: readonly number[];
  dtype: "float32" | "uint8";
  /** The LIBSVM index of the first number. */
  firstIndex?: number;
}

type Output = Float64Array | Float32Array | Uint8Array | Uint32Array;

/** Writes a row's numbers into `output` from `offset`, where it must find zeros. Throws CellError. */
export type NumberReader = (row: Row, output: Output, offset: number) => void;

export function sizeOf(shape: readonly number[]): number {
  return shape.reduce((a, b) => a * b, 1);
}

/** The shape of the numbers in a cell. That of nested lists is taken from the first at each level. */
export function shapeOf(cell: Cell, column: number): readonly number[] {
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

/** Makes a check that returns a cell's number, if it is one that `dtype` can hold. */
export function numberChecker(
  dtype: NumberLayout["dtype"],
  decimal: DecimalMark,
): (cell: Cell, column: number) => number {
  const bytes = dtype === "uint8";
  return (cell, column) => {
    const value = numberIn(cell, decimal);
    if (bytes ? value === (value & 0xff) : Number.isFinite(Math.fround(value))) return value;
    if (Number.isNaN(value)) throw new CellError(column, "a number", describe(cell), adviseOn(cell, decimal));
    const expected = bytes ? "a whole number from 0 to 255" : "a number within float32's range, ±3.4e38";
    throw new CellError(column, expected, String(value));
  };
}

function adviseOn(cell: Cell, decimal: DecimalMark): string | undefined {
  if (typeof cell !== "string" || Number.isNaN(parseNumber(cell.replace(/[.,]/g, "")))) return undefined;
  return `the decimal mark is "${decimal}": change it with data.decimal (in CSV), or write numbers without grouping thousands`;
}

export function numberReader(columns: readonly number[], decimal: DecimalMark, layout: NumberLayout): NumberReader {
  const check = numberChecker(layout.dtype, decimal);
  if (columns.length > 1) {
    return (row, output, offset) => {
      for (let at = 0; at < columns.length; at++) output[offset + at] = check(row[columns[at]], columns[at]);
    };
  }

  const [column] = columns;
  const { shape, firstIndex = 0 } = layout;
  const size = sizeOf(shape);

  function readPairs({ indices, values }: SparseCell, output: Output, offset: number): void {
    for (let entry = 0; entry < indices.length; entry++) {
      const index = indices[entry];
      if (index < firstIndex || index >= firstIndex + size) {
        const advice = "the range is fixed in training, by the input's `shape` and `firstIndex` or else by the data";
        throw new CellError(column, `an index from ${firstIndex} to ${firstIndex + size - 1}`, String(index), advice);
      }
      output[offset + index - firstIndex] = check(values[entry], column);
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
  return (row, output, offset) => {
    const cell = row[column];
    if (cell instanceof SparseCell) return readPairs(cell, output, offset);
    const found = shapeOf(cell, column);
    if (found !== accepted && !fits(found, shape)) {
      const description =
        Array.isArray(cell) && found.length > 1 ? `lists of shape [${found.join(", ")}]` : describe(cell);
      throw new CellError(column, `numbers of shape [${shape.join(", ")}]`, description);
    }
    accepted = found;
    if (!(cell instanceof ArrayCell)) readLists(cell, found, 0, output, offset);
    else if (cell.values instanceof Uint8Array) output.set(cell.values, offset);
    else for (const value of cell.values) output[offset++] = check(value, column);
  };
}

/** Numbers may be regrouped, but [28, 28, 3] is not [3, 28, 28]: reading one as the other would scramble an image. */
function fits(found: readonly number[], shape: readonly number[]): boolean {
  const [a, b] = [found, shape].map((lengths) => lengths.filter((length) => length > 1));
  return a.length === b.length ? a.every((length, axis) => length === b[axis]) : sizeOf(a) === sizeOf(b);
}
