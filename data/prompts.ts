// The text of a model that generates: how prompts are read, and how what follows them is written.

import { UsageError } from "../files/index.js";
import { CellError, ExcerptCell } from "./cells/cell.js";
import { findViolations } from "./constraints.js";
import { createStores } from "./encode.js";
import {
  columnsOf,
  type Encoding,
  type InputEncoding,
  type InputOptions,
  tokenNamesOf,
  typeOf,
} from "./inputs/index.js";
import { bindInput, type RowSelection } from "./read.js";
import type { DataSpec } from "./spec.js";
import { finishRows, type Rows, type Sequences } from "./store.js";
import { type Detokenizer, tokenizerOf } from "./tokenizer/tokenizer.js";
import { hasPromptAndCompletion } from "./inputs/subwords.js";

export interface PromptFormat {
  /** The generated input, changed to read prompts, which are never truncated. */
  readonly options: InputOptions;
  readonly encoding: InputEncoding;
  /** The ids of a row that was read so. */
  idsOf(prompts: Sequences, row: number): Sequences["values"];
  /** For the ids that are generated after those of `prompt`. */
  createDetokenizer(prompt: Iterable<number>): Detokenizer;
}

/** `dropped` is the number of tokens at the end of each row that are no part of its prompt. */
const rowReader =
  (dropped: number): PromptFormat["idsOf"] =>
  ({ values, starts }, row) =>
    values.subarray(starts[row], starts[row + 1] - dropped);

/** For the input `name`, whose next token a model predicts. */
export function promptFormatOf(name: string, options: InputOptions, encoding: InputEncoding): PromptFormat {
  if (options.type === "subwords" && encoding.type === "subwords") {
    const { placement } = encoding;
    // A completion was tokenized alone. Any other text goes on from its prompt, and so may begin with a space.
    const isAnswer = hasPromptAndCompletion(options);
    return {
      options: { type: "subwords", column: columnsOf(name, options)[0], trim: options.trim },
      encoding: { ...encoding, placement: placement && { ...placement, columns: placement.columns.slice(0, 1) } },
      idsOf: rowReader(0),
      createDetokenizer(prompt) {
        const detokenizer = tokenizerOf(encoding.files).createDetokenizer();
        if (isAnswer) return detokenizer;
        for (const id of prompt) detokenizer.push(id);
        detokenizer.finish();
        return detokenizer;
      },
    };
  }
  // An end token is appended and dropped again, so that an empty prompt is not an unknown word.
  const isText = options.type === "text";
  const { names = [], separator = " " } = tokenNamesOf(options, encoding) ?? {};
  return {
    options: { ...options, maxLength: undefined, ...(isText && { end: true }) } as InputOptions,
    encoding,
    idsOf: rowReader(Number(isText)),
    createDetokenizer() {
      let count = 0;
      return { push: (id) => (count++ > 0 ? separator : "") + (names[id] ?? id), finish: () => "" };
    },
  };
}

/** A row of the one selected input for each prompt, which is kept as its only column. Spaces at its ends count. */
export function encodePrompts(
  spec: DataSpec,
  encoding: Encoding,
  prompts: readonly string[],
  { inputs: [input], constraints = [] }: RowSelection,
): Rows & { kept: string[][]; unknown: string[][] } {
  const refuse = (row: number, { message }: CellError): UsageError => new UsageError(`prompt ${row + 1}: ${message}`);
  const binding = bindInput({ name: input, options: spec.inputs[input] }, { source: "prompt", width: 1 }, [0]);
  const encoder = typeOf(binding.options).createEncoder(binding, encoding[input]);
  const stores = createStores(spec, encoding, [input]);
  stores[input].reserve(prompts.length);
  const unknown: string[][] = [];
  for (const [row, prompt] of prompts.entries()) {
    try {
      unknown.push(encoder.encode([new ExcerptCell(prompt)], stores[input]) === true ? [input] : []);
    } catch (error) {
      throw error instanceof CellError ? refuse(row, error) : error;
    }
  }
  const rows = finishRows(stores, prompts.length);
  const [violation] = findViolations(rows, constraints);
  if (violation) throw refuse(violation.row, new CellError(0, violation.expected, violation.found));
  return { ...rows, kept: prompts.map((prompt) => [prompt]), unknown };
}
