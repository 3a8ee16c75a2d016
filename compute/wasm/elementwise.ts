// The loop nest around a kernel's stores: maps, reductions and the epilogues of matmuls all run through it.

import { ceilDiv } from "../arithmetic.js";
import { Index } from "../graph/indexing.js";
import {
  DEPTH,
  elementRun,
  type Kernel,
  matricesIn,
  reducesAlongMemory,
  spansDepth,
  storesAt,
  TIME,
} from "../lowering/kernel.js";
import { type FunctionContext, INNER, lanesAgree, Scope } from "./scope.js";
import { advance, declare, get, int, repeat, set } from "./wat.js";

/**
 * Computes `rows` spans of `length` elements, the first at `start` and each `stride` after the last. For an epilogue,
 * `sums` is the address of the first span's sums, and the next span's are `sumStride` bytes on.
 */
export type Spans = (
  time: number,
  start: number,
  length: number,
  rows: number,
  stride: number,
  sums: number,
  sumStride: number,
) => void;

/** Splits only what has too few outputs to share among threads, into parts that fit the first cache. */
export function reductionChunk(size: number, depth: number): number {
  if (depth <= 1024) return depth;
  return Math.max(128, ceilDiv(8192, size));
}

/** The text of a function of type `Spans`, exported as `name`. */
export function spansFunction(name: string, kernel: Kernel, addressOf: FunctionContext["addressOf"]): string {
  const run = elementRun(kernel);
  const element = Index.axis("outer", kernel.size / run)
    .times(run)
    .plus(Index.axis(INNER, run));
  const stores = storesAt(kernel.stores, element);
  const lanesAlongDepth = kernel.kind === "reduce" && reducesAlongMemory(kernel) && lanesAgree(stores, DEPTH);
  const depth = kernel.kind === "reduce" ? kernel.depth : 0;
  const context: FunctionContext = { locals: [], addressOf, depth, lanesAlongDepth };
  const invariant = new Scope(context, undefined, TIME);
  const perRun = new Scope(context, invariant, "outer");
  const alongRun = (width: 1 | 4): string => {
    const scope = new Scope(context, perRun, INNER, width);
    scope.store(stores);
    const next = advance(INNER, int(width)) + (matricesIn(kernel).length > 0 ? advance("sum", int(4 * width)) : "");
    return repeat(`(i32.le_u (i32.add ${get(INNER)} ${int(width)}) ${get("stop")})`, `${scope.toString()} ${next}`);
  };
  const inFours = run >= 4 && !lanesAlongDepth && !stores.some(spansDepth) && lanesAgree(stores, INNER);
  // Tasks start at multiples of four, as do a matmul's rows if their length is one.
  const rowLength = kernel.kind === "attention" ? kernel.width : kernel.kind === "matmul" ? kernel.n : 0;
  const hasRemainders = run % 4 !== 0 || rowLength % 4 !== 0;
  const loops = [inFours ? alongRun(4) : "", !inFours || hasRemainders ? alongRun(1) : ""];

  return `(func (export "${name}") ${declare("param", "time start length rows stride sums sumStride")}
${declare("local", `outer ${INNER} depth segment left stop sum`)} ${context.locals.join(" ")}
${invariant.toString()}
(loop $rows
  ${set("outer", `(i32.div_u ${get("start")} ${int(run)})`)}
  ${set(INNER, `(i32.rem_u ${get("start")} ${int(run)})`)}
  ${set("left", `(i32.add ${get("length")} ${get(INNER)})`)}
  ${set("sum", get("sums"))}
  (loop $runs
    ${set("stop", `(select ${get("left")} ${int(run)} (i32.lt_u ${get("left")} ${int(run)}))`)}
    ${perRun.toString()}
    ${loops.join("\n")}
    ${advance("outer", int(1))} ${set(INNER, int(0))}
    (br_if $runs (local.tee $left (i32.sub ${get("left")} ${get("stop")}))))
  ${advance("start", get("stride"))} ${advance("sums", get("sumStride"))}
  (br_if $rows (local.tee $rows (i32.sub ${get("rows")} ${int(1)})))))`;
}
