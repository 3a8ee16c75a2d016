// bfloat16: the high half of an f32.

import { addInto } from "./adder.js";

const wordsOf = ({ buffer, byteOffset, length }: Float32Array): Uint32Array =>
  new Uint32Array(buffer, byteOffset, length);

/** Rounds to nearest even. A NaN is not rounded, which could carry its bits into the sign. */
const roundToBf16 = (bits: number): number =>
  (bits & 0x7fffffff) > 0x7f800000 ? 0x7fc0 : (bits + 0x7fff + ((bits >>> 16) & 1)) >>> 16;

const scalar = new Float32Array(1);
const scalarBits = wordsOf(scalar);

export function numberToBf16(value: number): number {
  scalar[0] = value;
  return roundToBf16(scalarBits[0]);
}

export function bf16ToNumber(half: number): number {
  scalarBits[0] = half << 16;
  return scalar[0];
}

export function toBf16(values: Float32Array, into: Uint16Array): Uint16Array {
  const words = wordsOf(values);
  for (let i = 0; i < words.length; i++) into[i] = roundToBf16(words[i]);
  return into.subarray(0, words.length);
}

export function fromBf16(halves: Uint16Array, into: Float32Array): Float32Array {
  const words = wordsOf(into);
  for (let i = 0; i < halves.length; i++) words[i] = halves[i] << 16;
  return into.subarray(0, halves.length);
}

/** As `toBf16`, with error feedback: `residual` is added first, and keeps what the rounding then loses. */
export function toBf16WithFeedback(values: Float32Array, residual: Float32Array, into: Uint16Array): Uint16Array {
  const words = wordsOf(residual);
  const { length } = values;
  addInto(residual, values);
  for (let i = 0; i < length; i++) {
    const bits = words[i];
    const exact = residual[i];
    words[i] = (into[i] = roundToBf16(bits)) << 16;
    // A step that overflows is skipped, and must leave no NaN for the next.
    const lost = exact - residual[i];
    residual[i] = lost - lost === 0 ? lost : 0;
  }
  return into.subarray(0, length);
}
