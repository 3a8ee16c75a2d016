// Encodes texts that come from the command line rather than from a file.

import { UsageError } from "../files/index.js";
import { CellError, ExcerptCell } from "./cells/cell.js";
import { findViolations } from "./constraints.js";
import { createStores } from "./encode.js";
import { type Encoding, typeOf } from "./inputs/index.js";
import { bindInput, type RowSelection } from "./read.js";
import type { DataSpec } from "./spec.js";
import { finishRows, type Rows } from "./store.js";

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
