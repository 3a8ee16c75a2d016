// Reads delimited text, with quoted fields that may hold delimiters and line breaks.

import { z } from "zod";
import { UsageError } from "../../files/index.js";
import { decimalField } from "../cells/decimal-marks.js";
import { countLineBreaks, readText, withoutLastBlankLines } from "../io/lines.js";
import { limits } from "../limits.js";
import { chooseDelimiter, findLayout, SAMPLE_LINES } from "./csv-layout.js";
import { dropLines, isBlank, keepRows, splitRows } from "./csv-rows.js";
import type { Dialect, NumberedRows, SplitResult } from "./csv-rows.js";
import type { CsvCell } from "./csv-simple.js";
import { encodingField, fileFields, tableRowFields, headerField } from "./fields.js";
import type { Chunk, ReadMode, Table } from "./format.js";
import { skipField } from "./skip.js";

const tableFields = {
  ...fileFields,
  encoding: encodingField,
  ...tableRowFields,
  skip: skipField,
  header: headerField,
  decimal: decimalField,
};

export const csvSchema = z.strictObject({
  format: z.literal("csv").describe("Text with a row on each line and a delimiter between cells."),
  ...tableFields,
  delimiter: z
    .string()
    .regex(/^[^"\r\n]$/, 'expected one character other than a quote or line break; write a tab as "\\t"')
    .optional()
    .describe("The character between cells. By default a comma, semicolon, tab or bar, whichever the file uses."),
});

export const tsvSchema = z.strictObject({
  format: z
    .literal("tsv")
    .describe("Text with a row on each line and tabs between cells, in which quotes may be stray."),
  ...tableFields,
  quotes: z
    .boolean()
    .optional()
    .describe(
      "Whether cells are quoted as in CSV, or never. By default one is if it is wholly in quotes and has no tab.",
    ),
});

type Options = z.output<typeof csvSchema | typeof tsvSchema> & ReadMode;

export async function* readCsv(path: string, options: Options, wanted: readonly string[]): AsyncGenerator<Chunk> {
  const { isForPrediction = false } = options;
  const blocks = readText(path, options.encoding);
  let dialect: Dialect | undefined;
  let table: Table | undefined;
  /** The line on which the header, or else the last title, starts. */
  let headLine = 0;
  let pending = "";
  let line = 1;
  let unsplit = 0;

  for await (const { text, last } of isForPrediction ? withoutLastBlankLines(blocks) : blocks) {
    pending += text;
    const mayWait = !last && pending.length <= limits.lineLength;
    if (mayWait && !table && countLineBreaks(pending) < SAMPLE_LINES) continue;
    // A row that stays unfinished is tried again when its text has doubled, not for every block.
    if (mayWait && pending.length < 2 * unsplit) continue;

    dialect ??=
      options.format === "tsv"
        ? { delimiter: "\t", quotes: options.quotes ?? "paired" }
        : { delimiter: options.delimiter ?? chooseDelimiter(pending, wanted), quotes: true };
    const { delimiter } = dialect;
    for (let isCutShort = true; isCutShort;) {
      const split = splitRows(pending, dialect, line, { last });
      const error = quoteError(path, split, last);
      isCutShort = error !== undefined;
      pending = dropLines(split.rest, Number(isCutShort));
      line = split.nextLine + Number(isCutShort);
      unsplit = pending.length;

      if (!table) {
        const filled = keepRows(split, isForPrediction ? isNoBlankLine : hasFilledCell);
        // What is broken may be the header, which cannot be skipped.
        if (filled.rows.length === 0 && error) throw new UsageError(error);
        if (filled.rows.length === 0) break;
        const layout = findLayout(path, filled, { ...options, delimiter }, wanted);
        table = layout.table;
        headLine = filled.lines[layout.firstRow - 1] ?? 0;
      }
      const first = split.lines.findIndex((number) => number > headLine);
      const body =
        first < 0 ? { rows: [], lines: [] } : { rows: split.rows.slice(first), lines: split.lines.slice(first) };
      const chunk = chunkOf(table, body, dialect, isForPrediction);
      yield error ? { ...chunk, errors: [...chunk.errors!, error] } : chunk;
    }
  }
}

/** What is wrong with the row at which `split` stopped, unless more text may yet finish it. */
function quoteError(path: string, { misquoted, rest, nextLine }: SplitResult, last: boolean): string | undefined {
  if (!misquoted && !(rest && (last || rest.length > limits.lineLength))) return undefined;
  const cause = misquoted
    ? "text follows a closing quote"
    : `a quote is not closed ${last ? "by the end of the file" : `within ${limits.lineLength} characters`}`;
  return `${path}, line ${nextLine}: ${cause}; inside a quoted cell, write a quote twice`;
}

const hasFilledCell = (row: CsvCell[]): boolean => !row.every(isBlank);
const isNoBlankLine = (row: CsvCell[]): boolean => row.length > 1 || !isBlank(row[0]);

/** Files that have been joined end to end have the header again in their midst, perhaps after a byte-order mark. */
function headerTest({ names = [] }: Table): (row: CsvCell[]) => boolean {
  const worded = names.findIndex((name) => /\p{L}/u.test(name));
  if (names.length < 2 || worded < 0) return () => false;
  const spells = (cell: CsvCell, name: string): boolean =>
    String(cell)
      .replace(/^\uFEFF"(.*)"$/, "$1")
      .trim() === name;
  return (row) => typeof row[worded] === "string" && names.every((name, at) => spells(row[at], name));
}

/** A row of another width than the table's is an error. With `isForPrediction`, so is a repeated header. */
function chunkOf(table: Table, lined: NumberedRows, { delimiter, quotes }: Dialect, isForPrediction: boolean): Chunk {
  const isHeader = headerTest(table);
  const isRow = isForPrediction
    ? (row: CsvCell[]): boolean => table.width === 1 || isNoBlankLine(row)
    : (row: CsvCell[]): boolean => hasFilledCell(row) && !isHeader(row);
  const isGood = (row: CsvCell[]): boolean => row.length === table.width && !(isForPrediction && isHeader(row));
  const all = keepRows(lined, isRow);
  const { rows, lines } = keepRows(all, isGood);
  const odd = keepRows(all, (row) => !isGood(row));
  const expected = `${table.width} cells separated by ${JSON.stringify(delimiter)}`;
  const errors = odd.rows.map((row, at) => {
    const place = `${table.source}, line ${odd.lines[at]}`;
    if (row.length === table.width) return `${place}: expected a row, found the header again`;
    const advice = "; set data.quotes to true if quoted cells hold tabs, or to false if no cell is quoted";
    const mayBeQuotes = quotes === "paired" && /["\n]/.test(row.join());
    return `${place}: expected ${expected}, found ${row.length}${mayBeQuotes ? advice : ""}`;
  });
  const locate = (row: number): string => `${table.source}, line ${lines[row]}`;
  return { table, rows, errors, locate, text: (row, column) => String(rows[row][column]).trim() };
}
