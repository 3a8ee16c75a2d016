// The rows of a table that were read most recently, and the keys that were found to have none. It is set-associative:
// a key has a few slots to choose from, and replaces the least recently used of those.

import { ceilDiv, checkFitsHost } from "../compute/index.js";
import { hashKey } from "../embedding/index.js";
import type { FoundRows } from "../optimizers/index.js";

const WAYS = 8;
/** A key, a time and a flag. */
const SLOT_BYTES = 8 + 8 + 1;

export class RowCache {
  readonly #sets: number;
  readonly #keys: Uint32Array;
  /** 0 for an empty slot. */
  readonly #lastUse: Float64Array;
  readonly #rows: FoundRows;
  #time = 0;

  /** `capacity` is rounded up to a multiple of 8, and may be 0. */
  constructor(
    capacity: number,
    private readonly size: number,
  ) {
    this.#sets = ceilDiv(capacity, WAYS);
    const slots = this.#sets * WAYS;
    checkFitsHost("cacheRows", slots * (4 * size + SLOT_BYTES));
    this.#keys = new Uint32Array(2 * slots);
    this.#lastUse = new Float64Array(slots);
    this.#rows = { values: new Float32Array(slots * size), found: new Uint8Array(slots) };
  }

  /** The rows of `keys`, of which those at the indices `misses` are yet to be filled. */
  read(keys: Uint32Array): FoundRows & { misses: number[] } {
    const count = keys.length / 2;
    const rows = { values: new Float32Array(count * this.size), found: new Uint8Array(count) };
    const misses: number[] = [];
    for (let i = 0; i < count; i++) {
      const slot = this.#find(keys[2 * i], keys[2 * i + 1]);
      if (slot < 0) misses.push(i);
      else {
        this.#lastUse[slot] = ++this.#time;
        copyRow(this.#rows, slot, rows, i, this.size);
      }
    }
    return { ...rows, misses };
  }

  insert(keys: Uint32Array, rows: FoundRows): void {
    if (this.#sets === 0) return;
    for (let i = 0; 2 * i < keys.length; i++) {
      const low = keys[2 * i];
      const high = keys[2 * i + 1];
      const own = this.#find(low, high);
      const slot = own < 0 ? this.#oldestFrom(this.#firstSlot(low, high)) : own;
      this.#keys[2 * slot] = low;
      this.#keys[2 * slot + 1] = high;
      this.#lastUse[slot] = ++this.#time;
      copyRow(rows, i, this.#rows, slot, this.size);
    }
  }

  delete(keys: Uint32Array): void {
    for (let i = 0; i < keys.length; i += 2) {
      const slot = this.#find(keys[i], keys[i + 1]);
      if (slot >= 0) this.#lastUse[slot] = 0;
    }
  }

  /** The keys that have a row and pass `test`. */
  keysWhere(test: (low: number, high: number) => boolean): Uint32Array {
    const keys = this.#keys;
    const chosen: number[] = [];
    for (let slot = 0; slot < this.#lastUse.length; slot++)
      if (this.#lastUse[slot] > 0 && this.#rows.found[slot] && test(keys[2 * slot], keys[2 * slot + 1]))
        chosen.push(keys[2 * slot], keys[2 * slot + 1]);
    return Uint32Array.from(chosen);
  }

  /** The key's slot, or −1. */
  #find(low: number, high: number): number {
    if (this.#sets === 0) return -1;
    const first = this.#firstSlot(low, high);
    for (let slot = first; slot < first + WAYS; slot++)
      if (this.#keys[2 * slot] === low && this.#keys[2 * slot + 1] === high && this.#lastUse[slot] > 0) return slot;
    return -1;
  }

  #firstSlot(low: number, high: number): number {
    return (hashKey(low, high) % this.#sets) * WAYS;
  }

  #oldestFrom(first: number): number {
    let oldest = first;
    for (let slot = first + 1; slot < first + WAYS; slot++)
      if (this.#lastUse[slot] < this.#lastUse[oldest]) oldest = slot;
    return oldest;
  }
}

export function copyRow(from: FoundRows, fromRow: number, to: FoundRows, toRow: number, size: number): void {
  to.found[toRow] = from.found[fromRow];
  for (let j = 0; j < size; j++) to.values[toRow * size + j] = from.values[fromRow * size + j];
}
