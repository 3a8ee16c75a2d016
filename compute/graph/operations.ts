// The scalar operations that every formula is made of, with their meaning in float64. Each back end has a table with
// the same keys, so one that lacks an operation does not compile.

import { loadF16Codec } from "../../util/index.js";
import { hashWords } from "../random.js";

/** The type of a value. Conditions are f32, with 0 for false and 1 for true. */
export type DType = "f32" | "u32";

/** The type of an element in memory. u8, f16 and bf16 read as f32. Only the host writes u8 and bf16. */
export type Storage = DType | "u8" | "f16" | "bf16";

export const bytesPerElement: Record<Storage, number> = { f32: 4, u32: 4, f16: 2, bf16: 2, u8: 1 };

/** The lowest finite f32. It stands in for −∞, which WGSL cannot spell. */
export const LOWEST = -3.4028234663852886e38;

interface OperationDefinition {
  readonly takes: DType;
  readonly gives: DType;
  readonly evaluate: (a: number, b: number, c: number) => number;
}

const real = (evaluate: OperationDefinition["evaluate"]): OperationDefinition => ({
  takes: "f32",
  gives: "f32",
  evaluate,
});

export const operations = {
  add: real((a, b) => a + b),
  sub: real((a, b) => a - b),
  mul: real((a, b) => a * b),
  div: real((a, b) => a / b),
  max: real((a, b) => Math.max(a, b)),
  abs: real((a) => Math.abs(a)),
  floor: real((a) => Math.floor(a)),
  exp: real((a) => Math.exp(a)),
  log: real((a) => Math.log(a)),
  sqrt: real((a) => Math.sqrt(a)),
  less: real((a, b) => Number(a < b)),
  equal: real((a, b) => Number(a === b)),
  isFinite: real((a) => Number(Number.isFinite(Math.fround(a)))),
  /** The nearest f16. */
  toHalf: real((a) => loadF16Codec().widen(loadF16Codec().narrow(a))),
  /** The greatest power of two that is at most |a|, or 0 if that is not a normal f32. */
  leadingPower: real((a) => (Math.abs(a) < 2 ** -126 ? 0 : 2 ** Math.floor(Math.log2(Math.abs(a))))),
  where: real((condition, a, b) => (condition === 0 ? b : a)),
  addWords: { takes: "u32", gives: "u32", evaluate: (a, b) => (a + b) >>> 0 },
  subWords: { takes: "u32", gives: "u32", evaluate: (a, b) => (a - b) >>> 0 },
  mulWords: { takes: "u32", gives: "u32", evaluate: (a, b) => Math.imul(a, b) >>> 0 },
  /** Shifts `a` right. `b` must be the same for all elements. */
  shiftWords: { takes: "u32", gives: "u32", evaluate: (a, b) => a >>> b },
  hash: { takes: "u32", gives: "u32", evaluate: hashWords },
  toFloat: { takes: "u32", gives: "f32", evaluate: (a) => a },
} as const satisfies Record<string, OperationDefinition>;

export type Operation = keyof typeof operations;

/** The operations that can reduce an axis, each with the value that it starts from. */
export const identities = { add: 0, max: LOWEST } as const;

export type Reducer = keyof typeof identities;
