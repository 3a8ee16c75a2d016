// Turns the JavaScript values that a library or a job's own code gives into cells, and those into text.

import { ArrayCell, type Cell, type NumberArray, type Row } from "../cells/cell.js";
import { limits } from "../limits.js";
import type { Chunk, Table } from "./format.js";

/** A cell that shares no list with `value`. Lists that are nested past the limit are cut off just beyond it. */
export function cellOf(value: unknown, depth = 0): Cell {
  // Past 2⁵³ only text keeps every digit.
  if (typeof value === "bigint") return Number.isSafeInteger(Number(value)) ? Number(value) : String(value);
  if (typeof value !== "object" || value === null) return value as Cell;
  if (value instanceof Date) return value.toJSON();
  if (Array.isArray(value) || value instanceof BigInt64Array || value instanceof BigUint64Array) {
    return depth > limits.nesting ? [] : Array.from(value as unknown[], (item) => cellOf(item, depth + 1));
  }
  if (!ArrayBuffer.isView(value) || value instanceof DataView) return value;
  const numbers = value as NumberArray;
  if (depth > 0 || numbers.length === 0) return Array.from(numbers);
  // A Buffer's `slice` does not copy.
  return new ArrayCell([numbers.length], numbers instanceof Uint8Array ? new Uint8Array(numbers) : numbers.slice());
}

/** A cell as JSON would write it, except that text has no quotes and a missing value is empty. */
export function textOf(cell: Cell): string {
  if (typeof cell !== "object" || cell === null) return String(cell ?? "");
  return JSON.stringify(cell instanceof ArrayCell ? [...cell.values] : cell, (_key, value: unknown) =>
    typeof value === "bigint" ? cellOf(value) : value,
  );
}

/** A chunk of cells that were never text in a file. */
export function createChunk(table: Table, rows: readonly Row[], locate: Chunk["locate"]): Chunk {
  return { table, rows, locate, text: (row, column) => textOf(rows[row][column]) };
}

/** About how many values a cell holds, for keeping chunks small. */
export function cellSize(cell: Cell): number {
  if (cell instanceof ArrayCell) return cell.values.length;
  if (typeof cell === "string") return 1 + (cell.length >> 3);
  return Array.isArray(cell) && cell.length > 0 ? cell.length * cellSize(cell[0] as Cell) : 1;
}

/** A chunk ends once its cells hold about this many values. */
export const CHUNK_VALUES = 2 ** 16;
