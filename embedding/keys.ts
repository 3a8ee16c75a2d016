// Keys and scores have 64 bits. Here they are pairs of 32-bit words, the low one first, as in a BigUint64Array.

import { ceilDiv, hashWords, nextPowerOfTwo } from "../compute/index.js";

/** A key never leaves its bucket, so every operation's work is bounded at any load. */
export const BUCKET_SIZE = 128;

/** What a slot takes beside its row: a key, a score and a digest. */
export const SLOT_BYTES = 8 + 8 + 1;

/** The slot of a key that has none. */
export const NONE = 2 ** 32 - 1;
/** The same as a signed integer, for the CPU's hot loops: V8 would compute with NONE itself as a float. */
export const NO_SLOT = NONE | 0;

/** A run of a table's buckets. */
export interface Buckets {
  readonly first: number;
  readonly count: number;
  /** The buckets of the whole table. */
  readonly total: number;
}

export const bucketsFor = (capacity: number): number => ceilDiv(capacity, BUCKET_SIZE);

/** A key's hash. Modulo the number of buckets, it is the key's bucket. */
export const hashKey = (low: number, high: number): number => hashWords(hashWords(0, high), low);

/** A byte that rules out most other keys of the bucket. It is never 0, which marks a free slot, so no key is reserved. */
export const digestOf = (hash: number, high: number): number => 1 + (hashWords(hash, high) % 255);

export const wordsOf = (values: BigUint64Array): Uint32Array =>
  new Uint32Array(values.buffer, values.byteOffset, 2 * values.length);

/** A view, or a copy of words that do not start at a multiple of 8 bytes, as those in a message may not. */
export const longsOf = (words: Uint32Array): BigUint64Array =>
  words.byteOffset % 8 === 0
    ? new BigUint64Array(words.buffer, words.byteOffset, words.length / 2)
    : longsOf(words.slice());

/** The size of an open-addressed table that `capacity` keys fill by half at most. */
export const cellsFor = (capacity: number): number => nextPowerOfTwo(Math.max(2, 2 * capacity));

/** Numbers the distinct keys among at most a given number, in order of first appearance. */
export class DistinctKeys {
  keys = new Uint32Array();
  count = 0;
  /** Open addressing: a key's number plus 1, or 0. Only the first 2 ** (32 − `#shift`) are in use. */
  #cells = new Int32Array();
  #shift = 0;

  constructor(capacity = 0) {
    this.clear(capacity);
  }

  /** Starts again, for at most `capacity` keys. Memory is reused. */
  clear(capacity: number): void {
    const cells = cellsFor(capacity);
    if (cells > this.#cells.length) {
      this.#cells = new Int32Array(cells);
    } else this.#cells.fill(0, 0, cells);
    if (2 * capacity > this.keys.length) this.keys = new Uint32Array(2 * Math.max(capacity, this.keys.length));
    this.#shift = Math.clz32(cells - 1);
    this.count = 0;
  }

  /** Returns the key's number. */
  add(low: number, high: number): number {
    const cell = this.#cellOf(low, high);
    if (this.#cells[cell] === 0) {
      this.keys[2 * this.count] = low;
      this.keys[2 * this.count + 1] = high;
      this.#cells[cell] = ++this.count;
    }
    return this.#cells[cell] - 1;
  }

  /** Returns the key's number, or −1. */
  find(low: number, high: number): number {
    return this.#cells[this.#cellOf(low, high)] - 1;
  }

  /** The cell that has the key, or the free one that would get it. */
  #cellOf(low: number, high: number): number {
    const { keys } = this;
    const cells = this.#cells;
    const mask = -1 >>> this.#shift;
    for (let cell = hashWords(high, low) >>> this.#shift; ; cell = (cell + 1) & mask) {
      const number = cells[cell] - 1;
      if (number < 0 || (keys[2 * number] === low && keys[2 * number + 1] === high)) return cell;
    }
  }
}
