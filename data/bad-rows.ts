// Counts and records the rows that are skipped, up to the job's limit.

import { UsageError } from "../files/index.js";

export class BadRows {
  /** The location and cause of each bad row, in the order found. */
  readonly record: string[] = [];
  readonly #byFile = new Map<string, Set<number | string>>();

  /** For a job's `data`, of any format. */
  static allowedBy(data: { readonly format?: string; readonly maxBadRows?: number }): BadRows {
    return new BadRows(data.maxBadRows);
  }

  constructor(readonly limit = 0) {}

  /** The bad rows of `file` so far. */
  in(file: string): ReadonlySet<number | string> {
    return this.#byFile.get(file) ?? new Set();
  }

  /** `row` is a number in `file`, or the message itself for a line that gave no row. A row that is read twice counts once. */
  add(file: string, row: number | string, message: string): void {
    const rows = this.#byFile.get(file) ?? new Set();
    if (rows.has(row)) return;
    if (this.limit === 0) throw new UsageError(message);
    if (this.record.length === this.limit) {
      throw new UsageError(
        `${message}\nThat is one more bad row than the ${this.limit} of data.maxBadRows. The first found was\n${this.record[0]}`,
      );
    }
    this.#byFile.set(file, rows.add(row));
    this.record.push(message);
  }
}
