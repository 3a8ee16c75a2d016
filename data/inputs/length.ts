// The length of a sequence: cut to `maxLength` if the job gives one, and otherwise refused past a limit.

import { z } from "zod";
import { CellError } from "../cells.js";
import { limits } from "../limits.js";
import { type Binding, type Input, randomNeeds, type Role, roleNames } from "./input.js";

export const maxLengthField = z
  .int()
  .positive()
  .max(limits.rowSize)
  .optional()
  .describe(`Keeps this many tokens from the start of each row. Without it, a row may have ${limits.sequenceLength}.`);

interface LengthOptions {
  sequence?: boolean;
  maxLength?: number;
}

export const maxLengthNeedsSequence = z.refine<LengthOptions>(
  ({ sequence, maxLength }) => sequence || maxLength === undefined,
  { path: ["maxLength"], message: "`maxLength` needs `sequence: true`" },
);

/** Every random sequence has the length `maxLength`. */
export function requireMaxLength({ name, options }: Input<LengthOptions>): void {
  if (options.sequence && !options.maxLength) throw randomNeeds(name, "a `maxLength`");
}

export interface Cutter {
  /** The tokens of a row that are kept. Throws CellError. */
  readonly cut: <Token>(tokens: readonly Token[]) => readonly Token[];
  readonly review: (role: Role) => string[];
}

export function cutter(binding: Binding<LengthOptions>): Cutter {
  const { maxLength } = binding.options;
  const [column] = binding.columns;
  let rows = 0;
  let cutRows = 0;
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
