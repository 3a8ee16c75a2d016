// Streams a file, gzipped or not, as bytes or as lines of text.

import { createReadStream, type ReadStream } from "node:fs";
import { open } from "node:fs/promises";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { createGunzip } from "node:zlib";
import { UsageError } from "../../files/index.js";
import { limits } from "./limits.js";

/** Small enough that the cells cut from a block die young, which the garbage collector does for free. */
const TEXT_BLOCK_BYTES = 2 ** 16;
/** Each read costs a trip to another thread. */
const READ_BYTES = 2 ** 20;

const LINE_FEED = 10;
const CARRIAGE_RETURN = 13;

export const isGzipped = (path: string): boolean => /\.gz$/i.test(path);

/**
 * Yields a file's content in blocks. A name that ends in .gz is decompressed. If it `mayReuse` their memory, which
 * spares the garbage collector, each is good until the next is asked for.
 */
export async function* readBytes(path: string, mayReuse = false): AsyncGenerator<Buffer, void> {
  const stream = (): ReadStream => createReadStream(path, { highWaterMark: READ_BYTES });
  try {
    // A failed pipeline destroys its last stream, so the error arrives here and the callback has nothing to do.
    if (isGzipped(path)) yield* pipeline(stream(), createGunzip({ chunkSize: READ_BYTES }), () => {});
    else yield* mayReuse ? readInTurns(path) : stream();
  } catch (error) {
    throw new UsageError(`${path}: ${explain(error as NodeJS.ErrnoException, path)}`, { cause: error });
  }
}

/** Reads into one buffer while the other is in use. */
async function* readInTurns(path: string): AsyncGenerator<Buffer> {
  const file = await open(path);
  let other = Buffer.allocUnsafe(READ_BYTES);
  let next = file.read(Buffer.allocUnsafe(READ_BYTES), 0, READ_BYTES);
  try {
    for (;;) {
      const { buffer, bytesRead } = await next;
      if (bytesRead === 0) return;
      [next, other] = [file.read(other, 0, READ_BYTES), buffer];
      next.catch(() => {});
      yield buffer.subarray(0, bytesRead);
    }
  } finally {
    // Closing waits for the read under way, which a pipe may never answer.
    file.close().catch(() => {});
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

class LongLineError extends Error {}

/** An error of `readLineBlocks`, for the user. Its caller counts the lines, and `line` is the first not yet seen. */
export function placeError(error: unknown, path: string, line: number): unknown {
  return error instanceof LongLineError ? new UsageError(`${path}, line ${line}: ${error.message}`) : error;
}

/**
 * Yields a file in blocks of whole lines, which end in "\n", "\r" or both. The blocks of one read come together, and
 * are good until the next are asked for. Errors need `placeError`.
 */
export async function* readLineBlocks(path: string): AsyncGenerator<{ blocks: Buffer[]; last: boolean }> {
  let afterReturn = false;
  /** What earlier reads held of the next line. */
  let carried: Buffer[] = [];
  let carriedBytes = 0;

  const finish = (end: Buffer): Buffer => {
    const raw = carriedBytes > 0 ? Buffer.concat([...carried, end]) : end;
    // A block may end between the two characters of "\r\n".
    const bytes = afterReturn && raw[0] === LINE_FEED ? raw.subarray(1) : raw;
    [afterReturn, carried, carriedBytes] = [raw.at(-1) === CARRIAGE_RETURN, [], 0];
    return bytes;
  };

  for await (const read of readBytes(path, true)) {
    const breaks = [LINE_FEED, CARRIAGE_RETURN].filter((byte) => read.includes(byte));
    // The limit is longer than a read, so only the first line can pass it.
    if (carriedBytes + Math.min(read.length, ...breaks.map((byte) => read.indexOf(byte))) > limits.lineLength)
      throw new LongLineError(`the line is longer than the limit of ${limits.lineLength} bytes`);
    const blocks: Buffer[] = [];
    let taken = 0;
    for (let start = 0; start < read.length; start += TEXT_BLOCK_BYTES) {
      const bytes = read.subarray(start, start + TEXT_BLOCK_BYTES);
      const end = Math.max(0, ...breaks.map((byte) => bytes.lastIndexOf(byte) + 1));
      if (end > 0) blocks.push(finish(read.subarray(taken, (taken = start + end))));
    }
    carried.push(Buffer.from(read.subarray(taken)));
    carriedBytes += read.length - taken;
    if (blocks.length > 0) yield { blocks, last: false };
  }
  yield { blocks: [finish(Buffer.of(LINE_FEED))], last: true };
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
  try {
    for await (const { blocks, last } of readLineBlocks(path)) {
      for (const bytes of blocks) {
        const raw = decode(bytes, path, line);
        const block = { text: raw.includes("\r") ? raw.replace(/\r\n?/g, "\n") : raw, line, last };
        line += countLineBreaks(block.text);
        yield block;
      }
    }
  } catch (error) {
    throw placeError(error, path, line);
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

export function countLineBreaks(text: string): number {
  let count = 0;
  for (let at = text.indexOf("\n"); at >= 0; at = text.indexOf("\n", at + 1)) count++;
  return count;
}
