// Numbers the distinct ids of a batch. It may run on any thread, since its arrays are in shared memory.

import { DistinctKeys } from "../embedding/index.js";
import { ownersOf } from "../optimizers/index.js";
import { sharedArray } from "../util/index.js";

/** The arrays of a numbering of up to some number of ids. */
export interface Numbering {
  /** The distinct ids as keys of two words, with how often each occurs. Those of each shard are together, in order. */
  readonly keys: Uint32Array;
  readonly counts: Uint32Array;
  /** Each id's number among the distinct ones. */
  readonly numbers: Uint32Array;
  /** What `groupIds` gives for the `numbers`. */
  readonly order: Uint32Array;
  readonly starts: Uint32Array;
}

export interface NumberingTask {
  readonly ids: Uint32Array;
  /** Whether each id has two words. */
  readonly isWide: boolean;
  /** The table's capacity, if it is a hash table, and the number of its shards. */
  readonly capacity?: number;
  readonly shards: number;
  readonly into: Numbering;
}

export function allocateNumbering(ids: number): Numbering {
  const [keys, counts, numbers, order, starts] = [2 * ids, ids, ids, ids, ids + 1].map((length) =>
    sharedArray(Uint32Array, length),
  );
  return { keys, counts, numbers, order, starts };
}

const distinct = new DistinctKeys();

/** Returns the number of distinct ids. */
export function numberIds({ ids, isWide, capacity, shards, into }: NumberingTask): number {
  const { keys, counts, numbers, order, starts } = into;
  const count = isWide ? ids.length / 2 : ids.length;
  distinct.clear(count);
  for (let i = 0; i < count; i++)
    numbers[i] = isWide ? distinct.add(ids[2 * i], ids[2 * i + 1]) : distinct.add(ids[i], 0);

  // `order` is free until the end, and first holds each key's final number.
  const renumbered = order.subarray(0, distinct.count);
  ownersOf({ capacity }, shards, distinct.keys.subarray(0, 2 * distinct.count), renumbered);
  replaceByPlaces(renumbered, shards);
  for (let i = 0; i < distinct.count; i++) {
    keys[2 * renumbered[i]] = distinct.keys[2 * i];
    keys[2 * renumbered[i] + 1] = distinct.keys[2 * i + 1];
  }
  counts.fill(0, 0, distinct.count);
  for (let i = 0; i < count; i++) counts[(numbers[i] = renumbered[numbers[i]])]++;

  for (let i = 0, end = 0; i < distinct.count; i++) starts[i] = end += counts[i];
  starts.fill(count, distinct.count);
  for (let i = count - 1; i >= 0; i--) order[--starts[numbers[i]]] = i;
  return distinct.count;
}

/** Replaces each owner by the place that a stable sort would give it. */
function replaceByPlaces(owners: Uint32Array, shards: number): void {
  const next = new Uint32Array(shards + 1);
  for (let i = 0; i < owners.length; i++) next[1 + owners[i]]++;
  for (let shard = 1; shard < shards; shard++) next[shard] += next[shard - 1];
  for (let i = 0; i < owners.length; i++) owners[i] = next[owners[i]]++;
}
