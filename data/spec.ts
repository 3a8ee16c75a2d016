// The part of a job that says how to read data.

import type { DataOptions, FileOptions } from "./formats/index.js";
import type { InputEncoding, InputOptions } from "./inputs/index.js";
import type { PretrainedInput } from "./inputs/input.js";

export interface DataSpec {
  data: DataOptions;
  inputs: Record<string, InputOptions>;
}

/** How the model uses its inputs, as far as that shapes their encodings. */
export interface InputUses {
  /** The inputs that costs predict. */
  readonly labels: readonly string[];
  /** The inputs that each hash table reads. */
  readonly tables: readonly (readonly string[])[];
  /** The inputs whose cut tokens are kept: in validation and test rows, and in training rows. */
  readonly histories?: { readonly scored: readonly string[]; readonly train: readonly string[] };
  /** The inputs of the model whose weights the job starts from, by the job's names. */
  readonly pretrained?: Readonly<Record<string, PretrainedInput<InputOptions, InputEncoding>>>;
}

export interface FileSpec extends DataSpec {
  readonly data: FileOptions;
}
