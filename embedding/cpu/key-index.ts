// The index in host memory.

import { ceilDiv, type HostDevice, type LoadedWork } from "../../compute/index.js";
import { isShared } from "../../util/index.js";
import { FROM_BATCH, isCount, NO_OVERFLOW } from "../backend.js";
import type { Entries, KeyBatch, KeyIndex, Overflow, Scoring } from "../backend.js";
import {
  BUCKET_SIZE,
  type Buckets,
  digestOf,
  DistinctKeys,
  hashKey,
  NO_SLOT,
  NONE,
  SLOT_BYTES,
  wordsOf,
} from "../keys.js";
import { type IndexTask, KEYS_IN_TASK, Prober, runIndexTasks } from "./probe.js";
import { allocateOnHost } from "./rows.js";

const MAX_WORD = 2 ** 32 - 1;

/** The keys or buckets that are handled between turns of the event loop, in some tens of milliseconds. */
const SPAN = 1 << 15;

/** Positive if pair i of `a` is the larger number, and negative if pair j of `b` is. */
const compare = (a: Uint32Array, i: number, b: Uint32Array, j: number): number =>
  a[2 * i + 1] - b[2 * j + 1] || a[2 * i] - b[2 * j];

function copyPair(to: Uint32Array, i: number, from: Uint32Array, j: number): void {
  to[2 * i] = from[2 * j];
  to[2 * i + 1] = from[2 * j + 1];
}

/** Adds pair j of `from` to pair i of `to`, as `scoring` counts. An epoch is not added, but replaced. */
function addCount(to: Uint32Array, i: number, from: Uint32Array, j: number, scoring: Scoring): void {
  const low = to[2 * i] + from[2 * j];
  const high = scoring === "count" ? to[2 * i + 1] + from[2 * j + 1] + Number(low > MAX_WORD) : from[2 * j + 1];
  const overflows = (scoring === "count" ? high : low) > MAX_WORD;
  to[2 * i] = overflows ? MAX_WORD : low;
  to[2 * i + 1] = Math.min(high, MAX_WORD);
}

/** A batch's arrays on the host, with as many slots as it has keys. */
interface HostBatch extends Entries {
  readonly slots: Uint32Array;
  readonly clock: bigint;
}

/** The distinct keys of a batch, with the score and the last copy of each. */
interface Merged extends Entries {
  readonly last: Int32Array;
  /** Each key that is missing links to another of its bucket, by number plus 1. */
  readonly next: Int32Array;
  readonly buckets: number[];
}

export class CpuKeyIndex implements KeyIndex {
  /** The counts of keys that have got a slot, and lost one. They tell whether slots found earlier still hold. */
  insertions = 0;
  removals = 0;
  /** A hook that gets each slot before its entry changes, or before `touch` or `admit` hands out its row to be written. */
  beforeChange?: (slot: number) => void;
  #digests: Uint8Array;
  #prober: Prober;
  readonly #tasks: LoadedWork<IndexTask>;
  #keys: Uint32Array;
  #scores: Uint32Array;
  /** For each bucket, the first link to its new keys. */
  readonly #heads: Int32Array;
  /** For each slot of the current bucket, the new key that holds it, or −1. */
  readonly #holders = new Int32Array(BUCKET_SIZE);
  #merged?: Merged;
  #evictedCount = 0;
  #overflow = { ...NO_OVERFLOW };

  constructor(
    private readonly device: HostDevice,
    private readonly buckets: Buckets,
    label: string,
  ) {
    const slots = buckets.count * BUCKET_SIZE;
    const [digests, keys, scores] = allocateOnHost(label, SLOT_BYTES * slots, () =>
      [1, 8, 8].map((bytes) => new SharedArrayBuffer(bytes * slots)),
    );
    this.#digests = new Uint8Array(digests);
    this.#keys = new Uint32Array(keys);
    this.#scores = new Uint32Array(scores);
    this.#heads = new Int32Array(buckets.count);
    const arrays = { buckets, digests: this.#digests, keys: this.#keys, scores: this.#scores };
    this.#prober = new Prober(arrays);
    const work = { url: new URL("./probe.js", import.meta.url).href, create: runIndexTasks };
    this.#tasks = device.loadWork(work, arrays, SLOT_BYTES * slots);
  }

  /** Sets each key's slot, on all threads. With `keepsFound`, only the keys whose slot is NONE are looked for. */
  find(keys: Uint32Array, slots: Uint32Array, keepsFound = false): Promise<void> {
    const tasks = ceilDiv(slots.length, KEYS_IN_TASK);
    return this.#tasks.run({ keys, slots, keepsFound }, tasks, isShared(keys) && isShared(slots));
  }

  async locate(batch: KeyBatch, withScores: boolean): Promise<void> {
    const { keys, scores, slots } = await this.#open(batch);
    await this.find(keys, slots);
    if (withScores)
      for (let i = 0; i < slots.length; i++) if (slots[i] !== NONE) copyPair(scores, i, this.#scores, slots[i]);
  }

  isFree(slot: number): boolean {
    return this.#digests[slot] === 0;
  }

  /** Copies a slot's key, and then its score, to four words. */
  copyEntry(slot: number, into: Uint32Array, at: number): void {
    for (let word = 0; word < 2; word++) {
      into[at + word] = this.#keys[2 * slot + word];
      into[at + 2 + word] = this.#scores[2 * slot + word];
    }
  }

  /** Scores the keys in some slots, as `touch` does under `clock`, but with no call of `beforeChange`. */
  setScores(slots: Uint32Array, clock: number): Promise<void> {
    const score = wordsOf(BigUint64Array.of(BigInt(clock)));
    return this.#tasks.run({ slots, score }, ceilDiv(slots.length, KEYS_IN_TASK), isShared(slots));
  }

  /** The same under `count`. */
  addCounts(slots: Uint32Array, counts: Uint32Array): void {
    const count = new Uint32Array(2);
    for (let i = 0; i < slots.length; i++) {
      count[0] = counts[i];
      if (slots[i] !== NONE) addCount(this.#scores, slots[i], count, 0, "count");
    }
  }

  /** `touch` and then `admit`, for keys that are absent. */
  async insert(batch: HostBatch, scoring: Scoring): Promise<void> {
    await this.#touch(batch, scoring, true);
    await this.#admit(batch, scoring);
  }

  async touch(batch: KeyBatch, scoring: Scoring, inserts: boolean): Promise<void> {
    await this.#touch(await this.#open(batch), scoring, inserts);
  }

  async admit(batch: KeyBatch, scoring: Scoring, evicted?: KeyBatch): Promise<void> {
    await this.#admit(await this.#open(batch), scoring, evicted && (await this.#open(evicted)));
  }

  async #touch(batch: HostBatch, scoring: Scoring, inserts: boolean): Promise<void> {
    const { slots } = batch;
    await this.find(batch.keys, slots);
    const { keys, scores, last, next, buckets } = (this.#merged = merge(batch, scoring));
    await this.#inSpans(last.length, (start, end) => {
      for (let i = start; i < end; i++) {
        const slot = slots[last[i]];
        if (slot !== NONE) this.beforeChange?.(slot);
        if (slot === NONE) {
          if (!inserts) continue;
          const bucket = this.#prober.bucketOf(hashKey(keys[2 * i], keys[2 * i + 1]));
          if (this.#heads[bucket] === 0) buckets.push(bucket);
          next[i] = this.#heads[bucket];
          this.#heads[bucket] = i + 1;
        } else if (isCount(scoring)) addCount(this.#scores, slot, scores, i, scoring);
        else if (scoring !== "keep") copyPair(this.#scores, slot, scores, i);
      }
    });
  }

  async #admit({ slots }: HostBatch, scoring: Scoring, out?: HostBatch): Promise<void> {
    const merged = this.#merged!;
    const { keys, scores, last, next } = merged;
    const holders = this.#holders;
    const residents = { keys: this.#keys, scores: this.#scores };
    const evict = (from: Entries, i: number, source: number): void => {
      this.#overflow[from === residents ? "evicted" : "refused"]++;
      if (!out) return;
      copyPair(out.keys, this.#evictedCount, from.keys, i);
      copyPair(out.scores, this.#evictedCount, from.scores, i);
      out.slots[this.#evictedCount++] = source;
    };
    const place = (i: number, slot: number): void => {
      this.beforeChange?.(slot);
      const holder = holders[slot % BUCKET_SIZE];
      if (holder >= 0) slots[last[holder]] = NONE;
      else if (this.#digests[slot] !== 0) evict(residents, slot, slot);
      this.insertions++;
      if (this.#digests[slot] !== 0) this.removals++;
      this.#digests[slot] = digestOf(hashKey(keys[2 * i], keys[2 * i + 1]), keys[2 * i + 1]);
      copyPair(this.#keys, slot, keys, i);
      copyPair(this.#scores, slot, scores, i);
      holders[slot % BUCKET_SIZE] = i;
      slots[last[i]] = slot;
    };
    const outranks = (i: number, slot: number): boolean =>
      (compare(scores, i, this.#scores, slot) ||
        (holders[slot % BUCKET_SIZE] < 0 ? 1 : compare(keys, i, this.#keys, slot))) > 0;

    slots.fill(NONE);
    this.#evictedCount = 0;
    await this.#inSpans(merged.buckets.length, (start, end) => {
      for (const bucket of merged.buckets.slice(start, end)) {
        const head = this.#heads[bucket] - 1;
        this.#heads[bucket] = 0;
        holders.fill(-1);
        let best = head;
        let weakest = NONE;
        let isTaken = false;
        for (let i = head; i >= 0; i = next[i] - 1) {
          if ((compare(scores, i, scores, best) || compare(keys, i, keys, best)) > 0) best = i;
          if (weakest === NONE) weakest = this.#weakestOf(bucket);
          if (this.#digests[weakest] !== 0 && !outranks(i, weakest)) continue;
          place(i, weakest);
          weakest = NONE;
          isTaken = true;
        }
        if (!isTaken && scoring === "count") place(best, weakest);
        for (let i = head; i >= 0; i = next[i] - 1) if (slots[last[i]] === NONE) evict(merged, i, FROM_BATCH + last[i]);
      }
    });
  }

  evictedCount(): Promise<number> {
    return Promise.resolve(this.#evictedCount);
  }

  overflow(): Promise<Overflow> {
    return Promise.resolve({ ...this.#overflow });
  }

  resetOverflow(): void {
    this.#overflow = { ...NO_OVERFLOW };
  }

  async freeSlots(batch: KeyBatch): Promise<void> {
    const { slots } = await this.#open(batch);
    for (const slot of slots) {
      if (slot === NONE || this.#digests[slot] === 0) continue;
      this.beforeChange?.(slot);
      this.#digests[slot] = 0;
      this.removals++;
    }
  }

  async read(first: number, count: number): Promise<Entries & { digests: Uint8Array }> {
    await this.device.finish();
    const [keys, scores] = [this.#keys, this.#scores].map((pairs) => pairs.subarray(2 * first, 2 * (first + count)));
    return { keys, scores, digests: this.#digests.subarray(first, first + count) };
  }

  size(): Promise<number> {
    return Promise.resolve(this.insertions - this.removals);
  }

  clear(): void {
    this.#digests.fill(0);
    this.removals = this.insertions;
  }

  release(): void {
    this.#digests = new Uint8Array();
    this.#keys = this.#scores = new Uint32Array();
    this.#prober = new Prober({
      buckets: this.buckets,
      digests: this.#digests,
      keys: this.#keys,
      scores: this.#scores,
    });
    this.#tasks.release();
  }

  async #open(batch: KeyBatch): Promise<HostBatch> {
    await this.device.finish();
    const [keys, scores, slots] = [batch.keys, batch.scores, batch.slots].map((part) => this.device.hostView(part));
    return { keys, scores, slots: slots.subarray(0, batch.count), clock: batch.clock };
  }

  async #inSpans(count: number, work: (start: number, end: number) => void): Promise<void> {
    for (let start = 0; start < count; start += SPAN) {
      if (start > 0) await this.device.finish();
      work(start, Math.min(count, start + SPAN));
    }
  }

  /** A free slot, or else that of the lowest entry. */
  #weakestOf(bucket: number): number {
    const start = bucket * BUCKET_SIZE;
    const free = this.#prober.seek(0, start, start);
    if (free !== NO_SLOT) return free;
    const keys = this.#keys;
    const scores = this.#scores;
    const holders = this.#holders;
    let weakest = start;
    for (let slot = start + 1; slot < start + BUCKET_SIZE; slot++) {
      const order =
        compare(scores, slot, scores, weakest) ||
        Number(holders[slot - start] >= 0) - Number(holders[weakest - start] >= 0) ||
        compare(keys, slot, keys, weakest);
      if (order < 0) weakest = slot;
    }
    return weakest;
  }
}

/** Merges a batch's duplicate keys. Of a key's copies, only the last keeps its slot. */
function merge({ slots, clock, ...given }: HostBatch, scoring: Scoring): Merged {
  const count = slots.length;
  const distinct = new DistinctKeys(count);
  const scores = new Uint32Array(2 * count);
  const last = new Int32Array(count);
  const own = wordsOf(BigUint64Array.of(clock));
  for (let copy = 0; copy < count; copy++) {
    const known = distinct.count;
    const i = distinct.add(given.keys[2 * copy], given.keys[2 * copy + 1]);
    if (i < known) slots[last[i]] = NONE;
    last[i] = copy;
    if (scoring === "epochCount") own[0] = given.scores[2 * copy];
    else if (scoring !== "clock") copyPair(own, 0, given.scores, copy);
    if (isCount(scoring)) addCount(scores, i, own, 0, scoring);
    else copyPair(scores, i, own, 0);
  }
  const next = new Int32Array(distinct.count);
  return { keys: distinct.keys, scores, last: last.subarray(0, distinct.count), next, buckets: [] };
}
