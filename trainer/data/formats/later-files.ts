// Chooses how to read a file that is not one of the training files, and so may have another format.

import { extname } from "node:path";
import { withoutCompression } from "../files.js";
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

const extensionOf = (path: string): string => extname(withoutCompression(path)).toLowerCase();

/** The job's format holds, unless the file's name ends as no training file's does, and as another format's do. */
export function optionsForLater(file: Files, data: ReadOptions): ReadOptions {
  if (typeof file !== "string" || (data.format === "reader" && data.reader)) return data;
  const extension = extensionOf(file);
  const format = Object.hasOwn(FORMATS_BY_EXTENSION, extension) ? FORMATS_BY_EXTENSION[extension] : undefined;
  const trained = data.format === "random" ? [] : [data.train].flat();
  const isAsTrained = trained.some((path) => typeof path === "string" && extensionOf(path) === extension);
  if (!format || format === data.format || (isAsTrained && data.format !== "reader")) return data;
  // Whether there is a header, and how rows are grouped, hold in any format. JSON is UTF-8 whatever a table was.
  const isJson = data.format === "json" || data.format === "jsonl";
  const keepsEncoding = isJson === (format === "json");
  return { ...data, format, ...(!keepsEncoding && { encoding: undefined }) } as ReadOptions;
}
