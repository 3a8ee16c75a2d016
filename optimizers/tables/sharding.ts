// How a table is cut among servers. Neither its buckets nor their order depend on the cut.

import { ceilDiv, hashWords } from "../../compute/index.js";
import { BUCKET_SIZE, type Buckets, bucketsFor, hashKey, SLOT_BYTES } from "../../embedding/index.js";
import { evenShare } from "../../util/index.js";
import { type StoreShape, widthOf } from "./config.js";

/** One of `count` servers. */
export interface ShardNumber {
  readonly index: number;
  readonly count: number;
}

/** An even run of the buckets, which may be none. */
export function bucketsOf(capacity: number, { index, count }: ShardNumber): Buckets {
  const total = bucketsFor(capacity);
  const { offset, size } = evenShare({ offset: 0, size: total }, index, count);
  return { first: offset, count: size, total };
}

/** The memory that one shard of a store sets aside. */
export function bytesOf(store: StoreShape, shard: ShardNumber): number {
  const rowBytes = 4 * widthOf(store);
  if (store.capacity === undefined) return ceilDiv(store.rows!, shard.count) * rowBytes;
  return Math.max(1, bucketsOf(store.capacity, shard).count) * BUCKET_SIZE * (SLOT_BYTES + rowBytes);
}

/**
 * Finds each key's shard. An array spreads each run of `shards` ids over all shards, from a hashed one on, so that no
 * pattern of ids favours any.
 */
export function ownersOf(
  { capacity }: Pick<StoreShape, "capacity">,
  shards: number,
  keys: Uint32Array,
  owners: Uint32Array = new Uint32Array(keys.length / 2),
): Uint32Array {
  const count = keys.length / 2;
  const total = capacity === undefined ? 0 : bucketsFor(capacity) >>> 0;
  if (shards === 1) return owners.fill(0, 0, count);
  for (let i = 0; i < count; i++) {
    const low = keys[2 * i];
    if (total > 0) owners[i] = (((hashKey(low, keys[2 * i + 1]) % total) >>> 0) * shards) / total;
    else {
      const run = (low / shards) >>> 0;
      const owner = ((low - Math.imul(run, shards)) | 0) + firstOwnerOf(run, shards);
      // No branch could be predicted here.
      owners[i] = owner - (shards & ((shards - 1 - owner) >> 31));
    }
  }
  return owners;
}

const firstOwnerOf = (run: number, shards: number): number => Math.imul(hashWords(0, run) >>> 16, shards) >>> 16;

/** The id that a shard of an array has in a slot, which is the number of its run. */
export const idOf = (slot: number, { index, count }: ShardNumber): number =>
  slot * count + ((index + count - firstOwnerOf(slot, count)) % count);
