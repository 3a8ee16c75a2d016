// Reads NumPy's .npy: a header that is a Python dictionary, then one array.

import { z } from "zod";
import { UsageError } from "../../files/index.js";
import { fromF16 } from "../../util/index.js";
import type { ByteStream } from "../io/bytes.js";
import { type ArrayHeader, elementsOf, type ElementType, readArrays } from "./arrays.js";
import { filePerInputFields } from "./fields.js";
import type { Format } from "./format.js";
import type { Files } from "./index.js";

export const npySchema = z.strictObject({
  format: z.literal("npy").describe("NumPy's arrays, with a file for each input."),
  ...filePerInputFields,
});

export const readNpy: Format<unknown, Files> = (files, _options, wanted) =>
  readArrays(files, wanted, { noun: "a .npy file", readHeader: readHeaderOfRows });

async function readHeaderOfRows(stream: ByteStream): Promise<ArrayHeader> {
  const header = await readNpyHeader(stream);
  if (header.shape.length > 0) return header;
  throw new UsageError(`${stream.path}: expected an array with an axis of rows, found a single number`);
}

interface NpyHeader extends ArrayHeader {
  /** NumPy's code, such as "f4". */
  type: string;
  /** The bytes before the first element. */
  dataStart: number;
}

const MAX_HEADER_BYTES = 2 ** 16;

export async function readNpyHeader(stream: ByteStream): Promise<NpyHeader> {
  const refuse = (cause: string): UsageError => new UsageError(`${stream.path}: ${cause}`);
  const start = await stream.read(8);
  if (start?.toString("latin1", 0, 6) !== "\x93NUMPY") {
    throw refuse("expected the header of a .npy file; if it is an .npz archive, unzip it and name the files inside");
  }
  const lengthBytes = start[6] === 1 ? 2 : 4;
  const length = (await stream.read(lengthBytes))?.readUIntLE(0, lengthBytes) ?? Infinity;
  const header = length <= MAX_HEADER_BYTES ? ((await stream.read(length))?.toString() ?? "") : "";

  const [, order, type] = /'descr': *(?:'([<>|=])(\w+)|\[)/.exec(header) ?? [];
  const [, fortran] = /'fortran_order': *(True|False)/.exec(header) ?? [];
  const [, lengths] = /'shape': *\(([\d, L]*)\)/.exec(header) ?? [];
  if (!fortran || lengths === undefined) throw refuse("the .npy header is damaged or cut short");

  const element = elementTypeOf(type, stream.path);
  if (!element) {
    const found = type === undefined ? "records" : type === "O" ? "Python objects" : `the type ${type}`;
    throw refuse(`expected an array of real numbers or booleans, found ${found}; convert it with astype("float32")`);
  }
  const shape = lengths.match(/\d+/g)?.map(Number) ?? [];
  const dataStart = start.length + lengthBytes + length;
  return { shape, type, element, dataStart, isBigEndian: order === ">", isColumnMajor: fortran === "True" };
}

function elementTypeOf(type: string, path: string): ElementType | undefined {
  /** 64-bit integers are read as two words, since bigints are many times slower. */
  const longs = (Words: typeof Int32Array | typeof Uint32Array): ElementType => ({
    bytes: 8,
    decode(buffer) {
      const highs = new Words(buffer);
      const lows = new Uint32Array(buffer);
      const values = new Float64Array(buffer.byteLength / 8);
      for (let at = 0; at < values.length; at++) {
        values[at] = highs[2 * at + 1] * 2 ** 32 + lows[2 * at];
        if (Number.isSafeInteger(values[at])) continue;
        const found = (BigInt(highs[2 * at + 1]) << 32n) + BigInt(lows[2 * at]);
        throw new UsageError(
          `${path}: expected integers below 2⁵³, found ${found}; to round them, save the array as floats`,
        );
      }
      return values;
    },
  });
  return new Map<string, ElementType>([
    ["b1", elementsOf(Uint8Array)],
    ["u1", elementsOf(Uint8Array)],
    ["u2", elementsOf(Uint16Array)],
    ["u4", elementsOf(Uint32Array)],
    ["u8", longs(Uint32Array)],
    ["i1", elementsOf(Int8Array)],
    ["i2", elementsOf(Int16Array)],
    ["i4", elementsOf(Int32Array)],
    ["i8", longs(Int32Array)],
    ["f2", { bytes: 2, decode: fromF16 }],
    ["f4", elementsOf(Float32Array)],
    ["f8", elementsOf(Float64Array)],
  ]).get(type);
}
