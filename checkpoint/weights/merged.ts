// A saved weight with its LoRA adapters added to it, computed a few rows at a time.

import type { TensorReader } from "../../files/index.js";
import { type Adapter, adapterTensorsOf, type Network } from "../../gradientmachine/index.js";
import { overlap, type Span } from "../../util/index.js";
import { type LazyTensor, lazyTensor, readerOfRows, readValues } from "./state-dict.js";

/** An adapter's A, of [rank, in], and its B, of [rows, rank]. */
export const adapterMatrices = (file: TensorReader, network: Network, { name }: Adapter): LazyTensor[] =>
  adapterTensorsOf(name).map((tensor) => lazyTensor(file, network.ownerOf(tensor)));

/** The tensor `name` as its layer applies it. It may be the `sameAs` another, and have adapters of its own. */
export function mergedTensor(file: TensorReader, network: Network, name: string): LazyTensor {
  const stored = lazyTensor(file, network.ownerOf(name));
  const adapters = network.adapters.filter(({ weight }) => weight === name);
  if (adapters.length === 0) return stored;
  const [, width] = stored.shape;
  async function readRows(rows: Span): Promise<Float32Array> {
    const { offset } = rows;
    const values = new Float32Array(await stored.read(offset * width, rows.size * width));
    for (const adapter of adapters) {
      const own = overlap(rows, { offset: adapter.firstRow, size: adapter.rows });
      if (own.size === 0) continue;
      const [a, b] = adapterMatrices(file, network, adapter);
      const [rank] = a.shape;
      const factors = new Float32Array(await b.read((own.offset - adapter.firstRow) * rank, own.size * rank));
      addProduct(values.subarray((own.offset - offset) * width), factors, await readValues(a), rank, adapter.scale);
    }
    return values;
  }
  return { ...stored, read: readerOfRows(width, readRows) };
}

/** Adds scale·B·A to the first rows of `values`, and rounds each sum once. */
function addProduct(values: Float32Array, b: Float32Array, a: Float32Array, rank: number, scale: number): void {
  const width = a.length / rank;
  const sums = new Float64Array(width);
  for (let row = 0; row < b.length / rank; row++) {
    sums.set(values.subarray(row * width, (row + 1) * width));
    for (let k = 0; k < rank; k++) {
      const factor = scale * b[row * rank + k];
      for (let j = 0; j < width; j++) sums[j] += factor * a[k * width + j];
    }
    values.set(sums, row * width);
  }
}
