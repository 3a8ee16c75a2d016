// Streams a file, gzipped or not, as bytes or as lines of text.

import { isUtf8 } from "node:buffer";
import { createReadStream, existsSync } from "node:fs";
import { dirname } from "node:path";
import { pipeline } from "node:stream";
import { createGunzip } from "node:zlib";
import { UsageError } from "../errors.js";
import { limits } from "./limits.js";

/** Small enough that the cells cut from a block die young, which the garbage collector does for free. */
const textBlockBytes = 2 ** 16;
/** Each read costs a trip to another thread. */
const readSize = 2 ** 20;

const byteOrderMark = Buffer.from("\ufeff");
const LINE_FEED = 10;
const CARRIAGE_RETURN = 13;

/** Yields a file's content in blocks of at most `blockBytes`. A name that ends in .gz is decompressed. */
export async function* readBytes(path: string, blockBytes: number): AsyncGenerator<Buffer, void> {
  const file = createReadStream(path, { highWaterMark: blockBytes });
  try {
    // A failed pipeline destroys its last stream, so the error arrives here and the callback has nothing to do.
    yield* /\.gz$/i.test(path) ? pipeline(file, createGunzip({ chunkSize: blockBytes }), () => {}) : file;
  } catch (error) {
    throw new UsageError(`${path}: ${explain(error as NodeJS.ErrnoException, path)}`, { cause: error });
  }
}

function explain({ code, message }: NodeJS.ErrnoException, path: string): string {
  switch (code) {
    case "ENOENT":
      return existsSync(dirname(path)) ? "no such file" : `there is no folder ${dirname(path)}`;
    case "EISDIR":
      return "expected a file, found a folder";
    case "Z_BUF_ERROR":
      return "the gzip data is cut short";
    case "Z_DATA_ERROR":
      return `the file is damaged, or is not gzip data (${message})`;
    default:
      return message;
  }
}

export interface TextBlock {
  /** Whole lines, each ending in "\n" however the file ended it. */
  text: string;
  /** The number of the first line, from 1. */
  line: number;
  last: boolean;
}

/** Yields a UTF-8 file in blocks of whole lines. */
export async function* readText(path: string): AsyncGenerator<TextBlock> {
  let line = 1;
  let afterReturn = false;
  let unfinished: Buffer[] = [];
  let unfinishedBytes = 0;

  /** No character has a line break among its bytes, so whole lines decode by themselves, to a flat string. */
  const finish = (end: Buffer, last: boolean): TextBlock => {
    const bytes = Buffer.concat([...unfinished, end]);
    if (!isUtf8(bytes)) {
      const advice = "save the file as UTF-8, or end its name in .gz if it is gzipped";
      throw new UsageError(`${path}: expected UTF-8 text, found other bytes at or after line ${line}; ${advice}`);
    }
    // A block may end between the two characters of "\r\n".
    const skipped =
      line === 1 && bytes.subarray(0, 3).equals(byteOrderMark) ? 3 : Number(afterReturn && bytes[0] === LINE_FEED);
    const raw = bytes.toString("utf8", skipped);
    const block = { text: raw.includes("\r") ? raw.replace(/\r\n?/g, "\n") : raw, line, last };
    line += countLineBreaks(block.text);
    afterReturn = bytes.at(-1) === CARRIAGE_RETURN;
    [unfinished, unfinishedBytes] = [[], 0];
    return block;
  };

  for await (const read of readBytes(path, readSize)) {
    for (let start = 0; start < read.length; start += textBlockBytes) {
      const bytes = read.subarray(start, start + textBlockBytes);
      const breaks = [LINE_FEED, CARRIAGE_RETURN].filter((byte) => bytes.includes(byte));
      if (unfinishedBytes + Math.min(bytes.length, ...breaks.map((byte) => bytes.indexOf(byte))) > limits.lineLength)
        throw new UsageError(`${path}, line ${line}: the line is longer than the limit of ${limits.lineLength} bytes`);
      const end = Math.max(0, ...breaks.map((byte) => bytes.lastIndexOf(byte) + 1));
      if (end > 0) yield finish(bytes.subarray(0, end), false);
      unfinished.push(bytes.subarray(end));
      unfinishedBytes += bytes.length - end;
    }
  }
  yield finish(Buffer.of(LINE_FEED), true);
}

export interface Lines {
  texts: string[];
  /** The number of each, from 1. */
  lines: number[];
}

/** Yields the lines that are not blank, a block at a time. */
export async function* readLines(path: string): AsyncGenerator<Lines> {
  for await (const block of readText(path)) {
    const texts: string[] = [];
    const lines: number[] = [];
    for (const [offset, text] of block.text.split("\n").entries()) {
      const trimmed = text.trim();
      if (trimmed === "") continue;
      texts.push(trimmed);
      lines.push(block.line + offset);
    }
    if (texts.length > 0) yield { texts, lines };
  }
}

/** The lines that `parse` takes, each with its result, and the message of the UsageError that it throws for each other. */
export function parseLines<T>(
  block: Lines,
  parse: (text: string, line: number) => T,
): Lines & { parsed: T[]; faults: string[] } {
  const [texts, lines, parsed, faults]: [string[], number[], T[], string[]] = [[], [], [], []];
  for (const [at, text] of block.texts.entries()) {
    try {
      parsed.push(parse(text, block.lines[at]));
      texts.push(text);
      lines.push(block.lines[at]);
    } catch (error) {
      if (!(error instanceof UsageError)) throw error;
      faults.push(error.message);
    }
  }
  return { texts, lines, parsed, faults };
}

export function countLineBreaks(text: string): number {
  let count = 0;
  for (let at = text.indexOf("\n"); at >= 0; at = text.indexOf("\n", at + 1)) count++;
  return count;
}
