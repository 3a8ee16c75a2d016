// Reads delimited text, with quoted fields that may hold delimiters and line breaks.

import { z } from "zod";
import { UsageError } from "../../../files/index.js";
import { countLineBreaks, readText } from "../files.js";
import { limits } from "../limits.js";
import { chooseDelimiter, findLayout, SAMPLE_LINES, type Layout } from "./csv-layout.js";
import { dropLines, keepRows, splitRows, type Dialect, type Numbered, type Split } from "./csv-rows.js";
import { encodingField, fileFields, type Chunk, type Table } from "./format.js";
import { groupByField } from "./groups.js";

const tableFields = {
  ...fileFields,
  encoding: encodingField,
  groupBy: groupByField,
  header: z.boolean().optional().describe("Whether a row of column names comes first. By default one does."),
  decimal: z
    .enum([".", ","])
    .optional()
    .describe("The decimal mark. By default a point, unless the first rows can only mean a comma."),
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

type Options = z.output<typeof csvSchema | typeof tsvSchema>;

export async function* readCsv(path: string, options: Options, wanted: readonly string[]): AsyncGenerator<Chunk> {
  let dialect: Dialect | undefined;
  let layout: Layout | undefined;
  let pending = "";
  let line = 1;
  let unsplit = 0;

  for await (const { text, last } of readText(path, options.encoding)) {
    pending += text;
    const mayWait = !last && pending.length <= limits.lineLength;
    if (mayWait && !layout && countLineBreaks(pending) < SAMPLE_LINES) continue;
    // A row that stays unfinished is tried again when its text has doubled, not for every block.
    if (mayWait && pending.length < 2 * unsplit) continue;

    dialect ??=
      options.format === "tsv"
        ? { delimiter: "\t", quotes: options.quotes ?? "paired" }
        : { delimiter: options.delimiter ?? chooseDelimiter(pending, wanted), quotes: true };
    const { delimiter } = dialect;
    for (let isCutShort = true; isCutShort;) {
      const split = splitRows(pending, dialect, line, { last });
      const fault = quoteFault(path, split, last);
      isCutShort = fault !== undefined;
      pending = dropLines(split.rest, Number(isCutShort));
      line = split.nextLine + Number(isCutShort);
      unsplit = pending.length;

      if (!layout && split.rows.length === 0) {
        // What is broken may be the header, which cannot be skipped.
        if (fault) throw new UsageError(fault);
        break;
      }
      const start = layout ? 0 : (layout = findLayout(path, split, { ...options, delimiter }, wanted)).firstRow;
      dialect.hasPoints = layout.table.decimal === ".";
      const chunk = chunkOf(layout.table, { rows: split.rows.slice(start), lines: split.lines.slice(start) }, dialect);
      yield fault ? { ...chunk, faults: [...chunk.faults, fault] } : chunk;
    }
  }
}

/** What is wrong with the row at which `split` stopped, unless more text may yet finish it. */
function quoteFault(path: string, { misquoted, rest, nextLine }: Split, last: boolean): string | undefined {
  if (!misquoted && !(rest && (last || rest.length > limits.lineLength))) return undefined;
  const cause = misquoted
    ? "text follows a closing quote"
    : `a quote is not closed ${last ? "by the end of the file" : `within ${limits.lineLength} characters`}`;
  return `${path}, line ${nextLine}: ${cause}; inside a quoted cell, write a quote twice`;
}

/** Rows of another width than the table's are its faults. */
function chunkOf(table: Table, all: Numbered, { delimiter, quotes }: Dialect): Chunk & { faults: string[] } {
  const { rows, lines } = keepRows(all, (row) => row.length === table.width);
  const odd = keepRows(all, (row) => row.length !== table.width);
  const expected = `${table.width} cells separated by ${JSON.stringify(delimiter)}`;
  const faults = odd.rows.map((row, at) => {
    const advice =
      quotes === "paired" && /["\n]/.test(row.join())
        ? "; set data.quotes to true if quoted cells hold tabs, or to false if no cell is quoted"
        : "";
    return `${table.source}, line ${odd.lines[at]}: expected ${expected}, found ${row.length}${advice}`;
  });
  const locate = (row: number): string => `${table.source}, line ${lines[row]}`;
  return { table, rows, faults, locate, text: (row, column) => String(rows[row][column]).trim() };
}
