// Reads IDX, the format of MNIST: a file for each column, holding one big-endian array whose first axis is the rows.

import { z } from "zod";
import { UsageError } from "../../errors.js";
import { ArrayCell, type NumberArray } from "../cells.js";
import { readBytes } from "../files.js";
import { limits } from "../limits.js";
import { filePerInputFields, type Chunk, type Table } from "./format.js";

export const idxSchema = z.strictObject({
  format: z.literal("idx").describe("The binary arrays of MNIST, with a file for each input."),
  ...filePerInputFields,
});

const blockBytes = 2 ** 20;
const maxChunkRows = 4096;

interface ElementType {
  new (buffer: ArrayBuffer): NumberArray;
  readonly BYTES_PER_ELEMENT: number;
}

/** By the third byte of the file. */
const elementTypes: Partial<Record<number, ElementType>> = {
  0x08: Uint8Array,
  0x09: Int8Array,
  0x0b: Int16Array,
  0x0c: Int32Array,
  0x0d: Float32Array,
  0x0e: Float64Array,
};

export async function* readIdx(
  files: string | Record<string, string>,
  _options: unknown,
  wanted: readonly string[],
): AsyncGenerator<Chunk> {
  const paths = wanted.map((name) => pathOf(name, files, wanted));
  const streams = paths.map((path) => new ByteStream(path));
  try {
    const arrays: IdxArray[] = [];
    for (const stream of streams) arrays.push(await openArray(stream));
    const { count } = arrays[0];
    const odd = arrays.findIndex((array) => array.count !== count);
    if (odd >= 0) {
      throw new UsageError(`${paths[odd]}: expected ${count} rows, as in ${paths[0]}, found ${arrays[odd].count}`);
    }

    const table: Table = { source: paths.join(" and "), names: wanted, width: wanted.length, count };
    const widest = Math.max(...arrays.map(({ rowBytes }) => rowBytes));
    const step = Math.min(Math.ceil(blockBytes / widest), maxChunkRows);
    for (let first = 0; first < count; first += step) {
      const columns: ArrayCell[][] = [];
      for (const array of arrays) columns.push(await array.read(Math.min(step, count - first)));
      yield {
        table,
        rows: columns[0].map((_, row) => columns.map((cells) => cells[row])),
        locate: (row, column) => `${paths[column]}, row ${first + row + 1}`,
        text: (row, column) => columns[column][row].values.join(" "),
      };
    }
    // Reading to the end also makes gzip verify its checksum.
    for (const stream of streams) {
      if (await stream.read(1)) throw new UsageError(`${stream.path}: data follows the ${count} rows in its header`);
    }
  } finally {
    await Promise.all(streams.map((stream) => stream.close()));
  }
}

function pathOf(name: string, files: string | Record<string, string>, wanted: readonly string[]): string {
  if (typeof files === "string") {
    if (wanted.length === 1) return files;
    throw new UsageError(`${files}: an IDX file holds one input; give a file for each of ${wanted.join(", ")}`);
  }
  if (Object.hasOwn(files, name)) return files[name];
  throw new UsageError(`expected an IDX file for "${name}", found files for: ${Object.keys(files).join(", ")}`);
}

interface IdxArray {
  count: number;
  rowBytes: number;
  /** The next `rows` rows. */
  read(rows: number): Promise<ArrayCell[]>;
}

async function openArray(stream: ByteStream): Promise<IdxArray> {
  const { path } = stream;
  const magic = await stream.read(4);
  if (!magic) throw new UsageError(`${path}: the file is empty, or too short for an IDX header`);
  const [, , typeCode, rank] = magic;
  const Elements = elementTypes[typeCode];
  if (magic.readUInt16BE() !== 0 || !Elements || rank === 0) {
    const advice = "if the file is gzipped, end its name in .gz";
    throw new UsageError(`${path}: expected an IDX header, found the bytes ${magic.toString("hex")}; ${advice}`);
  }
  const sizes = await stream.read(4 * rank);
  if (!sizes) throw new UsageError(`${path}: the IDX header is cut short`);
  const [count, ...shape] = Array.from({ length: rank }, (_, axis) => sizes.readUInt32BE(4 * axis));
  const size = shape.reduce((a, b) => a * b, 1);
  if (!(size >= 1 && size <= limits.rowSize)) {
    throw new UsageError(`${path}: expected rows of 1 to ${limits.rowSize} numbers, found shape [${shape.join(", ")}]`);
  }

  const elementBytes = Elements.BYTES_PER_ELEMENT;
  const rowBytes = size * elementBytes;
  async function read(rows: number): Promise<ArrayCell[]> {
    const bytes = await stream.read(rows * rowBytes);
    if (!bytes) throw new UsageError(`${path}: the file is cut short of the ${count} rows in its header`);
    if (elementBytes === 2) bytes.swap16();
    if (elementBytes === 4) bytes.swap32();
    if (elementBytes === 8) bytes.swap64();
    const values = new Elements!(bytes.buffer);
    return Array.from(
      { length: rows },
      (_, row) => new ArrayCell(shape, values.subarray(row * size, (row + 1) * size)),
    );
  }
  return { count, rowBytes, read };
}

/** Hands out a file's bytes in pieces of any length. */
class ByteStream {
  readonly #blocks: AsyncGenerator<Buffer, void>;
  #block: Buffer = Buffer.alloc(0);

  constructor(readonly path: string) {
    this.#blocks = readBytes(path, blockBytes);
  }

  /** The next `length` bytes, alone in their ArrayBuffer, or nothing if fewer are left. */
  async read(length: number): Promise<Buffer<ArrayBuffer> | undefined> {
    const bytes = Buffer.allocUnsafeSlow(length);
    for (let filled = 0; filled < length;) {
      if (this.#block.length === 0) {
        const next = await this.#blocks.next();
        if (next.done) return undefined;
        this.#block = next.value;
      }
      const copied = this.#block.copy(bytes, filled);
      this.#block = this.#block.subarray(copied);
      filled += copied;
    }
    return bytes;
  }

  async close(): Promise<void> {
    await this.#blocks.return();
  }
}
