// What a format is: a stream of rows of cells that knows nothing of what the cells will become.

import { z } from "zod";
import type { Row } from "../cells.js";
import type { DecimalMark } from "../numerals.js";

/** What holds for every row of a file. */
export interface Table {
  /** The file's path, for messages. */
  source: string;
  /** The columns' names, if the file has them. */
  names?: readonly string[];
  width: number;
  /** The number of rows, if the file states it. */
  count?: number;
  decimal?: DecimalMark;
  /** Lines for the user on how the file was read. */
  notes?: readonly string[];
}

/** One or more consecutive rows, each with `table.width` cells or more. */
export interface Chunk {
  table: Table;
  rows: readonly Row[];
  /** Where a cell is, such as "train.csv, line 7", or one item of a cell that is a list. */
  locate(row: number, column: number, item?: number): string;
  /** A cell as the file wrote it. */
  text(row: number, column: number): string;
}

/**
 * Streams `file` in order, in chunks of bounded size. `wanted` holds the column names that the caller will look for;
 * a format may use them to find its header, or to leave other columns unread.
 */
export type Format<Options, File> = (file: File, options: Options, wanted: readonly string[]) => AsyncIterable<Chunk>;

/** Names that differ only in letter case, Unicode form or the spaces around them fold to the same text. */
export function foldName(name: string): string {
  return name.normalize("NFKC").trim().toLowerCase();
}

export const pathSchema = z.string().min(1);

export const dirField = pathSchema.default(".").describe("The folder of the data files, relative to the job file.");

/** The fields of a format whose rows come from one file. */
export const fileFields = {
  dir: dirField,
  train: pathSchema.describe("The training file. A name that ends in .gz is decompressed."),
  test: pathSchema.optional().describe("The test file."),
};
