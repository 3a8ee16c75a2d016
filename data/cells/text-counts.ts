// Numbers and counts distinct strings in typed arrays. A Map of millions of them is slow, and outgrows a small heap.

import { hashWords } from "../../compute/index.js";
import { resized } from "../rows.js";

/** An entry's fields: its count, its hash, and where its UTF-16 code units end. They start where the previous end. */
const COUNT = 0;
const HASH = 1;
const END = 2;
const FIELDS = 3;

/** Growing is most of the cost of millions of texts. These sizes reach `limits.distinctTokens` in four steps. */
const FIRST_SLOTS = 2 ** 7;
const GROWTH = 16;
const MAX_LOAD = 5 / 8;

/** FNV-1a, with its bits mixed once more. */
function hashOf(text: string): number {
  let hash = 0x811c9dc5;
  for (let i = 0; i < text.length; i++) hash = Math.imul(hash ^ text.charCodeAt(i), 0x01000193);
  return hashWords(hash, text.length) | 0;
}

export class TextCounts {
  size = 0;
  /** Entry 0 is empty, so that every text has one before it. */
  #entries = new Uint32Array(FIELDS * FIRST_SLOTS * MAX_LOAD);
  #units = new Uint16Array(512);
  /** Open addressing. A slot is 0, or an entry's number under the high bits of its hash, which spare most comparisons. */
  #slots = new Int32Array(FIRST_SLOTS);
  /** This field only keeps the compiler from dropping the reads in `addAll`. */
  prefetched = 0;

  constructor(private readonly maxSize = Infinity) {}

  /** Returns the text's number, from 0 in order of first appearance, or −1 if it is new and there are `maxSize`. */
  add(text: string, times = 1, hash = hashOf(text)): number {
    const slots = this.#slots;
    const mask = slots.length - 1;
    let slot = hash & mask;
    for (; slots[slot] !== 0; slot = (slot + 1) & mask) {
      const entry = slots[slot] & mask;
      if (((slots[slot] ^ hash) & ~mask) === 0 && this.#matches(entry, text)) return this.increment(entry - 1, times);
    }
    if (this.size === this.maxSize) return -1;
    slots[slot] = (hash & ~mask) | ++this.size;
    this.#append(text, hash, times);
    return this.size - 1;
  }

  /** Adds to the count of the text with this number, up to 2³² − 1, and returns the number. */
  increment(number: number, times: number): number {
    const at = FIELDS * (number + 1) + COUNT;
    this.#entries[at] = Math.min(this.#entries[at] + times, 0xffffffff);
    return number;
  }

  /** Reads all the texts' slots first, so that their cache misses overlap, where those of `add` come one at a time. */
  addAll(texts: readonly string[]): void {
    const hashes = texts.map(hashOf);
    const slots = this.#slots;
    let touched = 0;
    for (let i = 0; i < hashes.length; i++) touched |= slots[hashes[i] & (slots.length - 1)];
    this.prefetched = touched;
    for (let i = 0; i < hashes.length; i++) this.add(texts[i], 1, hashes[i]);
  }

  /** How many texts have been counted `minCount` times or more. */
  countFrequent(minCount: number): number {
    let found = 0;
    for (let entry = 1; entry <= this.size; entry++) if (this.#entries[FIELDS * entry + COUNT] >= minCount) found++;
    return found;
  }

  /** Each text that has been counted `minCount` times or more, with its count. */
  *entries(minCount = 1): Generator<[string, number]> {
    const bytes = Buffer.from(this.#units.buffer);
    for (let entry = 1; entry <= this.size; entry++) {
      const count = this.#entries[FIELDS * entry + COUNT];
      if (count >= minCount) yield [bytes.toString("utf16le", 2 * this.#end(entry - 1), 2 * this.#end(entry)), count];
    }
  }

  #end(entry: number): number {
    return this.#entries[FIELDS * entry + END];
  }

  #matches(entry: number, text: string): boolean {
    const start = this.#end(entry - 1);
    if (this.#end(entry) - start !== text.length) return false;
    for (let i = 0; i < text.length; i++) if (this.#units[start + i] !== text.charCodeAt(i)) return false;
    return true;
  }

  #append(text: string, hash: number, count: number): void {
    const start = this.#end(this.size - 1);
    if (start + text.length > this.#units.length) this.#units = resized(this.#units, 4 * (start + text.length));
    for (let i = 0; i < text.length; i++) this.#units[start + i] = text.charCodeAt(i);
    const at = FIELDS * this.size;
    if (at === this.#entries.length) this.#entries = resized(this.#entries, 4 * at);
    this.#entries[at + COUNT] = count;
    this.#entries[at + HASH] = hash;
    this.#entries[at + END] = start + text.length;
    if (this.size > MAX_LOAD * this.#slots.length) this.#grow();
  }

  #grow(): void {
    // A new page that is read before it is written takes two faults.
    const slots = (this.#slots = new Int32Array(GROWTH * this.#slots.length).fill(0));
    const mask = slots.length - 1;
    for (let entry = 1; entry <= this.size; entry++) {
      const hash = this.#entries[FIELDS * entry + HASH];
      let slot = hash & mask;
      while (slots[slot] !== 0) slot = (slot + 1) & mask;
      slots[slot] = (hash & ~mask) | entry;
    }
  }
}
