// Reads a sheet of an Excel workbook as a table, whose title and header are found as in a CSV file.

import { z } from "zod";
import { range } from "../../compute/index.js";
import { type CsvLayout, findLayout, SAMPLE_LINES } from "./csv-layout.js";
import { fileFields, tableRowFields, headerField } from "./fields.js";
import type { Chunk, ReadMode } from "./format.js";
import { skipField } from "./skip.js";
import { CHUNK_VALUES, textOf } from "./values.js";
import type { Sheet, SheetValue } from "./xlsx-file.js";

export const xlsxSchema = z.strictObject({
  format: z.literal("xlsx").describe("A sheet of an Excel workbook."),
  ...fileFields,
  ...tableRowFields,
  skip: skipField,
  sheet: z
    .union([z.string().min(1), z.int().min(0)])
    .optional()
    .describe("The sheet's name, or its number from 0. By default the only sheet that has rows."),
  header: headerField,
});

type Options = z.output<typeof xlsxSchema> & ReadMode;

export async function* readXlsx(path: string, options: Options, wanted: readonly string[]): AsyncGenerator<Chunk> {
  const { readSheet } = await import("./xlsx-file.js");
  const sheet = await readSheet(path, options.sheet);
  if (sheet.rows.length === 0) return;
  const { table, firstRow } = layOut(path, sheet, options, wanted);

  const { rows, lines } = options.isForPrediction ? withEmptyRows(sheet) : sheet;
  const step = Math.ceil(CHUNK_VALUES / table.width);
  for (let start = lines.indexOf(sheet.lines[firstRow - 1]) + 1; start < rows.length; start += step) {
    const some = rows.slice(start, start + step).map((values) => padded(values, table.width));
    const locate = (row: number): string => `${path}, row ${lines[start + row]}`;
    yield { table, rows: some, locate, text: (row, column) => textOf(some[row][column]).trim() };
  }
}

function padded(values: SheetValue[], width: number): SheetValue[] {
  return values.length >= width ? values : values.concat(Array<SheetValue>(width - values.length).fill(null));
}

/** Puts back the empty rows between the first and the last. */
function withEmptyRows(sheet: Sheet): Sheet {
  const lines = range(sheet.lines.at(-1)! - sheet.lines[0] + 1).map((offset) => sheet.lines[0] + offset);
  let next = 0;
  return { lines, rows: lines.map((line) => (line === sheet.lines[next] ? sheet.rows[next++] : [])) };
}

/** The layout is that of the CSV file that a spreadsheet would save, in which every row is as wide as the widest. */
function layOut(source: string, { rows, lines }: Sheet, options: Options, wanted: readonly string[]): CsvLayout {
  const width = rows.reduce((max, { length }) => Math.max(max, length), 0);
  const { header, isForPrediction } = options;
  const sample = rows.slice(0, SAMPLE_LINES).map((row) => padded(row, width).map(textOf));
  return findLayout(source, { rows: sample, lines }, { header, isForPrediction, unit: "row" }, wanted);
}
