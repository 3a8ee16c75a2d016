// The `dense` input: the same number of numbers in every row, or in every frame of a sequence.

import { z } from "zod";
import { product, type Random, range } from "../../compute/index.js";
import { UsageError } from "../../files/index.js";
import { applyTransform } from "../../gradientmachine/index.js";
import { type Cell, CellError, describe, mapItems, type Row, SparseCell } from "../cells/cell.js";
import { columnExcludesColumns, columnField, columnsField, savedColumnsSchema } from "../cells/columns.js";
import { decimalField, decimalsSchema } from "../cells/decimal-marks.js";
import { parseLiteral } from "../cells/literals.js";
import { missingField, missingNumbers } from "../cells/missing.js";
import { FixedStore, SequenceStore, type Values } from "../store.js";
import { checkDomain, createArrayFitter, createPairFitter, transformOf } from "./dense-fitter.js";
import { createImputer, fillField } from "./fill.js";
import { MissingOptionError, optionalField } from "./input.js";
import type { Binding, Encoder, InputFitter, InputType } from "./input.js";
import { type NumberReader, shapeSchema } from "./numbers.js";
import {
  createTruncator,
  listReader,
  keepField,
  keepNeedsSequence,
  maxLengthField,
  EMPTY_ADVICE,
  maxLengthNeedsSequence,
  requireMaxLength,
  separatorField,
  separatorNeedsSequence,
} from "./sequences.js";
import type { Truncator } from "./sequences.js";

const dtypeSchema = z.enum(["float32", "uint8"]);
const firstIndexSchema = z.literal([0, 1]);

export const denseSchema = z
  .strictObject({
    type: z.literal("dense").describe("A fixed number of numbers."),
    shape: shapeSchema
      .optional()
      .describe("The shape of one row or frame, such as [channels, height, width]. By default that of the data."),
    column: columnField,
    columns: columnsField,
    dtype: dtypeSchema
      .default("float32")
      .describe("How rows are held and sent to the device. uint8 takes whole numbers from 0 to 255."),
    divideBy: z.number().positive().default(1).describe("The device divides every number by this."),
    transform: z
      .enum(["log", "log1p", "quantile"])
      .optional()
      .describe(
        "Comes before `standardize`: ln x, ±ln(1 + abs(x)), or the share of the training values below x. A label's is undone.",
      ),
    standardize: z
      .boolean()
      .default(false)
      .describe("Gives each feature a mean of 0 and a deviation of 1 over the training data."),
    fill: fillField,
    missing: missingField,
    optional: optionalField,
    decimal: decimalField,
    sequence: z.boolean().optional().describe("Each row is a list of frames, of any length from 1."),
    maxLength: maxLengthField,
    keep: keepField,
    separator: separatorField,
    firstIndex: firstIndexSchema
      .optional()
      .describe("The LIBSVM index of the first feature. By default it is learned from the training data."),
  })
  .check(columnExcludesColumns)
  .refine(({ standardize, divideBy }) => !standardize || divideBy === 1, {
    path: ["divideBy"],
    message: "`standardize` already sets the scale; give it or `divideBy`, not both",
  })
  .refine(({ standardize, dtype }) => !standardize || dtype !== "uint8", {
    path: ["dtype"],
    message: "uint8 cannot hold the fractions that `standardize` makes",
  })
  .refine(({ transform, dtype, divideBy }) => !transform || (dtype !== "uint8" && divideBy === 1), {
    path: ["transform"],
    message: "`transform` excludes `divideBy` and uint8",
  })
  .refine(({ transform, fill }) => transform !== "log" || typeof fill !== "number" || fill > 0, {
    path: ["fill"],
    message: "expected a number above 0, since the logarithm is taken after it",
  })
  .refine(
    ({ optional, fill, sequence, dtype }) => !optional || (fill === undefined && !sequence && dtype !== "uint8"),
    {
      path: ["optional"],
      message: "`optional` excludes `fill`, `sequence` and uint8",
    },
  )
  .refine(({ fill = 0, dtype }) => dtype !== "uint8" || (fill !== "mean" && fill === (fill & 0xff)), {
    path: ["fill"],
    message: "expected a whole number from 0 to 255, which uint8 can hold",
  })
  .check(keepNeedsSequence, maxLengthNeedsSequence, separatorNeedsSequence);
export type DenseOptions = z.output<typeof denseSchema>;

export const denseEncodingSchema = z
  .strictObject({
    type: z.literal("dense"),
    shape: shapeSchema,
    /** The type of the encoded values in every file, which is uint8 also if the training file held bytes. */
    dtype: dtypeSchema,
    firstIndex: firstIndexSchema.optional(),
    /** For `fill: mean`, what stands in for each missing feature. */
    fill: z.array(z.number()).optional(),
    /** For `transform: quantile`, as `Transform` has them. */
    quantiles: z.array(z.array(z.number()).min(2)).optional(),
    extrapolates: z.boolean().optional(),
    /** These two are of the transformed values. */
    mean: z.array(z.number()).optional(),
    deviation: z.array(z.number().positive()).optional(),
    missing: z.array(z.string()),
    decimals: decimalsSchema,
    placement: savedColumnsSchema.optional(),
  })
  .refine(
    ({ shape, mean, deviation }) => mean?.length === deviation?.length && (!mean || mean.length === product(shape)),
    "expected a mean and a deviation for every feature, or for none",
  )
  .refine(({ shape, fill }) => !fill || fill.length === product(shape), "expected a fill for every feature")
  .refine(
    ({ shape, quantiles }) => !quantiles || quantiles.length === product(shape),
    "expected every feature's quantiles",
  );
export type DenseEncoding = z.output<typeof denseEncodingSchema>;

export const denseInput: InputType<DenseOptions, DenseEncoding> = {
  createFitter(binding, context) {
    const framesOf = binding.options.sequence && frameReader(binding, createTruncator(binding));
    let chosen: InputFitter<DenseEncoding> | undefined;
    function observe(row: Row): boolean {
      const hasPairs = row[binding.columns[0]] instanceof SparseCell;
      chosen ??= hasPairs ? createPairFitter(binding, context) : createArrayFitter(binding, context, row);
      return chosen.observe(row);
    }
    return {
      observe: framesOf ? (row) => !mapItems(framesOf(row), observe).includes(false) : observe,
      finish() {
        if (!chosen) throw new UsageError(`${binding.source}: every row is empty in input "${binding.name}"`);
        return chosen.finish();
      },
    };
  },
  numeralsIn: ({ sequence, separator }) =>
    sequence ? (text) => (parseLiteral(text) ? [] : text.split(separator ?? /\s+/)) : undefined,
  createEncoder,
  encodingFromOptions(input) {
    const { shape, dtype, missing } = input.options;
    if (!shape) throw new MissingOptionError(input.name, "a `shape`");
    if (input.options.transform === "quantile") throw new MissingOptionError(input.name, "no `transform: quantile`");
    requireMaxLength(input);
    return { type: "dense", shape, dtype, missing: missingNumbers(missing) };
  },
  createStore({ sequence, maxLength }, { shape, dtype }) {
    const ArrayType = dtype === "uint8" ? Uint8Array : Float32Array;
    const size = product(shape);
    return sequence ? new SequenceStore(maxLength, ArrayType, size) : new FixedStore<Values>(ArrayType, size);
  },
  randomize(values, { dtype }, random) {
    if (dtype === "uint8") randomBytes(values, random);
    else for (let index = 0; index < values.length; index++) values[index] = random.normal();
  },
  spec(options, encoding) {
    const { divideBy, sequence, optional } = options;
    const { shape, dtype, mean, deviation, placement } = encoding;
    const standardized = mean && deviation && { mean, deviation };
    const isNamed =
      placement?.columns.length === product(shape) && placement.columns.every((one) => typeof one === "string");
    const columns = isNamed ? placement.columns.map(String) : undefined;
    const transform = transformOf(options, encoding);
    return { type: "dense", shape, dtype, divideBy, standardized, transform, columns, sequence, optional };
  },
};

/** Draws four bytes at a time, since a batch of images has tens of millions. */
export function randomBytes(values: Values, random: Random): void {
  const words = new Uint32Array(values.buffer, values.byteOffset, Math.floor(values.length / 4));
  for (let index = 0; index < words.length; index++) words[index] = random.below(2 ** 32);
  for (let index = words.byteLength; index < values.length; index++) values[index] = random.below(256);
}

/** Cuts a row into a row for each frame, so that a frame is read just as a whole row is. */
function frameReader({ columns, options }: Binding<DenseOptions>, { truncate }: Truncator): (row: Row) => Row[] {
  // A comma may be a decimal mark.
  const itemsOf = listReader(options.separator, /[;|]|,\s/);
  return (row) => {
    const lists = columns.map((column) => itemsOf(row[column], column));
    const { length } = lists[0];
    if ((length === 0 && options.keep !== "last") || row[columns[0]] instanceof SparseCell) {
      throw new CellError(
        columns[0],
        "a list of one frame or more",
        describe(row[columns[0]]),
        length === 0 ? EMPTY_ADVICE : undefined,
      );
    }
    const odd = lists.findIndex((list) => list.length !== length);
    if (odd >= 0) {
      throw new CellError(columns[odd], `${length} numbers, as in the input's first column`, String(lists[odd].length));
    }
    return truncate(range(length)).map((step) => {
      const frame: Cell[] = [];
      columns.forEach((column, at) => (frame[column] = lists[at][step]));
      return frame;
    });
  };
}

function createEncoder(binding: Binding<DenseOptions>, encoding: DenseEncoding): Encoder {
  const { name, options, columns } = binding;
  const { shape, firstIndex } = encoding;
  const size = product(shape);
  const imputer = createImputer(binding, encoding);
  const read = scaling(imputer.read, options, encoding, columns);
  const lengths = createTruncator(binding);
  const report: Encoder["report"] = (role) => [
    ...(role === "train" && firstIndex !== undefined
      ? [`${name}: ${size} features, with the indices ${firstIndex} to ${firstIndex + size - 1}`]
      : []),
    ...imputer.report(role),
    ...lengths.report(role),
  ];
  const framesOf = options.sequence && frameReader(binding, lengths);
  const numbers = encoding.dtype === "uint8" ? new Uint8Array(size) : new Float32Array(size);
  return {
    encode(row, store) {
      if (!framesOf) {
        read(row, numbers);
        return store.push(numbers);
      }
      const frames = framesOf(row);
      const values = store.add(frames.length * size);
      mapItems(frames, (frame, step) => read(frame, values.subarray(step * size, (step + 1) * size)));
    },
    report,
  };
}

/** Transforms and standardizes the numbers that `read` gives. */
function scaling(
  read: NumberReader,
  options: DenseOptions,
  encoding: DenseEncoding,
  columns: readonly number[],
): NumberReader {
  const { mean, deviation, shape } = encoding;
  const transform = transformOf(options, encoding);
  if (!mean && !transform) return read;
  // Centring comes before rounding to float32, which would lose the differences between large numbers such as times.
  const numbers = new Float64Array(product(shape));
  return (row, output) => {
    read(row, numbers);
    if (Number.isNaN(numbers[0])) return void output.fill(NaN);
    if (transform) checkDomain(transform, numbers, columns);
    for (let feature = 0; feature < numbers.length; feature++) {
      const own = transform ? applyTransform(transform, feature, numbers[feature]) : numbers[feature];
      const value = Math.fround(mean ? (own - mean[feature]) / deviation![feature] : own);
      if (!Number.isFinite(value)) {
        const expected = "a number that float32 can hold once standardized";
        throw new CellError(columns.at(feature) ?? columns[0], expected, String(numbers[feature]));
      }
      output[feature] = value;
    }
  };
}
