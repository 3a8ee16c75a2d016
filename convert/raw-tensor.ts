// A file's tensor as bytes, to be copied into another file a piece at a time.

import { product } from "../compute/index.js";
import type { TensorReader, TensorSource } from "../files/index.js";
import { piecesOf } from "../util/index.js";

const VALUES_AT_A_TIME = 1 << 20;

/** Reading fails unless the tensor is stored as `dtype`. */
export function rawTensor(
  file: TensorReader,
  name: string,
  dtype = file.tensors.get(name)!.dtype,
): TensorSource<Uint8Array> {
  const { shape } = file.tensors.get(name)!;
  async function* chunks(): AsyncGenerator<Uint8Array> {
    for (const { offset, size } of piecesOf({ offset: 0, size: product(shape) }, VALUES_AT_A_TIME))
      yield new Uint8Array(await file.slice(name, dtype, offset, size));
  }
  return { name, dtype, shape, chunks };
}
