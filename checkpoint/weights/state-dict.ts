// A state dict: named tensors from any source, read on demand through the interface of a safetensors file.

import { ceilDiv, product } from "../../compute/index.js";
import { type Dtype, type TensorReader, UsageError } from "../../files/index.js";
import type { Network, TensorSpec } from "../../gradientmachine/index.js";
import { joinArrays, overlap, piecesOf, type Span } from "../../util/index.js";
import type { NameMap } from "./name-map.js";

const CHUNK_SIZE = 1 << 18;

export interface LazyTensor {
  readonly dtype: Dtype;
  readonly shape: number[];
  /** The bytes of `count` elements from `first` on, in row-major order. The caller may keep and change them. */
  readonly read: (first: number, count: number) => Promise<ArrayBuffer>;
}

/** What a file has for one of a model's tensors. With neither `tensor` nor `mismatch`, it lacks `sources[0]`. */
export interface TensorMatch {
  /** The file's names of the tensors that it is made from. */
  readonly sources: readonly string[];
  readonly tensor?: LazyTensor;
  /** Why the sources cannot be used. */
  readonly mismatch?: string;
  readonly note?: string;
}

export interface StateDict extends TensorReader {
  /** Finds a tensor, in a format whose names and layouts are not PyTorch's. */
  convert?(spec: TensorSpec, network: Network, names: NameMap): TensorMatch;
}

export class LazyStateDict implements StateDict {
  readonly metadata: Record<string, string>;

  /** Closing the state dict closes `source`. */
  constructor(
    private readonly file: string,
    readonly tensors: Map<string, LazyTensor>,
    private readonly source?: Pick<TensorReader, "metadata" | "close">,
  ) {
    this.metadata = source?.metadata ?? {};
  }

  async *chunks(name: string): AsyncIterable<Float32Array> {
    yield* readChunks(this.#entry(name, "F32"));
  }

  async slice(name: string, dtype: Dtype | undefined, first = 0, count = Infinity): Promise<ArrayBuffer> {
    const tensor = this.#entry(name, dtype);
    return tensor.read(first, Math.max(0, Math.min(count, product(tensor.shape) - first)));
  }

  async close(): Promise<void> {
    await this.source?.close();
  }

  #entry(name: string, dtype: Dtype | undefined): LazyTensor {
    const tensor = this.tensors.get(name);
    if (!tensor) throw new UsageError(`${this.file}: has no tensor "${name}"`);
    if (tensor.dtype !== dtype) throw new UsageError(`${this.file}: ${name}: expected ${dtype}, found ${tensor.dtype}`);
    return tensor;
  }
}

export function lazyTensor(reader: TensorReader, name: string): LazyTensor {
  const { dtype, shape } = reader.tensors.get(name)!;
  return { dtype, shape, read: (first, count) => reader.slice(name, dtype, first, count) };
}

export const lazyTensors = (reader: TensorReader): Map<string, LazyTensor> =>
  new Map(Array.from(reader.tensors.keys(), (name) => [name, lazyTensor(reader, name)]));

/** A tensor that is computed whole, on its first read. */
export function computedTensor(
  shape: readonly number[],
  compute: () => Promise<Float32Array | BigUint64Array>,
): LazyTensor {
  let values: ReturnType<typeof compute> | undefined;
  return {
    dtype: "F32",
    shape: [...shape],
    read: async (first, count) => (await (values ??= compute())).slice(first, first + count).buffer,
  };
}

/** Reads any run of a tensor's elements through `readRows`, which gives only whole rows, of `width` elements each. */
export function readerOfRows(
  width: number,
  readRows: (rows: Span) => Promise<Float32Array | Uint32Array>,
  dtype: Dtype = "F32",
): LazyTensor["read"] {
  const words = dtype === "U64" ? 2 : 1;
  return async (first, count) => {
    const offset = Math.floor(first / width);
    const values = await readRows({ offset, size: ceilDiv(first + count, width) - offset });
    const start = (first % width) * words;
    return values.slice(start, start + count * words).buffer;
  };
}

/** Reads `parts` as one tensor, end to end. Their elements have 4 bytes. */
export function joinedReader(parts: readonly Pick<LazyTensor, "shape" | "read">[]): LazyTensor["read"] {
  return async (first, count) => {
    const pieces: Uint32Array[] = [];
    let start = 0;
    for (const { shape, read } of parts) {
      const { offset, size } = overlap({ offset: first, size: count }, { offset: start, size: product(shape) });
      if (size > 0) pieces.push(new Uint32Array(await read(offset - start, size)));
      start += product(shape);
    }
    return joinArrays(pieces).buffer as ArrayBuffer;
  };
}

export async function* readChunks(tensor: LazyTensor): AsyncGenerator<Float32Array> {
  for (const { offset, size } of piecesOf({ offset: 0, size: product(tensor.shape) }, CHUNK_SIZE))
    yield new Float32Array(await tensor.read(offset, size));
}

export const readValues = async (tensor: LazyTensor): Promise<Float32Array> =>
  new Float32Array(await tensor.read(0, product(tensor.shape)));

/** Refuses data of another length than its header gives. */
export function checkLength(label: string, expected: number, found: number): void {
  if (found < expected) throw new UsageError(`${label}: is cut short, with ${found} of ${expected} bytes of data`);
  if (found > expected)
    throw new UsageError(`${label}: ${found - expected} bytes follow its ${expected} bytes of data`);
}
