// A column that puts rows in order: of numbers, or of dates and times.

import { UsageError } from "../../files/index.js";
import { type Chunk, locateCell } from "../formats/format.js";
import { CellError, numberIn } from "./cell.js";
import { DateOrder } from "./dates.js";

/** The indices of `times` from the earliest to the latest. Equal ones keep their order. */
export const sortedByTime = (times: readonly number[]): Uint32Array =>
  Uint32Array.from(times.keys()).sort((a, b) => times[a] - times[b] || a - b);

export class TimeColumn {
  /** Each row's time if days come first, and if months do. */
  readonly #times: number[][] = [[], []];
  readonly #order = new DateOrder(0);
  /** Set by the first row. */
  #isOfNumbers?: boolean;

  /** `key` is the job's key that names the column. */
  constructor(private readonly key: string) {}

  /** Adds every row of `chunk`. Throws UsageError for one that has no time. */
  add(chunk: Chunk, column: number): void {
    for (const [row, { [column]: cell }] of chunk.rows.entries()) {
      const number = numberIn(cell, ".");
      this.#isOfNumbers ??= Number.isFinite(number);
      try {
        if (this.#isOfNumbers && !Number.isFinite(number))
          throw new CellError(column, "a number, as in the first row", JSON.stringify(chunk.text(row, column)));
        const dates = this.#isOfNumbers ? [] : this.#order.add(cell);
        this.#times.forEach((times, i) => times.push(dates[i] ? dates[i].localMs - dates[i].offsetMs : number));
      } catch (error) {
        if (!(error instanceof CellError)) throw error;
        throw new UsageError(`${locateCell(chunk, row, column)}: ${error.message}; ${this.key} needs every row's time`);
      }
    }
  }

  /** Each row's time. Throws UsageError if their order depends on whether days or months come first. */
  finish(): number[] {
    const { dayFirst, ambiguous } = this.#order;
    if (dayFirst !== undefined || ambiguous === undefined) return this.#times[dayFirst === false ? 1 : 0];
    const [one, other] = this.#times.map(sortedByTime);
    if (one.every((row, at) => row === other[at])) return this.#times[0];
    throw new UsageError(`${this.key}: ${ambiguous} may have its day or its month first; write dates as 2020-12-31`);
  }
}
