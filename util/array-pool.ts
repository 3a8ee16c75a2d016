// Reuses arrays in shared memory, since fresh memory costs a page fault for each 4 KiB.

import { asBytes, copyInto, type Words } from "./memory.js";
import { appendTo } from "./multimap.js";

type WordsConstructor<T> = new (buffer: SharedArrayBuffer, byteOffset: number, length: number) => T;

const MIN_BYTES = 256;

/** Arrays in shared memory, whose sizes are rounded up to powers of two. It keeps all that it is given back. */
export class ArrayPool {
  readonly #free = new Map<number, SharedArrayBuffer[]>();

  /** The contents are whatever the last user left. */
  take<T extends Words>(Type: WordsConstructor<T>, length: number): T {
    const bytes = 2 ** Math.ceil(Math.log2(Math.max(MIN_BYTES, 4 * length)));
    return new Type(this.#free.get(bytes)?.pop() ?? new SharedArrayBuffer(bytes), 0, length);
  }

  copyOf<T extends Words>(values: T): T {
    const copy = this.take(values.constructor as WordsConstructor<T>, values.length);
    copyInto(asBytes(copy), asBytes(values));
    return copy;
  }

  give(...arrays: readonly ArrayBufferView[]): void {
    for (const { buffer } of arrays) appendTo(this.#free, buffer.byteLength, buffer as SharedArrayBuffer);
  }

  /** Lends an array for as long as `work` takes. */
  async lend<T extends Words, Result>(
    Type: WordsConstructor<T>,
    length: number,
    work: (array: T) => Promise<Result>,
  ): Promise<Result> {
    const array = this.take(Type, length);
    const result = await work(array);
    // After a failure, a thread may still be using it.
    this.give(array);
    return result;
  }
}
