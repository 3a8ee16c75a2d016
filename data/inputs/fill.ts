// Missing numbers in a dense input: refused, or filled in as the job says.

import { z } from "zod";
import { CellError, describe } from "../cells.js";
import { missingNumberTest, type MissingOption } from "../missing.js";
import { type Binding, type Role, roleNames } from "./input.js";
import { type NumberCheck, numberChecker, type NumberLayout, numberReader, type NumberReader } from "./numbers.js";

const FLOAT32_MAX = 3.4e38;

export const fillField = z
  .union([z.number().min(-FLOAT32_MAX).max(FLOAT32_MAX), z.literal("mean")])
  .optional()
  .describe("What a missing number becomes: this number, or its feature's mean in the training data.");

interface Options {
  fill?: number | "mean";
  missing?: MissingOption;
}

interface Layout extends NumberLayout {
  dtype: "float32" | "uint8";
  /** The features' means. Until they are known, `fill: mean` leaves NaN. */
  fill?: readonly number[];
  missing: readonly string[];
}

/** Reads the numbers of a row, and counts those that it fills in. */
export class Filler {
  readonly read: NumberReader;
  readonly #binding: Binding<Options>;
  #filled = 0;

  constructor(binding: Binding<Options>, layout: Layout) {
    const { columns, marks } = binding;
    const { fill, missing: listed } = binding.options;
    const check = numberChecker(layout.dtype, marks);
    const isMissing = missingNumberTest(layout.missing);
    this.#binding = binding;
    if (fill === undefined && listed === undefined) {
      this.read = numberReader(columns, check, layout);
      return;
    }

    const standIn = fill === "mean" ? NaN : fill;
    const checkOrFill: NumberCheck = (cell, column) => {
      if (!isMissing(cell, marks[column].decimal)) return check(cell, column);
      if (standIn === undefined)
        throw new CellError(column, "a number", describe(cell), "to accept missing numbers, give the input a `fill`");
      this.#filled++;
      return standIn;
    };
    const read = numberReader(columns, checkOrFill, layout);
    this.read = (row, output) => {
      const before = this.#filled;
      const isAllMissing =
        standIn !== undefined && columns.length === 1 && isMissing(row[columns[0]], marks[columns[0]].decimal);
      if (isAllMissing) this.#filled += output.fill(standIn).length;
      else read(row, output);
      if (this.#filled === before) return;
      layout.fill?.forEach((mean, feature) => {
        if (Number.isNaN(output[feature])) output[feature] = mean;
      });
    };
  }

  review(role: Role): string[] {
    if (this.#filled === 0) return [];
    const { name, options } = this.#binding;
    const numbers = this.#filled === 1 ? "1 missing number" : `${this.#filled} missing numbers`;
    const standIn = options.fill === "mean" ? "the training mean" : options.fill;
    return [`${name} in the ${roleNames[role]}: filled ${numbers} with ${standIn}`];
  }
}
