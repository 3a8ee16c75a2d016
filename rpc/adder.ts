// Adds arrays of f32. In JavaScript that took half of an all-reduce, so it is done by Wasm SIMD, in cache-sized chunks.

import compile from "watr/compile";
import { copyInto } from "../util/index.js";
import { toBytes } from "./floats.js";

const CHUNK_BYTES = 1 << 15;

const SOURCE = `(module (memory (export "memory") 1)
  (func (export "add") (param $end i32) (local $at i32)
    (loop
      (v128.store (local.get $at) (f32x4.add (v128.load (local.get $at)) (v128.load offset=${CHUNK_BYTES} (local.get $at))))
      (br_if 0 (i32.lt_u (local.tee $at (i32.add (local.get $at) (i32.const 16))) (local.get $end))))))`;

let adder: { add: (bytes: number) => void; scratch: Buffer } | undefined;

export function addInto(sum: Float32Array, values: Float32Array): void {
  if (!adder) {
    const { add, memory } = new WebAssembly.Instance(new WebAssembly.Module(compile(SOURCE))).exports;
    adder = { add: add as (bytes: number) => void, scratch: Buffer.from((memory as WebAssembly.Memory).buffer) };
  }
  const { add, scratch } = adder;
  const totals = toBytes(sum);
  const terms = toBytes(values);
  for (let at = 0; at < totals.length; at += CHUNK_BYTES) {
    const end = Math.min(at + CHUNK_BYTES, totals.length);
    copyInto(scratch, totals.subarray(at, end), 0);
    copyInto(scratch, terms.subarray(at, end), CHUNK_BYTES);
    add(end - at);
    copyInto(totals, scratch.subarray(0, end - at), at);
  }
}
