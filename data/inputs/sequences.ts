// Cells that hold a sequence: their items, however a file writes them, and the limit on their number.

import { z } from "zod";
import { type Cell, CellError, describe, itemsIn } from "../cells/cell.js";
import { parseLiteral } from "../cells/literals.js";
import { isAbsent } from "../cells/missing.js";
import { limits } from "../limits.js";
import { type Binding, type DataRole, type Input, MissingOptionError, roleNames } from "./input.js";

export const maxLengthField = z
  .int()
  .positive()
  .max(limits.rowSize)
  .optional()
  .describe(`Keeps this many tokens of each row. Without it, a row may have ${limits.sequenceLength}.`);

export const keepField = z
  .enum(["first", "last"])
  .optional()
  .describe("The end of a row that `maxLength` keeps, by default the first. With `last`, ids or numbers may be empty.");

interface LengthOptions {
  sequence?: boolean;
  maxLength?: number;
  keep?: "first" | "last";
}

export const keepNeedsSequence = z.refine<LengthOptions>(({ sequence, keep }) => sequence || keep === undefined, {
  path: ["keep"],
  message: "`keep` needs `sequence: true`",
});

/** For the error about an empty sequence. */
export const EMPTY_ADVICE = "for a history that may be empty, set `keep: last`";

export const maxLengthNeedsSequence = z.refine<LengthOptions>(
  ({ sequence, maxLength }) => sequence || maxLength === undefined,
  { path: ["maxLength"], message: "`maxLength` needs `sequence: true`" },
);

/** Every random sequence has the length `maxLength`. */
export function requireMaxLength({ name, options }: Input<LengthOptions>): void {
  if (options.sequence && !options.maxLength) throw new MissingOptionError(name, "a `maxLength`");
}

export interface Truncator {
  /** The tokens of a row that are kept. Throws CellError. */
  readonly truncate: <Token>(tokens: readonly Token[]) => readonly Token[];
  /** The tokens that `truncate` drops. */
  readonly cut: <Token>(tokens: readonly Token[]) => readonly Token[];
  readonly report: (role: DataRole) => string[];
}

export function createTruncator(binding: Binding<LengthOptions>): Truncator {
  const { maxLength, keep } = binding.options;
  const [column] = binding.columns;
  let rows = 0;
  let cutRows = 0;
  return {
    truncate(tokens) {
      rows++;
      if (tokens.length <= (maxLength ?? limits.sequenceLength)) return tokens;
      if (maxLength === undefined) throw tooManyTokens(column, tokens.length);
      cutRows++;
      return keep === "last" ? tokens.slice(-maxLength) : tokens.slice(0, maxLength);
    },
    cut: (tokens) =>
      keep === "last" ? tokens.slice(0, -(maxLength ?? Infinity)) : tokens.slice(maxLength ?? Infinity),
    report: (role) => reportCutRows(binding, role, cutRows, rows),
  };
}

/** The error for a long row of an input that has no `maxLength`. */
export function tooManyTokens(column: number, length: number): CellError {
  const advice = "set `maxLength` to keep the start of each row, or to allow more";
  return new CellError(column, `at most ${limits.sequenceLength} tokens`, String(length), advice);
}

export function reportCutRows(
  { name, options }: Input<LengthOptions>,
  role: DataRole,
  cut: number,
  rows: number,
): string[] {
  return cut > 0
    ? [`${name} in the ${roleNames[role]}: cut ${cut} of ${rows} rows to maxLength, ${options.maxLength}`]
    : [];
}

export const separatorField = z
  .string()
  .min(1)
  .optional()
  .describe("The separator of a cell's items, unless it is a JSON or Python list. By default white space.");

export const separatorNeedsSequence = z.refine<{ sequence?: boolean; separator?: string }>(
  ({ sequence, separator }) => sequence || separator === undefined,
  { path: ["separator"], message: "`separator` needs `sequence: true`" },
);

/** A comma between spaces is no separator, since it may be an item, as in a list of part-of-speech tags. */
const SEPARATOR_AFTER_WORD = /[\p{L}\p{N}][,;|]/u;

/** Returns a cell's items, of which an absent one has none. Throws CellError. */
type ListReader = (cell: Cell, column: number) => readonly Cell[];

/** Without a `separator`, text that matches `otherSeparator` is refused, so that the job names one. */
export function listReader(separator?: string, otherSeparator = SEPARATOR_AFTER_WORD): ListReader {
  return (cell, column) => {
    if (typeof cell !== "string") return isAbsent(cell) ? [] : itemsIn(cell);
    const literal = parseLiteral(cell);
    if (literal) return itemsIn(literal);
    if (separator) return cell.split(separator).filter((item) => item.trim() !== "");
    if (!otherSeparator.test(cell)) return itemsIn(cell);
    const advice = 'say what stands between them with `separator`, which is " " for spaces';
    throw new CellError(column, "a list, or items with spaces between them", describe(cell), advice);
  };
}
