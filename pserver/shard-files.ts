// The files in which servers save their shards of a checkpoint's tables. Each has a tensor of records for each store.

export const SHARD_VERSION = 1;
export const SHARD_VERSION_KEY = "scull.shard";
export const SHARD_METADATA = { [SHARD_VERSION_KEY]: String(SHARD_VERSION) };

/** `tag` is 8 random hex digits, so that no attempt at a checkpoint replaces another's files. */
export const shardFileName = (step: number, tag: string, shard: number): string =>
  `checkpoint-${step}.${tag}.shard-${shard}.safetensors`;

export const isShardFileName = (name: string): boolean =>
  /^checkpoint-\d+\.[\da-f]{8}\.shard-\d+\.safetensors$/.test(name);
