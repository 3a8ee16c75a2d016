// Gathers pieces of encoded rows into a dataset: in memory while they fit, and otherwise in a scratch file.

import { bytesOf, concatRows, splitByBytes, unshared, valuesIn } from "../rows.js";
import { FixedStore, type Rows, type Sequences, type Values } from "../store.js";
import { BlockWriter } from "./blocks.js";
import { type Dataset, MemoryDataset } from "./dataset.js";
import type { Scratch } from "./scratch.js";
import { StreamedDataset, streamingSizes } from "./streamed.js";

/** The memory that a dataset may take, and the file that holds a larger one. */
export interface StorageBudget {
  readonly memoryBytes: number;
  readonly scratch: Scratch;
}

/** Rows that are only scored are read in order, so they gain little from memory. */
export function scoringBudget({ memoryBytes, scratch }: StorageBudget): StorageBudget {
  return { memoryBytes: memoryBytes / 4, scratch };
}

/** A dataset below this size is joined at the end, into arrays that just fit. A larger one goes in a `RowBuffer`. */
const BUFFER_FROM_BYTES = 2 ** 23;
const SLICE_BYTES = 2 ** 20;

export class DatasetBuilder {
  count = 0;
  #bytes = 0;
  readonly #pieces: Rows[] = [];
  #buffer?: RowBuffer;
  #writer?: BlockWriter;

  constructor(private readonly budget: StorageBudget) {}

  async add(piece: Rows): Promise<void> {
    const { memoryBytes, scratch } = this.budget;
    this.count += piece.count;
    this.#bytes += bytesOf(piece);
    const fits = this.#bytes <= memoryBytes;
    if (fits && this.#buffer) return this.#buffer.add(piece);
    this.#pieces.push(unshared(piece));
    if (fits) {
      if (this.#bytes < BUFFER_FROM_BYTES) return;
      const rows = concatRows(this.#pieces.splice(0));
      return (this.#buffer = new RowBuffer(rows, memoryBytes)).add(rows);
    }
    if (this.#buffer) this.#pieces.unshift(...splitByBytes(this.#buffer.rows, SLICE_BYTES));
    this.#buffer = undefined;
    this.#writer ??= new BlockWriter(scratch, streamingSizes(memoryBytes).blockBytes);
    for (const rows of this.#pieces.splice(0)) await this.#writer.add(rows);
  }

  /** At least one row must have been added. */
  async finish(): Promise<Dataset> {
    const { memoryBytes, scratch } = this.budget;
    if (!this.#writer) return new MemoryDataset(this.#buffer?.rows ?? concatRows(this.#pieces.splice(0)));
    return new StreamedDataset(scratch, await this.#writer.finish(), streamingSizes(memoryBytes).windowBytes);
  }
}

/**
 * Joins rows as they arrive, so that a large dataset is never in memory twice. All the memory that may be needed is
 * reserved at once, since the system commits only the pages that are written.
 */
class RowBuffer {
  #count = 0;
  readonly #inputs: { name: string; like?: Sequences; values: FixedStore<Values>; starts: FixedStore<Uint32Array> }[];

  /** Each input reserves twice the share of `maxBytes` that it has of `sample`, and grows if that is too little. */
  constructor(sample: Rows, maxBytes: number) {
    this.#inputs = Object.entries(sample.values).map(([name, input]) => {
      const array = valuesIn(input);
      const values = new FixedStore<Values>(array.constructor as typeof Uint8Array, 1);
      const share = Math.min(1, (2 * array.byteLength) / bytesOf(sample));
      values.reserve(Math.ceil((share * maxBytes) / array.BYTES_PER_ELEMENT));
      const starts = new FixedStore(Uint32Array, 1);
      starts.add();
      return { name, like: "starts" in input ? input : undefined, values, starts };
    });
  }

  add(piece: Rows): void {
    this.#count += piece.count;
    for (const { name, values, starts } of this.#inputs) {
      const input = piece.values[name];
      if ("starts" in input) {
        const ends = starts.add(piece.count);
        const before = values.length / input.width;
        for (let row = 0; row < piece.count; row++) ends[row] = before + input.starts[row + 1];
      }
      values.push(valuesIn(input));
    }
  }

  get rows(): Rows {
    const entries = this.#inputs.map(({ name, like, values, starts }): [string, Values | Sequences] => [
      name,
      like ? { ...like, values: values.filled, starts: starts.filled } : values.filled,
    ]);
    return { count: this.#count, values: Object.fromEntries(entries) };
  }
}
