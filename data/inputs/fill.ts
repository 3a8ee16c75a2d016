// Missing numbers in a dense input: refused, or filled in as the job says.

import { z } from "zod";
import { plural } from "../../util/index.js";
import { CellError, describe } from "../cells/cell.js";
import { missingNumberTest } from "../cells/missing.js";
import type { DenseOptions } from "./dense.js";
import { type Binding, type Encoder, roleNames } from "./input.js";
import { type NumberCheck, numberChecker, type NumberLayout, numberReader, type NumberReader } from "./numbers.js";

const FLOAT32_MAX = 3.4e38;

export const fillField = z
  .union([z.number().min(-FLOAT32_MAX).max(FLOAT32_MAX), z.literal("mean")])
  .optional()
  .describe("What a missing number becomes: this number, or its feature's mean in the training data.");

/** Until the features' means are known, `fill` is absent, and `fill: mean` leaves NaN. */
type FillLayout = NumberLayout & { dtype: "float32" | "uint8"; fill?: readonly number[]; missing: readonly string[] };

/** Reads the numbers of a row, and counts those that it fills in. An optional label that lacks any is all NaN. */
export function createImputer(
  binding: Binding<DenseOptions>,
  layout: FillLayout,
): Pick<Encoder, "report"> & { read: NumberReader } {
  const { name, options, columns, marks } = binding;
  const check = numberChecker(layout.dtype, marks);
  if (options.fill === undefined && options.missing === undefined && !options.optional)
    return { read: numberReader(columns, check, layout), report: () => [] };

  const isMissing = missingNumberTest(layout.missing);
  const fillValue = options.fill === "mean" || options.optional ? NaN : options.fill;
  let filled = 0;
  const checkOrFill: NumberCheck = (cell, column) => {
    if (!isMissing(cell, marks[column].decimal)) return check(cell, column);
    if (fillValue === undefined)
      throw new CellError(column, "a number", describe(cell), "to accept missing numbers, give the input a `fill`");
    filled++;
    return fillValue;
  };
  const read = numberReader(columns, checkOrFill, layout);
  return {
    read(row, output) {
      const before = filled;
      if (fillValue !== undefined && columns.length === 1 && isMissing(row[columns[0]], marks[columns[0]].decimal))
        filled += output.fill(fillValue).length;
      else read(row, output);
      if (filled === before) return;
      if (options.optional) output.fill(NaN);
      layout.fill?.forEach((mean, feature) => {
        if (Number.isNaN(output[feature])) output[feature] = mean;
      });
    },
    report(role) {
      const value =
        options.fill !== "mean"
          ? options.fill
          : options.transform
            ? "the number whose transform is the training mean"
            : "the training mean";
      return filled > 0 && !options.optional
        ? [`${name} in the ${roleNames[role]}: filled ${plural(filled, "missing number")} with ${value}`]
        : [];
    },
  };
}
