// The length of a sequence: cut to `maxLength` if the job gives one, and otherwise refused past a limit.

import { z } from "zod";
import { CellError } from "../cells.js";
import { limits } from "../limits.js";
import { roleNames, soleColumn, type Binding, type Role } from "./input.js";

export const maxLengthField = z
  .int()
  .positive()
  .max(limits.rowSize)
  .optional()
  .describe(`Keeps this many tokens from the start of each row. Without it, a row may have ${limits.sequenceLength}.`);

export interface Cutter {
  /** The tokens of a row that are kept. Throws CellError. */
  readonly cut: <Token>(tokens: Token[]) => Token[];
  readonly review: (role: Role) => string[];
}

export function cutter(binding: Binding<{ maxLength?: number }>): Cutter {
  const { maxLength } = binding.options;
  const column = soleColumn(binding);
  let [rows, cutRows] = [0, 0];
  return {
    cut(tokens) {
      rows++;
      if (tokens.length <= (maxLength ?? limits.sequenceLength)) return tokens;
      if (maxLength === undefined) {
        const advice = "set `maxLength` to keep the start of each row, or to allow more";
        throw new CellError(column, `at most ${limits.sequenceLength} tokens`, String(tokens.length), advice);
      }
      cutRows++;
      return tokens.slice(0, maxLength);
    },
    review: (role) =>
      cutRows > 0
        ? [`${binding.name} in the ${roleNames[role]}: cut ${cutRows} of ${rows} rows to maxLength, ${maxLength}`]
        : [],
  };
}
