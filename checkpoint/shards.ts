// A checkpoint whose tables and dense state lie in the servers' own files, beside it. The checkpoint is written
// last and lists them, so it is still complete or absent. Opened together, they read as one file.

import { dirname, join } from "node:path";
import { z } from "zod";
import { ceilDiv, product, sumOf } from "../compute/index.js";
import { TensorFile, type TensorReader, UsageError } from "../files/index.js";
import { RECORD_HEAD } from "../optimizers/index.js";
import { checkShardMetadata, denseTensorName, isShardFileName, MAX_TRAINERS } from "../pserver/index.js";
import type { Span } from "../util/index.js";
import { tensorName } from "./weights/specs.js";
import {
  joinedReader,
  LazyStateDict,
  type LazyTensor,
  lazyTensor,
  lazyTensors,
  readerOfRows,
} from "./weights/state-dict.js";

const MANIFEST_KEY = "scull.shards";
/** Records are read about this many words at a time. */
const READ_WORDS = 1 << 18;

const storeSchema = z.object({
  name: z.string(),
  /** An array has this many rows. Its records go to the files round-robin, but for the order within each round. */
  rows: z.int().positive().optional(),
  recordWords: z.int().positive(),
  /** The tensors that each have `words` of every record, from `start` on. */
  tensors: z.array(
    z.object({ name: z.string(), dtype: z.enum(["F32", "U64"]), start: z.int().min(0), words: z.int().positive() }),
  ),
});
export type ShardedStore = z.output<typeof storeSchema>;

const manifestSchema = z.object({
  files: z.array(z.string().refine(isShardFileName)).min(1).max(MAX_TRAINERS),
  stores: z.array(storeSchema),
  /** Each of the `vectors` is cut among the files, in order. A parameter has a tensor in each, from its `offset` on. */
  dense: z.object({
    vectors: z.array(z.string()),
    parameters: z.array(z.object({ name: z.string(), shape: z.array(z.int().positive()), offset: z.int().min(0) })),
  }),
});
export type ShardManifest = z.output<typeof manifestSchema>;

export const manifestMetadata = (manifest?: ShardManifest): Record<string, string> =>
  manifest ? { [MANIFEST_KEY]: JSON.stringify(manifest) } : {};

export function manifestOf({ path, metadata }: TensorFile): ShardManifest | undefined {
  try {
    return MANIFEST_KEY in metadata ? manifestSchema.parse(JSON.parse(metadata[MANIFEST_KEY])) : undefined;
  } catch (cause) {
    throw new UsageError(`${path}: is damaged: its list of shards cannot be read`, { cause });
  }
}

/** Adds the tensors of any shards to the file's, and verifies those. If this resolves, closing the result closes all. */
export async function withShards(file: TensorFile, maxEagerBytes: number): Promise<TensorReader> {
  const manifest = manifestOf(file);
  if (!manifest) return file;
  const shards: TensorFile[] = [];
  const closeShards = (): Promise<unknown> => Promise.all(shards.map((shard) => shard.close()));
  try {
    for (const name of manifest.files) shards.push(await TensorFile.open(join(dirname(file.path), name)));
    await Promise.all(shards.map((shard) => checkShard(shard, manifest, maxEagerBytes)));
    checkDense(shards, manifest);
  } catch (error) {
    await closeShards();
    if (!(error instanceof UsageError)) throw error;
    throw new UsageError(`${error.message}. It is a shard of ${file.path}`, { cause: error });
  }
  const tensors = lazyTensors(file);
  for (const store of manifest.stores) {
    const records = new Records(store, shards);
    for (const tensor of store.tensors) tensors.set(tensor.name, columnOf(records, tensor));
  }
  for (const { name, shape, offset } of manifest.dense.parameters) {
    for (const vector of manifest.dense.vectors) {
      const read: LazyTensor["read"] = (first, count) => denseReader(shards, vector)(offset + first, count);
      tensors.set(tensorName(name, vector), { dtype: "F32", shape, read });
    }
  }
  const close = (): Promise<void> => closeShards().then(() => file.close());
  return new LazyStateDict(file.path, tensors, { metadata: file.metadata, close });
}

async function checkShard(shard: TensorFile, { files, stores }: ShardManifest, maxEagerBytes: number): Promise<void> {
  checkShardMetadata(shard);
  for (const { name, rows, recordWords, tensors } of stores) {
    const { dtype, shape = [] } = shard.tensors.get(name) ?? {};
    const fits =
      dtype === "U32" &&
      shape[1] === recordWords &&
      recordWords > RECORD_HEAD &&
      (rows === undefined || shape[0] === ceilDiv(rows, files.length)) &&
      tensors.every(({ start, words }) => start + words <= recordWords);
    if (!fits) throw new UsageError(`${shard.path}: does not hold ${name} as its checkpoint says`);
  }
  await shard.verify(maxEagerBytes);
}

const denseSizeIn = (shard: TensorFile, vector: string): number =>
  shard.tensors.get(denseTensorName(vector))?.shape[0] ?? 0;

function checkDense(shards: readonly TensorFile[], { dense: { vectors, parameters } }: ShardManifest): void {
  const size = parameters.reduce((end, { shape, offset }) => Math.max(end, offset + product(shape)), 0);
  const short = vectors.find((vector) => sumOf(shards.map((shard) => denseSizeIn(shard, vector))) < size);
  if (short) throw new UsageError(`${shards[0].path}: does not hold the dense "${short}" as its checkpoint says`);
}

function denseReader(shards: readonly TensorFile[], vector: string): LazyTensor["read"] {
  return joinedReader(
    shards.map((shard) => ({
      shape: [denseSizeIn(shard, vector)],
      read: (first, count) => shard.slice(denseTensorName(vector), "F32", first, count),
    })),
  );
}

/** A store's records, from all shards: an array's by id, and a hash table's by shard. */
class Records {
  readonly count: number;
  readonly recordWords: number;
  /** Loading a table reads the same records for each of its tensors. */
  #last?: { first: number; count: number; words: Promise<Uint32Array> };

  constructor(
    private readonly store: ShardedStore,
    private readonly shards: readonly TensorFile[],
  ) {
    this.count = store.rows ?? sumOf(shards.map(({ tensors }) => tensors.get(store.name)!.shape[0]));
    this.recordWords = store.recordWords;
  }

  read(first: number, count: number): Promise<Uint32Array> {
    if (this.#last?.first !== first || this.#last.count !== count)
      this.#last = { first, count, words: this.store.rows ? this.#byId(first, count) : this.#byShard(first, count) };
    return this.#last.words;
  }

  async #byShard(first: number, count: number): Promise<Uint32Array> {
    const read = joinedReader(this.shards.map((shard) => lazyTensor(shard, this.store.name)));
    return new Uint32Array(await read(first * this.recordWords, count * this.recordWords));
  }

  async #byId(first: number, count: number): Promise<Uint32Array> {
    const { recordWords, shards } = this;
    const words = new Uint32Array(count * recordWords);
    const from = Math.floor(first / shards.length);
    for (const shard of shards) {
      const own = await this.#slice(shard, from, ceilDiv(first + count, shards.length) - from);
      for (let at = 0; at < own.length; at += recordWords) {
        const row = own[at] - first;
        if (row >= 0 && row < count) for (let j = 0; j < recordWords; j++) words[row * recordWords + j] = own[at + j];
      }
    }
    return words;
  }

  async #slice(shard: TensorFile, first: number, count: number): Promise<Uint32Array> {
    return new Uint32Array(
      await shard.slice(this.store.name, "U32", first * this.recordWords, count * this.recordWords),
    );
  }
}

function columnOf(records: Records, { dtype, start, words: width }: ShardedStore["tensors"][number]): LazyTensor {
  const { recordWords } = records;
  async function readRows({ offset: firstRow, size: rows }: Span): Promise<Uint32Array> {
    const column = new Uint32Array(rows * width);
    const atOnce = ceilDiv(READ_WORDS, recordWords);
    for (let done = 0; done < rows; done += atOnce) {
      const some = await records.read(firstRow + done, Math.min(atOnce, rows - done));
      for (let at = start, end = done * width; at < some.length; at += recordWords)
        for (let j = 0; j < width; j++) column[end++] = some[at + j];
    }
    return column;
  }
  const shape = dtype === "U64" ? [records.count] : [records.count, width];
  return { dtype, shape, read: readerOfRows(shape[1] ?? 1, readRows, dtype) };
}
