// Decompresses Zstandard (RFC 8878) as it streams. Only a job that reads it loads this file and its library.

import { ZSTDDecoder } from "zstddec/stream";
import { checkExpansion, limits } from "../limits.js";
import type { ByteStream } from "./bytes.js";

const FRAME_MAGIC = 0xfd2fb528;
/** A skippable frame's magic number may have any value in its lowest four bits. */
const SKIPPABLE_MAGIC = 0x184d2a50;
const RUN_LENGTH_BLOCK = 1;

const DAMAGED = "the Zstandard data is damaged, or needs a dictionary or a window of more than 128 MiB";

/** The most that a block decompresses to. */
const BLOCK_BYTES = 2 ** 17;

/**
 * A decompression bomb mostly passes the limit within its first megabytes. If those could, they are decompressed once
 * beforehand, which takes a small part of the time that reading them as rows would.
 */
export async function* decompressZstd(file: ByteStream): AsyncGenerator<Uint8Array, void> {
  const blocks = splitBlocks(file);
  try {
    const head: Buffer[] = [];
    for (let bytes = 0; bytes <= limits.expandedBytes / limits.expansion;) {
      const { done, value } = await blocks.next();
      if (done) break;
      head.push(value);
      bytes += value.length;
    }
    if (head.length * BLOCK_BYTES > limits.expandedBytes) {
      const dryRun = decodeBlocks([head]);
      for (let count = 0; count < head.length; count++) await dryRun.next();
      await dryRun.return();
    }
    yield* decodeBlocks([head, blocks]);
  } finally {
    await blocks.return();
  }
}

/**
 * The library does not report libzstd's errors, such as a wrong checksum: it tries the same input again. So it is given
 * a block at a time, which one step always consumes, and a step that takes no new block shows the last to have failed.
 */
async function* decodeBlocks(runs: readonly (Buffer[] | AsyncIterable<Buffer>)[]): AsyncGenerator<Uint8Array, void> {
  const decoder = new ZSTDDecoder();
  await decoder.init();
  const waiting: Uint8Array[] = [];
  function* input(): Generator<Uint8Array> {
    while (waiting.length > 0) yield waiting.shift()!;
  }
  const steps = decoder.decodeStreaming(input());

  /** With no block waiting, this frees the decoder's memory, and fails unless a frame has just ended well. */
  function step(): IteratorResult<Uint8Array> | undefined {
    try {
      return steps.next();
    } catch {
      return undefined;
    }
  }

  let compressedBytes = 0;
  let bytes = 0;
  try {
    for (const run of runs)
      for await (const block of run) {
        waiting.push(block);
        const result = step();
        if (!result || result.done || waiting.length > 0) throw new Error(DAMAGED);
        compressedBytes += block.length;
        bytes += result.value.length;
        checkExpansion(compressedBytes, bytes);
        yield result.value;
      }
    if (!step()?.done) throw new Error(DAMAGED);
  } finally {
    waiting.length = 0;
    step();
  }
}

/** Yields each frame's header, then its blocks, the last with the frame's checksum. */
async function* splitBlocks(file: ByteStream): AsyncGenerator<Buffer, void> {
  async function take(count: number): Promise<Buffer> {
    const bytes = await file.read(count);
    if (!bytes) throw new Error("the Zstandard data is cut short");
    return bytes;
  }

  try {
    for (let start: Buffer | undefined = await take(1); start; start = await file.read(1)) {
      start = Buffer.concat([start, await take(3)]);
      const magic = start.readUInt32LE();
      if (magic >>> 4 === SKIPPABLE_MAGIC >>> 4) {
        for (let left = (await take(4)).readUInt32LE(); left > 0;) left -= (await take(Math.min(left, 2 ** 16))).length;
        continue;
      }
      if (magic !== FRAME_MAGIC) throw new Error("the file is damaged, or is not Zstandard data");
      const [descriptor] = await take(1);
      yield Buffer.concat([start, Buffer.of(descriptor), await take(frameFieldBytes(descriptor))]);
      for (let isLast = false; !isLast;) {
        const head = await take(3);
        const header = head.readUIntLE(0, 3);
        isLast = (header & 1) === 1;
        const contentBytes = ((header >> 1) & 3) === RUN_LENGTH_BLOCK ? 1 : header >> 3;
        const checksumBytes = isLast && descriptor & 4 ? 4 : 0;
        yield Buffer.concat([head, await take(contentBytes + checksumBytes)]);
      }
    }
  } finally {
    await file.close();
  }
}

/** The size of the fields that a frame's descriptor announces: window, dictionary id and content size. */
function frameFieldBytes(descriptor: number): number {
  const singleSegment = (descriptor >> 5) & 1;
  return 1 - singleSegment + [0, 1, 2, 4][descriptor & 3] + [singleSegment, 2, 4, 8][descriptor >> 6];
}
