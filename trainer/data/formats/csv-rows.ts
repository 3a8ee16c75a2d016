// Cuts delimited text into rows of cells, and counts the lines that they take.

import { createRequire } from "node:module";
import type { ParseResult, Parser } from "papaparse";
import { countLineBreaks } from "../files.js";

/** A cell's text or, where `String` gives that text back, its whole number. */
export type Field = string | number;

export interface Split {
  /** The rows that are not blank, and the line on which each starts. */
  rows: Field[][];
  lines: number[];
  /** The text from the first row that a quote leaves unfinished, and its line. */
  rest: string;
  nextLine: number;
  /** Whether the row at `nextLine` has a stray quote. */
  misquoted: boolean;
}

export function isBlank(cell: Field): boolean {
  return typeof cell === "string" && cell.trim() === "";
}

/** Cuts whole lines, of which the first has the number `line`, into rows. It may stop after `enough`. */
export function splitRows(text: string, delimiter: string, line: number, enough?: number): Split {
  const quoted = text.includes('"');
  const { rows, rest, misquoted } =
    delimiter === "," && holdsWholeNumbers(text) ? splitWholeNumbers(text) : splitText(text, delimiter, enough);
  const split: Split = { rows: [], lines: [], rest, nextLine: line, misquoted };
  for (const row of rows) {
    if (!row.every(isBlank)) {
      split.rows.push(row);
      split.lines.push(split.nextLine);
    }
    split.nextLine += quoted ? countLineBreaks(row.join("")) + 1 : 1;
  }
  return split;
}

type Rows = Pick<Split, "rows" | "rest" | "misquoted">;

function splitText(text: string, delimiter: string, enough?: number): Rows {
  // `import` would load Papa Parse for every job, and first scan its source for exports.
  const papa = createRequire(import.meta.url)("papaparse") as { Parser: typeof Parser };
  const input = dropSpacesBeforeQuotes(text, delimiter);
  const parser = new papa.Parser({ delimiter, newline: "\n", preview: enough });
  const { data, errors, meta } = parser.parse(input, 0, true) as ParseResult<string[]>;
  return { rows: data.slice(0, errors.at(0)?.row), rest: input.slice(meta.cursor), misquoted: errors.length > 0 };
}

/** Papa Parse honours a quote only as a cell's first character, but people write `1, "a, b"`. */
function dropSpacesBeforeQuotes(text: string, delimiter: string): string {
  if (delimiter === " " || !text.includes(' "')) return text;
  const escaped = `\\u${delimiter.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(new RegExp(`(^|[\\n${escaped}]) *((?:"[^"]*"?)+)`, "g"), "$1$2");
}

/** Whether every cell is a number that prints as it is written. The length bounds the pattern's backtracking stack. */
function holdsWholeNumbers(text: string): boolean {
  return text.length < 2 ** 20 && /^(?:(?:(?:0|[1-9]\d{0,14}),)*(?:0|[1-9]\d{0,14})\n)+$/.test(text);
}

/** Lines of whole numbers, such as pixels, are nearly JSON, whose parser makes no string for each cell. */
function splitWholeNumbers(text: string): Rows {
  const rows = JSON.parse(`[[${text.slice(0, -1).replaceAll("\n", "],[")}]]`) as number[][];
  return { rows, rest: "", misquoted: false };
}
