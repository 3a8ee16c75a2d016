// The keys of the job's `data` section that several formats share.

import { z } from "zod";
import { isUrl, NOT_A_URL } from "../../files/index.js";
import { isMapping } from "../../util/index.js";
import { columnSchema } from "../cells/columns.js";
import { limits } from "../limits.js";

const pathSchema = z
  .string()
  .min(1)
  .refine((path) => !isUrl(path), NOT_A_URL);

export const dirField = pathSchema.default(".").describe("The folder of the data files, relative to the job file.");

function isEncoding(label: string): boolean {
  try {
    return new TextDecoder(label).encoding !== "";
  } catch {
    return false;
  }
}

export const encodingField = z
  .string()
  .refine(isEncoding, "expected the label of a text encoding, such as utf-8, utf-16le, windows-1252 or shift_jis")
  .optional()
  .describe("The encoding of the files' text, such as windows-1252, utf-16le or shift_jis. By default UTF-8.");

export const groupByField = columnSchema
  .optional()
  .describe("Consecutive rows that agree in this column become one row, whose other columns are lists.");

const joinSchema = z.strictObject({ file: pathSchema, on: z.string(), key: z.string().optional() });

const length = z.int().positive().max(limits.groupRows);

const windowSchema = z
  .strictObject({
    past: length,
    horizon: length.default(1),
    minPast: length.optional(),
    by: columnSchema.optional(),
    series: z.union([columnSchema, z.array(columnSchema).min(1).max(16)]).optional(),
  })
  .refine(({ past, minPast = 1 }) => minPast <= past, { path: ["minPast"], message: "expected at most `past`" });
export type WindowOptions = z.output<typeof windowSchema>;

/** A table's windows. Those of plain text are of tokens, and its `window` is their number. */
export const windowOf = (data: object): WindowOptions | undefined =>
  "window" in data && isMapping(data.window) ? (data.window as WindowOptions) : undefined;

/** How the rows of a table may be joined, grouped or cut into windows. */
export const tableRowFields = {
  join: z
    .union([joinSchema, z.array(joinSchema).min(1).max(16)])
    .optional()
    .describe("Adds the columns of [another file](#joins) by a key: `{ file, on, key }`, or a list of those."),
  groupBy: groupByField,
  window: windowSchema
    .optional()
    .describe("Makes each row a [window](#windows) in time: `{ past, horizon, minPast, by, series }`."),
};

export const headerField = z
  .boolean()
  .optional()
  .describe("Whether a row of column names comes first. By default one does.");

export const MAX_BAD_ROWS = 1_000_000;

const fractionSchema = z.number().gt(0).lt(1);

const lastRowsSchema = z.strictObject({
  last: z.union([fractionSchema, z.int().positive()]),
  by: columnSchema.optional(),
  per: columnSchema.optional(),
});
export type LastRows = z.output<typeof lastRowsSchema>;

/** Whether `data.validation` holds out training rows, rather than naming files. */
export const isHoldOut = (validation: unknown): validation is number | LastRows =>
  typeof validation === "number" || (isMapping(validation) && typeof validation.last === "number");

/** Whether the training rows are followed as they come. */
export const isStream = (data: object): boolean => "follow" in data && data.follow === true;

/** The fields of a format that reads files, where `file` is the schema of one of them. */
function fieldsFor<File extends z.ZodType>(file: File) {
  const files = z.union([file, z.array(file).min(1)]);
  return {
    dir: dirField,
    train: files.describe(
      "The training files: a path or pattern, or a list. A .gz, .zip or .zst file is decompressed.",
    ),
    validation: z
      .union([files, fractionSchema, lastRowsSchema])
      .optional()
      .describe(
        "The validation files, a fraction of the training rows to hold out, or [the last ones](#holding-out-rows): `{ last, by, per }`.",
      ),
    test: files.optional().describe("The test files."),
    follow: z
      .boolean()
      .optional()
      .describe("Trains once on each file that comes to match `train`, and [waits for more](streaming.md)."),
    settleSeconds: z
      .number()
      .min(0)
      .max(86_400)
      .optional()
      .describe("Under `follow`, how long a file must be unchanged before it is read. By default 2."),
    split: z
      .enum(["batches", "files"])
      .default("batches")
      .describe("What trainers divide: each batch, of data that all hold, or the training files."),
    maxBadRows: z
      .int()
      .min(0)
      .max(MAX_BAD_ROWS)
      .default(0)
      .describe("How many bad rows may be skipped, in the training, validation and test data together."),
    memoryMiB: z
      .number()
      .min(0.001)
      .max(limits.memoryMiB)
      .default(256)
      .describe("Larger training data, once encoded, streams from a scratch file. So does other data past a quarter."),
    scratch: pathSchema
      .optional()
      .describe("The scratch file's folder, relative to the job file. By default the system's temporary folder."),
  };
}

/** The fields of a format whose rows come from one path at a time. */
export const fileFields = fieldsFor(pathSchema);

/** The fields of a format that has a file for each input, by the input's name. */
export const filePerInputFields = fieldsFor(z.record(z.string(), pathSchema));
