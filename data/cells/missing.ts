// The texts that say that a value is not known. An empty cell, null and NaN always do.

import { z } from "zod";
import type { DataOptions } from "../formats/index.js";
import { type Cell, numberIn } from "./cell.js";
import { type DecimalMark, parseNumber } from "./numerals.js";

/** What R, Python, SQL, UCI and spreadsheets write. Letter case counts, since "none" and "Na" are words. */
export const USUAL_MISSING: readonly string[] = [
  ["NA", "N/A", "n/a", "NaN", "nan", "NAN", "NaT", "<NA>", "None", "null", "Null", "NULL", "\\N", "?"],
  ["#N/A", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"],
].flat();

export const missingField = z
  .array(z.union([z.string(), z.number()]))
  .max(1000)
  .optional()
  .describe("The values that mean no value, besides an empty cell and null. By default NA, NaN, None and the like.");
type MissingOption = z.output<typeof missingField>;

/** In prose, tokens and folder names, "NA" and the like are ordinary text. */
const FORMATS_WITHOUT_MISSING: readonly DataOptions["format"][] = ["text", "conll", "images"];

/** The spellings of a missing category or text: those that the job lists, or else the usual ones. */
export function missingWords(listed: MissingOption, format?: DataOptions["format"]): string[] {
  if (listed) return listed.map((spelling) => String(spelling).trim());
  return format && FORMATS_WITHOUT_MISSING.includes(format) ? [] : [...USUAL_MISSING];
}

/** The spellings of a missing number, in lower case. A job's list adds to the usual ones. */
export function missingNumbers(listed: MissingOption): string[] {
  const spellings = [...USUAL_MISSING, ...missingWords(listed ?? [])];
  return [...new Set(spellings.map((spelling) => spelling.toLowerCase()))];
}

export type MissingTest = (cell: Cell, decimal?: DecimalMark) => boolean;

export const isAbsent: MissingTest = (cell) => cell === undefined || cell === null || Number.isNaN(cell);

/** Tests for the spellings that `missingWords` gives. */
export function missingWordTest(spellings: readonly string[]): MissingTest {
  const texts = new Set(["", ...spellings]);
  // A lookup hashes all of a text, which most are too long to need.
  const maxLength = Math.max(0, ...spellings.map(({ length }) => length));
  const isListed = (text: string): boolean => text.length <= maxLength && texts.has(text);
  return (cell) => {
    if (typeof cell === "string") return isListed(cell.trim());
    return isAbsent(cell) || (typeof cell === "number" && texts.has(String(cell)));
  };
}

/** Tests for the spellings that `missingNumbers` gives. A numeral, such as -999, matches by value. */
export function missingNumberTest(spellings: readonly string[]): MissingTest {
  const texts = new Set(["", ...spellings]);
  const numbers = spellings.map((spelling) => parseNumber(spelling)).filter(Number.isFinite);
  return (cell, decimal) => {
    if (typeof cell === "number") return Number.isNaN(cell) || numbers.includes(cell);
    if (typeof cell !== "string") return isAbsent(cell);
    if (texts.has(cell.trim().toLowerCase())) return true;
    return numbers.length > 0 && numbers.includes(numberIn(cell, decimal));
  };
}

export const isUsuallyMissing: MissingTest = missingNumberTest(missingNumbers(undefined));
