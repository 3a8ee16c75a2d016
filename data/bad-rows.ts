// Counts and records the rows that are skipped, up to the job's limit.

import { UsageError } from "../files/index.js";

export class BadRows {
  /** The place and cause of each, in the order found. */
  readonly record: string[] = [];
  readonly #byFile = new Map<string, Set<number | string>>();

  constructor(readonly limit = 0) {}

  /** The bad rows of `file` so far. */
  in(file: string): ReadonlySet<number | string> {
    return this.#byFile.get(file) ?? new Set();
  }

  /** `row` is a row's number in `file`, or the fault itself if it is no row at all. Each counts once, however often it is read. */
  add(file: string, row: number | string, fault: string): void {
    const rows = this.#byFile.get(file) ?? new Set();
    if (rows.has(row)) return;
    if (this.limit === 0) throw new UsageError(fault);
    if (this.record.length === this.limit) {
      throw new UsageError(
        `${fault}\nThat is one more bad row than the ${this.limit} of data.maxBadRows. The first found was\n${this.record[0]}`,
      );
    }
    this.#byFile.set(file, rows.add(row));
    this.record.push(fault);
  }
}
