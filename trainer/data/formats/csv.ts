// Reads delimited text, with quoted fields that may hold delimiters and line breaks.

import { z } from "zod";
import { UsageError } from "../../errors.js";
import { countLineBreaks, readText } from "../files.js";
import { limits } from "../limits.js";
import { chooseDelimiter, findLayout, sampleLines, type Layout } from "./csv-layout.js";
import { splitRows } from "./csv-rows.js";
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

    delimiter ??= chooseDelimiter(pending, wanted);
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
    if (rows.length > 0) yield { table, rows, locate, text: (row, column) => String(rows[row][column]).trim() };
  }
}
