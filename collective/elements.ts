// The types of a collective's elements, and the reductions on them.

import { addInto, roundToBf16 } from "../rpc/index.js";

const ARRAYS = {
  i8: Int8Array,
  u8: Uint8Array,
  i32: Int32Array,
  u32: Uint32Array,
  i64: BigInt64Array,
  u64: BigUint64Array,
  f16: Uint16Array,
  bf16: Uint16Array,
  f32: Float32Array,
  f64: Float64Array,
} as const;

export type ElementType = keyof typeof ARRAYS;
export const elementTypes = Object.keys(ARRAYS) as ElementType[];

export const reductions = ["sum", "prod", "min", "max", "avg"] as const;
export type Reduction = (typeof reductions)[number];

export const widthOf = (type: ElementType): number => ARRAYS[type].BYTES_PER_ELEMENT;

/** The types that an array may hold. */
export const typesOf = (array: unknown): ElementType[] => elementTypes.filter((type) => array instanceof ARRAYS[type]);

/** Reduces `values` into `totals`, which has as many bytes. */
export type Combine = (totals: Uint8Array, values: Uint8Array) => void;

/** Arithmetic is the same to write for numbers and for bigints, but TypeScript has no type for both. */
function view(type: ElementType, bytes: Uint8Array): Float32Array {
  const aligned = bytes.byteOffset % widthOf(type) === 0 ? bytes : new Uint8Array(bytes);
  const Elements = ARRAYS[type] as Float32ArrayConstructor;
  return new Elements(aligned.buffer, aligned.byteOffset, aligned.length / widthOf(type));
}

/** A NaN on either side wins. */
const OPERATIONS: Record<Exclude<Reduction, "avg">, (a: number, b: number) => number> = {
  sum: (a, b) => a + b,
  prod: (a, b) => a * b,
  min: (a, b) => (a < b || Number.isNaN(a) ? a : b),
  max: (a, b) => (a > b || Number.isNaN(a) ? a : b),
};

const single = new Float32Array(1);
const bits = new Uint32Array(single.buffer);

const HALVES: Partial<Record<ElementType, { widen(half: number): number; narrow(value: number): number }>> = {
  bf16: {
    widen: (half) => ((bits[0] = half << 16), single[0]),
    narrow: (value) => ((single[0] = value), roundToBf16(bits[0])),
  },
  f16: {
    widen(half) {
      const exponent = (half >> 10) & 31;
      const fraction = half & 1023;
      const finite = exponent === 0 ? fraction / 2 ** 24 : ((1024 + fraction) * (1 << exponent)) / 2 ** 25;
      return (half & 0x8000 ? -1 : 1) * (exponent < 31 ? finite : fraction ? NaN : Infinity);
    },
    narrow(value) {
      if (Number.isNaN(value)) return 0x7e00;
      single[0] = value;
      const sign = (bits[0] >>> 16) & 0x8000;
      const exponent = Math.max(-14, ((bits[0] >>> 23) & 255) - 127);
      if (exponent > 15) return sign | 0x7c00;
      // Adding 2⁵² rounds to a whole number, and ties to even. A carry goes into the exponent, as far as infinity.
      const significand = Math.abs(value) * 2 ** (10 - exponent) + 2 ** 52 - 2 ** 52;
      return sign | (((exponent + 14) << 10) + significand);
    },
  },
};

/** Integers wrap. */
export function combiner(type: ElementType, reduction: Reduction): Combine {
  const name = reduction === "avg" ? "sum" : reduction;
  // The commonest has a loop of its own, which no other type can make polymorphic.
  if (type === "f32" && name === "sum") return (totals, values) => addInto(view(type, totals), view(type, values));
  const half = HALVES[type];
  const exact = name === "prod" && (type === "i32" || type === "u32") ? Math.imul : OPERATIONS[name];
  const operate = half ? (a: number, b: number): number => half.narrow(exact(half.widen(a), half.widen(b))) : exact;
  return (totals, values) => {
    const a = view(type, totals);
    const b = view(type, values);
    for (let i = 0; i < a.length; i++) a[i] = operate(a[i], b[i]);
  };
}

/** Turns sums into means. Integers are truncated towards zero. */
export function divide(type: ElementType, bytes: Uint8Array, count: number): void {
  const sums = view(type, bytes);
  const half = HALVES[type];
  const divisor = (type === "i64" || type === "u64" ? BigInt(count) : count) as number;
  for (let i = 0; i < sums.length; i++) sums[i] = half ? half.narrow(half.widen(sums[i]) / count) : sums[i] / divisor;
}
