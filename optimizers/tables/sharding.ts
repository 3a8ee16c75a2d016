// How a table is cut among servers. Neither its buckets nor their order depend on the cut.

import { ceilDiv, hashWords } from "../../compute/index.js";
import { BUCKET_SIZE, type Buckets, bucketsFor, hashKey, SLOT_BYTES } from "../../embedding/index.js";
import { type StoreShape, widthOf } from "./shape.js";

/** One of `count` servers. */
export interface ShardNumber {
  readonly index: number;
  readonly count: number;
}

/** An even run of the buckets, which may be none. */
export function bucketsOf(capacity: number, { index, count }: ShardNumber): Buckets {
  const total = bucketsFor(capacity);
  const edge = (shard: number): number => ceilDiv(total * shard, count);
  return { first: edge(index), count: edge(index + 1) - edge(index), total };
}

/** The memory that one shard of a store sets aside. */
export function bytesOf(store: StoreShape, shard: ShardNumber): number {
  const rowBytes = 4 * widthOf(store);
  if (store.capacity === undefined) return ceilDiv(store.rows!, shard.count) * rowBytes;
  return Math.max(1, bucketsOf(store.capacity, shard).count) * BUCKET_SIZE * (SLOT_BYTES + rowBytes);
}

/**
 * Returns a key's shard. An array spreads each run of `shards` ids over all shards, from a hashed one on, so that no
 * pattern of ids favours any.
 */
export function ownerOf(
  { capacity }: Pick<StoreShape, "capacity">,
  shards: number,
): (low: number, high: number) => number {
  if (capacity === undefined) return (id) => (id + hashWords(0, Math.floor(id / shards))) % shards;
  const total = bucketsFor(capacity);
  return (low, high) => Math.floor(((hashKey(low, high) % total) * shards) / total);
}
