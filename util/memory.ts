// Memory that threads share: copying it quickly, and reusing it. Fresh memory costs a page fault for each 4 KiB.

export const asBytes = (values: ArrayBufferView): Buffer =>
  Buffer.from(values.buffer, values.byteOffset, values.byteLength);

export const asWords = (values: ArrayBufferView): Uint32Array =>
  new Uint32Array(values.buffer, values.byteOffset, values.byteLength / 4);

export const asFloats = (values: ArrayBufferView): Float32Array =>
  new Float32Array(values.buffer, values.byteOffset, values.byteLength / 4);

export const isShared = (values: ArrayBufferView): boolean => values.buffer instanceof SharedArrayBuffer;

/** Returns the end. On shared memory `into.set` takes twice as long, and goes bytewise unless the two are aligned alike. */
export function copyInto(into: Uint8Array, bytes: Uint8Array, at = 0): number {
  if (bytes.length > 0) Buffer.prototype.fill.call(into, bytes, at, at + bytes.length);
  return at + bytes.length;
}

type Words = Uint32Array | Float32Array;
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

  give(...arrays: readonly Words[]): void {
    for (const { buffer } of arrays) {
      const free = this.#free.get(buffer.byteLength) ?? [];
      free.push(buffer as SharedArrayBuffer);
      this.#free.set(buffer.byteLength, free);
    }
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

/** One array of all the values of `parts`, which is the part itself if there is only one. */
export function joinArrays<T extends Words | Uint8Array = Float32Array>(parts: readonly T[]): T {
  if (parts.length === 1) return parts[0];
  const Elements = (parts.at(0)?.constructor ?? Float32Array) as new (length: number) => T;
  const whole = new Elements(parts.reduce((length, part) => length + part.length, 0));
  let start = 0;
  for (const part of parts) {
    whole.set(part, start);
    start += part.length;
  }
  return whole;
}

export function allFinite(values: Float32Array | Float64Array): boolean {
  for (let i = 0; i < values.length; i++) if (!Number.isFinite(values[i])) return false;
  return true;
}
