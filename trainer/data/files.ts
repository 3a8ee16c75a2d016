// Streams a file, gzipped or not, as bytes or as lines of text.

import { createReadStream } from "node:fs";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { createGunzip } from "node:zlib";
import { UsageError } from "../../files/index.js";
import { limits } from "./limits.js";

/** Small enough that the cells cut from a block die young, which the garbage collector does for free. */
const textBlockBytes = 2 ** 16;
/** Each read costs a trip to another thread. */
const readSize = 2 ** 20;

const LINE_FEED = 10;
const CARRIAGE_RETURN = 13;

/** Yields a file's content in blocks. A name that ends in .gz is decompressed. */
export async function* readBytes(path: string): AsyncGenerator<Buffer, void> {
  const file = createReadStream(path, { highWaterMark: readSize });
  try {
    // A failed pipeline destroys its last stream, so the error arrives here and the callback has nothing to do.
    yield* /\.gz$/i.test(path) ? pipeline(file, createGunzip({ chunkSize: readSize }), () => {}) : file;
  } catch (error) {
    throw new UsageError(`${path}: ${explain(error as NodeJS.ErrnoException, path)}`, { cause: error });
  }
}

function explain({ code, message }: NodeJS.ErrnoException, path: string): string {
  switch (code) {
    case "EISDIR":
      return `expected a file, found a folder; for the files in it, give the pattern ${join(path, "*")}`;
    case "Z_BUF_ERROR":
      return "the gzip data is cut short";
    case "Z_DATA_ERROR":
      return `the file is damaged, or is not gzip data (${message})`;
    default:
      return message;
  }
}

/**
 * Yields a file in blocks of whole lines, which end in "\n", "\r" or both. The caller counts the lines, and `nextLine`
 * gives the number of the first that it has yet to see.
 */
export async function* readLineBytes(
  path: string,
  nextLine: () => number,
): AsyncGenerator<{ bytes: Buffer; last: boolean }> {
  let afterReturn = false;
  let unfinished: Buffer[] = [];
  let unfinishedBytes = 0;

  const finish = (end: Buffer, last: boolean): { bytes: Buffer; last: boolean } => {
    const raw = Buffer.concat([...unfinished, end]);
    // A block may end between the two characters of "\r\n".
    const bytes = afterReturn && raw[0] === LINE_FEED ? raw.subarray(1) : raw;
    [afterReturn, unfinished, unfinishedBytes] = [raw.at(-1) === CARRIAGE_RETURN, [], 0];
    return { bytes, last };
  };

  for await (const read of readBytes(path)) {
    for (let start = 0; start < read.length; start += textBlockBytes) {
      const bytes = read.subarray(start, start + textBlockBytes);
      const breaks = [LINE_FEED, CARRIAGE_RETURN].filter((byte) => bytes.includes(byte));
      if (unfinishedBytes + Math.min(bytes.length, ...breaks.map((byte) => bytes.indexOf(byte))) > limits.lineLength)
        throw new UsageError(
          `${path}, line ${nextLine()}: the line is longer than the limit of ${limits.lineLength} bytes`,
        );
      const end = Math.max(0, ...breaks.map((byte) => bytes.lastIndexOf(byte) + 1));
      if (end > 0) yield finish(bytes.subarray(0, end), false);
      unfinished.push(bytes.subarray(end));
      unfinishedBytes += bytes.length - end;
    }
  }
  yield finish(Buffer.of(LINE_FEED), true);
}

export interface TextBlock {
  /** Whole lines, each ending in "\n" however the file ended it. */
  text: string;
  /** The number of the first line, from 1. */
  line: number;
  last: boolean;
}

/** Yields a UTF-8 file in blocks of whole lines, which decode by themselves four times as fast as a stream does. */
export async function* readText(path: string): AsyncGenerator<TextBlock> {
  let line = 1;
  for await (const { bytes, last } of readLineBytes(path, () => line)) {
    const raw = decode(bytes, path, line);
    const block = { text: raw.includes("\r") ? raw.replace(/\r\n?/g, "\n") : raw, line, last };
    line += countLineBreaks(block.text);
    yield block;
  }
}

export function decode(bytes: Buffer, path: string, line: number): string {
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    const advice = "save the file as UTF-8, or end its name in .gz if it is gzipped";
    throw new UsageError(`${path}: expected UTF-8 text, found other bytes at or after line ${line}; ${advice}`);
  }
}

export interface Line {
  text: string;
  /** Its number, from 1. */
  line: number;
}

/** Yields the lines that are not blank, without the spaces around them, a block at a time. */
export async function* readLines(path: string): AsyncGenerator<Line[]> {
  for await (const { text, line } of readText(path)) {
    const lines = text.split("\n").map((whole, offset) => ({ text: whole.trim(), line: line + offset }));
    yield lines.filter((found) => found.text !== "");
  }
}

/** What `parse` makes of each of `items`, and the message of each UsageError that it throws instead. */
export function parseEach<Item, Result>(
  items: Iterable<Item>,
  parse: (item: Item) => Result,
): { parsed: Result[]; faults: string[] } {
  const [parsed, faults]: [Result[], string[]] = [[], []];
  for (const item of items) {
    try {
      parsed.push(parse(item));
    } catch (error) {
      if (!(error instanceof UsageError)) throw error;
      faults.push(error.message);
    }
  }
  return { parsed, faults };
}

export function countLineBreaks(text: string): number {
  let count = 0;
  for (let at = text.indexOf("\n"); at >= 0; at = text.indexOf("\n", at + 1)) count++;
  return count;
}
