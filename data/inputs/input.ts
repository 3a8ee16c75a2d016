// What an input type is: a way to learn an encoding from training rows, and to turn cells into numbers by it.

import type { Random } from "../../compute/index.js";
import { UsageError } from "../../files/index.js";
import type { InputSpec } from "../../gradientmachine/index.js";
import type { Row } from "../cells.js";
import type { Column } from "../columns.js";
import type { NumberColumn } from "../decimal-marks.js";
import type { DataOptions } from "../formats/index.js";
import type { Store, Values } from "../store.js";

export const roleNames = {
  train: "training data",
  part: "training files of this trainer",
  validation: "validation data",
  test: "test data",
};
export type Role = keyof typeof roleNames;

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
  /** For an input that reads numbers: by position, its columns, whose marks are settled as the rows arrive. */
  marks: readonly Pick<NumberColumn, "decimal">[];
  /** Set where rows never end, so that an encoder must keep nothing of them. */
  isEndless?: boolean;
}

/** An input as an earlier model had it, whose weights the job starts from. */
export interface EarlierInput<Options, Encoding> {
  readonly options: Options;
  readonly encoding: Encoding;
}

/** What an input learns from besides the training rows. */
export interface LearningContext<Options, Encoding> {
  readonly format: DataOptions["format"];
  /** The input's columns, by name where the file has names. */
  readonly columns: readonly Column[];
  /** Whether a cost predicts the input. */
  readonly isLabel: boolean;
  readonly earlier?: EarlierInput<Options, Encoding>;
}

export interface Learner<Encoding> {
  /** Takes in a training row, and says whether later rows still matter. Throws CellError. */
  observe(row: Row): boolean;
  /** Whether the encoding so far, once widened, is likely to serve for all later rows. */
  mayGuess?(): boolean;
  finish(): Encoding;
  /** The encodings to try, in order, if the model does not fit the one that `finish` gives. */
  alternatives?(): Encoding[];
}

/** A learner that needs no rows. */
export const knowing = <Encoding>(encoding: Encoding): Learner<Encoding> => ({
  observe: () => false,
  finish: () => encoding,
});

export interface Encoder {
  /** Adds `row` to `store`. Returns true if it holds a value that the encoding does not know. Throws CellError. */
  encode(row: Row, store: Store): boolean | void;
  /** Once a file is encoded: lines for the user about it. Throws UsageError if the file cannot serve its role. */
  review(role: Role): string[];
  /** Lines for the user on what it has left out of the files, which are `where`. */
  omissions?(where: string): string[];
  /** For keys: by column, the distinct ids so far that their keys do not spell. */
  readonly ids?: string[][];
}

/** Reads the files that an input's cells name. */
export interface Fetcher {
  /** The size of what it makes of each. */
  readonly bytes: number;
  /** `file` is a path, or a file's contents. Throws CellError. */
  fetch(file: string | Uint8Array, column: number): Promise<Uint8Array>;
}

export interface Spelling {
  /** The text of each class or token, by its number. */
  readonly names: readonly string[];
  /** What goes between the tokens of a sequence. */
  readonly separator: string;
}

export interface InputType<Options, Encoding> {
  /** The options with any file that they name, in `dir`, read in. `learner` and `assume` get these. */
  complete?(options: Options, data: { dir: string; encoding?: string }): Promise<Options>;
  learner(binding: Binding<Options>, context: LearningContext<Options, Encoding>): Learner<Encoding>;
  /** For an input whose cells of text may each hold several numbers: a way to take those out. */
  numeralsIn?(options: Options): NumberColumn["split"];
  /** An encoding that gives the same numbers as this one, and has room for what later training rows may add. */
  widen?(options: Options, encoding: Encoding): Encoding;
  /** The encoding that follows from the job alone, for random data. Throws UsageError if the job says too little. */
  assume(input: Input<Options>): Encoding;
  /** An empty store for rows of the encoding. */
  store(options: Options, encoding: Encoding): Store;
  /** For an input whose cells are paths. Its encoder takes the result from `fetchedIn`. */
  fetcher?(options: Options, encoding: Encoding): Fetcher;
  encoder(binding: Binding<Options>, encoding: Encoding): Encoder;
  /** Fills `values` with rows that fit the encoding. */
  randomize(values: Values, encoding: Encoding, random: Random, input: Input<Options>): void;
  spec(options: Options, encoding: Encoding): InputSpec;
  spelling?(options: Options, encoding: Encoding): Spelling;
}

/** The column of an input that reads just one. */
export function soleColumn({ name, columns }: Binding<unknown>): number {
  if (columns.length > 1) throw new UsageError(`inputs.${name}: expected one column, found ${columns.length}`);
  return columns[0];
}

/** For `assume`, where the job lacks `what` only data could otherwise tell. */
export const randomNeeds = (name: string, what: string): UsageError =>
  new UsageError(`inputs.${name}: random data needs ${what}`);
