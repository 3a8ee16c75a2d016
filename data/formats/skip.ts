// Leaves out rows that are no data, such as one of units or of totals, by what some of their cells hold.

import { z } from "zod";
import { type Row, textIn } from "../cells/cell.js";
import { type Chunk, foldName, remapRows, type Table } from "./format.js";

const patternSchema = z
  .record(z.string(), z.union([z.string(), z.number()]))
  .refine((cells) => Object.keys(cells).length > 0, "expected a column and its value");

/** Columns, by name or number, and the value that each has in the row. */
export type RowPattern = z.output<typeof patternSchema>;

export const skipField = z
  .array(patternSchema)
  .max(100)
  .optional()
  .describe("Rows to leave out, such as totals, matched by the values of some columns: `[{ region: Total }]`.");

/** −1 if the file lacks the column. */
function positionOf(column: string, { names }: Table): number {
  const named = names?.findIndex((name) => foldName(name) === foldName(column)) ?? -1;
  return named < 0 && /^\d+$/.test(column) ? Number(column) : named;
}

/** The positions of a file's columns that `patterns` test, for a format that decodes only some. */
export const columnsTestedBy = (patterns: readonly RowPattern[], table: Table): number[] =>
  patterns
    .flatMap(Object.keys)
    .map((column) => positionOf(column, table))
    .filter((position) => position >= 0 && position < table.width);

/** No row matches in a file that lacks one of the columns. */
function testOf(pattern: RowPattern, table: Table): (row: Row) => boolean {
  const cells = Object.entries(pattern).map(([column, value]) => ({
    position: positionOf(column, table),
    text: String(value).trim(),
  }));
  return (row) => cells.every(({ position, text }) => position >= 0 && textIn(row[position] ?? "") === text);
}

export async function* skipRows(chunks: AsyncIterable<Chunk>, patterns: readonly RowPattern[]): AsyncGenerator<Chunk> {
  for await (const chunk of chunks) {
    const tests = patterns.map((pattern) => testOf(pattern, chunk.table));
    const kept = [...chunk.rows.keys()].filter((row) => !tests.some((matches) => matches(chunk.rows[row])));
    const rows = kept.map((row) => chunk.rows[row]);
    yield remapRows(chunk, rows, (row) => kept[row]);
  }
}
