// Cells, the values that formats pass to input types, and the reading of one as a number or as text.

import { formatShape } from "../../util/index.js";
import { type DecimalMark, parseFormatted, parseNumber } from "./numerals.js";

export type NumberArray =
  Uint8Array | Uint16Array | Uint32Array | Int8Array | Int16Array | Int32Array | Float32Array | Float64Array;

/** A row-major array from a binary file. */
export class ArrayCell {
  constructor(
    readonly shape: readonly number[],
    readonly values: NumberArray,
  ) {}

  /** The arrays along the first axis, which share this one's memory. */
  slices(): ArrayCell[] {
    const [length, ...shape] = this.shape;
    const size = this.values.length / length;
    return Array.from({ length }, (_, at) => new ArrayCell(shape, this.values.subarray(at * size, (at + 1) * size)));
  }
}

/** The entries of one or more sparse vectors, end to end, with indices as the file wrote them. */
export interface Pairs {
  readonly indices: ArrayLike<number>;
  readonly values: ArrayLike<number>;
  /**
   * The same as `Rows` holds them, for an `indexFrom` of 0 and of 1. Only if each vector's indices ascend and its
   * values fit a float32.
   */
  readonly encoded?: readonly [Uint32Array, Uint32Array];
}

/** A vector given by its entries: those of `pairs` from `first` up to `end`. */
export class SparseCell {
  constructor(
    readonly pairs: Pairs,
    readonly first = 0,
    readonly end = pairs.indices.length,
  ) {}
}

/** An excerpt of a longer text, so that the white space at its ends is part of it. */
export class ExcerptCell {
  constructor(readonly text: string) {}
}

/** The contents of a file, in place of its path. */
export class FileCell {
  constructor(readonly bytes: Uint8Array) {}
}

/** Text, a JSON value, or one of the classes above. `undefined` is a value that the row lacks. */
export type Cell = string | number | boolean | null | undefined | object;
export type Row = readonly Cell[];

/** An error in one cell. `BoundChunk.reject` adds the file, line and column. */
export class CellError extends Error {
  /** In a cell that is a list, the index of the bad item. */
  item?: number;

  constructor(
    readonly column: number,
    expected: string,
    found: string,
    advice?: string,
  ) {
    super(`expected ${expected}, found ${found}${advice ? `; ${advice}` : ""}`);
  }
}

/** Names a cell briefly, for a message. */
export function describe(cell: Cell): string {
  if (cell === undefined) return "nothing";
  if (typeof cell === "string") {
    const text = cell.trim();
    return text === "" ? "an empty cell" : JSON.stringify(text.length > 60 ? `${text.slice(0, 60)}…` : text);
  }
  if (cell === null || typeof cell !== "object") return String(cell);
  if (cell instanceof ArrayCell) return `an array of shape ${formatShape(cell.shape)}`;
  if (cell instanceof ExcerptCell) return describe(cell.text);
  if (cell instanceof SparseCell) return "index:value pairs";
  return Array.isArray(cell) ? `a list of ${cell.length}` : "an object";
}

/** A numeral such as 1,250, which is 1250 in one country and 1.25 in another. */
const AMBIGUOUS_COMMA = /^[^,.]*,\d{3}\s*$/;

/** The number in a cell, with true and false as 1 and 0, or NaN. With no mark to go by, a point is the decimal one. */
export function numberIn(cell: Cell, decimal?: DecimalMark): number {
  if (typeof cell === "number") return cell;
  if (typeof cell === "string") {
    const value = parseNumber(cell, decimal);
    if (!Number.isNaN(value) || (!decimal && AMBIGUOUS_COMMA.test(cell))) return value;
    return parseFormatted(cell, decimal ?? ".");
  }
  if (typeof cell === "boolean") return Number(cell);
  return cell instanceof ArrayCell && cell.values.length === 1 ? cell.values[0] : NaN;
}

/** The text of a cell that holds a single value, without the spaces around it. */
export function textIn(cell: Cell): string | undefined {
  if (typeof cell === "string") return cell.trim();
  if (typeof cell === "number" || typeof cell === "boolean") return String(cell);
  if (cell instanceof ExcerptCell) return cell.text;
  return cell instanceof ArrayCell && cell.values.length === 1 ? String(cell.values[0]) : undefined;
}

/** A cell as a key of a join, a series or a group. A table with missing values often writes the key 7 as 7.0. */
export const keyTextOf = (cell: Cell): string => (textIn(cell) ?? "").replace(/^(-?\d+)\.0+$/, "$1").normalize();

/** A copy of text that is to be kept. A slice of a cell would hold a whole block of the file in memory. */
export function copyText(text: string): string {
  // V8 copies a slice of up to 12 characters anyway.
  return text.length < 13 ? text : structuredClone(text);
}

/** The items of a list, the slices along an array's first axis, or the pieces of a text between its spaces. */
export function itemsIn(cell: Cell): readonly Cell[] {
  if (typeof cell === "string" || cell instanceof ExcerptCell) return textIn(cell)!.match(/\S+/g) ?? [];
  if (!(cell instanceof ArrayCell)) return Array.isArray(cell) ? (cell as Cell[]) : [cell];
  return cell.shape.length > 1 ? cell.slices() : [...cell.values];
}

/** Maps `items`, and records in a CellError which item threw it. */
export function mapItems<Item, Result>(items: readonly Item[], map: (item: Item, at: number) => Result): Result[] {
  let reached = 0;
  try {
    return items.map((item, at) => map(item, (reached = at)));
  } catch (error) {
    if (error instanceof CellError) error.item = reached;
    throw error;
  }
}
