// Weights in NumPy's files: NAME.npy is the tensor NAME.

import { basename } from "node:path";
import { product } from "../../compute/index.js";
import { ByteStream, checkColumnMajor, readNpyHeader, toLittleEndian, transposing } from "../../data/index.js";
import type { NumberArray } from "../../data/index.js";
import { regularFileSize } from "../../files/index.js";
import { checkLength, readRange } from "./bytes.js";
import { computed, type Stored, StoredWeights, type Weights } from "./weights.js";

/** `path` is the one file, or the folder of all. */
export async function openNpy(path: string, files: readonly string[]): Promise<Weights> {
  const tensors = new Map<string, Stored>();
  for (const file of files) {
    const name = basename(file).replace(/\.npy$/i, "");
    tensors.set(name, await openArray(file, name));
  }
  return new StoredWeights(path, tensors);
}

async function openArray(file: string, name: string): Promise<Stored> {
  const size = await regularFileSize(file, "a .npy file");
  const stream = new ByteStream(file);
  const header = await readNpyHeader(stream).finally(() => stream.close());
  const { element, type, dataStart, isColumnMajor } = header;
  const shape = [...header.shape];
  checkLength(file, product(shape) * element.bytes, size - dataStart);

  const bytesAt = async (first: number, count: number): Promise<ArrayBuffer> =>
    toLittleEndian(await readRange(file, dataStart + first * element.bytes, count * element.bytes), header);
  const numbersAt = async (first: number, count: number): Promise<NumberArray> =>
    element.decode(await bytesAt(first, count));
  // A hash table's keys need all their bits.
  if (name.endsWith(".keys") && ["u8", "i8"].includes(type)) return { dtype: "U64", shape, read: bytesAt };
  if (!isColumnMajor || shape.length < 2)
    return {
      dtype: "F32",
      shape,
      read: async (first, count) => new Float32Array(await numbersAt(first, count)).buffer,
    };

  checkColumnMajor(file, size - dataStart);
  const [rows, ...row] = shape;
  const readAll = (): Promise<NumberArray> => numbersAt(0, product(shape));
  return computed(shape, async () => new Float32Array(await transposing(readAll, rows, row)(rows)));
}
