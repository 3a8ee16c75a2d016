// e^x as an expression. Kernels write it out, since V8 does not inline a call, and saves every vector around one.

import { get, int, polynomial, set } from "./wat.js";

const LN2_HIGH = 0.693359375;
const LN2_LOW = Math.LN2 - LN2_HIGH;
/** Adding this rounds a small number to a whole one, and leaves that in the sum's low bits. */
const ROUNDER = 1.5 * 2 ** 23;
const TAYLOR = [1 / 5040, 1 / 720, 1 / 120, 1 / 24, 1 / 6, 1 / 2, 1, 1];

/**
 * e^x = 2^n · e^r with |r| ≤ ln(2)/2. The power is applied in halves, so that it overflows and underflows as e^x does.
 * `constant` gives a vector of one number, and `n` and `r` name two vector locals that may be overwritten.
 */
export function exponential(x: string, constant: (value: number) => string, n: string, r: string): string {
  const whole = `(f32x4.sub ${get(n)} ${constant(ROUNDER)})`;
  const less = (from: string, part: number): string => `(f32x4.sub ${from} (f32x4.mul ${whole} ${constant(part)}))`;
  const half = `(i32x4.shr_s ${get(n)} ${int(1)})`;
  const powerOfTwo = (exponent: string): string => `(i32x4.add (i32x4.shl ${exponent} ${int(23)}) ${constant(1)})`;
  return `(block (result v128)
${set(r, `(f32x4.pmax (f32x4.pmin ${x} ${constant(90)}) ${constant(-105)})`)}
${set(n, `(f32x4.add (f32x4.mul ${get(r)} ${constant(Math.LOG2E)}) ${constant(ROUNDER)})`)}
${set(r, less(less(get(r), LN2_HIGH), LN2_LOW))}
${set(n, `(i32x4.sub ${get(n)} ${constant(ROUNDER)})`)}
(f32x4.mul (f32x4.mul ${polynomial(get(r), TAYLOR, constant)} ${powerOfTwo(half)}) ${powerOfTwo(`(i32x4.sub ${get(n)} ${half})`)}))`;
}
