// A store as it was at one moment, to be read a page at a time.

import { byBackend, ceilDiv } from "../../compute/index.js";
import type { CpuKeyIndex, Entries } from "../../embedding/index.js";
import { asWords, piecesOf } from "../../util/index.js";
import { idOf } from "./sharding.js";
import type { RowStore } from "./store.js";

/** A record is an entry's key and its score, of two words each, and then its row. An array has no scores. */
export const RECORD_HEAD = 4;

const PAGE_WORDS = 1 << 18;
const BLOCK_WORDS = 1 << 12;

export interface Snapshot {
  readonly store: RowStore;
  readonly records: number;
  readonly recordWords: number;
  /** The memory that it holds so that the store can change. It is infinite while the store must not. */
  readonly loggedBytes: number;
  /** An array's records come in the order of its slots, and a hash table's in any. Each page is valid until the next. */
  pages(): Generator<Uint32Array> | AsyncGenerator<Uint32Array>;
  close(): void;
}

/** The store must be at rest. */
export const takeSnapshot = byBackend<[RowStore], Promise<Snapshot>>({
  cpu: async (_, store) => new CopyOnWriteSnapshot(store),
  webgpu: (_, store) => readInPlace(store),
});

/** A GPU cannot tell the host before a row changes, so steps wait until its store has been read. */
async function readInPlace(store: RowStore): Promise<Snapshot> {
  const { rows: records } = await store.usage();
  const { shape, shard, width } = store;
  const recordWords = RECORD_HEAD + width;
  function* arrayEntries(): Generator<Entries> {
    for (const { offset, size } of piecesOf({ offset: 0, size: records }, ceilDiv(PAGE_WORDS, recordWords))) {
      const keys = Uint32Array.from({ length: 2 * size }, (_, word) => (word % 2 ? 0 : idOf(offset + word / 2, shard)));
      yield { keys, scores: new Uint32Array(2 * size) };
    }
  }
  const snapshot = {
    store,
    records,
    recordWords,
    loggedBytes: Infinity,
    async *pages() {
      for await (const { keys, scores } of shape.capacity === undefined ? arrayEntries() : store.entries()) {
        const rows = asWords((await store.readRows(keys)).values);
        const page = new Uint32Array((keys.length / 2) * recordWords);
        for (let i = 0; 2 * i < keys.length; i++) {
          page.set([keys[2 * i], keys[2 * i + 1], scores[2 * i], scores[2 * i + 1]], i * recordWords);
          page.set(rows.subarray(i * width, (i + 1) * width), i * recordWords + RECORD_HEAD);
        }
        yield page;
      }
    },
    close: () => void (snapshot.loggedBytes = 0),
  };
  return snapshot;
}

/** Blocks of records, of which all but the last are full. */
interface Log {
  readonly blocks: Uint32Array[];
  records: number;
}

/** Training goes on meanwhile: an entry that is about to change before its page has been read is first copied to that page's log. */
export class CopyOnWriteSnapshot implements Snapshot {
  readonly records: number;
  readonly recordWords: number;
  loggedBytes = 0;
  readonly #rows: readonly Uint32Array[];
  readonly #index?: CpuKeyIndex;
  readonly #slots: number;
  readonly #pageSlots: number;
  readonly #blockRecords: number;
  /** A bit for each slot whose entry is in a log, or that was free and may be so no longer. */
  readonly #isPreserved: Int32Array;
  readonly #logs: (Log | undefined)[] = [];
  readonly #freeBlocks: Uint32Array[] = [];
  /** The slots before this have been read. */
  #next = 0;

  /** The store must be at rest. It is watched until `close`. */
  constructor(readonly store: RowStore) {
    const { rows, index } = store.onHost();
    this.#rows = rows.hostViews();
    this.#index = index;
    this.#slots = rows.count;
    this.records = index ? index.insertions - index.removals : rows.count;
    this.recordWords = RECORD_HEAD + store.width;
    this.#pageSlots = ceilDiv(PAGE_WORDS, this.recordWords);
    this.#blockRecords = ceilDiv(BLOCK_WORDS, this.recordWords);
    this.#isPreserved = new Int32Array(ceilDiv(rows.count, 32));
    store.watch((slot) => this.#preserve(slot));
  }

  *pages(): Generator<Uint32Array> {
    const page = new Uint32Array(this.#pageSlots * this.recordWords);
    while (this.#next < this.#slots) yield page.subarray(0, this.#readPage(page) * this.recordWords);
  }

  close(): void {
    this.store.watch(undefined);
    this.loggedBytes = 0;
  }

  /** Returns the number of records. */
  #readPage(page: Uint32Array): number {
    const { recordWords } = this;
    const first = this.#next;
    const end = (this.#next = Math.min(first + this.#pageSlots, this.#slots));
    let count = 0;
    for (let slot = first; slot < end; slot++) {
      if ((this.#isPreserved[slot >>> 5] >>> slot) & 1 || this.#index?.isFree(slot)) continue;
      this.#copyRecord(slot, page, (this.#index ? count : slot - first) * recordWords);
      count++;
    }
    const { blocks = [], records = 0 } = this.#logs[first / this.#pageSlots] ?? {};
    for (let i = 0; i < records; i++, count++) {
      const block = blocks[Math.floor(i / this.#blockRecords)];
      const from = (i % this.#blockRecords) * recordWords;
      const to = (this.#index ? count : Math.floor(block[from] / this.store.shard.count) - first) * recordWords;
      for (let word = 0; word < recordWords; word++) page[to + word] = block[from + word];
    }
    this.#logs[first / this.#pageSlots] = undefined;
    this.#freeBlocks.push(...blocks);
    this.loggedBytes -= blocks.length * 4 * this.#blockRecords * recordWords;
    return count;
  }

  #preserve(slot: number): void {
    if (slot < this.#next || (this.#isPreserved[slot >>> 5] >>> slot) & 1) return;
    this.#isPreserved[slot >>> 5] |= 1 << slot;
    if (this.#index?.isFree(slot)) return;
    const log = (this.#logs[Math.floor(slot / this.#pageSlots)] ??= { blocks: [], records: 0 });
    const place = log.records++ % this.#blockRecords;
    if (place === 0) {
      log.blocks.push(this.#freeBlocks.pop() ?? new Uint32Array(this.#blockRecords * this.recordWords));
      this.loggedBytes += log.blocks[0].byteLength;
    }
    this.#copyRecord(slot, log.blocks.at(-1)!, place * this.recordWords);
  }

  #copyRecord(slot: number, into: Uint32Array, at: number): void {
    const { width, shard } = this.store;
    if (this.#index) this.#index.copyEntry(slot, into, at);
    else into[at] = idOf(slot, shard);
    const pageRows = this.#rows[0].length / width;
    const page = Math.floor(slot / pageRows);
    const rows = this.#rows[page];
    const from = (slot - page * pageRows) * width;
    for (let word = 0; word < width; word++) into[at + RECORD_HEAD + word] = rows[from + word];
  }
}
