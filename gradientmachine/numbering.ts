// Numbers the distinct ids of a batch. It may run on any thread, since its arrays are in shared memory.

import { ceilDiv, type GroupedIds, groupIds, runsIn } from "../compute/index.js";
import { DistinctKeys } from "../embedding/index.js";
import { ownersOf } from "../optimizers/index.js";
import { countingSort, sharedArray } from "../util/index.js";

/** The arrays of a numbering of up to some number of ids. It is their `numbers` that are grouped. */
export interface Numbering extends GroupedIds {
  /** The distinct ids as keys of two words, with how often each occurs. Those of each shard are together, in order. */
  readonly keys: Uint32Array;
  readonly counts: Uint32Array;
  /** Each id's number among the distinct ones. */
  readonly numbers: Uint32Array;
}

export interface NumberingTask {
  readonly ids: Uint32Array;
  /** Whether each id has two words. */
  readonly isWide: boolean;
  /** The table's capacity, if it is a hash table, and the number of its shards. */
  readonly capacity?: number;
  readonly shards: number;
  /** The keys of the batch before. If many of them recur, those come last among their shard's keys. */
  readonly earlierKeys?: Uint32Array;
  readonly into: Numbering;
}

export interface KeyCounts {
  readonly distinct: number;
  /** For each shard, the number of keys that have been put last. */
  readonly recurring: readonly number[];
}

/** The share of the earlier keys that must recur for it to repay finding them, and how many are tried to estimate that. */
const MIN_RECURRING_SHARE = 1 / 8;
const SAMPLED_KEYS = 256;

export function allocateNumbering(ids: number): Numbering {
  const lengths = [2 * ids, ids, ids, ids, ids + 1, runsIn(ids)];
  const [keys, counts, numbers, order, bounds, runEnds] = lengths.map((length) => sharedArray(Uint32Array, length));
  return { keys, counts, numbers, order, bounds, runEnds };
}

const distinct = new DistinctKeys();

export function numberIds({ ids, isWide, capacity, shards, earlierKeys, into }: NumberingTask): KeyCounts {
  const numbers = into.numbers.subarray(0, isWide ? ids.length / 2 : ids.length);
  numberInOrder(ids, isWide, numbers);

  // `counts` is free until the end. It holds each key's group, 2·shard or 1 more if it recurs, and then its final number.
  const groups = into.counts.subarray(0, distinct.count);
  ownersOf({ capacity }, shards, distinct.keys.subarray(0, 2 * distinct.count), groups);
  for (let i = 0; i < groups.length; i++) groups[i] *= 2;
  if (earlierKeys && manyRecur(earlierKeys)) markRecurring(earlierKeys, groups);
  const { order, bounds } = countingSort(groups, 2 * shards, { ...into, bounds: new Uint32Array(2 * shards + 1) });
  renumber(order, groups, numbers, into.keys);

  groupIds(numbers, distinct.count, into);
  countBetween(into.bounds, groups);
  const recurring = Array.from({ length: shards }, (_, shard) => bounds[2 * shard + 2] - bounds[2 * shard + 1]);
  return { distinct: distinct.count, recurring };
}

// V8 compiles these loops better as functions of their own.

function numberInOrder(ids: Uint32Array, isWide: boolean, numbers: Uint32Array): void {
  distinct.clear(numbers.length);
  for (let i = 0; i < numbers.length; i++)
    numbers[i] = isWide ? distinct.add(ids[2 * i], ids[2 * i + 1]) : distinct.add(ids[i], 0);
}

function manyRecur(keys: Uint32Array): boolean {
  const stride = 2 * ceilDiv(keys.length / 2, SAMPLED_KEYS);
  let found = 0;
  for (let at = 0; at < keys.length; at += stride) if (distinct.find(keys[at], keys[at + 1]) >= 0) found++;
  return found * stride > MIN_RECURRING_SHARE * keys.length;
}

function markRecurring(keys: Uint32Array, groups: Uint32Array): void {
  for (let at = 0; at < keys.length; at += 2) {
    const number = distinct.find(keys[at], keys[at + 1]);
    if (number >= 0) groups[number] |= 1;
  }
}

/** Gives the key of number `order[i]` the number i. `places` is scratch memory, with an element for each key. */
function renumber(order: Uint32Array, places: Uint32Array, numbers: Uint32Array, keys: Uint32Array): void {
  const unordered = distinct.keys;
  for (let place = 0; place < places.length; place++) {
    const number = order[place];
    places[number] = place;
    keys[2 * place] = unordered[2 * number];
    keys[2 * place + 1] = unordered[2 * number + 1];
  }
  for (let i = 0; i < numbers.length; i++) numbers[i] = places[numbers[i]];
}

function countBetween(bounds: Uint32Array, counts: Uint32Array): void {
  for (let i = 0; i < counts.length; i++) counts[i] = bounds[i + 1] - bounds[i];
}
