// Cuts delimited text into rows of cells, and counts the lines that they take.

import { createRequire } from "node:module";
import type { Parser, ParseResult } from "papaparse";
import { countLineBreaks } from "../io/lines.js";
import { type CsvCell, splitSimple } from "./csv-simple.js";

export interface Dialect {
  delimiter: string;
  /** Whether a quote that starts a cell opens it. With "paired", only if it closes before the next delimiter. */
  quotes: boolean | "paired";
}

/** Rows, and the line on which each starts. */
export interface NumberedRows {
  rows: CsvCell[][];
  lines: number[];
}

export interface SplitResult extends NumberedRows {
  /** The text from the first row that is unfinished or misquoted, and its line. */
  rest: string;
  nextLine: number;
  /** Whether the row at `nextLine` has a stray quote. */
  misquoted: boolean;
}

export function isBlank(cell: CsvCell): boolean {
  return typeof cell === "string" && cell.trim() === "";
}

interface SplitOptions {
  /** Whether the file ends with this text. */
  last?: boolean;
  /** The rows after which it may stop. */
  enough?: number;
}

/** Cuts whole lines, of which the first has the number `line`, into rows. */
export function splitRows(
  text: string,
  dialect: Dialect,
  line: number,
  { last, enough }: SplitOptions = {},
): SplitResult {
  const { delimiter, quotes } = dialect;
  const hasQuotes = quotes !== false && text.includes('"');
  const isPaired = hasQuotes && quotes === "paired";
  const simple = isPaired ? undefined : splitSimple(text, delimiter, hasQuotes);
  const plain = isPaired ? splitPaired(text, delimiter, last) : simple;
  const { rows, misquoted } = plain ? { rows: plain, misquoted: false } : splitQuoted(text, delimiter, enough);

  const isLineARow = simple !== undefined || rows.length === countLineBreaks(text);
  let nextLine = line;
  const lines = rows.map((row) => {
    const first = nextLine++;
    if (!isLineARow) for (const cell of row) nextLine += countLineBreaks(cell as string);
    return first;
  });
  const rest = isLineARow ? "" : dropLines(text, nextLine - line);
  return { rows, lines, rest, nextLine, misquoted };
}

/** Filters rows with their lines. Nothing is copied if all are kept, as is usual. */
export function keepRows({ rows, lines }: NumberedRows, isKept: (row: CsvCell[]) => boolean): NumberedRows {
  if (rows.every(isKept)) return { rows, lines };
  return { rows: rows.filter(isKept), lines: lines.filter((_, at) => isKept(rows[at])) };
}

export function dropLines(text: string, count: number): string {
  let start = 0;
  for (let line = 0; line < count; line++) start = text.indexOf("\n", start) + 1;
  return text.slice(start);
}

let papa: { Parser: typeof Parser } | undefined;

function splitQuoted(text: string, delimiter: string, enough?: number): { rows: CsvCell[][]; misquoted: boolean } {
  // `import` would load Papa Parse for every job, and first scan its source for exports.
  papa ??= createRequire(import.meta.url)("papaparse") as { Parser: typeof Parser };
  const parser = new papa.Parser({ delimiter, newline: "\n", preview: enough });
  const { data, errors } = parser.parse(dropSpacesBeforeQuotes(text, delimiter), 0, true) as ParseResult<string[]>;
  return { rows: data.slice(0, errors.at(0)?.row), misquoted: errors.length > 0 };
}

const escape = (delimiter: string): string => `\\u${delimiter.charCodeAt(0).toString(16).padStart(4, "0")}`;

/** Papa Parse honours a quote only as a cell's first character, but people write `1, "a, b"`. */
function dropSpacesBeforeQuotes(text: string, delimiter: string): string {
  if (delimiter === " " || !text.includes(' "')) return text;
  return text.replace(new RegExp(`(^|[\\n${escape(delimiter)}]) *((?:"[^"]*"?)+)`, "g"), "$1$2");
}

/**
 * Unquotes the cells that a spreadsheet could have quoted, and takes every other quote as text. Since no cell reaches
 * over a delimiter, stray quotes on two lines cannot join them into one good row.
 */
function splitPaired(text: string, delimiter: string, last?: boolean): string[][] {
  const mark = escape(delimiter);
  const inner = `[^"${mark}]*(?:""[^"${mark}]*)*`;
  const cells = new RegExp(`(?: *"(${inner})(?:" *|${last ? "(?!)" : "$"})|([^\\n${mark}]*))([\\n${mark}]|$)`, "gy");
  const rows: string[][] = [];
  let row: string[] = [];
  for (const [, quoted, plain, end] of text.matchAll(cells)) {
    row.push(plain ?? quoted.replaceAll('""', '"'));
    if (end !== "\n") continue;
    rows.push(row);
    row = [];
  }
  return rows;
}
