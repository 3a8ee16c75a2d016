// Finds and scores keys in an index that lies in shared memory. Any number of threads may do so at once.

import { BUCKET_SIZE, type Buckets, digestOf, hashKey, NONE } from "../keys.js";

/** For each slot: a digest, which is 0 if it is free, and a key and a score of two words each. */
export interface IndexArrays {
  readonly buckets: Buckets;
  readonly digests: Uint8Array;
  readonly keys: Uint32Array;
  readonly scores: Uint32Array;
}

/** Sets the slot of each key. With `keepsFound`, only the keys whose slot is NONE are looked for. */
interface Probe {
  readonly keys: Uint32Array;
  readonly slots: Uint32Array;
  readonly keepsFound: boolean;
}

/** Gives one score to each of some distinct slots. */
interface Rescoring {
  readonly slots: Uint32Array;
  readonly score: Uint32Array;
}

export type IndexTask = Probe | Rescoring;

export const KEYS_IN_TASK = 1024;

/** Keys go through each stage of a search this many at a time, so that their cache misses overlap. */
const GROUP = 32;

export class Prober {
  readonly #words: Int32Array;
  readonly #hashes = new Uint32Array(GROUP);
  /** What has been read only to bring it into the cache. It is kept so that the compiler keeps those reads. */
  seen = 0;

  constructor(private readonly index: IndexArrays) {
    this.#words = new Int32Array(index.digests.buffer);
  }

  bucketOf(hash: number): number {
    const { total, first } = this.index.buckets;
    return (hash % total) - first;
  }

  /** The first slot with `digest`, from `from` on in the bucket that begins at `start`. It looks at four at a time. */
  seek(digest: number, start: number, from: number): number {
    const words = this.#words;
    const { digests } = this.index;
    const pattern = Math.imul(digest, 0x01010101);
    for (let word = from >>> 2; word < (start + BUCKET_SIZE) >>> 2; word++) {
      const differences = words[word] ^ pattern;
      if (((differences - 0x01010101) & ~differences & 0x80808080) === 0) continue;
      for (let slot = Math.max(from, 4 * word); slot < 4 * word + 4; slot++) if (digests[slot] === digest) return slot;
    }
    return NONE;
  }

  locate(probe: Probe, start: number, end: number): void {
    for (let first = start; first < end; first += GROUP) this.#locateGroup(probe, first, Math.min(first + GROUP, end));
  }

  #locateGroup({ keys, slots, keepsFound }: Probe, first: number, end: number): void {
    const { digests, keys: stored } = this.index;
    const hashes = this.#hashes;
    let wanted = 0;
    let seen = 0;
    for (let i = first; i < end; i++) {
      if (keepsFound && slots[i] !== NONE) continue;
      wanted |= 1 << (i - first);
      const start = this.bucketOf((hashes[i - first] = hashKey(keys[2 * i], keys[2 * i + 1]))) * BUCKET_SIZE;
      seen |= digests[start] | digests[start + BUCKET_SIZE - 1];
    }
    for (let i = first; i < end; i++) {
      if (!(wanted & (1 << (i - first)))) continue;
      const start = this.bucketOf(hashes[i - first]) * BUCKET_SIZE;
      slots[i] = this.seek(digestOf(hashes[i - first], keys[2 * i + 1]), start, start);
    }
    for (let i = first; i < end; i++)
      if (wanted & (1 << (i - first)) && slots[i] !== NONE) seen |= stored[2 * slots[i]];
    for (let i = first; i < end; i++) {
      if (!(wanted & (1 << (i - first)))) continue;
      let slot = slots[i];
      while (slot !== NONE && (stored[2 * slot] !== keys[2 * i] || stored[2 * slot + 1] !== keys[2 * i + 1]))
        slot = this.seek(digests[slot], slot - (slot % BUCKET_SIZE), slot + 1);
      slots[i] = slot;
    }
    this.seen = seen;
  }
}

function rescore(scores: Uint32Array, { slots, score: [low, high] }: Rescoring, start: number, end: number): void {
  for (let i = start; i < end; i++) {
    if (slots[i] === NONE) continue;
    scores[2 * slots[i]] = low;
    scores[2 * slots[i] + 1] = high;
  }
}

export function runIndexTasks(index: IndexArrays): (args: IndexTask, task: number) => void {
  const prober = new Prober(index);
  return (args, task) => {
    const start = task * KEYS_IN_TASK;
    const end = Math.min(args.slots.length, start + KEYS_IN_TASK);
    if ("keys" in args) prober.locate(args, start, end);
    else rescore(index.scores, args, start, end);
  };
}
