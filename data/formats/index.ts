// The table of formats, and the job's `data` section.

import { z } from "zod";
import { UsageError } from "../../files/index.js";
import { type Column, namesIn } from "../cells/columns.js";
import { conllSchema, readConll } from "./conll.js";
import { csvSchema, readCsv, tsvSchema } from "./csv.js";
import { dirField, windowOf } from "./fields.js";
import type { Chunk, Format, ReadMode } from "./format.js";
import { groupRows } from "./groups.js";
import { idxSchema, readIdx } from "./idx.js";
import { imagesSchema, readImages } from "./images.js";
import { joinRows } from "./join.js";
import { jsonlSchema, jsonSchema, readJson } from "./json.js";
import { libsvmSchema, readLibsvm } from "./libsvm.js";
import { npySchema, readNpy } from "./npy.js";
import { withEmptyColumns } from "./optional-columns.js";
import { parquetSchema, readParquet } from "./parquet.js";
import { readByReader, readerSchema } from "./reader.js";
import { type RowPattern, skipRows } from "./skip.js";
import { plainTextSchema, readPlainText } from "./text.js";
import { cutWindows, sourceColumnOf } from "./windows.js";
import { readXlsx, xlsxSchema } from "./xlsx.js";

const randomSchema = z.strictObject({
  format: z.literal("random").describe("Seeded rows that fit the inputs, for timing and for trying a model."),
  dir: dirField,
  rows: z.int().positive().describe("The number of rows to make."),
  skew: z
    .number()
    .positive()
    .max(10)
    .optional()
    .describe(
      "Draws id k with a chance proportional to 1 / (k + 1)^skew, as in real logs. By default ids are uniform.",
    ),
});

export const dataSchema = z
  .discriminatedUnion("format", [
    csvSchema,
    tsvSchema,
    xlsxSchema,
    jsonSchema,
    jsonlSchema,
    idxSchema,
    libsvmSchema,
    conllSchema,
    plainTextSchema,
    npySchema,
    parquetSchema,
    imagesSchema,
    readerSchema,
    randomSchema,
  ])
  .describe("Where the rows come from.");
export type DataOptions = z.output<typeof dataSchema>;

export type FileOptions = Exclude<DataOptions, { format: "random" }>;

/** The job's options, with those that depend on what the rows are read for. */
export type ReadOptions = DataOptions & ReadMode;

/** A path, or a path for each input. */
export type Files = string | Record<string, string>;

type OptionsByFormat = { [Options in DataOptions as Options["format"]]: Options };

const formats: { [Name in keyof OptionsByFormat]: Format<OptionsByFormat[Name], Files> } = {
  csv: fromOneFile(readCsv),
  tsv: fromOneFile(readCsv),
  xlsx: fromOneFile(readXlsx),
  json: fromOneFile(readJson),
  jsonl: fromOneFile(readJson),
  libsvm: fromOneFile(readLibsvm),
  conll: fromOneFile(readConll),
  text: fromOneFile(readPlainText),
  parquet: fromOneFile(readParquet),
  images: fromOneFile(readImages),
  reader: fromOneFile(readByReader),
  idx: readIdx,
  npy: readNpy,
  random: () => {
    throw new UsageError("data.format is random, so the job does not say how to read a file");
  },
};

function fromOneFile<Options extends DataOptions>(format: Format<Options, string>): Format<Options, Files> {
  return (file, options, wanted, columns) => {
    if (typeof file === "string") return format(file, options, wanted, columns);
    throw new UsageError(`${options.format} data is one file, not a file for each input`);
  };
}

/** Streams `file` in the job's format. */
export function readChunks<Name extends keyof OptionsByFormat>(
  file: Files,
  options: OptionsByFormat[Name] & ReadMode & { format: Name },
  columns: readonly Column[],
): AsyncIterable<Chunk> {
  const format: Format<OptionsByFormat[Name], Files> = formats[options.format];
  const { groupBy, skip = [], joins = [] } = options as ReadMode & { groupBy?: Column; skip?: RowPattern[] };
  const window = windowOf(options);
  if (window && groupBy !== undefined) throw new UsageError("data.window: expected this or data.groupBy, not both");
  const range = window && columns.find((column) => /\.(past|next)\.\./.test(String(column)));
  if (range) throw new UsageError(`${range}: a range cannot be of a window's columns; list them`);
  const keys = [groupBy, window?.by, window?.series, ...joins.map(({ on }) => on)]
    .flat()
    .filter((key) => key !== undefined);
  const wanted = [...(window ? columns.map(sourceColumnOf) : columns), ...keys];
  const patterns = options.isForPrediction ? [] : skip;
  const all = format(file, options, namesIn([...wanted, ...patterns.flatMap(Object.keys)]), wanted);
  const own = patterns.length > 0 ? skipRows(all, patterns) : all;
  const joined = joins.length > 0 ? joinRows(own, joins, options.isTraining) : own;
  const chunks = options.optionalColumns?.length ? withEmptyColumns(joined, options.optionalColumns) : joined;
  if (window) return cutWindows(chunks, window, columns, options.isForPrediction);
  return groupBy === undefined ? chunks : groupRows(chunks, groupBy);
}
