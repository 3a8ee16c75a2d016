// Chooses how to read a file that is not one of the training files, and so may have another format.

import { basename, extname } from "node:path";
import { UsageError } from "../../files/index.js";
import { withoutCompression } from "../io/bytes.js";
import { readLines } from "../io/lines.js";
import { areRereadable } from "../io/paths.js";
import { windowOf } from "./fields.js";
import { foldName } from "./format.js";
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

/**
 * Uses the job's format, unless the file's extension names another format and no training file has that extension.
 * If all that is read is one `textColumn`, a .txt file that is no table has one of its texts on each line.
 */
export async function optionsForEvalFile(file: Files, data: ReadOptions, textColumn?: string): Promise<ReadOptions> {
  if (typeof file !== "string" || (data.format === "reader" && data.reader)) return data;
  const name = await dataName(file);
  const extension = extensionOf(name);
  const trained = data.format === "random" ? [] : [data.train].flat();
  const isAsTrained = trained.some((path) => typeof path === "string" && extensionOf(path) === extension);
  if (isAsTrained && data.format !== "reader") return data;
  const isPlain = extension === ".txt" && textColumn !== undefined && (await isPlainText(file, data, textColumn));
  const format = isPlain ? "text" : formatOfName(name);
  if (!format || format === data.format) return data;
  // Whether there is a header, and how rows are grouped, hold in any format. JSON is UTF-8 whatever a table was.
  const isJson = data.format === "json" || data.format === "jsonl";
  const keepsEncoding = isJson === (format === "json");
  return {
    ...data,
    format,
    ...(isPlain && { textColumn }),
    ...(!keepsEncoding && { encoding: undefined }),
  } as ReadOptions;
}

/** A table's header may follow a few lines of titles. */
const HEADER_LINES = 5;

/** Whether the job's rows are those of a table with names, and `file` does not begin as one of those that has `column`. */
async function isPlainText(file: string, data: ReadOptions, column: string): Promise<boolean> {
  const isTable = data.format === "jsonl" || Object.values<string>(FORMATS_BY_EXTENSION).includes(data.format);
  const isReshaped = windowOf(data) !== undefined || ("groupBy" in data && data.groupBy !== undefined);
  if (!isTable || isReshaped || ("header" in data && data.header === false) || !areRereadable([file])) return false;
  const start: string[] = [];
  for await (const lines of readLines(file, "encoding" in data ? data.encoding : undefined))
    if (start.push(...lines.slice(0, HEADER_LINES).map(({ text }) => text)) >= HEADER_LINES) break;
  if (data.format === "json" || data.format === "jsonl") return !/^(\[\s*)?\{\s*"/.test(start.join(""));
  const delimiter = ("delimiter" in data && data.delimiter) || /[,;\t|]/;
  const cells = start.slice(0, HEADER_LINES).flatMap((line) => line.split(delimiter));
  return !cells.some((cell) => foldName(cell.replaceAll('"', "")) === foldName(column));
}
