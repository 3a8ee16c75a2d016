// Finds the rows of a table's shard that have changed or gone since they were last listed. A step only marks the keys of
// its gradient. Evicted and expired keys are found later, by comparing each slot with what it held before.

import { ceilDiv } from "../../compute/index.js";
import { gatherByIndex } from "../../util/index.js";
import { KeyFilter } from "./key-filter.js";
import { idOf } from "./sharding.js";
import type { RowStore, Slots } from "./store.js";

/** Keys, of two words each. One that was removed and has come back may be in both lists. */
export interface RowChanges {
  /** All have a row, and a few of those may be unchanged. */
  readonly changed: Uint32Array;
  readonly removed: Uint32Array;
}

export interface ChangeTracker {
  readonly pages: number;
  /** Marks keys of `words` words each. */
  mark(keys: Uint32Array, words: number): void;
  /** All pages must be taken in order, with no step between. The first time, a page's changes mean nothing. */
  take(page: number): Promise<RowChanges>;
}

/** With `changesAll`, every row changes in every step, as under weight decay. */
export const trackChanges = (store: RowStore, changesAll: boolean): ChangeTracker =>
  store.shape.capacity === undefined ? new ArrayChanges(store, changesAll) : new HashChanges(store, changesAll);

/** The filter's size. If a share s of the slots is marked, the rate of false positives is s / 16. */
const BITS_PER_SLOT = 16;

class HashChanges implements ChangeTracker {
  readonly pages: number;
  readonly #marked = new KeyFilter();
  readonly #before: Slots[] = [];

  constructor(
    private readonly store: RowStore,
    private readonly changesAll: boolean,
  ) {
    this.pages = store.pages;
    this.#clear();
  }

  mark(keys: Uint32Array): void {
    this.#marked.add(keys);
  }

  async take(page: number): Promise<RowChanges> {
    const now = await this.store.slotsOn(page);
    const before = (this.#before[page] ??= { keys: now.keys.slice(), digests: now.digests.slice() });
    const marks = new Uint8Array(now.digests.length).fill(Number(this.changesAll));
    this.#marked.mark(now.keys, marks);
    const changed: number[] = [];
    const removed: number[] = [];
    for (let slot = 0; slot < marks.length; slot++) {
      if (now.digests[slot] && marks[slot]) changed.push(slot);
      const isSameKey =
        now.keys[2 * slot] === before.keys[2 * slot] && now.keys[2 * slot + 1] === before.keys[2 * slot + 1];
      if (before.digests[slot] && !(now.digests[slot] && isSameKey)) removed.push(slot);
    }
    const changes = { changed: gatherByIndex(now.keys, 2, changed), removed: gatherByIndex(before.keys, 2, removed) };
    before.keys.set(now.keys);
    before.digests.set(now.digests);
    if (page === this.pages - 1) this.#clear();
    return changes;
  }

  #clear(): void {
    this.#marked.clear(BITS_PER_SLOT * Math.max(2, this.store.shape.capacity! / this.store.shard.count));
  }
}

/** The keys of a page take at most 1 MiB. */
const PAGE_ROWS = 2 ** 17;

class ArrayChanges implements ChangeTracker {
  readonly pages: number;
  /** 1 for each slot whose row has had a gradient. */
  readonly #marks: Uint8Array;

  constructor(
    private readonly store: RowStore,
    private readonly changesAll: boolean,
  ) {
    this.#marks = new Uint8Array(ceilDiv(store.shape.rows!, store.shard.count));
    this.pages = ceilDiv(this.#marks.length, PAGE_ROWS);
  }

  mark(keys: Uint32Array, words: number): void {
    const shards = this.store.shard.count;
    for (let at = 0; at < keys.length; at += words) this.#marks[(keys[at] / shards) >>> 0] = 1;
  }

  async take(page: number): Promise<RowChanges> {
    const { shape, shard } = this.store;
    const marks = this.#marks.subarray(page * PAGE_ROWS, (page + 1) * PAGE_ROWS);
    const changed: number[] = [];
    for (let at = 0; at < marks.length; at++) {
      const id = marks[at] || this.changesAll ? idOf(page * PAGE_ROWS + at, shard) : Infinity;
      if (id < shape.rows!) changed.push(id, 0);
    }
    marks.fill(0);
    return { changed: Uint32Array.from(changed), removed: new Uint32Array() };
  }
}
