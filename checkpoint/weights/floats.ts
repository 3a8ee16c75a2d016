// Floats that a file stores in another width than the f32 in which scull passes them.

import type { Dtype, TensorReader, TensorSource } from "../../files/index.js";
import type { TensorSpec } from "../../gradientmachine/index.js";
import { fromBf16, fromF16, toBf16 } from "../../util/index.js";
import { LazyStateDict, lazyTensors } from "./state-dict.js";

const TO_F32 = {
  F64: (bytes) => new Float32Array(new Float64Array(bytes)),
  BF16: (bytes) => fromBf16(new Uint16Array(bytes), new Float32Array(bytes.byteLength / 2)),
  F16: fromF16,
} satisfies Partial<Record<Dtype, (bytes: ArrayBuffer) => Float32Array>>;
export type FloatType = keyof typeof TO_F32;

/** Reads the file's floats of these `types` as F32. Closing the result closes `file`. */
export function widened(
  path: string,
  file: TensorReader,
  types: readonly FloatType[] = ["F64", "BF16", "F16"],
): TensorReader {
  const tensors = lazyTensors(file);
  for (const [name, { dtype, shape, read }] of tensors) {
    const type = types.find((one) => one === dtype);
    if (!type) continue;
    const readF32: typeof read = async (first, count) => TO_F32[type](await read(first, count)).buffer as ArrayBuffer;
    tensors.set(name, { dtype: "F32", shape, read: readF32 });
  }
  return new LazyStateDict(path, tensors, file);
}

/** Values as the machine keeps them, which is also how they are saved. */
export const inStoredType = ({ isBf16 }: TensorSpec, values: Float32Array): Float32Array | Uint16Array =>
  isBf16 ? toBf16(values, new Uint16Array(values.length)) : values;

/** The tensor to save for `spec`, of these values. */
export const storedTensor = (spec: TensorSpec, chunks: TensorSource<Float32Array>["chunks"]): TensorSource => ({
  name: spec.name,
  shape: spec.shape,
  dtype: spec.isBf16 ? "BF16" : "F32",
  async *chunks() {
    for await (const values of chunks()) yield inStoredType(spec, values);
  },
});
