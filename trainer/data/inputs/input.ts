// What an input type is: a way to learn an encoding from training rows, and to turn cells into numbers by it.

import type { Random } from "../../../compute/index.js";
import type { Row } from "../cells.js";
import type { DecimalMark } from "../numerals.js";

export type Values = Float32Array | Uint8Array | Uint32Array;

/** An input of the job, and where its cells are in one file. */
export interface Binding<Options> {
  name: string;
  options: Options;
  /** The file's path, for messages. */
  source: string;
  columns: readonly number[];
  decimal: DecimalMark;
}

export interface Learner<Encoding> {
  /** Takes in a training row, and says whether later rows still matter. Throws CellError. */
  observe(row: Row): boolean;
  finish(): Encoding;
}

export interface Encoder {
  /** Writes `row` as row number `index` of `values`. Throws CellError. */
  encode(row: Row, values: Values, index: number): void;
  /** Once a file is encoded: lines for the user about it. Throws UsageError if the file cannot serve its role. */
  review(role: "train" | "test"): string[];
}

export interface Storage {
  ArrayType: { new (length: number): Values; readonly BYTES_PER_ELEMENT: number };
  /** Values in a row. */
  size: number;
}

export interface InputType<Options, Encoding> {
  learner(binding: Binding<Options>): Learner<Encoding>;
  /** The encoding that follows from the job alone, for random data. Throws UsageError if the job says too little. */
  assume(name: string, options: Options): Encoding;
  storage(encoding: Encoding): Storage;
  encoder(binding: Binding<Options>, encoding: Encoding): Encoder;
  /** Fills `values` with rows that fit the encoding. */
  randomize(values: Values, encoding: Encoding, random: Random): void;
}
