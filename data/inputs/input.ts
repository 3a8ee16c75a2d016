// What an input type is: a way to fit an encoding to training rows, and to turn cells into numbers by it.

import { z } from "zod";
import type { Random } from "../../compute/index.js";
import { UsageError } from "../../files/index.js";
import type { InputSpec } from "../../gradientmachine/index.js";
import type { CellError, Row } from "../cells/cell.js";
import type { Column } from "../cells/columns.js";
import type { NumberColumn } from "../cells/decimal-marks.js";
import type { DataOptions } from "../formats/index.js";
import type { InputStore, Values } from "../store.js";

export const roleNames = {
  train: "training data",
  shard: "training files of this trainer",
  validation: "validation data",
  test: "test data",
};
export type DataRole = keyof typeof roleNames;

export const optionalField = z
  .boolean()
  .optional()
  .describe("For a label: a row may lack it, and then counts for nothing in that cost and its scores.");

export interface Input<Options> {
  name: string;
  options: Options;
}

/** An input of the job, and where its cells are in one file. */
export interface Binding<Options> extends Input<Options> {
  /** The file's path, for messages. */
  source: string;
  columns: readonly number[];
  /** The names of all the file's columns, if it has them. */
  header?: readonly string[];
  /** For an input that reads numbers: by position, its columns, whose decimal marks are inferred as the rows arrive. */
  marks: readonly Pick<NumberColumn, "decimal">[];
  /** Set where rows never end, so that an encoder must keep nothing of them. */
  isEndless?: boolean;
}

/** An input as an earlier model had it, whose weights the job starts from. */
export interface PretrainedInput<Options, Encoding> {
  readonly options: Options;
  readonly encoding: Encoding;
}

/** What an input's fitter knows besides the training rows. */
export interface FitterContext<Options, Encoding> {
  readonly format: DataOptions["format"];
  /** The input's columns, by name where the file has names. */
  readonly columns: readonly Column[];
  /** Whether a cost predicts the input. */
  readonly isLabel: boolean;
  readonly pretrained?: PretrainedInput<Options, Encoding>;
}

export interface InputFitter<Encoding> {
  /** Takes in a training row, and says whether later rows still matter. Throws CellError. */
  observe(row: Row): boolean;
  /** Whether the encoding so far, once widened, is likely to serve for all later rows. */
  canSpeculate?(): boolean;
  finish(): Encoding;
  /** The encodings to try, in order, if the model does not fit the one that `finish` gives. */
  alternatives?(): Encoding[];
}

/** A fitter that needs no rows. */
export const prefitted = <Encoding>(encoding: Encoding): InputFitter<Encoding> => ({
  observe: () => false,
  finish: () => encoding,
});

export interface Encoder {
  /** Adds `row` to `store`. Returns true if it holds a value that the encoding does not know. Throws CellError. */
  encode(row: Row, store: InputStore): boolean | void;
  /** For a sequence of ids: the encoded tokens that `maxLength` cuts from `row`, less any that have no id. Throws CellError. */
  cutTokens?(row: Row): ArrayLike<number>;
  /** Lines for the user about the rows so far. Throws UsageError if the data cannot serve its role. */
  report(role: DataRole): string[];
  /** Lines for the user on the values that were ignored. `where` names the files. */
  omissions?(where: string): string[];
  /** For keys: by column, the distinct ids so far that cannot be read back from their keys. */
  readonly ids?: string[][];
}

/** Reads the files that an input's cells name. */
export interface Fetcher {
  /** The size of each result. */
  readonly bytes: number;
  /** `file` is a path, or a file's contents. Throws CellError. */
  fetch(file: string | Uint8Array, column: number): Promise<Uint8Array>;
}

/** The results of a row's fetchers by input name, which are added to the row as its last cell. */
export type Fetched = Map<string, Uint8Array | CellError>;

export interface TokenNames {
  /** The text of each class or token, by its number. */
  readonly names: readonly string[];
  /** What goes between the tokens of a sequence. */
  readonly separator: string;
}

export interface InputType<Options, Encoding> {
  /** The options with any file that they name, in `dir`, read in. `createFitter` and `encodingFromOptions` get these. */
  loadReferencedFiles?(options: Options, data: { dir: string; encoding?: string }): Promise<Options>;
  createFitter(binding: Binding<Options>, context: FitterContext<Options, Encoding>): InputFitter<Encoding>;
  /** For an input whose cells of text may each hold several numbers: a way to take those out. */
  numeralsIn?(options: Options): NumberColumn["split"];
  /** An encoding that gives the same numbers as this one, and also accepts what later training rows may add. */
  widen?(options: Options, encoding: Encoding): Encoding;
  /** The encoding that follows from the job alone, without data. Throws UsageError if the job says too little. */
  encodingFromOptions(input: Input<Options>): Encoding;
  createStore(options: Options, encoding: Encoding): InputStore;
  /** Only an input whose cells are paths has a fetcher. */
  createFetcher?(options: Options, encoding: Encoding): Fetcher;
  createEncoder(binding: Binding<Options>, encoding: Encoding): Encoder;
  /** Fills `values` with rows that fit an encoding from `encodingFromOptions`, if that gives any. */
  randomize?(values: Values, encoding: Encoding, random: Random, input: Input<Options>, skew?: number): void;
  spec(options: Options, encoding: Encoding): InputSpec;
  tokenNames?(options: Options, encoding: Encoding): TokenNames;
}

/** The column of an input that reads just one. */
export function soleColumn({ name, columns }: Binding<unknown>): number {
  if (columns.length > 1) throw new UsageError(`inputs.${name}: expected one column, found ${columns.length}`);
  return columns[0];
}

export function refuseRandomText({ name }: Input<unknown>): never {
  throw new UsageError(`inputs.${name}: random data has no text; use \`type: ids\` with \`sequence: true\``);
}

/** Thrown by `encodingFromOptions` if the job lacks an option that only data could replace. */
export class MissingOptionError extends UsageError {
  constructor(
    input: string,
    readonly option: string,
  ) {
    super(`inputs.${input}: random data needs ${option}`);
  }
}
