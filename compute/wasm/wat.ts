// Helpers that write WebAssembly text (WAT).

import { range } from "../arithmetic.js";

export const splat = (value: number): string => `(v128.const f32x4 ${`${Math.fround(value)} `.repeat(4)})`;
export const splatWord = (value: number): string => `(v128.const i32x4 ${`${value | 0} `.repeat(4)})`;
export const get = (name: string): string => `(local.get $${name})`;
export const set = (name: string, value: string): string => `(local.set $${name} ${value})`;
export const int = (value: number): string => `(i32.const ${value | 0})`;
export const advance = (name: string, by: string): string => set(name, `(i32.add ${get(name)} ${by})`);

/** `while (condition) body`, tested at the foot so that each turn takes one branch. */
export const repeat = (condition: string, body: string): string =>
  `(if ${condition} (then (loop ${body} (br_if 0 ${condition}))))`;

/** Declares each of some names, which spaces separate. */
export const declare = (kind: "param" | "local", names: string, type = "i32"): string =>
  names.replaceAll(/\w+/g, (name) => `(${kind} $${name} ${type})`);

/** Picks four f32 lanes from two locals: 0 to 3 are those of `a`, and 4 to 7 those of `b`. */
export const shuffle = (a: string, b: string, lanes: readonly number[]): string =>
  `(i8x16.shuffle ${lanes.flatMap((lane) => range(4).map((byte) => lane * 4 + byte)).join(" ")} ${get(a)} ${get(b)})`;

/** Combining a vector with each of these shuffles of itself leaves the total of its lanes in all four. */
export const LANE_SWAPS = [
  [2, 3, 0, 1],
  [1, 0, 3, 2],
];

/** The four bf16 in the low half of a vector, as f32. */
export const widenBf16 = (halves: string): string => `(i32x4.shl (i32x4.extend_low_i16x8_u ${halves}) ${int(16)})`;

/** Horner's rule, from the highest coefficient. `constant` gives a vector of one number. */
export const polynomial = (x: string, coefficients: readonly number[], constant = splat): string =>
  coefficients.map((value) => constant(value)).reduce((tail, next) => `(f32x4.add (f32x4.mul ${tail} ${x}) ${next})`);
