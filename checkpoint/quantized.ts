// A model whose tables' rows are stored in fewer bits, for serving. Its metadata has `scull.bits`, and a table's tensor
// is F16, or U8 beside each row's TABLE.scale and TABLE.min, or still F32 if its rows are too narrow to gain.

import { type TensorReader, type TensorSource, UsageError } from "../files/index.js";
import { rowsInPiece } from "../pserver/index.js";
import { formatShape, loadF16Codec, piecesOf, type Span } from "../util/index.js";
import { QUANTIZED_VERSION, versionMetadataFor } from "./saved.js";
import { tensorName } from "./weights/specs.js";
import { LazyStateDict, lazyTensors, readerOfRows, type StateDict } from "./weights/state-dict.js";

export type RowBits = 8 | 16;

const BITS_KEY = "scull.bits";
const MAX_CODE = 255;
const RANGE_VECTORS = ["scale", "min"] as const;

const ARRAYS = { U8: Uint8Array, F16: Uint16Array, F32: Float32Array };
export type RowType = keyof typeof ARRAYS;

/** Some rows as they are stored. Only U8 has a `scale` and a `min`, with which a value is code · scale + min. */
export interface StoredRows {
  readonly codes: Uint8Array | Uint16Array | Float32Array;
  readonly scale?: Float32Array;
  readonly min?: Float32Array;
}

export const quantizedMetadata = (bits: RowBits, tensors: readonly TensorSource[] = []): Record<string, string> => ({
  ...versionMetadataFor(tensors, QUANTIZED_VERSION),
  [BITS_KEY]: String(bits),
});

export const isQuantized = ({ metadata }: TensorReader): boolean => BITS_KEY in metadata;

export function refuseQuantized(path: string, file: TensorReader): void {
  if (isQuantized(file))
    throw new UsageError(
      `${path}: has rows of ${file.metadata[BITS_KEY]} bits; give the run that it was exported from`,
    );
}

export const bytesOfRow = (type: RowType, size: number): number =>
  size * ARRAYS[type].BYTES_PER_ELEMENT + (type === "U8" ? 4 * RANGE_VECTORS.length : 0);

export function rowTypeFor(bits: RowBits, size: number): RowType {
  const type = bits === 8 ? "U8" : "F16";
  return bytesOfRow(type, size) < bytesOfRow("F32", size) ? type : "F32";
}

export function allocateStoredRows(type: RowType, count: number, size: number): StoredRows {
  const codes = new ARRAYS[type](count * size);
  return type === "U8" ? { codes, scale: new Float32Array(count), min: new Float32Array(count) } : { codes };
}

/** Puts the values of one of the `rows` into `into`, from `at` on. */
export function dequantizeRow(rows: StoredRows, row: number, size: number, into: Float32Array, at: number): void {
  const { codes, scale, min } = rows;
  const start = row * size;
  if (scale && min) for (let j = 0; j < size; j++) into[at + j] = codes[start + j] * scale[row] + min[row];
  else if (codes instanceof Uint16Array) {
    const { widen } = loadF16Codec();
    for (let j = 0; j < size; j++) into[at + j] = widen(codes[start + j]);
  } else for (let j = 0; j < size; j++) into[at + j] = codes[start + j];
}

/** Rounds each value to the nearest that `type` has. */
function quantizeRows(table: string, type: RowType, values: Float32Array, size: number): StoredRows {
  const rows = allocateStoredRows(type, values.length / size, size);
  const { codes, scale, min } = rows;
  if (scale && min)
    for (let row = 0, start = 0; start < values.length; row++, start += size) {
      let low = Infinity;
      let high = -Infinity;
      for (let i = start; i < start + size; i++) {
        low = Math.min(low, values[i]);
        high = Math.max(high, values[i]);
      }
      min[row] = low;
      scale[row] = (high - low) / MAX_CODE;
      if (scale[row] === 0) continue;
      for (let i = start; i < start + size; i++)
        codes[i] = Math.min(MAX_CODE, Math.round((values[i] - low) / scale[row]));
    }
  else if (type === "F16") {
    const { narrow, widen } = loadF16Codec();
    for (let i = 0; i < values.length; i++) {
      codes[i] = narrow(values[i]);
      if (!Number.isFinite(widen(codes[i])))
        throw new UsageError(`${table} has the value ${values[i]}, but 16 bits hold at most ±65504; use 8 bits`);
    }
  } else codes.set(values);
  return rows;
}

/** The tensors that replace a table of F32 rows. Each reads the table as it is written. */
export function quantizedTensors(file: TensorReader, table: string, bits: RowBits): TensorSource[] {
  const [count, size] = file.tensors.get(table)!.shape;
  const dtype = rowTypeFor(bits, size);
  async function* readChunks(part: keyof StoredRows): AsyncGenerator<ArrayBufferView> {
    for (const piece of piecesOf({ offset: 0, size: count }, rowsInPiece(size))) {
      const values = new Float32Array(await file.slice(table, "F32", piece.offset * size, piece.size * size));
      yield quantizeRows(table, dtype, values, size)[part]!;
    }
  }
  const ranges = (dtype === "U8" ? RANGE_VECTORS : []).map((vector) => ({
    name: tensorName(table, vector),
    shape: [count],
    chunks: () => readChunks(vector),
  }));
  return [{ name: table, dtype, shape: [count, size], chunks: () => readChunks("codes") }, ...ranges];
}

/** A table in a quantized model's file. */
export class StoredTable {
  readonly type: RowType;
  readonly count: number;
  readonly size: number;

  constructor(
    private readonly file: TensorReader,
    readonly name: string,
  ) {
    const { dtype, shape } = file.tensors.get(name)!;
    if (!Object.hasOwn(ARRAYS, dtype)) throw new UsageError(`${name}: expected U8, F16 or F32, found ${dtype}`);
    this.type = dtype as RowType;
    [this.count, this.size] = shape;
    for (const range of this.rangeTensors) {
      const found = file.tensors.get(range)?.shape;
      if (found?.join() !== String(this.count))
        throw new UsageError(`${range}: expected ${this.count} values, found ${found ? formatShape(found) : "none"}`);
    }
  }

  get rangeTensors(): string[] {
    return this.type === "U8" ? RANGE_VECTORS.map((vector) => tensorName(this.name, vector)) : [];
  }

  async read(rows: Span): Promise<StoredRows> {
    const { file, name, type, size } = this;
    const [scale, min] = await Promise.all(
      this.rangeTensors.map(async (range) => new Float32Array(await file.slice(range, "F32", rows.offset, rows.size))),
    );
    return { codes: new ARRAYS[type](await file.slice(name, type, rows.offset * size, rows.size * size)), scale, min };
  }

  async dequantize(span: Span): Promise<Float32Array> {
    const { size } = this;
    const rows = await this.read(span);
    const values = new Float32Array(span.size * size);
    for (let row = 0; row < span.size; row++) dequantizeRow(rows, row, size, values, row * size);
    return values;
  }
}

/** Reads any model's tables as F32. Closing the result closes `file`. */
export function dequantized(path: string, file: StateDict): StateDict {
  if (!isQuantized(file)) return file;
  const tensors = lazyTensors(file);
  for (const [name, { dtype, shape }] of file.tensors) {
    if (shape.length !== 2 || (dtype !== "U8" && dtype !== "F16")) continue;
    const table = new StoredTable(file, name);
    tensors.set(name, { dtype: "F32", shape, read: readerOfRows(table.size, (rows) => table.dequantize(rows)) });
    for (const range of table.rangeTensors) tensors.delete(range);
  }
  const { [BITS_KEY]: _, ...metadata } = file.metadata;
  return new LazyStateDict(path, tensors, { metadata, close: () => file.close() });
}
