// The types of a collective's elements, and the reductions on them.

import { addInto, bf16ToNumber, type HalfCodec, loadF16Codec, numberToBf16 } from "../util/index.js";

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

const bf16: HalfCodec = { widen: bf16ToNumber, narrow: numberToBf16 };

const halfCodec = (type: ElementType): HalfCodec | undefined =>
  type === "f16" ? loadF16Codec() : type === "bf16" ? bf16 : undefined;

/** Integers wrap. */
export function combiner(type: ElementType, reduction: Reduction): Combine {
  const name = reduction === "avg" ? "sum" : reduction;
  // The commonest case has a loop of its own, which no other type can make polymorphic.
  if (type === "f32" && name === "sum") return (totals, values) => addInto(view(type, totals), view(type, values));
  const half = halfCodec(type);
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
  const half = halfCodec(type);
  const divisor = (type === "i64" || type === "u64" ? BigInt(count) : count) as number;
  for (let i = 0; i < sums.length; i++) sums[i] = half ? half.narrow(half.widen(sums[i]) / count) : sums[i] / divisor;
}
