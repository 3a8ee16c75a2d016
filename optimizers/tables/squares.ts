// The squared norm of a table's gradient, in a form that no split among trainers or servers changes by a bit: a sum for
// each f32 exponent of the rows' own squared norms. Those sums are exact in float64, so they may be added in any order.

import compile from "watr/compile";
import { wat } from "../../compute/index.js";
import { asBytes, copyInto } from "../../util/index.js";
import type { SparseGradient } from "./gradient.js";

export const EXPONENTS = 256;

/** Rows pass through the Wasm memory in chunks of about this many values. */
const CHUNK = 1 << 12;
/** The memory holds the sums, and a chunk's counts and values. */
const COUNTS = 8 * EXPONENTS;
const VALUES = COUNTS + 4 * CHUNK;

const { advance, declare, get, int, repeat, set } = wat;

/** Adds the squares of the one or two values in the next `bits`. */
const addNext = (sum: string, offset: number, bits: 32 | 64): string =>
  `${set("pair", `(f64x2.promote_low_f32x4 (v128.load${bits}_zero offset=${VALUES + offset} ${get("at")}))`)}
  ${set(sum, `(f64x2.add ${get(sum)} (f64x2.mul ${get("pair")} ${get("pair")}))`)}`;

const SOURCE = `(module (memory (export "memory") 2)
(func (export "add") ${declare("param", "rows rowBytes")} ${declare("local", "row at end place")}
  ${declare("local", "even odd pair", "v128")} (local $square f32)
  ${repeat(
    `(i32.lt_u ${get("row")} ${get("rows")})`,
    `${advance("end", get("rowBytes"))} ${set("even", wat.splat(0))} ${set("odd", wat.splat(0))}
    ${repeat(`(i32.le_u (i32.add ${get("at")} ${int(16)}) ${get("end")})`, `${addNext("even", 0, 64)} ${addNext("odd", 8, 64)} ${advance("at", int(16))}`)}
    ${repeat(`(i32.lt_u ${get("at")} ${get("end")})`, `${addNext("even", 0, 32)} ${advance("at", int(4))}`)}
    ${set("even", `(f64x2.add ${get("even")} ${get("odd")})`)}
    ${set("square", `(f32.demote_f64 (f64.add (f64x2.extract_lane 0 ${get("even")}) (f64x2.extract_lane 1 ${get("even")})))`)}
    ${set("place", `(i32.and (i32.shr_u (i32.reinterpret_f32 ${get("square")}) ${int(20)}) ${int(8 * (EXPONENTS - 1))})`)}
    (if (i32.load offset=${COUNTS} (i32.shl ${get("row")} ${int(2)}))
      (then (f64.store ${get("place")} (f64.add (f64.load ${get("place")}) (f64.promote_f32 ${get("square")})))))
    ${advance("row", int(1))}`,
  )}))`;

let instance: { add: (rows: number, rowBytes: number) => void; memory: WebAssembly.Memory } | undefined;

/** Adds a gradient's rows to `sums`, which has an element for each exponent. */
export function addSquares(sums: Float64Array, { counts, values }: Omit<SparseGradient, "keys">, size: number): void {
  instance ??= new WebAssembly.Instance(new WebAssembly.Module(compile(SOURCE))).exports as NonNullable<
    typeof instance
  >;
  const memory = new Uint8Array(instance.memory.buffer);
  const rows = Math.max(1, Math.floor(CHUNK / size));
  memory.set(asBytes(sums));
  for (let start = 0; start < counts.length; start += rows) {
    const end = Math.min(start + rows, counts.length);
    copyInto(memory, asBytes(counts.subarray(start, end)), COUNTS);
    copyInto(memory, asBytes(values.subarray(start * size, end * size)), VALUES);
    instance.add(end - start, 4 * size);
  }
  asBytes(sums).set(memory.subarray(0, COUNTS));
}

/** The squared norm, from each shard's sums. */
export function squaredNormOf(shards: readonly ArrayLike<number>[]): number {
  let total = 0;
  for (let exponent = 0; exponent < EXPONENTS; exponent++)
    total += shards.reduce((sum, sums) => sum + sums[exponent], 0);
  return total;
}
