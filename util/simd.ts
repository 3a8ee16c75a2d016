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

const WIDENED = `(i32x4.shl (v128.load16x4_u offset=${HALVES} ${AT_HALF}) (i32.const 16))`;

/** Each is done to four elements at a time. */
const BODIES = {
  add: store(A, `(f32x4.add ${load(A)} ${load(B)})`),
  narrow: `(local.set $x ${load(A)}) ${NARROW}`,
  widen: store(A, WIDENED),
  addWidened: store(A, `(f32x4.add ${load(A)} ${WIDENED})`),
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

/** Arrays, by where their chunks lie. */
type Operands = Readonly<Record<number, ArrayBufferView>>;

const operandsOf = (arrays: Operands): { address: number; width: number; bytes: Uint8Array }[] =>
  Object.entries(arrays).map(([address, array]) => ({
    address: Number(address),
    width: Number(address) === HALVES ? 2 : 4,
    bytes: new Uint8Array(array.buffer, array.byteOffset, array.byteLength),
  }));

/** An output may overwrite the part of an input that has been passed. */
function run(name: keyof Loops, length: number, inputs: Operands, outputs: Operands): void {
  const { loops, memory } = (instance ??= instantiate());
  const [read, written] = [inputs, outputs].map(operandsOf);
  for (let start = 0; start < length; start += CHUNK) {
    const count = Math.min(CHUNK, length - start);
    for (const { address, width, bytes } of read)
      copyInto(memory, bytes.subarray(start * width, (start + count) * width), address);
    loops[name](4 * count);
    for (const { address, width, bytes } of written)
      copyInto(bytes, memory.subarray(address, address + count * width), start * width);
  }
}

type Operation = (from: ArrayBufferView, into: ArrayBufferView) => unknown;

/** Each passes over all of `from`. What is widened, or what narrowing gives, is bf16, and all else f32. */
const OPERATIONS = {
  copy: (from, into) => copyInto(asBytes(into), asBytes(from)),
  add: (from, into) => run("add", from.byteLength / 4, { [A]: into, [B]: from }, { [A]: into }),
  widen: (from, into) => run("widen", from.byteLength / 2, { [HALVES]: from }, { [A]: into }),
  addWidened: (from, into) => run("addWidened", from.byteLength / 2, { [A]: into, [HALVES]: from }, { [A]: into }),
  narrow: (from, into) => run("narrow", from.byteLength / 4, { [A]: from }, { [HALVES]: into }),
} satisfies Record<string, Operation>;

/** Work that another thread can be given, if both arrays are shared. */
export interface VectorTask {
  readonly operation: keyof typeof OPERATIONS;
  readonly from: Uint8Array;
  readonly into: Uint8Array;
}

export function runVectorTask({ operation, from, into }: VectorTask): void {
  OPERATIONS[operation](from, into);
}

export function addInto(sum: Float32Array, values: Float32Array): void {
  OPERATIONS.add(values, sum);
}

/** These three return the part of `into` that they have filled. */
export function toBf16(values: Float32Array, into: Uint16Array): Uint16Array {
  OPERATIONS.narrow(values, into);
  return into.subarray(0, values.length);
}

export function fromBf16(halves: Uint16Array, into: Float32Array): Float32Array {
  OPERATIONS.widen(halves, into);
  return into.subarray(0, halves.length);
}

/** As `toBf16`, with error feedback: `residual` is added first, and keeps what the rounding then loses. */
export function toBf16WithFeedback(values: Float32Array, residual: Float32Array, into: Uint16Array): Uint16Array {
  run("narrowWithFeedback", values.length, { [A]: residual, [B]: values }, { [A]: residual, [HALVES]: into });
  return into.subarray(0, values.length);
}
