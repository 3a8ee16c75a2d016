// Views, copies and checks of typed arrays, which may lie in shared memory.

export const asBytes = (values: ArrayBufferView): Buffer =>
  Buffer.from(values.buffer, values.byteOffset, values.byteLength);

export const asWords = (values: ArrayBufferView): Uint32Array =>
  new Uint32Array(values.buffer, values.byteOffset, values.byteLength / 4);

export const asFloats = (values: ArrayBufferView): Float32Array =>
  new Float32Array(values.buffer, values.byteOffset, values.byteLength / 4);

export const isShared = (values: ArrayBufferView): boolean => values.buffer instanceof SharedArrayBuffer;

/** Zeros, which other threads can be given without a copy. */
export const sharedArray = <T>(
  Type: { new (buffer: SharedArrayBuffer): T; BYTES_PER_ELEMENT: number },
  length: number,
): T => new Type(new SharedArrayBuffer(length * Type.BYTES_PER_ELEMENT));

/** Returns the offset after the copy. On shared memory `into.set` takes twice as long, and goes bytewise unless the two are aligned alike. */
export function copyInto(into: Uint8Array, bytes: Uint8Array, at = 0): number {
  if (bytes.length > 0) Buffer.prototype.fill.call(into, bytes, at, at + bytes.length);
  return at + bytes.length;
}

export type Words = Uint32Array | Float32Array;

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
