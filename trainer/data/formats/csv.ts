// Reads delimited text, with quoted fields that may hold delimiters and line breaks.

import type { ParseResult, Parser } from "papaparse";
import { createRequire } from "node:module";
import { z } from "zod";
import { UsageError } from "../../errors.js";
import { countLineBreaks, readText } from "../files.js";
import { limits } from "../limits.js";
import { chooseDelimiter, findLayout, isBlank, sampleLines, type Layout } from "./csv-layout.js";
import { fileFields, type Chunk } from "./format.js";

export const csvSchema = z.strictObject({
  format: z.literal("csv").describe("Text with a row on each line and a delimiter between cells."),
  ...fileFields,
  header: z.boolean().optional().describe("Whether a row of column names comes first. By default one does."),
  delimiter: z
    .string()
    .regex(/^[^"\r\n]$/, 'expected one character other than a quote or line break; write a tab as "\\t"')
    .optional()
    .describe("The character between cells. By default a comma, semicolon, tab or bar, whichever the file uses."),
  decimal: z
    .enum([".", ","])
    .optional()
    .describe("The decimal mark. By default a point, unless the first rows can only mean a comma."),
});
export type CsvOptions = z.output<typeof csvSchema>;

export async function* readCsv(path: string, options: CsvOptions, wanted: readonly string[]): AsyncGenerator<Chunk> {
  let { delimiter } = options;
  let layout: Layout | undefined;
  let pending = "";
  let line = 1;

  for await (const { text, last } of readText(path)) {
    pending += text;
    const mayWait = !last && pending.length <= limits.lineLength;
    if (mayWait && !layout && countLineBreaks(pending) < sampleLines) continue;
    const quoteStaysOpen = layout && pending.length > text.length && !text.includes('"');
    if (mayWait && quoteStaysOpen) continue;

    delimiter ??= chooseDelimiter((candidate) => splitRows(pending, candidate, line, sampleLines).rows);
    const split = splitRows(pending, delimiter, line);
    if (split.misquoted || (split.rest && (last || split.rest.length > limits.lineLength))) {
      const cause = split.misquoted
        ? "text follows a closing quote"
        : `a quote is not closed ${last ? "by the end of the file" : `within ${limits.lineLength} characters`}`;
      throw new UsageError(`${path}, line ${split.nextLine}: ${cause}; inside a quoted cell, write a quote twice`);
    }
    pending = split.rest;
    line = split.nextLine;
    if (split.rows.length === 0) continue;

    const start = layout ? 0 : (layout = findLayout(path, split, { ...options, delimiter }, wanted)).firstRow;
    const rows = split.rows.slice(start);
    const lines = split.lines.slice(start);
    const locate = (row: number): string => `${path}, line ${lines[row]}`;
    const { table } = layout;
    const ragged = rows.findIndex((row) => row.length !== table.width);
    if (ragged >= 0) {
      const expected = `${table.width} cells separated by ${JSON.stringify(delimiter)}`;
      throw new UsageError(`${locate(ragged)}: expected ${expected}, found ${rows[ragged].length}`);
    }
    if (rows.length > 0) yield { table, rows, locate, text: (row, column) => rows[row][column].trim() };
  }
}

interface Split {
  /** The rows that are not blank, and the line on which each starts. */
  rows: string[][];
  lines: number[];
  /** The text from the first row that a quote leaves unfinished, and its line. */
  rest: string;
  nextLine: number;
  /** Whether the row at `nextLine` has a stray quote. */
  misquoted: boolean;
}

/** Cuts whole lines, of which the first has the number `line`, into rows. */
function splitRows(text: string, delimiter: string, line: number, preview?: number): Split {
  const quoted = text.includes('"');
  const input = quoted ? dropSpacesBeforeQuotes(text, delimiter) : text;
  const parser = createParser(delimiter, preview);
  const { data, errors, meta } = parser.parse(input, 0, true) as ParseResult<string[]>;
  const split: Split = { rows: [], lines: [], rest: input.slice(meta.cursor), nextLine: line, misquoted: false };
  split.misquoted = errors.length > 0;
  for (const row of data.slice(0, errors.at(0)?.row)) {
    if (!row.every(isBlank)) {
      split.rows.push(row);
      split.lines.push(split.nextLine);
    }
    split.nextLine += quoted ? row.reduce((lines, cell) => lines + countLineBreaks(cell), 1) : 1;
  }
  return split;
}

/** Papa Parse is loaded on first use, and by `require`: `import` would first scan its source for exports. */
function createParser(delimiter: string, preview?: number): Parser {
  const papa = createRequire(import.meta.url)("papaparse") as { Parser: typeof Parser };
  return new papa.Parser({ delimiter, newline: "\n", preview });
}

/** Papa Parse honours a quote only as a cell's first character, but people write `1, "a, b"`. */
function dropSpacesBeforeQuotes(text: string, delimiter: string): string {
  if (delimiter === " " || !text.includes(' "')) return text;
  const escaped = `\\u${delimiter.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(new RegExp(`(^|[\\n${escaped}]) *((?:"[^"]*"?)+)`, "g"), "$1$2");
}
