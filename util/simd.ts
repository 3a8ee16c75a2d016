// Loops over tensors, in Wasm SIMD, which is several times as fast as JavaScript even with the copies that it needs.
// Arrays pass through its memory in chunks that fit the first cache.

import compile from "watr/compile";
import { asBytes, copyInto } from "./memory.js";

const CHUNK = 1 << 12;
/** Where a chunk of each array lies: two of f32, and one of bf16. */
const A = 0;
const B = 4 * CHUNK;
const HALVES = 8 * CHUNK;

const words = (value: number): string => `(v128.const i32x4 ${`${value} `.repeat(4)})`;
const X = "(local.get $x)";
const load = (array: number): string => `(v128.load offset=${array} (local.get $at))`;
const store = (array: number, value: string): string => `(v128.store offset=${array} (local.get $at) ${value})`;
const AT_HALF = "(i32.shr_u (local.get $at) (i32.const 1))";

/** Sets `$y` to the bf16 nearest to `$x`, as `numberToBf16` does, and stores it. */
const NARROW = `(local.set $y (v128.bitselect
    (i32x4.shr_u (i32x4.add (i32x4.add ${X} ${words(0x7fff)}) (v128.and (i32x4.shr_u ${X} (i32.const 16)) ${words(1)})) (i32.const 16))
    ${words(0x7fc0)}
    (f32x4.eq ${X} ${X})))
  (v128.store64_lane offset=${HALVES} 0 ${AT_HALF} (i16x8.narrow_i32x4_u (local.get $y) (local.get $y)))`;

/** Each is done to four elements at a time. */
const BODIES = {
  add: store(A, `(f32x4.add ${load(A)} ${load(B)})`),
  narrow: `(local.set $x ${load(A)}) ${NARROW}`,
  widen: store(A, `(i32x4.shl (v128.load16x4_u offset=${HALVES} ${AT_HALF}) (i32.const 16))`),
  // A step that overflows is skipped, and must leave no NaN for the next.
  narrowWithFeedback: `(local.set $x (f32x4.add ${load(A)} ${load(B)})) ${NARROW}
    (local.set $x (f32x4.sub ${X} (i32x4.shl (local.get $y) (i32.const 16))))
    ${store(A, `(v128.and ${X} (f32x4.lt (f32x4.abs ${X}) ${words(0x7f800000)}))`)}`,
};

type Loops = Record<keyof typeof BODIES, (bytes: number) => void>;
let instance: { loops: Loops; memory: Uint8Array } | undefined;

function instantiate(): NonNullable<typeof instance> {
  const functions = Object.entries(BODIES).map(
    ([name, body]) => `(func (export "${name}") (param $end i32) (local $at i32) (local $x v128) (local $y v128)
      (loop ${body} (br_if 0 (i32.lt_u (local.tee $at (i32.add (local.get $at) (i32.const 16))) (local.get $end)))))`,
  );
  const source = `(module (memory (export "memory") 1) ${functions.join("\n")})`;
  const { memory, ...loops } = new WebAssembly.Instance(new WebAssembly.Module(compile(source))).exports;
  return { loops: loops as Loops, memory: new Uint8Array((memory as WebAssembly.Memory).buffer) };
}

type Operand = readonly [address: number, array: Float32Array | Uint16Array];

/** The first input gives the length. An output may overwrite the part of an input that has been passed. */
function run(name: keyof Loops, inputs: readonly Operand[], outputs: readonly Operand[]): void {
  const { loops, memory } = (instance ??= instantiate());
  const { length } = inputs[0][1];
  for (let start = 0; start < length; start += CHUNK) {
    const end = Math.min(start + CHUNK, length);
    for (const [address, array] of inputs) copyInto(memory, asBytes(array.subarray(start, end)), address);
    loops[name](4 * (end - start));
    for (const [address, array] of outputs) {
      const part = asBytes(array.subarray(start, end));
      copyInto(part, memory.subarray(address, address + part.length));
    }
  }
}

export function addInto(sum: Float32Array, values: Float32Array): void {
  run(
    "add",
    [
      [A, sum],
      [B, values],
    ],
    [[A, sum]],
  );
}

/** These three return the part of `into` that they have filled. */
export function toBf16(values: Float32Array, into: Uint16Array): Uint16Array {
  run("narrow", [[A, values]], [[HALVES, into]]);
  return into.subarray(0, values.length);
}

export function fromBf16(halves: Uint16Array, into: Float32Array): Float32Array {
  run("widen", [[HALVES, halves]], [[A, into]]);
  return into.subarray(0, halves.length);
}

/** As `toBf16`, with error feedback: `residual` is added first, and keeps what the rounding then loses. */
export function toBf16WithFeedback(values: Float32Array, residual: Float32Array, into: Uint16Array): Uint16Array {
  run(
    "narrowWithFeedback",
    [
      [B, values],
      [A, residual],
    ],
    [
      [A, residual],
      [HALVES, into],
    ],
  );
  return into.subarray(0, values.length);
}
