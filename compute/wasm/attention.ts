// Fused attention on the CPU. A task takes a block of rows along all their columns, a square at a time: it multiplies the
// scores, turns them into weights where they lie, and multiplies those with the values.

import { ceilDiv, roundUp } from "../arithmetic.js";
import { Index } from "../graph/indexing.js";
import { LOWEST } from "../graph/operations.js";
import { substitute } from "../lowering/expression.js";
import { type AttentionKernel, BATCH, COLUMN, ROW } from "../lowering/kernel.js";
import type { Spans } from "./elementwise.js";
import {
  BLOCK_COLUMNS as SIDE,
  type BlockMultiplier,
  MICRO_COLUMNS,
  type Operand,
  RESULT_LINE_BYTES,
  ROW_LINE_BYTES,
  SUMS_BYTES,
} from "./matmul.js";
import { type FunctionContext, INNER, Scope } from "./scope.js";
import { advance, declare, get, int, LANE_SWAPS, repeat, set, shuffle, splat } from "./wat.js";

/** A line of A's strip is twice a side long, so it holds a row of each of two scores, this many bytes apart. */
const SCORE_BYTES = 4 * SIDE;

export interface AttentionJob extends Pick<AttentionKernel, "batch" | "m" | "n" | "k" | "width" | "triangle"> {
  readonly scores: readonly { readonly a: Operand; readonly b: Operand }[];
  readonly values: readonly Operand[];
}

/**
 * Turns the square of `scores` whose rows end before `bottom`, and whose columns before `right`, into weights. In a kernel
 * with no values, it then brings each row's log-sum-exp in `results` up to date.
 */
export type Weigh = (
  member: number,
  top: number,
  bottom: number,
  left: number,
  right: number,
  scores: number,
  results: number,
  resumes: number,
) => void;

export const attentionTaskCount = ({ batch, m }: AttentionKernel): number => batch * ceilDiv(m, SIDE);

export function runAttention(
  job: AttentionJob,
  task: number,
  multiplier: BlockMultiplier,
  weigh: Weigh,
  epilogue: Spans,
): void {
  const { batch, m, n, k, width, triangle, scores, values } = job;
  const down = ceilDiv(m, SIDE);
  const member = Math.floor(task / down);
  const top = (task % down) * SIDE;
  const rows = Math.min(SIDE, m - top);
  const square = multiplier.sums;
  const resultsOf = (i: number): number => square + SUMS_BYTES + 4 * i * roundUp(width, MICRO_COLUMNS);
  // Rows past the last column still take one tile, whose weights of zero set their results.
  const start = triangle === "upper" ? Math.min(top, roundUp(n, SIDE) - SIDE) : 0;
  const end = triangle === "lower" ? Math.min(top + rows, n) : n;
  for (let left = start; left < end; left += SIDE) {
    const columns = Math.min(SIDE, end - left);
    for (const [i, { a, b }] of scores.entries())
      multiplier.multiply(
        a,
        b,
        { member, top, rows, left, columns, sums: square + i * SCORE_BYTES, stride: ROW_LINE_BYTES },
        0,
        k,
      );
    weigh(member, top, top + rows, left, left + columns, square, resultsOf(0), Number(left > start));
    for (const [i, b] of values.entries()) {
      for (let first = 0; first < width; first += SIDE) {
        const sums = resultsOf(i) + 4 * first;
        const tile = {
          member,
          top,
          rows,
          left: first,
          columns: Math.min(SIDE, width - first),
          sums,
          stride: RESULT_LINE_BYTES,
        };
        multiplier.multiplyStrip(square + i * SCORE_BYTES, b, tile, left, columns, left > start);
      }
    }
  }
  for (let i = 0; i < Math.max(1, values.length); i++)
    epilogue(0, ((i * batch + member) * m + top) * width, width, rows, width, resultsOf(i), RESULT_LINE_BYTES);
}

const overLanes = (name: string, operation: string): string =>
  LANE_SWAPS.map((lanes) => set(name, `(f32x4.${operation} ${get(name)} ${shuffle(name, name, lanes)})`)).join(" ");

const overRow = (statement: string): string =>
  `${set("at", get("scores"))} (loop ${statement} ${advance("at", int(16))} (br_if 0 (i32.lt_u ${get("at")} ${get("sum")})))`;

const exponential = (x: string): string => `(call $exp (f32x4.sub ${x} ${get("peak")}))`;

/** The online softmax, for the row of weights that ends at `sum`. A line of results has the log-sum-exp, the peak and the total. */
const UPDATE_LOG_SUM_EXP = `(v128.store ${get("sum")} ${splat(LOWEST)})
${set("peak", splat(LOWEST))} ${set("total", splat(0))}
(if ${get("resumes")} (then ${set("peak", `(v128.load offset=16 ${get("results")})`)} ${set("total", `(v128.load offset=32 ${get("results")})`)}))
${set("before", get("peak"))}
${overRow(set("peak", `(f32x4.pmax ${get("peak")} (v128.load ${get("at")}))`))} ${overLanes("peak", "pmax")}
${set("total", `(f32x4.mul ${get("total")} ${exponential(get("before"))})`)}
${overRow(set("total", `(f32x4.add ${get("total")} ${exponential(`(v128.load ${get("at")})`)})`))}
(v128.store offset=16 ${get("results")} ${get("peak")}) (v128.store offset=32 ${get("results")} ${get("total")})
${overLanes("total", "add")}
(v128.store ${get("results")} (f32x4.add ${get("peak")} (call $log ${get("total")})))
${advance("results", int(RESULT_LINE_BYTES))}`;

/** The text of a function of type `Weigh`, exported as `name`. */
export function weighFunction(name: string, kernel: AttentionKernel, addressOf: FunctionContext["addressOf"]): string {
  const weights = substitute(kernel.weights, { [COLUMN]: Index.axis(INNER, kernel.n) });
  const context: FunctionContext = { locals: [], addressOf, depth: 0, lanesAlongDepth: false, scoreBytes: SCORE_BYTES };
  const perMember = new Scope(context, undefined, BATCH);
  const perRow = new Scope(context, perMember, ROW);
  const loops = (kernel.n % 4 === 0 ? ([4] as const) : ([4, 1] as const)).map((width) => {
    const scope = new Scope(context, perRow, INNER, width);
    scope.replaceScores(weights);
    const next = advance(INNER, int(width)) + advance("sum", int(4 * width));
    return repeat(`(i32.le_u (i32.add ${get(INNER)} ${int(width)}) ${get("right")})`, `${scope.toString()} ${next}`);
  });
  return `(func (export "${name}") ${declare("param", `${BATCH} ${ROW} bottom left right scores results resumes`)}
${declare("local", `${INNER} sum at`)} ${declare("local", "peak before total", "v128")} ${context.locals.join(" ")}
${perMember.toString()}
(loop $rows
  ${perRow.toString()}
  ${set(INNER, get("left"))} ${set("sum", get("scores"))}
  ${loops.join("\n")}
  ${kernel.values.length === 0 ? UPDATE_LOG_SUM_EXP : ""}
  ${advance("scores", int(ROW_LINE_BYTES))} ${advance(ROW, int(1))}
  (br_if $rows (i32.lt_u ${get(ROW)} ${get("bottom")}))))`;
}
