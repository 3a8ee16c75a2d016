// Finds and scores keys in an index that lies in shared memory. Any number of threads may do so at once.

import { BUCKET_SIZE, type Buckets, digestOf, hashKey, NO_SLOT } from "../keys.js";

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
  /** For each key of a group that is looked for: its index, its digest, and its bucket's first slot or its first match. */
  readonly #indices = new Int32Array(GROUP);
  readonly #digests = new Uint8Array(GROUP);
  readonly #slots = new Int32Array(GROUP);
  /** What has been read only to bring it into the cache. It is kept so that the compiler keeps those reads. */
  seen = 0;

  constructor(private readonly index: IndexArrays) {
    this.#words = new Int32Array(index.digests.buffer);
  }

  bucketOf(hash: number): number {
    const { total, first } = this.index.buckets;
    return (((hash >>> 0) % (total >>> 0)) - first) | 0;
  }

  /** The first slot with `digest`, from `from` on in the bucket that begins at `start`, or NO_SLOT. It looks at four at a time. */
  seek(digest: number, start: number, from: number): number {
    const words = this.#words;
    const pattern = Math.imul(digest, 0x01010101);
    // The slots before `from` are made to differ.
    let skipped = (1 << (8 * (from & 3))) - 1;
    for (let word = from >> 2; word < (start + BUCKET_SIZE) >> 2; word++, skipped = 0) {
      const differences = (words[word] ^ pattern) | skipped;
      // The lowest byte that is set here is the first whose difference is 0.
      const matches = (differences - 0x01010101) & ~differences & 0x80808080;
      if (matches !== 0) return 4 * word + ((31 - Math.clz32(matches & -matches)) >> 3);
    }
    return NO_SLOT;
  }

  locate(probe: Probe, start: number, end: number): void {
    for (let first = start; first < end; first += GROUP) this.#locateGroup(probe, first, Math.min(first + GROUP, end));
  }

  #locateGroup({ keys, slots: results, keepsFound }: Probe, first: number, end: number): void {
    const { digests: storedDigests, keys: stored } = this.index;
    const indices = this.#indices;
    const digests = this.#digests;
    const slots = this.#slots;
    let count = 0;
    for (let i = first; i < end; i++) {
      if (keepsFound && (results[i] | 0) !== NO_SLOT) continue;
      const hash = hashKey(keys[2 * i], keys[2 * i + 1]);
      indices[count] = i;
      digests[count] = digestOf(hash, keys[2 * i + 1]);
      slots[count++] = this.bucketOf(hash) * BUCKET_SIZE;
    }
    let seen = 0;
    for (let j = 0; j < count; j++) seen |= storedDigests[slots[j]] | storedDigests[slots[j] + BUCKET_SIZE - 1];
    for (let j = 0; j < count; j++) slots[j] = this.seek(digests[j], slots[j], slots[j]);
    for (let j = 0; j < count; j++) seen |= stored[2 * Math.max(0, slots[j])];
    for (let j = 0; j < count; j++) {
      const i = indices[j];
      let slot = slots[j];
      while (slot !== NO_SLOT && (stored[2 * slot] !== keys[2 * i] || stored[2 * slot + 1] !== keys[2 * i + 1]))
        slot = this.seek(digests[j], slot & -BUCKET_SIZE, slot + 1);
      results[i] = slot;
    }
    this.seen = seen;
  }
}

function rescore(scores: Uint32Array, { slots, score: [low, high] }: Rescoring, start: number, end: number): void {
  for (let i = start; i < end; i++) {
    if ((slots[i] | 0) === NO_SLOT) continue;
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
