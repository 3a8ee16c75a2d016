// Streams the objects of a JSON file, whose first character tells whether they are on lines or in an array.

import { UsageError } from "../../files/index.js";
import { type Line, locateError, LongLineError, readLines, readUtf8 } from "../io/lines.js";
import { limits } from "../limits.js";
import { parseEach } from "./format.js";
import { HOW_TO_SAVE, isObject, type JsonObject, parseObject } from "./json-text.js";

export interface JsonOptions {
  format?: string;
  encoding?: string;
  /** Set for prediction, where a file may well have one row and no label. */
  isForPrediction?: boolean;
}

export type Parsed = (Line & { object: JsonObject })[];

interface Objects {
  parsed: Parsed;
  errors: string[];
  /** What `line` counts. */
  unit: "line" | "row";
}

/** `wanted` are the keys that the caller will look for, if it knows them. */
export async function* readObjects(
  path: string,
  options: JsonOptions,
  wanted?: readonly string[],
): AsyncGenerator<Objects> {
  const file = readUtf8(path, options.encoding);
  try {
    const { first, reads } = await peek(file);
    if (first !== "[") return yield* readLinesOfObjects(reads, path, (object) => isTable(object, options, wanted));
    const { splitArray } = await import("./json-array.js");
    for await (const rows of splitArray(reads, path)) yield parseAll(rows, path, "row");
  } catch (error) {
    if (error instanceof UsageError && error.cause instanceof LongLineError) {
      throw new UsageError(`${error.message}; if it holds many rows, ${HOW_TO_SAVE}`);
    }
    throw locateError(error, path, 1);
  } finally {
    await file.return();
  }
}

/** The first character that is not white space or a byte-order mark, and all the reads. A pipe cannot be reopened. */
async function peek(file: AsyncGenerator<Buffer, void>): Promise<{ first?: string; reads: AsyncIterable<Buffer> }> {
  const seen: Buffer[] = [];
  let first: string | undefined;
  for (let bytes = 0; first === undefined && bytes <= limits.lineLength;) {
    const { value, done } = await file.next();
    if (done) break;
    seen.push(Buffer.from(value));
    bytes += value.length;
    first = /[^ \t\r\n\xef\xbb\xbf]/.exec(value.toString("latin1"))?.[0];
  }
  async function* replay(): AsyncGenerator<Buffer> {
    yield* seen.splice(0);
    yield* file;
  }
  return { first, reads: replay() };
}

function parseAll(texts: readonly Line[], path: string, unit: Objects["unit"]): Objects {
  const expected = unit === "line" ? "one JSON object on each line" : "an object";
  const parse = ({ text, line }: Line) => ({
    text,
    line,
    object: parseObject(text, `${path}, ${unit} ${line}`, expected),
  });
  return { ...parseEach(texts, parse), unit };
}

async function* readLinesOfObjects(
  reads: AsyncIterable<Buffer>,
  path: string,
  isWholeTable: (object: JsonObject) => boolean,
): AsyncGenerator<Objects> {
  let isFirst = true;
  /** A first object that looks like a whole table, until a second shows it to be a row. */
  let pending: Objects | undefined;
  for await (const lines of readLines(path, "utf-8", reads)) {
    if (lines.length === 0) continue;
    const objects = parseAll(lines, path, "line");
    if (isFirst && lines[0].text === "{") {
      throw new UsageError(`${path}, line ${lines[0].line}: found an object that spans lines; ${HOW_TO_SAVE}`);
    }
    if (pending) yield pending;
    const isAlone: boolean = isFirst && lines.length === 1 && objects.parsed.length === 1;
    pending = isAlone && isWholeTable(objects.parsed[0].object) ? objects : undefined;
    if (!pending) yield objects;
    isFirst = false;
  }
  if (pending)
    throw new UsageError(`${path}: expected an object for each row, found one for the whole file; ${HOW_TO_SAVE}`);
}

/** Whether a file's only object holds the rows, rather than being one. */
function isTable(object: JsonObject, { format, isForPrediction }: JsonOptions, wanted?: readonly string[]): boolean {
  const values = Object.values(object);
  if (!values.some((value) => typeof value === "object" && value !== null)) return false;
  if (!wanted || (wanted.length > 0 && !wanted.some((name) => Object.hasOwn(object, name)))) return true;
  // A row of sparse vectors with no label can look like pandas' object of columns.
  if (isForPrediction && format !== "json") return false;
  return values.length > 1 && values.every(isObject) && new Set(values.map((v) => Object.keys(v).join())).size === 1;
}
