// Weights in NumPy's files: NAME.npy is the tensor NAME.

import { basename } from "node:path";
import { product } from "../../compute/index.js";
import { ByteStream, checkColumnMajor, columnMajorReader, readNpyHeader, toLittleEndian } from "../../data/index.js";
import type { NumberArray } from "../../data/index.js";
import { readRange, regularFileSize } from "../../files/index.js";
import { checkLength, computedTensor, LazyStateDict, type LazyTensor, type StateDict } from "./state-dict.js";

/** `path` is the one file, or the folder that holds `files`. */
export async function openNpy(path: string, files: readonly string[]): Promise<StateDict> {
  const tensors = new Map<string, LazyTensor>();
  for (const file of files) {
    const name = basename(file).replace(/\.npy$/i, "");
    tensors.set(name, await openArray(file, name));
  }
  return new LazyStateDict(path, tensors);
}

async function openArray(file: string, name: string): Promise<LazyTensor> {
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
  const read: LazyTensor["read"] = async (first, count) => new Float32Array(await numbersAt(first, count)).buffer;
  if (!isColumnMajor || shape.length < 2) return { dtype: "F32", shape, read };

  checkColumnMajor(file, size - dataStart);
  const [rows, ...row] = shape;
  const readAll = (): Promise<NumberArray> => numbersAt(0, product(shape));
  return computedTensor(shape, async () => new Float32Array(await columnMajorReader(readAll, rows, row)(rows)));
}
