// Copies a batch of a caller's rows for sending: only the columns that are read, and only values that arrive unchanged.

import { isDate, isTypedArray } from "node:util/types";
import { typeName } from "../../util/index.js";
import { UsageError } from "../errors.js";

const MAX_ROW_BYTES = 2 ** 26;
/** The same limit as for a cell of a data file. */
const MAX_NESTING = 8;
/** Sending a batch blocks the event loop, so a batch ends at this size. */
const BATCH_BYTES = 2 ** 20;
/** What every value counts as, besides its characters or bytes. */
const VALUE_BYTES = 8;

interface Batch {
  readonly rows: object[];
  readonly bytes: number;
}

/** Copies from 1 to `maxRows` rows, starting at `first`. Throws UsageError. */
export function copyBatch(all: readonly unknown[], first: number, maxRows: number, columns: readonly string[]): Batch {
  const rows: object[] = [];
  let bytes = 0;
  for (let at = first; at < all.length && rows.length < maxRows && bytes < BATCH_BYTES; at++) {
    const copier = new RowCopier(at + 1);
    rows.push(copier.row(all[at], columns));
    bytes += copier.bytes;
  }
  return { rows, bytes };
}

class RowCopier {
  bytes = 0;
  #column: string | number = 0;

  constructor(private readonly rowNumber: number) {}

  row(row: unknown, columns: readonly string[]): object {
    if (Array.isArray(row)) return this.#list(row, (cell, column) => this.#cell(column, cell));
    if (isTypedArray(row)) return this.#cell(0, row) as object;
    if (typeName(row) !== "Object")
      throw new UsageError(`row ${this.rowNumber}: expected an object of columns or an array, found ${typeName(row)}`);
    const record = row as Record<string, unknown>;
    const has = (name: string): boolean => (name in Object.prototype ? Object.hasOwn(record, name) : name in record);
    const present = columns.filter(has);
    // If a column is missing, all keys are sent: one may be it in another letter case, or be suggested in the error.
    const names = present.length === columns.length ? present : [...new Set([...present, ...Object.keys(record)])];
    return Object.fromEntries(names.map((name) => [name, this.#cell(name, record[name])]));
  }

  #cell(column: string | number, value: unknown): unknown {
    this.#column = column;
    return this.#copy(value, 0);
  }

  #copy(value: unknown, depth: number): unknown {
    this.#count(VALUE_BYTES + (typeof value === "string" ? value.length : isTypedArray(value) ? value.byteLength : 0));
    if (typeof value === "function" || typeof value === "symbol") throw this.#error("data", `a ${typeof value}`);
    if (typeof value !== "object" || value === null || isTypedArray(value) || isDate(value)) return value;
    if (depth === MAX_NESTING) throw this.#error(`lists nested at most ${MAX_NESTING} deep`, "deeper ones");
    if (Array.isArray(value)) return this.#list(value, (item) => this.#copy(item, depth + 1));
    // A Map, or an object whose fields are private, would arrive as an object with no entries.
    const prototype: unknown = Object.getPrototypeOf(value);
    if (prototype !== null && Object.getPrototypeOf(prototype) !== null)
      throw this.#error(
        "a number, text, a list, a typed array or a plain object",
        `an instance of ${value.constructor.name}`,
      );
    return Object.fromEntries(
      Object.entries(value).map(([key, item]) => {
        this.#count(key.length);
        return [key, this.#copy(item, depth + 1)];
      }),
    );
  }

  /** Visits holes too, and refuses a list that is too long before it visits anything. */
  #list(list: readonly unknown[], copy: (item: unknown, at: number) => unknown): unknown[] {
    this.#checkSize(VALUE_BYTES * list.length);
    const copied: unknown[] = [];
    for (let at = 0; at < list.length; at++) copied.push(copy(list[at], at));
    return copied;
  }

  #count(bytes: number): void {
    this.#checkSize(bytes);
    this.bytes += bytes;
  }

  #checkSize(bytes: number): void {
    if (this.bytes + bytes > MAX_ROW_BYTES)
      throw this.#error(`a row of at most ${MAX_ROW_BYTES / 2 ** 20} MiB`, "more");
  }

  #error(expected: string, found: string): UsageError {
    return new UsageError(
      `row ${this.rowNumber}, column ${JSON.stringify(this.#column)}: expected ${expected}, found ${found}`,
    );
  }
}
