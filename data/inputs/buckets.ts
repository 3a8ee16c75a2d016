// The `buckets` input: numbers as ids, by the quantiles of the training data that they lie between.

import { z } from "zod";
import { range } from "../../compute/index.js";
import { countBelow } from "../../gradientmachine/index.js";
import type { Row } from "../cells/cell.js";
import { columnExcludesColumns, columnField, columnsField, savedColumnsSchema } from "../cells/columns.js";
import { decimalField, decimalsSchema } from "../cells/decimal-marks.js";
import { missingField, missingNumbers, missingNumberTest } from "../cells/missing.js";
import { FixedStore } from "../store.js";
import { type Binding, type InputType, MissingOptionError, prefitted } from "./input.js";
import { numberChecker } from "./numbers.js";
import { QuantileSample } from "./quantiles.js";

export const bucketsSchema = z
  .strictObject({
    type: z
      .literal("buckets")
      .describe("Numbers, each as the id of a range that holds a like share of the training rows."),
    column: columnField,
    columns: columnsField,
    count: z.int().min(2).max(1024).default(32).describe("The most buckets for a column."),
    missing: missingField,
    decimal: decimalField,
  })
  .check(columnExcludesColumns);
type Options = z.output<typeof bucketsSchema>;

export const bucketsEncodingSchema = z.strictObject({
  type: z.literal("buckets"),
  /** By column: the largest value of each bucket but the last. Column c's buckets have ids from c · (count + 1). */
  edges: z.array(z.array(z.number())).min(1),
  /** By column, the bucket of a missing number: one of its own or, if training had none, the median's. */
  missingBuckets: z.array(z.int().min(0)),
  missing: z.array(z.string()),
  decimals: decimalsSchema,
  placement: savedColumnsSchema.optional(),
});
type Encoding = z.output<typeof bucketsEncodingSchema>;

/** Returns a function that gives a row's numbers, with NaN for a missing one. */
function createReader({ columns, marks }: Binding<Options>, missing: readonly string[]): (row: Row) => number[] {
  const isMissing = missingNumberTest(missing);
  const check = numberChecker("float32", marks);
  return (row) =>
    columns.map((column) => (isMissing(row[column], marks[column].decimal) ? NaN : check(row[column], column)));
}

export const bucketsInput: InputType<Options, Encoding> = {
  createFitter(binding, { pretrained }) {
    if (pretrained) return prefitted(pretrained.encoding);
    const { name, options, columns } = binding;
    const missing = missingNumbers(options.missing);
    const read = createReader(binding, missing);
    const sample = new QuantileSample(name, columns.length);
    const hasMissing = columns.map(() => false);
    return {
      observe(row) {
        for (const [i, value] of read(row).entries()) {
          if (Number.isNaN(value)) hasMissing[i] = true;
          else sample.add(i, value);
        }
        return true;
      },
      finish() {
        const edges = range(columns.length).map((i) => {
          const quantiles = sample.quantilesOf(i, options.count);
          const inner = quantiles.slice(1, -1).filter((edge) => edge < quantiles.at(-1)!);
          // If the largest value fills whole buckets, the values below it still get one of their own.
          const next = inner.length < options.count - 1 ? sample.values[i].filter((x) => x < quantiles.at(-1)!) : [];
          return [...new Set(next.length > 0 ? [...inner, next.reduce((a, b) => Math.max(a, b))] : inner)].sort(
            (a, b) => a - b,
          );
        });
        const missingBuckets = edges.map((own, i) =>
          hasMissing[i] ? options.count : countBelow(own, sample.quantilesOf(i, 2)[1]),
        );
        return { type: "buckets", edges, missingBuckets, missing };
      },
    };
  },
  createEncoder(binding, { edges, missingBuckets, missing }) {
    const read = createReader(binding, missing);
    const { count } = binding.options;
    return {
      encode(row, store) {
        const values = read(row);
        store.push(
          values.map((x, i) => i * (count + 1) + (Number.isNaN(x) ? missingBuckets[i] : countBelow(edges[i], x))),
        );
        return values.some((x, i) => Number.isNaN(x) && missingBuckets[i] !== count);
      },
      report: () => [],
    };
  },
  encodingFromOptions({ name }) {
    throw new MissingOptionError(name, "`type: ids` in place of buckets");
  },
  createStore: (_options, { edges }) => new FixedStore(Uint32Array, edges.length),
  spec: ({ count }, { edges }) => ({ type: "ids", below: edges.length * (count + 1), count: edges.length }),
};
