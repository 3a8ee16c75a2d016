// A Bloom filter with one hash. It holds keys in a few bytes each, and so answers from the cache.

import { nextPowerOfTwo } from "../../compute/index.js";

/** The false-positive rate is at most 1 / BITS_PER_KEY. */
const BITS_PER_KEY = 64;
const MAX_BITS = 2 ** 30;

const mix = (low: number, high: number): number => Math.imul(low ^ Math.imul(high, 0x85ebca6b), 0x9e3779b1);

export class KeyFilter {
  #words = new Int32Array(1);
  #shift = 27;

  /** Makes it hold the keys of these lists, and no others. */
  reset(lists: readonly Uint32Array[]): void {
    this.clear(BITS_PER_KEY * lists.reduce((sum, keys) => sum + keys.length / 2, 1));
    for (const keys of lists) this.add(keys);
  }

  /** Makes it empty, with about this many bits, from 32 on. */
  clear(wanted: number): void {
    const bits = nextPowerOfTwo(Math.min(MAX_BITS, wanted));
    if (32 * this.#words.length < bits) this.#words = new Int32Array(bits / 32);
    this.#words.fill(0, 0, bits / 32);
    this.#shift = Math.clz32(bits - 1);
  }

  add(keys: Uint32Array): void {
    const words = this.#words;
    const shift = this.#shift;
    for (let at = 0; at < keys.length; at += 2) {
      const bit = mix(keys[at], keys[at + 1]) >>> shift;
      words[bit >>> 5] |= 1 << bit;
    }
  }

  /** Sets the mark of each of the `keys` that it may hold. */
  mark(keys: Uint32Array, marks: Uint8Array): void {
    const words = this.#words;
    const shift = this.#shift;
    for (let i = 0; i < marks.length; i++) {
      const bit = mix(keys[2 * i], keys[2 * i + 1]) >>> shift;
      marks[i] |= (words[bit >>> 5] >>> bit) & 1;
    }
  }
}
