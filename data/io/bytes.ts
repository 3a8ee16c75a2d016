// Streams the bytes of a file, and decompresses them if its name says so.

import { createReadStream, type ReadStream } from "node:fs";
import { open } from "node:fs/promises";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { createGunzip } from "node:zlib";
import { UsageError } from "../../files/index.js";
import { inBackground } from "../../util/index.js";

/** Reads are large, since each costs a round trip to an I/O thread. */
const READ_BYTES = 2 ** 20;

const COMPRESSION_SUFFIX = /\.(?:gz|zip|zst)$/i;

export const isCompressed = (name: string): boolean => COMPRESSION_SUFFIX.test(name);

export const withoutCompression = (name: string): string => name.replace(COMPRESSION_SUFFIX, "");

/**
 * Yields a file's content in blocks. A name that ends in .gz, .zip or .zst is decompressed. With `mayReuse`, which spares
 * the garbage collector, each block is valid until the next is asked for.
 */
export async function* readBytes(path: string, mayReuse = false): AsyncGenerator<Buffer, void> {
  const stream = (): ReadStream => createReadStream(path, { highWaterMark: READ_BYTES });
  try {
    switch (path.slice(withoutCompression(path).length).toLowerCase()) {
      case ".gz":
        // A failed pipeline destroys its last stream, so the error arrives here and the callback has nothing to do.
        return yield* pipeline(stream(), createGunzip({ chunkSize: READ_BYTES }), () => {});
      case ".zip":
        return yield* rechunk(path, (await import("./zip.js")).readZipped(path));
      case ".zst":
        return yield* rechunk(
          path,
          (await import("./zstd.js")).decompressZstd(new ByteStream(path, readDoubleBuffered(path))),
        );
      default:
        return yield* mayReuse ? readDoubleBuffered(path) : stream();
    }
  } catch (error) {
    throw new UsageError(`${path}: ${explain(error as NodeJS.ErrnoException, path)}`, { cause: error });
  }
}

/** Cuts and joins `pieces` into the blocks that a plain file would give, since formats look for columns in the first. */
async function* rechunk(path: string, pieces: AsyncGenerator<Uint8Array, void>): AsyncGenerator<Buffer, void> {
  const stream = new ByteStream(path, pieces);
  try {
    for (let block; (block = await stream.readUpTo(READ_BYTES)).length > 0;) yield block;
  } finally {
    await stream.close();
  }
}

/** Reads into one buffer while the other is in use. */
async function* readDoubleBuffered(path: string): AsyncGenerator<Buffer> {
  const file = await open(path);
  let other = Buffer.allocUnsafe(READ_BYTES);
  let next = file.read(Buffer.allocUnsafe(READ_BYTES), 0, READ_BYTES);
  try {
    for (;;) {
      const { buffer, bytesRead } = await next;
      if (bytesRead === 0) return;
      next = inBackground(file.read(other, 0, READ_BYTES));
      other = buffer;
      yield buffer.subarray(0, bytesRead);
    }
  } finally {
    // Closing waits for the read under way, which a pipe may never answer.
    file.close().catch(() => {});
  }
}

/** Reads a file's bytes in pieces of any length. */
export class ByteStream {
  #block: Uint8Array = new Uint8Array(0);

  constructor(
    readonly path: string,
    private readonly blocks: AsyncGenerator<Uint8Array, void> = readBytes(path),
  ) {}

  /** The next `length` bytes, alone in their ArrayBuffer, or nothing if fewer are left. */
  async read(length: number): Promise<Buffer<ArrayBuffer> | undefined> {
    const bytes = await this.readUpTo(length);
    return bytes.length === length ? bytes : undefined;
  }

  async readUpTo(length: number): Promise<Buffer<ArrayBuffer>> {
    const bytes = Buffer.allocUnsafeSlow(length);
    for (let filled = 0; filled < length;) {
      if (this.#block.length === 0) {
        const next = await this.blocks.next();
        if (next.done) return bytes.subarray(0, filled);
        this.#block = next.value;
      }
      const piece = this.#block.subarray(0, length - filled);
      bytes.set(piece, filled);
      this.#block = this.#block.subarray(piece.length);
      filled += piece.length;
    }
    return bytes;
  }

  async close(): Promise<void> {
    await this.blocks.return();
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
