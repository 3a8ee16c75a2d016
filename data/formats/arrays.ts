// Reads binary formats that have a file for each column, holding one array whose first axis is the rows.

import { product } from "../../compute/index.js";
import { UsageError } from "../../files/index.js";
import { formatShape } from "../../util/index.js";
import { ArrayCell, type NumberArray } from "../cells/cell.js";
import { ByteStream } from "../io/bytes.js";
import { limits } from "../limits.js";
import { zerosLike } from "../rows.js";
import type { Chunk, Table } from "./format.js";
import type { Files } from "./index.js";

const BLOCK_BYTES = 2 ** 20;
const MAX_CHUNK_ROWS = 4096;

export interface ElementType {
  readonly bytes: number;
  /** The numbers in a buffer of little-endian elements. */
  decode(buffer: ArrayBuffer): NumberArray;
}

type ArrayType = { new (buffer: ArrayBuffer): NumberArray; BYTES_PER_ELEMENT: number };

export function elementsOf(Elements: ArrayType): ElementType {
  return { bytes: Elements.BYTES_PER_ELEMENT, decode: (buffer) => new Elements(buffer) };
}

export interface ArrayHeader {
  /** The number of rows, then the shape of one. */
  shape: readonly number[];
  element: ElementType;
  isBigEndian: boolean;
  /** Whether the first axis varies fastest, as in the arrays that pandas gives. */
  isColumnMajor?: boolean;
}

interface ArrayFormat {
  /** What messages call a file, such as "an IDX file". */
  noun: string;
  /** Reads up to the first element. */
  readHeader(stream: ByteStream): Promise<ArrayHeader>;
}

export async function* readArrays(files: Files, wanted: readonly string[], format: ArrayFormat): AsyncGenerator<Chunk> {
  const paths = wanted.map((name) => pathOf(name, files, wanted, format));
  const streams = paths.map((path) => new ByteStream(path));
  try {
    const arrays: OpenArray[] = [];
    for (const stream of streams) arrays.push(openArray(stream, await format.readHeader(stream)));
    const { count } = arrays[0];
    const odd = arrays.findIndex((array) => array.count !== count);
    if (odd >= 0) {
      throw new UsageError(`${paths[odd]}: expected ${count} rows, as in ${paths[0]}, found ${arrays[odd].count}`);
    }

    const table: Table = { source: paths.join(" and "), names: wanted, width: wanted.length };
    const widest = Math.max(...arrays.map(({ rowBytes }) => rowBytes));
    const step = Math.min(Math.ceil(BLOCK_BYTES / widest), MAX_CHUNK_ROWS);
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

function pathOf(name: string, files: Files, wanted: readonly string[], { noun }: ArrayFormat): string {
  if (typeof files === "string") {
    if (wanted.length === 1) return files;
    throw new UsageError(`${files}: ${noun} holds one input; give a file for each of ${wanted.join(", ")}`);
  }
  if (Object.hasOwn(files, name)) return files[name];
  throw new UsageError(`expected ${noun} for "${name}", found files for: ${Object.keys(files).join(", ")}`);
}

interface OpenArray {
  count: number;
  rowBytes: number;
  /** The next `rows` rows. */
  read(rows: number): Promise<ArrayCell[]>;
}

function openArray(stream: ByteStream, header: ArrayHeader): OpenArray {
  const { element, isColumnMajor } = header;
  const [count, ...shape] = header.shape;
  const { path } = stream;
  const size = product(shape);
  if (!(size >= 1 && size <= limits.rowSize)) {
    throw new UsageError(`${path}: expected rows of 1 to ${limits.rowSize} numbers, found shape ${formatShape(shape)}`);
  }

  const rowBytes = size * element.bytes;
  async function readNumbers(rows: number): Promise<NumberArray> {
    const bytes = await stream.read(rows * rowBytes);
    if (!bytes) throw new UsageError(`${path}: the file is cut short of the ${count} rows in its header`);
    return element.decode(toLittleEndian(bytes, header));
  }
  if (isColumnMajor) checkColumnMajor(path, count * rowBytes);
  const next = isColumnMajor ? columnMajorReader(() => readNumbers(count), count, shape) : readNumbers;
  return { count, rowBytes, read: async (rows) => new ArrayCell([rows, ...shape], await next(rows)).slices() };
}

/** Swaps `bytes` in place. They must be alone in their ArrayBuffer. */
export function toLittleEndian(bytes: Buffer<ArrayBuffer>, { element, isBigEndian }: ArrayHeader): ArrayBuffer {
  if (isBigEndian && element.bytes === 2) bytes.swap16();
  if (isBigEndian && element.bytes === 4) bytes.swap32();
  if (isBigEndian && element.bytes === 8) bytes.swap64();
  return bytes.buffer;
}

export function checkColumnMajor(path: string, bytes: number): void {
  if (bytes <= limits.columnMajorBytes) return;
  const cause = `an array in Fortran order is read whole, and may have at most ${limits.columnMajorBytes} bytes`;
  throw new UsageError(`${path}: ${cause}; save numpy.ascontiguousarray(array)`);
}

/** Returns a function that reads the next rows of a column-major array, in row-major order. */
export function columnMajorReader(
  readAll: () => Promise<NumberArray>,
  count: number,
  shape: readonly number[],
): (rows: number) => Promise<NumberArray> {
  let loaded: { all: NumberArray; offsets: Uint32Array } | undefined;
  let first = 0;
  return async (rows) => {
    // The read comes first, since it shows that the file holds as much as its shape says.
    const { all, offsets } = (loaded ??= { all: await readAll(), offsets: offsetsInFirstRow(count, shape) });
    const numbers = zerosLike(all, rows * offsets.length);
    for (let at = 0; at < offsets.length; at++)
      for (let row = 0; row < rows; row++) numbers[row * offsets.length + at] = all[offsets[at] + first + row];
    first += rows;
    return numbers;
  };
}

/** Where each number of the first row lies in a column-major array of `count` rows. */
function offsetsInFirstRow(count: number, shape: readonly number[]): Uint32Array {
  let offsets = Uint32Array.of(0);
  for (const length of shape) {
    const outer = offsets;
    const stride = count * outer.length;
    offsets = new Uint32Array(outer.length * length);
    for (let at = 0; at < offsets.length; at++) offsets[at] = outer[Math.floor(at / length)] + (at % length) * stride;
  }
  return offsets;
}
