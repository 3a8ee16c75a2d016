// Streams a text file in blocks of whole lines.

import { TextDecoder } from "node:util";
import { UsageError } from "../../files/index.js";
import { limits } from "../limits.js";
import { readBytes } from "./bytes.js";

/** Small enough that the cells cut from a block die young, which the garbage collector does for free. */
const TEXT_BLOCK_BYTES = 2 ** 16;

const LINE_FEED = 10;
const CARRIAGE_RETURN = 13;

export class LongLineError extends Error {}

class EncodingError extends Error {
  constructor(readonly encoding: string) {
    super();
  }
}

/** Adds the location to an error of `readUtf8` or `readLineBlocks`. `count` is the first line or row not yet seen. */
export function locateError(error: unknown, path: string, count: number, unit = "line"): unknown {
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
 * Yields a text file as UTF-8, in blocks that are valid until the next is asked for. A file that is UTF-8 already is
 * passed on unchecked, for `decode`. Errors need `locateError`.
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
 * together, and are valid until the next are asked for. Errors need `locateError`.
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

interface TextBlock {
  /** Whole lines, each ending in "\n" however the file ended it. */
  text: string;
  /** The number of the first line, from 1. */
  line: number;
  last: boolean;
}

/**
 * Yields a text file in blocks of whole lines, which decode four times as fast as a stream does. `encoding` is a label
 * for `TextDecoder`. A caller that has already opened the file gives its `reads`.
 */
export async function* readText(
  path: string,
  encoding?: string,
  reads?: AsyncIterable<Buffer>,
): AsyncGenerator<TextBlock> {
  let line = 1;
  try {
    for await (const { blocks, last } of readLineBlocks(reads ?? readUtf8(path, encoding))) {
      for (const bytes of blocks) {
        const raw = decode(bytes, path, line);
        const block = { text: raw.includes("\r") ? raw.replace(/\r(?:\r?\n)?/g, "\n") : raw, line, last };
        line += countLineBreaks(block.text);
        yield block;
      }
    }
  } catch (error) {
    throw locateError(error, path, line);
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
  /** The line's number, from 1. */
  line: number;
}

/** Yields the lines that are not blank, without the spaces around them, a block at a time. */
export async function* readLines(
  path: string,
  encoding?: string,
  reads?: AsyncIterable<Buffer>,
): AsyncGenerator<Line[]> {
  for await (const { text, line } of readText(path, encoding, reads)) {
    const lines = text.split("\n").map((whole, offset) => ({ text: whole.trim(), line: line + offset }));
    yield lines.filter((found) => found.text !== "");
  }
}

export function countLineBreaks(text: string): number {
  let count = 0;
  for (let at = text.indexOf("\n"); at >= 0; at = text.indexOf("\n", at + 1)) count++;
  return count;
}

/** Drops the blank lines that editors add at a file's end, for readings in which other blank lines are rows. */
export async function* withoutLastBlankLines(blocks: AsyncIterable<TextBlock>): AsyncGenerator<TextBlock> {
  let heldLines = 0;
  for await (const { text, line, last } of blocks) {
    let end = text.length;
    while (text[end - 1] === "\n") end--;
    if (end === 0) {
      heldLines += text.length;
      if (last) yield { text: "", line, last };
      continue;
    }
    yield { text: "\n".repeat(heldLines) + text.slice(0, end + 1), line: line - heldLines, last };
    heldLines = text.length - end - 1;
  }
}
