// The `dense` input: the same number of numbers in every row.

import { z } from "zod";
import { UsageError } from "../../errors.js";
import { ArrayCell, CellError, SparseCell, type Row } from "../cells.js";
import { columnField, columnsField, placementSchema } from "../columns.js";
import { limits } from "../limits.js";
import { FixedStore } from "../store.js";
import type { Binding, Encoder, InputType, Learner } from "./input.js";
import { Moments } from "./moments.js";
import { learnShape, numberChecker, numberReader, shapeSchema, sizeOf } from "./numbers.js";

const dtypeSchema = z.enum(["float32", "uint8"]);
const firstIndexSchema = z.literal([0, 1]);

export const denseSchema = z
  .strictObject({
    type: z.literal("dense").describe("A fixed number of numbers."),
    shape: shapeSchema
      .optional()
      .describe("The shape of one row, such as [channels, height, width]. By default that of the data."),
    column: columnField,
    columns: columnsField,
    dtype: dtypeSchema
      .default("float32")
      .describe("How rows are held and sent to the device. uint8 takes whole numbers from 0 to 255."),
    divideBy: z.number().positive().default(1).describe("The device divides every number by this."),
    standardize: z
      .boolean()
      .default(false)
      .describe("Gives each feature a mean of 0 and a deviation of 1 over the training data."),
    firstIndex: firstIndexSchema
      .optional()
      .describe("The LIBSVM index of the first feature. By default it is learned from the training data."),
  })
  .refine(({ column, columns }) => column === undefined || columns === undefined, {
    path: ["columns"],
    message: "give `column` or `columns`, not both",
  })
  .refine(({ standardize, divideBy }) => !standardize || divideBy === 1, {
    path: ["divideBy"],
    message: "`standardize` already sets the scale; give it or `divideBy`, not both",
  })
  .refine(({ standardize, dtype }) => !standardize || dtype !== "uint8", {
    path: ["dtype"],
    message: "uint8 cannot hold the fractions that `standardize` makes",
  });
type Options = z.output<typeof denseSchema>;

export const denseEncodingSchema = z
  .strictObject({
    type: z.literal("dense"),
    shape: shapeSchema,
    /** The type of the encoded values in every file, which is uint8 also if the training file held bytes. */
    dtype: dtypeSchema,
    firstIndex: firstIndexSchema.optional(),
    mean: z.array(z.number()).optional(),
    deviation: z.array(z.number().positive()).optional(),
    placement: placementSchema.optional(),
  })
  .refine(
    ({ shape, mean, deviation }) => mean?.length === deviation?.length && (!mean || mean.length === sizeOf(shape)),
    "expected a mean and a deviation for every feature, or for none",
  );
type Encoding = z.output<typeof denseEncodingSchema>;

export const denseInput: InputType<Options, Encoding> = {
  learner(binding) {
    let chosen: Learner<Encoding>;
    return {
      observe(row) {
        chosen ??= row[binding.columns[0]] instanceof SparseCell ? pairLearner(binding) : arrayLearner(binding, row);
        return chosen.observe(row);
      },
      finish: () => chosen.finish(),
    };
  },
  encoder,
  assume({ name, options: { shape, dtype } }) {
    if (!shape) throw new UsageError(`inputs.${name}: random data needs a \`shape\``);
    return { type: "dense", shape, dtype };
  },
  store: (_options, { shape, dtype }) =>
    new FixedStore<Uint8Array | Float32Array>(dtype === "uint8" ? Uint8Array : Float32Array, sizeOf(shape)),
  randomize(values, { dtype }, random) {
    if (dtype === "float32") {
      for (let index = 0; index < values.length; index++) values[index] = random.normal();
      return;
    }
    // Four bytes a draw: a batch of images has tens of millions.
    const words = new Uint32Array(values.buffer, values.byteOffset, Math.floor(values.length / 4));
    for (let index = 0; index < words.length; index++) words[index] = random.below(2 ** 32);
    for (let index = words.byteLength; index < values.length; index++) values[index] = random.below(256);
  },
};

/** Learns from columns, lists or arrays, whose first row shows the shape. */
function arrayLearner({ name, options, columns, decimal }: Binding<Options>, first: Row): Learner<Encoding> {
  const cell = first[columns[0]];
  const shape = learnShape(name, options.shape, columns, first);
  const size = sizeOf(shape);
  if (!options.standardize) {
    const holdsBytes = columns.length === 1 && cell instanceof ArrayCell && cell.values instanceof Uint8Array;
    const dtype = holdsBytes ? "uint8" : options.dtype;
    return { observe: () => false, finish: () => ({ type: "dense", shape, dtype }) };
  }

  const read = numberReader(columns, numberChecker("float32", decimal), { shape });
  const numbers = new Float64Array(size);
  const moments = new Moments();
  let rows = 0;
  return {
    observe(row) {
      read(row, numbers);
      for (let index = 0; index < size; index++) moments.add(index, numbers[index]);
      rows++;
      return true;
    },
    finish: () => ({ type: "dense", shape, dtype: "float32", ...moments.summarize(rows, 0, size) }),
  };
}

/** Learns from index:value pairs, where only the whole file shows the range of indices. */
function pairLearner({ name, options, source, columns }: Binding<Options>): Learner<Encoding> {
  const [column] = columns;
  const { dtype, standardize } = options;
  const check = numberChecker(dtype, ".");
  const moments = new Moments();
  let [rows, lowest, highest] = [0, Infinity, -1];
  return {
    observe(row) {
      const { indices, values } = row[column] as SparseCell;
      for (let entry = 0; entry < indices.length; entry++) {
        const index = indices[entry];
        if (index >= limits.rowSize) throw new CellError(column, `an index below ${limits.rowSize}`, String(index));
        lowest = Math.min(lowest, index);
        highest = Math.max(highest, index);
        if (standardize) moments.add(index, check(values[entry], column));
      }
      rows++;
      return true;
    },
    finish() {
      if (highest < 0) throw new UsageError(`${source}: no row has an index:value pair for input "${name}"`);
      // Index i is position i whenever the job's shape has room for that.
      const fitsAsWritten = options.shape !== undefined && highest < sizeOf(options.shape);
      const firstIndex = options.firstIndex ?? (lowest === 0 || fitsAsWritten ? 0 : 1);
      const shape = options.shape ?? [Math.max(1, highest + 1 - firstIndex)];
      const statistics = standardize ? moments.summarize(rows, firstIndex, sizeOf(shape)) : {};
      return { type: "dense", shape, dtype, firstIndex, ...statistics };
    },
  };
}

function encoder({ name, columns, decimal }: Binding<Options>, encoding: Encoding): Encoder {
  const { shape, firstIndex, mean, deviation } = encoding;
  const size = sizeOf(shape);
  const read = numberReader(columns, numberChecker(encoding.dtype, decimal), encoding);
  const review: Encoder["review"] = (role) =>
    role === "train" && firstIndex !== undefined
      ? [`${name}: ${size} features, with the indices ${firstIndex} to ${firstIndex + size - 1}`]
      : [];
  if (!mean || !deviation) return { encode: (row, store) => read(row, store.add()), review };

  // Centring comes before rounding to float32, which would lose the differences between large numbers such as times.
  const numbers = new Float64Array(size);
  return {
    encode(row, store) {
      read(row, numbers.fill(0));
      const values = store.add();
      for (let feature = 0; feature < size; feature++) {
        const value = Math.fround((numbers[feature] - mean[feature]) / deviation[feature]);
        if (!Number.isFinite(value)) {
          const expected = "a number that float32 can hold once standardized";
          throw new CellError(columns.at(feature) ?? columns[0], expected, String(numbers[feature]));
        }
        values[feature] = value;
      }
    },
    review,
  };
}
