// Takes the entries of a sparse input out of a row, whether they lie in pairs, an object, an array or columns.

import { ArrayCell, type Cell, CellError, describe, itemsIn, numberIn, type Row, SparseCell } from "../cells/cell.js";
import { parseIfLiteral } from "../cells/literals.js";
import type { MissingTest } from "../cells/missing.js";
import { resized } from "../rows.js";
import { type Binding, soleColumn } from "./input.js";
import { numberChecker } from "./numbers.js";

/** One row's entries as `Rows` holds them: for each, its feature and then the bits of its float32 value. */
class Entries {
  count = 0;
  #words = new Uint32Array(256);
  #floats = new Float32Array(this.#words.buffer);

  get words(): Uint32Array {
    return this.#words.subarray(0, 2 * this.count);
  }

  feature(entry: number): number {
    return this.#words[2 * entry];
  }

  add(feature: number, value: number): void {
    const at = 2 * this.count++;
    if (at === this.#words.length) this.#grow();
    this.#words[at] = feature;
    this.#floats[at + 1] = value;
  }

  /** Sorts the entries by feature, and returns a feature that occurs twice, if one does. */
  sort(): number | undefined {
    if (this.#firstOutOfOrder() === undefined) return undefined;
    const old = this.words.slice();
    const order = Array.from({ length: this.count }, (_, entry) => 2 * entry).sort((a, b) => old[a] - old[b]);
    order.forEach((from, entry) => {
      this.#words[2 * entry] = old[from];
      this.#words[2 * entry + 1] = old[from + 1];
    });
    return this.#firstOutOfOrder();
  }

  #firstOutOfOrder(): number | undefined {
    const words = this.#words;
    for (let at = 2, end = 2 * this.count; at < end; at += 2) if (words[at] <= words[at - 2]) return words[at];
    return undefined;
  }

  #grow(): void {
    this.#words = resized(this.#words, 2 * this.#words.length);
    this.#floats = new Float32Array(this.#words.buffer);
  }
}

/** What the indices and names in a file stand for. Each method throws CellError, or gives no feature for one to ignore. */
export interface Features {
  readonly indexFrom: number;
  /** The indices of this many features need no call of `byIndex`. */
  readonly size: number;
  byIndex(index: number): number | undefined;
  /** `key` is one of `keys`, those of an object. */
  byKey(key: string, keys: readonly string[]): number | undefined;
}

/** Whether a cell's `encoded` entries serve as they are, so that none need be looked at. This is the fast path. */
export function isEncoded(cell: Cell, { indexFrom, size }: Features): cell is SparseCell {
  if (!(cell instanceof SparseCell && cell.pairs.encoded)) return false;
  const { pairs, first, end } = cell;
  return first === end || (pairs.indices[first] >= indexFrom && pairs.indices[end - 1] - indexFrom < size);
}

/** The result is valid until the next call. Throws CellError. */
type EntryReader = (row: Row) => Entries;

/** Reads rows in which each column is a feature. */
export function columnReader({ columns, marks }: Binding<unknown>, isMissing: MissingTest): EntryReader {
  const entries = new Entries();
  const check = numberChecker("float32", marks);
  return (row) => {
    entries.count = 0;
    for (let feature = 0; feature < columns.length; feature++) {
      const column = columns[feature];
      const cell = row[column];
      const value = cell === 0 || isMissing(cell, marks[column].decimal) ? 0 : check(cell, column);
      if (value !== 0) entries.add(feature, value);
    }
    return entries;
  };
}

/** Reads rows in which one cell holds all the entries. */
export function cellReader(binding: Binding<unknown>, isMissing: MissingTest, features: Features): EntryReader {
  const column = soleColumn(binding);
  const mark = binding.marks[column];
  const entries = new Entries();
  const check = numberChecker("float32", binding.marks);
  const { indexFrom } = features;
  const add = (feature: number | undefined, value: Cell): void => {
    const number = check(value, column);
    if (feature !== undefined) entries.add(feature, number);
  };

  function addPair(pair: Cell, expected: string, [index, value, ...rest]: readonly Cell[]): void {
    const isPair = rest.length === 0 && value !== undefined && typeof index !== "object" && isIndex(String(index));
    if (!isPair || Number.isNaN(numberIn(value, mark.decimal))) throw new CellError(column, expected, describe(pair));
    add(features.byIndex(Number(index)), value);
  }

  function addAll(cell: Cell): void {
    if (cell instanceof SparseCell) {
      const { indices, values } = cell.pairs;
      for (let at = cell.first; at < cell.end; at++) add(features.byIndex(indices[at]), values[at]);
    } else if (typeof cell === "string") {
      for (const pair of itemsIn(cell) as string[]) addPair(pair, "index:number", pair.split(":"));
    } else if (Array.isArray(cell)) {
      for (const pair of cell as Cell[]) addPair(pair, "[index, number]", Array.isArray(pair) ? (pair as Cell[]) : []);
    } else if (cell instanceof ArrayCell && cell.shape.length === 1) {
      cell.values.forEach((value, at) => isZeroOrNaN(value) || add(features.byIndex(at + indexFrom), value));
    } else if (typeof cell === "object" && cell !== null && !(cell instanceof ArrayCell)) {
      const object = cell as Record<string, Cell>;
      const keys = Object.keys(object).filter((key) => !isMissing(object[key], mark.decimal));
      for (const key of keys) add(features.byKey(key, keys), object[key]);
    } else {
      const advice = typeof cell === "number" ? "for a number in each column, give `columns`" : undefined;
      throw new CellError(column, "index:value pairs", describe(cell), advice);
    }
  }

  return (row) => {
    entries.count = 0;
    if (!isMissing(row[column])) addAll(parseIfLiteral(row[column]));
    const repeat = entries.sort();
    if (repeat !== undefined) throw new CellError(column, `index ${repeat + indexFrom} only once`, "it twice");
    return entries;
  };
}

export function isIndex(text: string): boolean {
  return /^\d+$/.test(text);
}

const isZeroOrNaN = (value: number): boolean => value === 0 || Number.isNaN(value);
