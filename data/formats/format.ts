// What a format is: a stream of rows of cells that knows nothing of what the cells will become.

import { z } from "zod";
import { isUrl, NOT_A_URL, UsageError } from "../../files/index.js";
import { describe, type Row } from "../cells.js";
import { limits } from "../limits.js";
import type { TokenRule } from "../tokens.js";

/** What holds for every row of a file. */
export interface Table {
  /** The file's path, for messages. */
  source: string;
  /** The columns' names, if the file has them. */
  names?: readonly string[];
  width: number;
  /** Set for delimited text, in which every cell was text: one that is a number is that which its text writes. */
  delimiter?: string;
  /** Set if the rows come from a program, for as long as it runs. */
  isEndless?: boolean;
  /** Lines for the user on how the file was read. */
  notes?: readonly string[];
}

/** Consecutive rows, each with `table.width` cells or more. */
export interface Chunk {
  table: Table;
  rows: readonly Row[];
  /** The place and cause of each row among these that could not be cut into cells, and is left out. */
  faults?: readonly string[];
  /** Where a cell is, such as "train.csv, line 7", or one item of a cell that is a list. */
  locate(row: number, column: number, item?: number): string;
  /** A cell as the file wrote it. */
  text(row: number, column: number): string;
}

/** Such as `train.csv, line 7, column "age"`. */
export function placeOfCell(chunk: Chunk, row: number, column: number, item?: number): string {
  const name = chunk.table.names?.[column];
  return `${chunk.locate(row, column, item)}, column ${name ? describe(name) : column}`;
}

/** What a format is told besides the job's options. */
export interface ReadMode {
  /** Set where each row must give a result. A row of empty cells is then a row, and nothing is guessed to be a title. */
  readonly keepsEveryRow?: boolean;
  /** What cuts a text into windows, in place of the job's `tokens`. */
  readonly rule?: TokenRule;
}

/**
 * Streams `file` in order, in chunks of bounded size. A chunk is good until the next is asked for or, with `groupBy`,
 * for ever. `wanted` holds the column names that the caller will look for; a format may use them to find its header.
 * `columns` are all that will be read, with numbers and ranges among them.
 */
export type Format<Options, File> = (
  file: File,
  options: Options & ReadMode,
  wanted: readonly string[],
  columns: readonly (string | number)[],
) => AsyncIterable<Chunk>;

/** What `parse` makes of each of `items`, and the message of each UsageError that it throws instead. */
export function parseEach<Item, Result>(
  items: Iterable<Item>,
  parse: (item: Item) => Result,
): { parsed: Result[]; faults: string[] } {
  const parsed: Result[] = [];
  const faults: string[] = [];
  for (const item of items) {
    try {
      parsed.push(parse(item));
    } catch (error) {
      if (!(error instanceof UsageError)) throw error;
      faults.push(error.message);
    }
  }
  return { parsed, faults };
}

/** Names that differ only in letter case, Unicode form or the spaces around them fold to the same text. */
export function foldName(name: string): string {
  return name.normalize("NFKC").trim().toLowerCase();
}

const pathSchema = z
  .string()
  .min(1)
  .refine((path) => !isUrl(path), NOT_A_URL);

export const dirField = pathSchema.default(".").describe("The folder of the data files, relative to the job file.");

function isEncoding(label: string): boolean {
  try {
    return new TextDecoder(label).encoding !== "";
  } catch {
    return false;
  }
}

export const encodingField = z
  .string()
  .refine(isEncoding, "expected the label of a text encoding, such as utf-8, utf-16le, windows-1252 or shift_jis")
  .optional()
  .describe("The encoding of the files' text, such as windows-1252, utf-16le or shift_jis. By default UTF-8.");

export const MOST_BAD_ROWS = 1_000_000;

const fractionSchema = z.number().gt(0).lt(1);

/** The fields of a format that reads files, where `file` is what gives it one run of rows. */
function fieldsFor<File extends z.ZodType>(file: File) {
  const files = z.union([file, z.array(file).min(1)]);
  return {
    dir: dirField,
    train: files.describe(
      "The training files: a path or pattern, or a list. A .gz, .zip or .zst file is decompressed.",
    ),
    validation: z
      .union([files, fractionSchema])
      .optional()
      .describe("The validation files, or the fraction of the training rows to hold out."),
    test: files.optional().describe("The test files."),
    split: z
      .enum(["batches", "files"])
      .default("batches")
      .describe("What trainers divide: each batch, of data that all hold, or the training files."),
    maxBadRows: z
      .int()
      .min(0)
      .max(MOST_BAD_ROWS)
      .default(0)
      .describe("How many bad rows may be skipped, in the training, validation and test data together."),
    memoryMiB: z
      .number()
      .min(0.001)
      .max(limits.memoryMiB)
      .default(256)
      .describe("Larger training data, once encoded, streams from a scratch file. So does other data past a quarter."),
    scratch: pathSchema
      .optional()
      .describe("The scratch file's folder, relative to the job file. By default the system's temporary folder."),
  };
}

/** The fields of a format whose rows come from one path at a time. */
export const fileFields = fieldsFor(pathSchema);

/** The fields of a format that has a file for each input, by the input's name. */
export const filePerInputFields = fieldsFor(z.record(z.string(), pathSchema));
