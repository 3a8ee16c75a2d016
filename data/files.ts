// Streams a file, compressed or not, as bytes or as lines of text.

import { createReadStream, type ReadStream } from "node:fs";
import { open } from "node:fs/promises";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { TextDecoder } from "node:util";
import { createGunzip } from "node:zlib";
import { UsageError } from "../files/index.js";
import { limits } from "./limits.js";

/** Small enough that the cells cut from a block die young, which the garbage collector does for free. */
const TEXT_BLOCK_BYTES = 2 ** 16;
/** Each read costs a trip to another thread. */
const READ_BYTES = 2 ** 20;

const LINE_FEED = 10;
const CARRIAGE_RETURN = 13;

/** `name` without a final .gz, .zip or .zst. */
export function withoutCompression(name: string): string {
  return name.replace(/\.(?:gz|zip|zst)$/i, "");
}

/**
 * Yields a file's content in blocks. A name that ends in .gz, .zip or .zst is decompressed. If it `mayReuse` their
 * memory, which spares the garbage collector, each is good until the next is asked for.
 */
export async function* readBytes(path: string, mayReuse = false): AsyncGenerator<Buffer, void> {
  const stream = (): ReadStream => createReadStream(path, { highWaterMark: READ_BYTES });
  try {
    switch (path.slice(withoutCompression(path).length).toLowerCase()) {
      case ".gz":
        // A failed pipeline destroys its last stream, so the error arrives here and the callback has nothing to do.
        return yield* pipeline(stream(), createGunzip({ chunkSize: READ_BYTES }), () => {});
      case ".zip":
        return yield* inBlocks((await import("./zip.js")).readZipped(path));
      case ".zst":
        return yield* inBlocks((await import("./zstd.js")).decompressZstd(stream()));
      default:
        return yield* mayReuse ? readInTurns(path) : stream();
    }
  } catch (error) {
    throw new UsageError(`${path}: ${explain(error as NodeJS.ErrnoException, path)}`, { cause: error });
  }
}

/** Cuts and joins `pieces` into the blocks that a plain file would give, since formats look for columns in the first. */
async function* inBlocks(pieces: AsyncIterable<Uint8Array>): AsyncGenerator<Buffer, void> {
  let block = Buffer.allocUnsafe(READ_BYTES);
  let filled = 0;
  for await (let piece of pieces) {
    while (filled + piece.length >= READ_BYTES) {
      block.set(piece.subarray(0, READ_BYTES - filled), filled);
      piece = piece.subarray(READ_BYTES - filled);
      yield block;
      block = Buffer.allocUnsafe(READ_BYTES);
      filled = 0;
    }
    block.set(piece, filled);
    filled += piece.length;
  }
  if (filled > 0) yield block.subarray(0, filled);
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
      next = file.read(other, 0, READ_BYTES);
      other = buffer;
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

export class LongLineError extends Error {}

class EncodingError extends Error {
  constructor(readonly encoding: string) {
    super();
  }
}

/** An error of `readUtf8` or `readLineBlocks`, for the user. `count` is the first line or row not yet seen. */
export function placeError(error: unknown, path: string, count: number, unit = "line"): unknown {
  if (error instanceof EncodingError) return otherBytes(path, `${unit} ${count}`, error.encoding);
  return error instanceof LongLineError
    ? new UsageError(`${path}, ${unit} ${count}: ${error.message}`, { cause: error })
    : error;
}

function otherBytes(path: string, place: string, encoding: string): UsageError {
  return new UsageError(
    `${path}: expected ${encoding} text, found other bytes at or after ${place}; set data.encoding to the file's ` +
      "encoding, such as windows-1252 or utf-16le, or end its name in .gz, .zip or .zst if it is compressed",
  );
}

/**
 * Yields a text file as UTF-8, in blocks that are good until the next is asked for. A file that is UTF-8 already is
 * passed on unchecked, for `decode`. Errors need `placeError`.
 */
export function readUtf8(path: string, encoding = "utf-8"): AsyncGenerator<Buffer, void> {
  const decoder = new TextDecoder(encoding, { fatal: true });
  const reads = readBytes(path, true);
  return decoder.encoding === "utf-8" ? reads : transcode(reads, decoder);
}

async function* transcode(reads: AsyncIterable<Buffer>, decoder: TextDecoder): AsyncGenerator<Buffer, void> {
  const convert = (bytes?: Buffer): Buffer => {
    try {
      return Buffer.from(decoder.decode(bytes, { stream: bytes !== undefined }));
    } catch {
      throw new EncodingError(decoder.encoding);
    }
  };
  for await (const read of reads) yield convert(read);
  yield convert();
}

/**
 * Cuts UTF-8 into blocks of whole lines, which end in "\n", "\r", "\r\n" or "\r\r\n". The blocks of one read come
 * together, and are good until the next are asked for. Errors need `placeError`.
 */
export async function* readLineBlocks(
  reads: AsyncIterable<Buffer>,
): AsyncGenerator<{ blocks: Buffer[]; last: boolean }> {
  /** What earlier reads held of the next line. */
  let carried: Buffer[] = [];
  let carriedBytes = 0;

  const finish = (end: Buffer): Buffer => {
    const bytes = carriedBytes > 0 ? Buffer.concat([...carried, end]) : end;
    carried = [];
    carriedBytes = 0;
    return bytes;
  };

  for await (const read of reads) {
    const breaks = [LINE_FEED, CARRIAGE_RETURN].filter((byte) => read.includes(byte));
    // The limit is longer than a read, so only the first line can pass it.
    if (carriedBytes + Math.min(read.length, ...breaks.map((byte) => read.indexOf(byte))) > limits.lineLength)
      throw new LongLineError(`the line is longer than the limit of ${limits.lineLength} bytes`);
    const blocks: Buffer[] = [];
    let taken = 0;
    for (let start = 0; start < read.length && breaks.length > 0; start += TEXT_BLOCK_BYTES) {
      const end = endOfLastLine(read.subarray(start, start + TEXT_BLOCK_BYTES));
      if (end > 0) blocks.push(finish(read.subarray(taken, (taken = start + end))));
    }
    carried.push(Buffer.from(read.subarray(taken)));
    carriedBytes += read.length - taken;
    if (blocks.length > 0) yield { blocks, last: false };
  }
  yield { blocks: [finish(Buffer.of(LINE_FEED))], last: true };
}

/** Where `bytes` may be cut, or 0. A "\r" among the last two may be the start of a longer line break. */
function endOfLastLine(bytes: Buffer): number {
  return bytes.lastIndexOf(LINE_FEED) + 1 || bytes.subarray(0, -2).lastIndexOf(CARRIAGE_RETURN) + 1;
}

export interface TextBlock {
  /** Whole lines, each ending in "\n" however the file ended it. */
  text: string;
  /** The number of the first line, from 1. */
  line: number;
  last: boolean;
}

/** Yields a text file in blocks of whole lines. `encoding` is a label for `TextDecoder`. */
export function readText(path: string, encoding?: string): AsyncGenerator<TextBlock> {
  return decodeLines(readUtf8(path, encoding), path);
}

/** Whole lines decode by themselves four times as fast as a stream does. */
async function* decodeLines(reads: AsyncIterable<Buffer>, path: string): AsyncGenerator<TextBlock> {
  let line = 1;
  try {
    for await (const { blocks, last } of readLineBlocks(reads)) {
      for (const bytes of blocks) {
        const raw = decode(bytes, path, line);
        const block = { text: raw.includes("\r") ? raw.replace(/\r(?:\r?\n)?/g, "\n") : raw, line, last };
        line += countLineBreaks(block.text);
        yield block;
      }
    }
  } catch (error) {
    throw placeError(error, path, line);
  }
}

export function decode(bytes: Buffer, path: string, count: number, unit = "line"): string {
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    throw otherBytes(path, `${unit} ${count}`, "UTF-8");
  }
}

export interface Line {
  text: string;
  /** Its number, from 1. */
  line: number;
}

/** Yields the lines that are not blank, without the spaces around them, a block at a time. */
export function readLines(path: string, encoding?: string): AsyncGenerator<Line[]> {
  return splitLines(readUtf8(path, encoding), path);
}

/** As `readLines`, for a file that `readUtf8` has opened. */
export async function* splitLines(reads: AsyncIterable<Buffer>, path: string): AsyncGenerator<Line[]> {
  for await (const { text, line } of decodeLines(reads, path)) {
    const lines = text.split("\n").map((whole, offset) => ({ text: whole.trim(), line: line + offset }));
    yield lines.filter((found) => found.text !== "");
  }
}

export function countLineBreaks(text: string): number {
  let count = 0;
  for (let at = text.indexOf("\n"); at >= 0; at = text.indexOf("\n", at + 1)) count++;
  return count;
}
