// Reads a sheet of an Excel workbook as a table, whose title and header are found as in a CSV file.

import { z } from "zod";
import { findLayout, type Layout, SAMPLE_LINES } from "./csv-layout.js";
import { type Chunk, fileFields, type ReadMode } from "./format.js";
import { groupByField } from "./groups.js";
import { skipField } from "./skip.js";
import { CHUNK_WEIGHT, textOf } from "./values.js";
import type { Sheet, Value } from "./xlsx-file.js";

export const xlsxSchema = z.strictObject({
  format: z.literal("xlsx").describe("A sheet of an Excel workbook."),
  ...fileFields,
  groupBy: groupByField,
  skip: skipField,
  sheet: z
    .union([z.string().min(1), z.int().min(0)])
    .optional()
    .describe("The sheet's name, or its number from 0. By default the only sheet that has rows."),
  header: z.boolean().optional().describe("Whether a row of column names comes first. By default one does."),
});

type Options = z.output<typeof xlsxSchema> & ReadMode;

export async function* readXlsx(path: string, options: Options, wanted: readonly string[]): AsyncGenerator<Chunk> {
  const { readSheet } = await import("./xlsx-file.js");
  const sheet = await readSheet(path, options.sheet);
  if (sheet.rows.length === 0) return;
  const { table, firstRow } = layOut(path, sheet, options, wanted);

  const chunkOf = ({ rows, lines }: Sheet): Chunk => ({
    table,
    rows,
    locate: (row) => `${path}, row ${lines[row]}`,
    text: (row, column) => textOf(rows[row][column]).trim(),
  });
  let some: Sheet = { rows: [], lines: [] };
  for (const [values, line] of bodyOf(sheet, firstRow, options.keepsEveryRow)) {
    if (some.rows.length * table.width >= CHUNK_WEIGHT) {
      yield chunkOf(some);
      some = { rows: [], lines: [] };
    }
    some.rows.push(padded(values, table.width));
    some.lines.push(line);
  }
  yield chunkOf(some);
}

function padded(values: Value[], width: number): Value[] {
  return values.length >= width ? values : values.concat(Array<Value>(width - values.length).fill(null));
}

function* bodyOf({ rows, lines }: Sheet, firstRow: number, keepsEmpty = false): Generator<[Value[], number]> {
  for (let at = firstRow; at < rows.length; at++) {
    if (keepsEmpty && at > 0) for (let line = lines[at - 1] + 1; line < lines[at]; line++) yield [[], line];
    yield [rows[at], lines[at]];
  }
}

/** The layout is that of the CSV file that a spreadsheet would save, in which every row is as wide as the widest. */
function layOut(source: string, { rows, lines }: Sheet, options: Options, wanted: readonly string[]): Layout {
  const width = rows.reduce((most, { length }) => Math.max(most, length), 0);
  const { header, keepsEveryRow } = options;
  const sample = rows.slice(0, SAMPLE_LINES).map((row) => padded(row, width).map(textOf));
  return findLayout(source, { rows: sample, lines }, { header, keepsEveryRow, unit: "row" }, wanted);
}
