// Numbers and counts distinct strings in typed arrays. A Map of millions of them is slow, and outgrows a small heap.

import { hashWords } from "../../compute/index.js";
import { resized } from "../rows.js";

/** An entry's fields: its count, and where its UTF-16 code units end. They start where the previous entry's end. */
const COUNT = 0;
const END = 1;
const FIELDS = 2;

/** These sizes reach `limits.distinctTokens` with 64 MiB of slots, and under half as many moves as there are texts. */
const FIRST_SLOTS = 2 ** 7;
const GROWTH = 4;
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
  #entries = new Uint32Array(FIELDS * FIRST_SLOTS);
  #units = new Uint16Array(512);
  /** Open addressing. A slot is an entry's number, or 0, and its hash, so that a probe seldom reads the entry. */
  #slots = new Int32Array(2 * FIRST_SLOTS);
  /** This field only keeps the compiler from dropping the reads in `addAll`. */
  prefetched = 0;

  constructor(private readonly maxSize = Infinity) {}

  /** Returns the text's number, from 0 in order of first appearance, or −1 if it is new and there are `maxSize`. */
  add(text: string, times = 1, hash = hashOf(text)): number {
    const slots = this.#slots;
    const mask = slots.length - 2;
    let slot = hash & mask;
    for (let entry = slots[slot]; entry > 0; entry = slots[(slot = (slot + 2) & mask)]) {
      if (slots[slot + 1] !== hash || !this.#matches(entry, text)) continue;
      const at = FIELDS * entry + COUNT;
      this.#entries[at] = Math.min(this.#entries[at] + times, 0xffffffff);
      return entry - 1;
    }
    if (this.size === this.maxSize) return -1;
    slots[slot] = ++this.size;
    slots[slot + 1] = hash;
    this.#append(text, times);
    return this.size - 1;
  }

  /** Reads all the texts' slots first, so that their cache misses overlap, where those of `add` come one at a time. */
  addAll(texts: readonly string[]): void {
    const hashes = texts.map(hashOf);
    const slots = this.#slots;
    for (let i = 0; i < hashes.length; i++) this.prefetched |= slots[hashes[i] & (slots.length - 2)];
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

  #append(text: string, count: number): void {
    const start = this.#end(this.size - 1);
    if (start + text.length > this.#units.length) this.#units = resized(this.#units, GROWTH * (start + text.length));
    for (let i = 0; i < text.length; i++) this.#units[start + i] = text.charCodeAt(i);
    this.#entries[FIELDS * this.size + COUNT] = count;
    this.#entries[FIELDS * this.size + END] = start + text.length;
    if (2 * this.size > MAX_LOAD * this.#slots.length) this.#grow();
  }

  #grow(): void {
    const old = this.#slots;
    const slots = (this.#slots = new Int32Array(GROWTH * old.length));
    const mask = slots.length - 2;
    this.#entries = resized(this.#entries, GROWTH * this.#entries.length);
    // In the order of the old slots, the new ones are written in a few runs, which the cache can follow.
    for (let from = 0; from < old.length; from += 2) {
      if (old[from] === 0) continue;
      let slot = old[from + 1] & mask;
      while (slots[slot] > 0) slot = (slot + 2) & mask;
      slots[slot] = old[from];
      slots[slot + 1] = old[from + 1];
    }
  }
}
