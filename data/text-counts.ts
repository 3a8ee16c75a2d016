// Counts texts in typed arrays. A Map of millions of short strings would outgrow a small heap.

import { hashWords } from "../compute/index.js";

/** An entry's fields: its count, and where its UTF-16 code units end. They start where the last entry's end. */
const COUNT = 0;
const END = 1;
const FIELDS = 2;

const FNV_PRIME = 0x01000193;

export class TextCounts {
  size = 0;
  /** Entry 0 is empty, so that every text has one before it. */
  #entries = new Uint32Array(FIELDS * 512);
  #units = new Uint16Array(4096);
  /** Open addressing, at most half full: an entry's number, or 0, and its hash, so that a probe seldom reads the entry. */
  #cells = new Uint32Array(2 * 1024);

  add(text: string): void {
    let hash = 0x811c9dc5;
    for (let i = 0; i < text.length; i++) hash = Math.imul(hash ^ text.charCodeAt(i), FNV_PRIME);
    hash = hashWords(hash, text.length) >>> 0;
    const entries = this.#entries;
    const cells = this.#cells;
    const mask = cells.length - 2;
    let cell = hash & mask;
    for (let entry = cells[cell]; entry > 0; entry = cells[(cell = (cell + 2) & mask)]) {
      if (cells[cell + 1] !== hash || !this.#holds(entry, text)) continue;
      // A count stops at the largest that its word holds.
      if (entries[FIELDS * entry + COUNT] < 0xffffffff) entries[FIELDS * entry + COUNT]++;
      return;
    }
    this.#append(text, hash, cell);
  }

  /** How many texts have been counted `least` times or more. */
  countFrequent(least: number): number {
    let found = 0;
    for (let entry = 1; entry <= this.size; entry++) if (this.#entries[FIELDS * entry + COUNT] >= least) found++;
    return found;
  }

  /** Those texts, each with its count. */
  *frequent(least: number): Generator<[string, number]> {
    const bytes = Buffer.from(this.#units.buffer);
    for (let entry = 1; entry <= this.size; entry++) {
      const count = this.#entries[FIELDS * entry + COUNT];
      if (count >= least) yield [bytes.toString("utf16le", 2 * this.#endOf(entry - 1), 2 * this.#endOf(entry)), count];
    }
  }

  #endOf(entry: number): number {
    return this.#entries[FIELDS * entry + END];
  }

  #holds(entry: number, text: string): boolean {
    const start = this.#endOf(entry - 1);
    if (this.#endOf(entry) - start !== text.length) return false;
    for (let i = 0; i < text.length; i++) if (this.#units[start + i] !== text.charCodeAt(i)) return false;
    return true;
  }

  #append(text: string, hash: number, cell: number): void {
    const start = this.#endOf(this.size);
    if (start + text.length > this.#units.length) {
      const units = new Uint16Array(2 * (start + text.length));
      units.set(this.#units);
      this.#units = units;
    }
    for (let i = 0; i < text.length; i++) this.#units[start + i] = text.charCodeAt(i);
    const at = FIELDS * (this.#cells[cell] = ++this.size);
    this.#cells[cell + 1] = hash;
    this.#entries[at + COUNT] = 1;
    this.#entries[at + END] = start + text.length;
    if (at + FIELDS === this.#entries.length) this.#grow();
  }

  #grow(): void {
    const entries = new Uint32Array(2 * this.#entries.length);
    const cells = new Uint32Array(2 * this.#cells.length);
    const old = this.#cells;
    const mask = cells.length - 2;
    entries.set(this.#entries);
    // In the order of the old cells, the new ones are written in two runs, which the cache can follow.
    for (let from = 0; from < old.length; from += 2) {
      if (old[from] === 0) continue;
      let cell = old[from + 1] & mask;
      while (cells[cell] > 0) cell = (cell + 2) & mask;
      cells[cell] = old[from];
      cells[cell + 1] = old[from + 1];
    }
    this.#entries = entries;
    this.#cells = cells;
  }
}
