// Counts and ranges of one column's values, over all the rows of a file.

import {
  ArrayCell,
  copyText,
  isAbsent,
  isUsuallyMissing,
  itemsIn,
  LabelCounts,
  numberIn,
  parseLiteral,
  textIn,
} from "../../data/index.js";
import type { Cell, DecimalMark, Label, Match, NumberColumn } from "../../data/index.js";

/** The most distinct non-numeric cells that are counted, in a column that may yet be one of numbers. */
const MAX_NON_NUMERIC = 100;

/** How often each text occurs, until there are more than `maxDistinct` distinct ones. */
export class ValueCounts {
  total = 0;
  byText?: Map<string, number> = new Map();

  constructor(private readonly maxDistinct: number) {}

  add(value: string | number): void {
    this.total++;
    if (!this.byText) return;
    const text = String(value);
    const count = this.byText.get(text) ?? 0;
    this.byText.set(count > 0 ? text : copyText(text), count + 1);
    if (this.byText.size > this.maxDistinct) this.byText = undefined;
  }

  get distinct(): number {
    return this.byText?.size ?? Infinity;
  }
}

export class ColumnProfile implements NumberColumn {
  decimal?: DecimalMark;
  numbers = 0;
  wholeNumbers = 0;
  nonzeros = 0;
  sum = 0;
  min = Infinity;
  max = -Infinity;
  /** Cells that are empty, null or absent. */
  blanks = 0;
  /** Blank cells, and those with a usual spelling of a missing value, such as NA. */
  missing = 0;
  /** Every cell that holds a single value. */
  readonly texts: ValueCounts;
  /** Cells that are neither missing nor a number that float32 holds. */
  readonly nonNumeric = new ValueCounts(MAX_NON_NUMERIC);
  /** Cells that hold a list or an object, and have no text. */
  nested = 0;
  /** Cells that hold a list of single values, as such or as text. */
  lists = 0;
  readonly items: ValueCounts;
  hasFractionInList = false;
  /** The length of the column's lists of numbers, or NaN if they differ or hold anything else. */
  vectorSize?: number;

  constructor(maxDistinct: number) {
    this.texts = new ValueCounts(maxDistinct);
    this.items = new ValueCounts(maxDistinct);
  }

  /** The distinct values except the `missing` ones, as a `class` input orders them, unless there are too many to count. */
  labels(match: Match, missing: readonly string[]): Label[] | undefined {
    if (!this.texts.byText) return undefined;
    const labelCounts = new LabelCounts(0, match);
    for (const [text, count] of this.texts.byText) if (!missing.includes(text)) labelCounts.add(text, count);
    return labelCounts.sorted();
  }

  add(cell: Cell): void {
    const value = isAbsent(cell) ? "" : typeof cell === "number" ? cell : textIn(cell);
    if (value === "") {
      this.blanks++;
      this.missing++;
    } else if (value === undefined) {
      this.nested++;
      this.#addList(cell);
    } else {
      this.texts.add(value);
      if (typeof value === "string" && value.startsWith("[")) this.#addList(parseLiteral(value));
      const number = numberIn(value, this.decimal);
      if (Number.isFinite(Math.fround(number))) this.#addNumber(number);
      else if (isUsuallyMissing(value)) this.missing++;
      else this.nonNumeric.add(value);
    }
  }

  #addNumber(number: number): void {
    this.numbers++;
    this.sum += number;
    if (number !== 0) this.nonzeros++;
    if (Number.isSafeInteger(number)) this.wholeNumbers++;
    if (number < this.min) this.min = number;
    if (number > this.max) this.max = number;
  }

  #addList(list: Cell): void {
    if (!Array.isArray(list) && !(list instanceof ArrayCell)) return;
    const items = list instanceof ArrayCell ? [...list.values] : itemsIn(list);
    if (items.some((item) => typeof item === "object" && item !== null)) return;
    const size = (items.every((item) => typeof item === "number" || item === null) && items.length) || NaN;
    this.vectorSize = this.lists++ === 0 || size === this.vectorSize ? size : NaN;
    this.hasFractionInList ||= items.some((item) => typeof item === "number" && !Number.isInteger(item));
    for (const item of items) this.items.add(textIn(item) ?? "");
  }
}
