// IEEE half precision. The library's accessors take about 50 times as long as a lookup, so it only fills two tables.

import { createRequire } from "node:module";

export interface HalfCodec {
  /** The value of a 16-bit float's bits. */
  readonly widen: (half: number) => number;
  /** The bits of the nearest 16-bit float. */
  readonly narrow: (value: number) => number;
}

let codec: HalfCodec | undefined;

/** The first call takes about 30 ms. */
export function loadF16Codec(): HalfCodec {
  if (codec) return codec;
  const library = createRequire(import.meta.url)("@petamoriken/float16") as typeof import("@petamoriken/float16");
  const halves = new Uint16Array(1 << 16).map((_, half) => half);
  const values = Float32Array.from(new library.Float16Array(halves.buffer));
  const scalar = new Float32Array(1);
  const bits = new Uint32Array(scalar.buffer);
  // The top 19 bits of an f32 identify any f16. Every NaN becomes the one quiet NaN.
  const keyOf = (value: number): number => {
    scalar[0] = value;
    return bits[0] >>> 13;
  };
  const byKey = new Uint16Array(1 << 19).fill(0x7e00);
  for (const half of halves) if (!Number.isNaN(values[half])) byKey[keyOf(values[half])] = half;
  const { f16round } = library;
  return (codec = { widen: (half) => values[half], narrow: (value) => byKey[keyOf(f16round(value))] });
}

export const fromF16 = (bytes: ArrayBuffer): Float32Array =>
  new Float32Array(new Uint16Array(bytes)).map(loadF16Codec().widen);
