// One number as bfloat16: the high half of an f32.

const scalar = new Float32Array(1);
const scalarBits = new Uint32Array(scalar.buffer);

/** Rounds to nearest even. A NaN is not rounded, which could carry its bits into the sign. */
export function numberToBf16(value: number): number {
  scalar[0] = value;
  const [bits] = scalarBits;
  return Number.isNaN(value) ? 0x7fc0 : (bits + 0x7fff + ((bits >>> 16) & 1)) >>> 16;
}

export function bf16ToNumber(half: number): number {
  scalarBits[0] = half << 16;
  return scalar[0];
}
