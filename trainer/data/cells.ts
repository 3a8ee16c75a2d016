// Cells, the values that formats hand to input types, and the reading of one as a number or as text.

import { parseFormatted, parseNumber, type DecimalMark } from "./numerals.js";

export type NumberArray = Uint8Array | Int8Array | Int16Array | Int32Array | Float32Array | Float64Array;

/** A row-major array from a binary file. */
export class ArrayCell {
  constructor(
    readonly shape: readonly number[],
    readonly values: NumberArray,
  ) {}
}

/** A vector given by its entries, with indices as the file wrote them. */
export class SparseCell {
  constructor(
    readonly indices: readonly number[],
    readonly values: readonly number[],
  ) {}
}

/** Text, a JSON value, or one of the classes above. `undefined` is a value that the row lacks. */
export type Cell = string | number | boolean | null | undefined | object;
export type Row = readonly Cell[];

/** A fault in one cell. Whoever walks the rows adds the file, line and column. */
export class CellError extends Error {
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
    if (cell.trim() === "") return "an empty cell";
    return JSON.stringify(cell.length > 60 ? `${cell.slice(0, 60)}…` : cell.trim());
  }
  if (cell === null || typeof cell !== "object") return String(cell);
  if (cell instanceof ArrayCell) return `an array of shape [${cell.shape.join(", ")}]`;
  if (cell instanceof SparseCell) return "index:value pairs";
  return Array.isArray(cell) ? `a list of ${cell.length}` : "an object";
}

/** The number in a cell, with true and false as 1 and 0, or NaN. */
export function numberIn(cell: Cell, decimal: DecimalMark): number {
  if (typeof cell === "number") return cell;
  if (typeof cell === "string") {
    const value = parseNumber(cell, decimal);
    return Number.isNaN(value) ? parseFormatted(cell, decimal) : value;
  }
  if (typeof cell === "boolean") return Number(cell);
  return cell instanceof ArrayCell && cell.values.length === 1 ? cell.values[0] : NaN;
}

/** The text of a cell that holds a single value, without the spaces around it. */
export function textIn(cell: Cell): string | undefined {
  if (typeof cell === "string") return cell.trim();
  if (typeof cell === "number" || typeof cell === "boolean") return String(cell);
  return cell instanceof ArrayCell && cell.values.length === 1 ? String(cell.values[0]) : undefined;
}
