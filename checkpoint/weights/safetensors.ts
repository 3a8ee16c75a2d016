// Weights in a safetensors file, with floats of any width read as F32.

import { fromHalves } from "../../data/index.js";
import { type Dtype, TensorFile } from "../../files/index.js";
import { type Stored, storedIn, StoredWeights, type Weights } from "./weights.js";

const toFloats: Partial<Record<Dtype, (bytes: ArrayBuffer) => ArrayBuffer>> = {
  F64: (bytes) => new Float32Array(new Float64Array(bytes)).buffer,
  F16: (bytes) => fromHalves(bytes).buffer as ArrayBuffer,
  BF16: (bytes) => new Uint32Array(new Uint16Array(bytes)).map((bits) => bits << 16).buffer,
};

export async function openSafetensors(path: string): Promise<Weights> {
  const file = await TensorFile.open(path);
  try {
    if (file.hasChecksum) await file.verify();
  } catch (error) {
    await file.close();
    throw error;
  }
  const tensors = [...file.tensors.keys()].map((name) => [name, asFloats(storedIn(file, name))] as const);
  return new StoredWeights(path, new Map(tensors), file);
}

function asFloats(tensor: Stored): Stored {
  const convert = toFloats[tensor.dtype];
  if (!convert) return tensor;
  return { ...tensor, dtype: "F32", read: async (first, count) => convert(await tensor.read(first, count)) };
}
