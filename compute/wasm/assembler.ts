// Assembles WAT functions into modules, with the vector math functions that they call.

import compile from "watr/compile";
import { withV8Flag } from "../../util/index.js";
import { exponential } from "./exponential.js";
import { get, int, polynomial, set, splat, splatWord } from "./wat.js";

/** A Wasm memory cannot pass 4 GiB. */
export const MAX_PAGES = 65536;
export const PAGE_BYTES = 65536;
export const CACHE_LINE = 64;

const x = get("x");
const n = get("n");
const mixWord = (shift: number, factor: number): string =>
  set("x", `(i32x4.mul (v128.xor ${x} (i32x4.shr_u ${x} ${int(shift)})) ${splatWord(factor)})`);

const FUNCTIONS = {
  exp: `(func $exp (param $x v128) (result v128) (local $n v128) (local $r v128) ${exponential(x, splat, "n", "r")})`,

  // x = 2^n · m with m in [√½, √2), and log m = 2·atanh(s) with s = (m − 1)/(m + 1).
  log: `(func $log (param $x v128) (result v128) (local $n v128) (local $s v128) (local $z v128) (local $subnormal v128)
    ${set("subnormal", `(f32x4.lt ${x} ${splat(2 ** -126)})`)}
    ${set("s", `(v128.bitselect (f32x4.mul ${x} ${splat(2 ** 23)}) ${x} ${get("subnormal")})`)}
    ${set("n", `(i32x4.shr_s (i32x4.sub ${get("s")} ${splat(Math.SQRT1_2)}) ${int(23)})`)}
    ${set("s", `(i32x4.sub ${get("s")} (i32x4.shl ${n} ${int(23)}))`)}
    ${set("n", `(i32x4.sub ${n} (v128.and ${get("subnormal")} ${splatWord(23)}))`)}
    ${set("s", `(f32x4.div (f32x4.sub ${get("s")} ${splat(1)}) (f32x4.add ${get("s")} ${splat(1)}))`)}
    ${set("z", `(f32x4.mul ${get("s")} ${get("s")})`)}
    (v128.bitselect
      (f32x4.add
        (f32x4.mul (f32x4.convert_i32x4_s ${n}) ${splat(Math.LN2)})
        (f32x4.mul ${get("s")} ${polynomial(get("z"), [2 / 9, 2 / 7, 2 / 5, 2 / 3, 2])}))
      ;; Outside the positive finite numbers: −∞ at 0, ∞ at ∞, and NaN elsewhere.
      (f32x4.sub (f32x4.sqrt ${x}) (f32x4.div ${splat(1)} (f32x4.abs ${x})))
      (v128.and (f32x4.gt ${x} ${splat(0)}) (f32x4.lt ${x} ${splatWord(0x7f800000)}))))`,

  // Adding 2^13 times |x|'s power of two leaves the 11 bits of an f16. Scaling up and down makes an overflow infinite.
  toHalf: `(func $toHalf (param $x v128) (result v128) (local $n v128)
    ${set("n", `(f32x4.pmin (f32x4.pmax (v128.and ${x} ${splatWord(0x7f800000)}) ${splat(2 ** -14)}) ${splat(2 ** 16)})`)}
    ${set("n", `(f32x4.mul ${n} ${splat(2 ** 13)})`)}
    (v128.or (v128.and ${x} ${splatWord(0x80000000)})
      (f32x4.mul (f32x4.mul (f32x4.sub (f32x4.add (f32x4.abs ${x}) ${n}) ${n}) ${splat(2 ** 112)}) ${splat(2 ** -112)})))`,

  hash: `(func $hash (param $x v128) (param $n v128) (result v128)
    ${set("x", `(v128.xor ${x} (i32x4.mul (i32x4.add ${n} ${splatWord(1)}) ${splatWord(0x9e3779b9)}))`)}
    ${mixWord(16, 0x7feb352d)}
    ${mixWord(15, 0x846ca68b)}
    (v128.xor ${x} (i32x4.shr_u ${x} ${int(16)})))`,
};

const FUSED_PROBE = `(module (func (param $x v128) (result v128) (f32x4.relaxed_madd ${x} ${x} ${x})))`;
let hasFusedMultiplyAdd: boolean | undefined;

/** A module of `functions`, which imports its memory as `device.memory`. */
export function assemble(functions: readonly string[], { isShared = true } = {}): WebAssembly.Module {
  const called = Object.entries(FUNCTIONS).filter(([name]) => functions.some((text) => text.includes(`call $${name}`)));
  const memory = `(import "device" "memory" (memory 1 ${isShared ? `${MAX_PAGES} shared` : ""}))`;
  const text = `(module ${memory} ${[...functions, ...called.map(([, definition]) => definition)].join("\n")})`;
  const create = (): WebAssembly.Module => new WebAssembly.Module(compile(text) as Uint8Array<ArrayBuffer>);
  // Fused multiply-add is behind a flag before Node 22. A module keeps the features that it was compiled with.
  hasFusedMultiplyAdd ??= WebAssembly.validate(compile(FUSED_PROBE) as Uint8Array<ArrayBuffer>);
  return hasFusedMultiplyAdd ? create() : withV8Flag("experimental-wasm-relaxed-simd", create);
}

/** The assembler's syntax tree takes over ten times the memory of its text. */
const PART_CHARACTERS = 1 << 18;

/** Assembles functions into as many modules as keep each one's text short. They must not call one another. */
export function assembleInParts<T>(items: readonly T[], textOf: (item: T, i: number) => string): WebAssembly.Module[] {
  const modules: WebAssembly.Module[] = [];
  const functions: string[] = [];
  let characters = 0;
  for (const [i, item] of items.entries()) {
    const text = textOf(item, i);
    functions.push(text);
    characters += text.length;
    if (characters < PART_CHARACTERS && i < items.length - 1) continue;
    modules.push(assemble(functions.splice(0)));
    characters = 0;
  }
  return modules;
}
