// The sizes past which data is refused, so that a wrong file fails quickly and does not exhaust memory.

import { UsageError } from "../errors.js";

export const limits = {
  /** Characters in a line, or in a CSV row with quoted line breaks. */
  lineLength: 2 ** 24,
  /** Levels of lists within lists. */
  nesting: 8,
  /** Numbers in one row of one input. */
  rowSize: 2 ** 24,
  /** Distinct values of a class input. */
  classes: 2 ** 20,
  /** Encoded bytes of a file that is held in memory. */
  heldBytes: 2 ** 31,
} as const;

/** Refuses to hold `count` rows of `source` if they are too large. */
export function checkHeldBytes(source: string, count: number, rowBytes: number): void {
  if (count * rowBytes <= limits.heldBytes) return;
  throw new UsageError(
    `${source}: ${count} rows of ${rowBytes} bytes exceed the limit of ${limits.heldBytes / 2 ** 30} GiB held in memory; ` +
      "use fewer rows or columns, or dtype: uint8",
  );
}
