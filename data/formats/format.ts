// What a format is: a stream of rows of cells that knows nothing of what the cells will become.

import { UsageError } from "../../files/index.js";
import { type Cell, describe, type Row } from "../cells/cell.js";
import type { Join } from "../cells/columns.js";
import type { TokenRule } from "../cells/tokens.js";

/** The columns of a file, and whatever else holds for all its rows. */
export interface Table {
  /** The file's path, for messages. */
  source: string;
  /** The columns' names, if the file has them. */
  names?: readonly string[];
  width: number;
  /** Set for delimited text. A cell that is a number there was written just as `String` prints it. */
  delimiter?: string;
  /** Set if the rows come from a program, for as long as it runs. */
  isEndless?: boolean;
  /** Lines for the user on which rows give a prediction. */
  omissions?: readonly string[];
  /** Lines for the user on how the file was read. */
  notes?: readonly string[];
}

/** Consecutive rows, each with `table.width` cells or more. */
export interface Chunk {
  table: Table;
  rows: readonly Row[];
  /** A message for each row that could not be split into cells, and is left out. */
  errors?: readonly string[];
  /** Where a cell is, such as "train.csv, line 7", or one item of a cell that is a list. */
  locate(row: number, column: number, item?: number): string;
  /** A cell as the file wrote it. */
  text(row: number, column: number): string;
  /** For a joined cell that is empty because the other file lacks the row's key: that key. */
  readonly unmatchedKey?: (row: number, column: number) => Cell | undefined;
}

/** Such as `train.csv, line 7, column "age"`. */
export function locateCell(chunk: Chunk, row: number, column: number, item?: number): string {
  const name = chunk.table.names?.[column];
  return `${chunk.locate(row, column, item)}, column ${name ? describe(name) : column}`;
}

/** A chunk of `rows`, each of which stands for the row of `chunk` that `source` gives. */
export function remapRows(chunk: Chunk, rows: readonly Row[], source: (row: number) => number): Chunk {
  const locate: Chunk["locate"] = (row, column, item) => chunk.locate(source(row), column, item);
  const unmatchedKey: Chunk["unmatchedKey"] =
    chunk.unmatchedKey && ((row, column) => chunk.unmatchedKey!(source(row), column));
  return { ...chunk, rows, locate, text: (row, column) => chunk.text(source(row), column), unmatchedKey };
}

/** The options of a reading that do not come from the job. */
export interface ReadMode {
  /** Set where each row must give a result. A row of empty cells is then a row, and nothing is guessed to be a title. */
  readonly isForPrediction?: boolean;
  /** The columns of other files to add. In training, the file must not have them itself. */
  readonly joins?: readonly Join[];
  readonly isTraining?: boolean;
  /** Columns that are empty if the file lacks them. */
  readonly optionalColumns?: readonly string[];
  /** The name of plain text's first column, where it stands in for a table that has this one. */
  readonly textColumn?: string;
  /** The token rule for windows of text, in place of the job's `tokens`. */
  readonly rule?: TokenRule;
}

/**
 * Streams `file` in order, in chunks of bounded size. A chunk is valid until the next is asked for or, with `groupBy`,
 * for ever. `wanted` holds the column names that the caller will look for; a format may use them to find its header.
 * `columns` are all that will be read, with numbers and ranges among them.
 */
export type Format<Options, File> = (
  file: File,
  options: Options & ReadMode,
  wanted: readonly string[],
  columns: readonly (string | number)[],
) => AsyncIterable<Chunk>;

/** Parses each of `items`, and collects the messages of the UsageErrors that `parse` throws. */
export function parseEach<Item, Result>(
  items: Iterable<Item>,
  parse: (item: Item) => Result,
): { parsed: Result[]; errors: string[] } {
  const parsed: Result[] = [];
  const errors: string[] = [];
  for (const item of items) {
    try {
      parsed.push(parse(item));
    } catch (error) {
      if (!(error instanceof UsageError)) throw error;
      errors.push(error.message);
    }
  }
  return { parsed, errors };
}

/** Names that differ only in letter case, Unicode form or the spaces around them fold to the same text. */
export function foldName(name: string): string {
  return name.normalize("NFKC").trim().toLowerCase();
}
