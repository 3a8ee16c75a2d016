// Remembers the slots of the keys that training has pulled, since their gradient comes with the same list of keys.

import type { CpuKeyIndex } from "../../embedding/index.js";
import { type ArrayPool, asBytes } from "../../util/index.js";
import type { RowStore } from "./store.js";

/** Both are in shared memory, and valid until the cache's next call. */
interface Located {
  readonly keys: Uint32Array;
  readonly slots: Uint32Array;
}

interface Entry extends Located {
  /** The table's step that it is kept for. */
  tableStep: number;
  /** The index's counters when the slots were found. */
  insertions?: number;
  removals?: number;
}

/** The most keys in the cache. The slots of any more are looked up again. */
const MAX_KEYS = 1 << 24;

/** A cheap cache key for a list of keys. On a collision, the newer list replaces the older. */
const digestOf = (keys: Uint32Array): string =>
  [keys.length, keys[0], keys[keys.length >> 1], keys[keys.length - 2]].join();

export class SlotCache {
  readonly #entries = new Map<string, Entry>();
  #keyCount = 0;
  /** The last list that was not to be kept. */
  #transient?: Entry;

  /** An array has no index. */
  constructor(
    private readonly store: RowStore,
    private readonly index: CpuKeyIndex | undefined,
    private readonly pool: ArrayPool,
  ) {}

  /** With a `tableStep`, the slots are kept until the table has taken that step. */
  async locate(keys: Uint32Array, tableStep?: number): Promise<Located> {
    const { index } = this;
    const entry = this.#entryFor(keys, tableStep);
    const { insertions = 0, removals = 0 } = index ?? {};
    if (entry.insertions === insertions && entry.removals === removals) return entry;
    if (index) await index.find(entry.keys, entry.slots, entry.removals === removals);
    else this.store.arraySlots(keys, entry.slots);
    return Object.assign(entry, { insertions, removals });
  }

  forgetUpTo(tableStep: number): void {
    for (const [digest, entry] of this.#entries) if (entry.tableStep <= tableStep) this.#forget(digest);
  }

  #entryFor(keys: Uint32Array, tableStep?: number): Entry {
    const { pool } = this;
    const digest = digestOf(keys);
    const known = this.#entries.get(digest);
    if (known && Buffer.compare(asBytes(known.keys), asBytes(keys)) === 0) {
      known.tableStep = Math.max(known.tableStep, tableStep ?? 0);
      return known;
    }
    if (this.#transient) pool.give(this.#transient.keys, this.#transient.slots);
    const entry = {
      keys: pool.copyOf(keys),
      slots: pool.take(Uint32Array, keys.length / 2),
      tableStep: tableStep ?? 0,
    };
    const isKept = tableStep !== undefined && this.#keyCount + costOf(entry) <= MAX_KEYS;
    this.#transient = isKept ? undefined : entry;
    if (!isKept) return entry;
    if (known) this.#forget(digest);
    this.#entries.set(digest, entry);
    this.#keyCount += costOf(entry);
    return entry;
  }

  #forget(digest: string): void {
    const entry = this.#entries.get(digest)!;
    this.#entries.delete(digest);
    this.#keyCount -= costOf(entry);
    this.pool.give(entry.keys, entry.slots);
  }
}

/** An entry's share of `MAX_KEYS`. The floor stands for a short list's overhead. */
const costOf = ({ slots }: Located): number => Math.max(256, slots.length);
