// The items of a cell that holds a list, however its file writes one.

import { z } from "zod";
import { type Cell, CellError, describe, itemsIn } from "../cells.js";
import { parseLiteral } from "../literals.js";
import { isAbsent } from "../missing.js";

export const separatorField = z
  .string()
  .min(1)
  .optional()
  .describe("The separator of a cell's items, unless it is a JSON or Python list. By default white space.");

export const separatorNeedsSequence = z.refine<{ sequence?: boolean; separator?: string }>(
  ({ sequence, separator }) => sequence || separator === undefined,
  { path: ["separator"], message: "`separator` needs `sequence: true`" },
);

/** A comma may stand alone, as the tag of a comma does. */
export const SEPARATOR_AFTER_WORD = /[\p{L}\p{N}][,;|]/u;

interface ListForm {
  readonly separator?: string;
  /** Without a `separator`, text that matches this has one that the job must name. */
  readonly otherSeparator?: RegExp;
}

/** Returns a cell's items, of which an absent one has none. Throws CellError. */
export type ListReader = (cell: Cell, column: number) => readonly Cell[];

export function listReader({ separator, otherSeparator }: ListForm): ListReader {
  return (cell, column) => {
    if (typeof cell !== "string") return isAbsent(cell) ? [] : itemsIn(cell);
    const literal = parseLiteral(cell);
    if (literal) return itemsIn(literal);
    if (separator) return cell.split(separator).filter((item) => item.trim() !== "");
    if (!otherSeparator?.test(cell)) return itemsIn(cell);
    const advice = 'say what stands between them with `separator`, which is " " for spaces';
    throw new CellError(column, "a list, or items with spaces between them", describe(cell), advice);
  };
}
