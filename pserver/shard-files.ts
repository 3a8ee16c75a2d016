// The files in which servers save their shards of a checkpoint. Each has a tensor of records for each store, and
// its server's span of each dense vector.

import { basename } from "node:path";
import { type TensorFile, UsageError } from "../files/index.js";

const VERSION = 1;
const VERSION_KEY = "scull.shard";
const NAME_KEY = "scull.shard.name";

/** A shard holds its own name, so that one of another step or server cannot take its place. */
export const shardMetadata = (name: string): Record<string, string> => ({
  [VERSION_KEY]: String(VERSION),
  [NAME_KEY]: name,
});

export function checkShardMetadata({ path, metadata }: TensorFile): void {
  const { [VERSION_KEY]: version = "none", [NAME_KEY]: name } = metadata;
  if (Number(version) !== VERSION)
    throw new UsageError(`${path}: expected a shard of format ${VERSION}, found ${version}`);
  if (name !== basename(path)) throw new UsageError(`${path}: is another shard, which was saved as ${name}`);
}

/** `tag` is 8 random hex digits, so that no attempt at a checkpoint replaces another's files. */
export const shardFileName = (step: number, tag: string, shard: number): string =>
  `checkpoint-${step}.${tag}.shard-${shard}.safetensors`;

export const isShardFileName = (name: string): boolean =>
  /^checkpoint-\d+\.[\da-f]{8}\.shard-\d+\.safetensors$/.test(name);

/** No store's name ends like this. */
export const denseTensorName = (vector: string): string => `${vector}:dense`;
