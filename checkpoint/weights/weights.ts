// Tensors from any source, behind the interface of a safetensors file.

import { product } from "../../compute/index.js";
import { type Dtype, type TensorReader, UsageError } from "../../files/index.js";
import type { Network, TensorSpec } from "../../gradientmachine/index.js";
import { piecesOf } from "../../optimizers/index.js";
import type { Names } from "./names.js";

const CHUNK_SIZE = 1 << 18;

export interface Stored {
  readonly dtype: Dtype;
  readonly shape: number[];
  /** The bytes of `count` elements from `first` on, in row-major order. The caller may keep and change them. */
  read(first: number, count: number): Promise<ArrayBuffer>;
}

/** What a file has for one tensor of a model. With neither `tensor` nor `misfit`, it lacks the first of the `sources`. */
export interface Found {
  /** The file's names of the tensors that it is made from. */
  readonly sources: readonly string[];
  readonly tensor?: Stored;
  /** Why they cannot serve. */
  readonly misfit?: string;
  readonly note?: string;
}

export interface Weights extends TensorReader {
  /** For a format whose names and layouts are not PyTorch's. */
  convert?(spec: TensorSpec, network: Network, names: Names): Found;
}

export class StoredWeights implements Weights {
  readonly metadata: Record<string, string>;

  /** Closing them closes `source`. */
  constructor(
    private readonly file: string,
    readonly tensors: Map<string, Stored>,
    private readonly source?: Pick<TensorReader, "metadata" | "close">,
  ) {
    this.metadata = source?.metadata ?? {};
  }

  async *chunks(name: string): AsyncIterable<Float32Array> {
    yield* chunksOf(this.#entry(name, "F32"));
  }

  async slice(name: string, dtype: Dtype | undefined, first = 0, count = Infinity): Promise<ArrayBuffer> {
    const tensor = this.#entry(name, dtype);
    return tensor.read(first, Math.max(0, Math.min(count, product(tensor.shape) - first)));
  }

  async close(): Promise<void> {
    await this.source?.close();
  }

  #entry(name: string, dtype: Dtype | undefined): Stored {
    const tensor = this.tensors.get(name);
    if (!tensor) throw new UsageError(`${this.file}: has no tensor "${name}"`);
    if (tensor.dtype !== dtype) throw new UsageError(`${this.file}: ${name}: expected ${dtype}, found ${tensor.dtype}`);
    return tensor;
  }
}

export function storedIn(reader: TensorReader, name: string): Stored {
  const { dtype, shape } = reader.tensors.get(name)!;
  return { dtype, shape, read: (first, count) => reader.slice(name, dtype, first, count) };
}

/** Values that are worked out whole, when the first is asked for. */
export function computed(shape: readonly number[], compute: () => Promise<Float32Array>): Stored {
  let values: Promise<Float32Array> | undefined;
  return {
    dtype: "F32",
    shape: [...shape],
    read: async (first, count) => (await (values ??= compute())).slice(first, first + count).buffer,
  };
}

export async function* chunksOf(tensor: Stored): AsyncGenerator<Float32Array> {
  for (const { offset, size } of piecesOf({ offset: 0, size: product(tensor.shape) }, CHUNK_SIZE))
    yield new Float32Array(await tensor.read(offset, size));
}

export const valuesIn = async (tensor: Stored): Promise<Float32Array> =>
  new Float32Array(await tensor.read(0, product(tensor.shape)));

export const describeShape = (shape: readonly number[]): string => `[${shape.join(", ")}]`;
