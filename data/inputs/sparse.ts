// The `sparse` input: a vector of many features, of which a row holds only those that it has.

import { resolve } from "node:path";
import { z } from "zod";
import { refuseUrl, UsageError } from "../../files/index.js";
import { asFloats, plural } from "../../util/index.js";
import { CellError, describe } from "../cells/cell.js";
import { columnExcludesColumns, columnField, columnsField, savedColumnsSchema } from "../cells/columns.js";
import { decimalField, decimalsSchema } from "../cells/decimal-marks.js";
import { missingField, missingNumbers, missingNumberTest } from "../cells/missing.js";
import { TextCounts } from "../cells/text-counts.js";
import { limits } from "../limits.js";
import { SparseStore } from "../store.js";
import { cellReader, columnReader, type Features, isEncoded, isIndex } from "./entries.js";
import { readFeatureNames } from "./feature-names.js";
import { MissingOptionError, prefitted, roleNames, soleColumn } from "./input.js";
import type { Binding, Encoder, Input, InputFitter, InputType } from "./input.js";

/** The entries in a row of random data, if there are so many features. */
const RANDOM_ENTRIES = 32;

const sizeSchema = z.int().positive().max(limits.features);
const indexFromSchema = z.literal([0, 1]);
const nameListSchema = z
  .array(z.string().min(1))
  .min(1)
  .max(limits.featureNames)
  .refine((names) => new Set(names).size === names.length, "expected each name only once");

export const sparseSchema = z
  .strictObject({
    type: z.literal("sparse").describe("A vector of many features, of which each row has few."),
    size: sizeSchema.optional().describe("The number of features. By default, enough for the training data."),
    column: columnField,
    columns: columnsField,
    indexFrom: indexFromSchema.default(0).describe("The index that the files give to the first feature."),
    names: z
      .union([nameListSchema, z.string().min(1), z.literal(true)])
      .optional()
      .describe(
        "The features' names: a list, or a file in data.dir with one on each line or XGBoost's feature map. " +
          "With true, the keys of objects are learned as names even if they are numbers.",
      ),
    missing: missingField,
    decimal: decimalField,
  })
  .check(columnExcludesColumns)
  .refine(({ columns, indexFrom }) => columns === undefined || indexFrom === 0, {
    path: ["indexFrom"],
    message: "`columns` have no indices",
  })
  .refine(({ names, size }) => names !== true || size === undefined, {
    path: ["size"],
    message: "names that are learned set the size; give `size` or `names: true`, not both",
  });
type Options = z.output<typeof sparseSchema>;

export const sparseEncodingSchema = z
  .strictObject({
    type: z.literal("sparse"),
    size: sizeSchema,
    indexFrom: indexFromSchema,
    names: z.array(z.string()).optional(),
    missing: z.array(z.string()),
    decimals: decimalsSchema,
    placement: savedColumnsSchema.optional(),
  })
  .refine(({ size, names }) => !names || names.length === size, "expected a name for every feature, or for none");
type Encoding = z.output<typeof sparseEncodingSchema>;

export const sparseInput: InputType<Options, Encoding> = {
  async loadReferencedFiles(options, { dir, encoding }) {
    const { names } = options;
    if (typeof names !== "string") return options;
    refuseUrl(names);
    return { ...options, names: await readFeatureNames(resolve(dir, names), encoding) };
  },
  createFitter(binding, { pretrained }) {
    const known = binding.options.columns === undefined ? fromOptions(binding) : fromColumns(binding);
    return known ? prefitted(known) : createFitter(binding, pretrained?.encoding);
  },
  numeralsIn: ({ columns }) => (columns === undefined ? (text) => text.match(/(?<=\d:)\S+/g) ?? [] : undefined),
  widen: (options, encoding) =>
    isGiven(options) || options.columns !== undefined || encoding.names
      ? encoding
      : { ...encoding, size: limits.features },
  createEncoder,
  encodingFromOptions(input) {
    const given = fromOptions(input);
    if (!given) throw new MissingOptionError(input.name, "a `size`");
    return given;
  },
  createStore: (_options, { size }) => new SparseStore(Math.min(size, RANDOM_ENTRIES)),
  randomize(words, { size }, random) {
    // A row has one feature from each of as many even runs as it has entries.
    const runs = Math.min(size, RANDOM_ENTRIES);
    const floats = asFloats(words);
    for (let entry = 0; entry < words.length / 2; entry++) {
      const [first, end] = [0, 1].map((edge) => Math.floor((((entry % runs) + edge) * size) / runs));
      words[2 * entry] = first + random.below(end - first);
      floats[2 * entry + 1] = random.normal();
    }
  },
  spec: (_options, { size, names }) => ({ type: "sparse", size, ...(names && { names }) }),
};

/** Whether the job says what the features are, so that any other is an error. */
function isGiven({ size, names }: Options): boolean {
  return size !== undefined || (names !== undefined && names !== true);
}

function encodingOf({ indexFrom, missing }: Options, size: number, names?: string[]): Encoding {
  return { type: "sparse", size, indexFrom, missing: missingNumbers(missing), ...(names && { names }) };
}

function fromOptions({ name, options }: Input<Options>): Encoding | undefined {
  const { size, names } = options;
  if (!Array.isArray(names)) return size === undefined ? undefined : encodingOf(options, size);
  if (size !== undefined && size !== names.length)
    throw new UsageError(`inputs.${name}.names: expected ${size} names, as \`size\` says, found ${names.length}`);
  return encodingOf(options, names.length, names);
}

function fromColumns(binding: Binding<Options>): Encoding {
  const { name, columns, header } = binding;
  const { size = columns.length, names = header && columns.map((at) => header[at]) } = fromOptions(binding) ?? {};
  if (size !== columns.length)
    throw new UsageError(`inputs.${name}: expected a column for each of ${size} features, found ${columns.length}`);
  return encodingOf(binding.options, size, names);
}

function refuseIndex(column: number, index: number, indexFrom: number, size: number, advice?: string): CellError {
  const why = index < indexFrom ? "the input has `indexFrom: 1`" : advice;
  return new CellError(column, `an index from ${indexFrom} to ${indexFrom + size - 1}`, String(index), why);
}

function refuseMixture(column: number, found: number | string): CellError {
  if (typeof found === "number") return new CellError(column, "an object of feature names", `the index ${found}`);
  const advice = "for names, leave out `size` and give the input `names: true`";
  return new CellError(column, "an index", describe(found), advice);
}

/** The first entry shows whether features go by index or by name. A `pretrained` model's features all stay. */
function createFitter(binding: Binding<Options>, pretrained?: Encoding): InputFitter<Encoding> {
  const { name, options, source } = binding;
  const { indexFrom } = options;
  const column = soleColumn(binding);
  const names = new TextCounts(limits.featureNames);
  names.addAll(pretrained?.names ?? []);
  let isNamed = options.names === true || names.size > 0;
  let highest = (pretrained?.size ?? 0) - 1;

  const features: Features = {
    indexFrom,
    get size() {
      return isNamed ? 0 : limits.features;
    },
    byIndex(index) {
      if (isNamed) throw refuseMixture(column, index);
      if (index >= indexFrom && index - indexFrom < limits.features) return index - indexFrom;
      throw refuseIndex(column, index, indexFrom, limits.features);
    },
    byKey(key, keys) {
      isNamed ||= highest < 0 && key === keys[0] && !keys.every(isIndex);
      if (!isNamed && !isIndex(key)) throw refuseMixture(column, key);
      if (!isNamed) return features.byIndex(Number(key));
      const feature = names.add(key);
      if (feature < 0) throw new CellError(column, `at most ${names.size} names`, "more");
      // Names get their final numbers in `finish`, so the row's entries need not be kept and sorted.
      highest = Math.max(highest, feature);
      return undefined;
    },
  };
  const read = cellReader(binding, missingNumberTest(missingNumbers(options.missing)), features);
  return {
    observe(row) {
      const cell = row[column];
      if (!isEncoded(cell, features)) {
        const entries = read(row);
        if (entries.count > 0) highest = Math.max(highest, entries.feature(entries.count - 1));
      } else if (cell.end > cell.first) highest = Math.max(highest, cell.pairs.indices[cell.end - 1] - indexFrom);
      return true;
    },
    canSpeculate: () => !isNamed && highest >= 0,
    finish() {
      if (highest < 0) throw new UsageError(`${source}: no row has an entry for input "${name}"`);
      return encodingOf(options, highest + 1, isNamed ? Array.from(names.entries(), ([key]) => key).sort() : undefined);
    },
  };
}

function createEncoder(binding: Binding<Options>, encoding: Encoding): Encoder {
  const { name, options, columns } = binding;
  let ignored = 0;
  let first = "";
  function ignore(what: string): undefined {
    if (ignored++ === 0) first = what;
  }
  const features = options.columns === undefined ? featuresOf(binding, encoding, ignore) : undefined;
  const isMissing = missingNumberTest(encoding.missing);
  const read = features ? cellReader(binding, isMissing, features) : columnReader(binding, isMissing);
  const omissions = (where: string): string[] => {
    if (ignored === 0) return [];
    const count = plural(ignored, "entry", "entries");
    return [`${name} in ${where}: ignored ${count} of features that the model lacks, such as ${first}`];
  };
  return {
    encode(row, store: SparseStore) {
      const cell = row[columns[0]];
      const ignoredBefore = ignored;
      if (features && isEncoded(cell, features))
        store.borrow(cell.pairs.encoded![encoding.indexFrom], cell.first, cell.end);
      else store.push(read(row).words);
      return ignored > ignoredBefore;
    },
    report: (role) => omissions(`the ${roleNames[role]}`),
    omissions,
  };
}

/** A feature that the encoding lacks is an error if the job gave them all, and is otherwise ignored. */
function featuresOf(
  { options, columns: [column] }: Binding<Options>,
  { size, indexFrom, names }: Encoding,
  ignore: (what: string) => undefined,
): Features {
  const isFixed = isGiven(options);
  // Learned names are numbered in an order that no file knows.
  const takesIndices = isFixed || !names;
  const numbers = new Map(names?.map((name, feature) => [name, feature]));
  function byIndex(index: number): number | undefined {
    if (!takesIndices) throw refuseMixture(column, index);
    if (index >= indexFrom && index - indexFrom < size) return index - indexFrom;
    if (index >= indexFrom && !isFixed && size < limits.features) return ignore(`index ${index}`);
    const advice = index === size ? "if the files count from 1, train with `indexFrom: 1`" : undefined;
    throw refuseIndex(column, index, indexFrom, size, advice);
  }
  function byKey(key: string): number | undefined {
    if (numbers.has(key)) return numbers.get(key);
    if (takesIndices && isIndex(key)) return byIndex(Number(key));
    if (!names) throw refuseMixture(column, key);
    if (isFixed) throw new CellError(column, "one of the input's `names`", describe(key));
    return ignore(describe(key));
  }
  return { indexFrom, size: takesIndices ? size : 0, byIndex, byKey };
}
