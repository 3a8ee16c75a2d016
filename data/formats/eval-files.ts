// Chooses how to read a file that is not one of the training files, and so may have another format.

import { basename, extname } from "node:path";
import { UsageError } from "../../files/index.js";
import { withoutCompression } from "../io/bytes.js";
import type { Files, ReadOptions } from "./index.js";

const FORMATS_BY_EXTENSION: Readonly<Record<string, "csv" | "tsv" | "xlsx" | "json" | "parquet">> = {
  ".csv": "csv",
  ".tsv": "tsv",
  ".tab": "tsv",
  ".xlsx": "xlsx",
  ".xlsm": "xlsx",
  ".json": "json",
  ".jsonl": "json",
  ".ndjson": "json",
  ".parquet": "parquet",
  ".pq": "parquet",
};

/** The name that a file would have if it were not compressed. */
export async function dataName(file: string): Promise<string> {
  if (!/\.zip$/i.test(file)) return withoutCompression(basename(file));
  const { zippedName } = await import("../io/zip.js");
  return zippedName(file).catch((cause: Error) => {
    throw new UsageError(`${file}: ${cause.message}`, { cause });
  });
}

const extensionOf = (path: string): string => extname(withoutCompression(path)).toLowerCase();

/** The format that a file's extension names, if any. */
export const formatOfName = (name: string): (typeof FORMATS_BY_EXTENSION)[string] | undefined =>
  FORMATS_BY_EXTENSION[extensionOf(name)];

/** Uses the job's format, unless the file's extension names another format and no training file has that extension. */
export async function optionsForEvalFile(file: Files, data: ReadOptions): Promise<ReadOptions> {
  if (typeof file !== "string" || (data.format === "reader" && data.reader)) return data;
  const name = await dataName(file);
  const extension = extensionOf(name);
  const format = formatOfName(name);
  const trained = data.format === "random" ? [] : [data.train].flat();
  const isAsTrained = trained.some((path) => typeof path === "string" && extensionOf(path) === extension);
  if (!format || format === data.format || (isAsTrained && data.format !== "reader")) return data;
  // Whether there is a header, and how rows are grouped, hold in any format. JSON is UTF-8 whatever a table was.
  const isJson = data.format === "json" || data.format === "jsonl";
  const keepsEncoding = isJson === (format === "json");
  return { ...data, format, ...(!keepsEncoding && { encoding: undefined }) } as ReadOptions;
}
