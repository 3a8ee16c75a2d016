// The inner loops of the CPU's matmul: copying operands into cache-sized blocks, and multiplying those.

import { lines, range } from "../arithmetic.js";
import { assemble } from "./assembler.js";
import { DEPTH_LINE_BYTES, MICRO_COLUMNS, MICRO_ROWS, PANEL_BYTES, ROW_LINE_BYTES } from "./matmul.js";
import { advance, declare, get, int, repeat, set, shuffle, widenBf16 } from "./wat.js";

/** All arguments are byte addresses or counts. A table holds a byte offset for each row or depth of an operand. */
export interface Microkernels {
  /** Copies lines of an operand into A's strip, in runs: `run` elements are adjacent, and the first run has `head`. */
  copyLines(...args: [...Lines, head: number, run: number]): void;
  /** Copies them one element at a time. */
  gatherLines(...args: Lines): void;
  /** Fills a panel of B from 8 columns that are adjacent in memory. */
  copyPanel: FillPanel;
  /** Fills it from 8 columns whose depths are adjacent in fours. */
  transposePanel: FillPanel;
  /** Fills it from any 8 columns. */
  gatherPanel: FillPanel;
  /** The same three, which widen bf16. */
  copyPanelOfBf16: FillPanel;
  transposePanelOfBf16: FillPanel;
  gatherPanelOfBf16: FillPanel;
  /** sums (+)= A·B for a strip of A whose lines are rows, and `panels` panels of B. */
  multiplyRows: Multiply;
  /** sums (+)= A·B for a strip whose lines are depths. */
  multiplyDepths: Multiply;
}

type Lines = [
  to: number,
  lineBytes: number,
  from: number,
  lineTable: number,
  lines: number,
  table: number,
  length: number,
];
type FillPanel = (to: number, from: number, depthTable: number, depth: number, columnTable: number) => void;
type Multiply = (
  sums: number,
  sumStride: number,
  a: number,
  rows: number,
  b: number,
  panels: number,
  depth: number,
  resume: number,
) => void;

const plus = (a: string, b: string): string => `(i32.add ${a} ${b})`;
const countDown = (name: string, by = 1): string => `(br_if 0 (local.tee $${name} (i32.sub ${get(name)} ${int(by)})))`;

/** The parameters and `words` are i32, and `vectors` are v128. */
function define(name: keyof Microkernels, parameters: string, words: string, body: string, vectors = ""): string {
  const locals = declare("local", words) + declare("local", vectors, "v128");
  return `(func (export "${name}") ${declare("param", parameters)} ${locals} ${body})`;
}

const forEachLine = (body: string): string => `(loop
  ${set("line", plus(get("from"), `(i32.load ${get("lineTable")})`))}
  ${set("at", int(0))}
  ${body}
  ${advance("to", get("lineBytes"))} ${advance("lineTable", int(4))} ${countDown("lines")})`;
const inBytes = (...names: string[]): string =>
  names.map((name) => set(name, `(i32.shl ${get(name)} ${int(2)})`)).join(" ");
const source = plus(get("line"), `(i32.load ${plus(get("table"), get("at"))})`);
const before = (end: string): string => `(i32.lt_u ${get("at")} ${get(end)})`;

// A run is copied in whole vectors; what spills past its end is overwritten by the next.
const copyLines = define(
  "copyLines",
  "to lineBytes from lineTable lines table length head run",
  "line at stop shift",
  inBytes("length", "head", "run") +
    forEachLine(`${set("stop", get("head"))}
    (loop
      ${set("stop", `(select ${get("stop")} ${get("length")} (i32.lt_u ${get("stop")} ${get("length")}))`)}
      ${set("shift", `(i32.sub ${source} ${get("at")})`)}
      (loop
        (v128.store ${plus(get("to"), get("at"))} (v128.load ${plus(get("shift"), get("at"))}))
        ${advance("at", int(16))} (br_if 0 ${before("stop")}))
      ${set("at", get("stop"))} ${advance("stop", get("run"))} (br_if 0 ${before("length")}))`),
);

const gatherElement = `(i32.store ${plus(get("to"), get("at"))} (i32.load ${source})) ${advance("at", int(4))}`;
const gatherLines = define(
  "gatherLines",
  "to lineBytes from lineTable lines table length",
  "line at",
  inBytes("length") + forEachLine(repeat(before("length"), gatherElement)),
);

const columns = range(MICRO_COLUMNS).map((i) => `column${i}`);
const loadColumns = lines(MICRO_COLUMNS, (i) =>
  set(columns[i], plus(get("from"), `(i32.load offset=${4 * i} ${get("columnTable")})`)),
);
const forEachDepth = (step: number, body: string): string => `(loop
  ${set("at", `(i32.load ${get("depthTable")})`)}
  ${body}
  ${advance("to", int(step * MICRO_COLUMNS * 4))} ${advance("depthTable", int(step * 4))} ${countDown("depth", step)})`;

const definePanel = (name: keyof Microkernels, body: string): string =>
  define(name, "to from depthTable depth columnTable", `at ${columns.join(" ")}`, body, "x0 x1 x2 x3 y0 y1 y2 y3");

/** How to load an element, and vector number `i` of a run, as f32. */
const LOADS = {
  "": {
    element: (address: string) => `(i32.load ${address})`,
    vector: (address: string, i: number) => `(v128.load offset=${16 * i} ${address})`,
  },
  OfBf16: {
    element: (address: string) => `(i32.shl (i32.load16_u ${address}) ${int(16)})`,
    vector: (address: string, i: number) => widenBf16(`(v128.load64_zero offset=${8 * i} ${address})`),
  },
};

function definePanels(suffix: keyof typeof LOADS): string[] {
  const load = LOADS[suffix];
  const inColumn = (i: number): string => plus(get(columns[i]), get("at"));
  const seekColumn = advance("from", `(i32.load ${get("columnTable")})`);
  const copyVector = (i: number): string =>
    `(v128.store offset=${16 * i} ${get("to")} ${load.vector(plus(get("from"), get("at")), i)})`;
  const gatherColumn = (i: number): string => `(i32.store offset=${4 * i} ${get("to")} ${load.element(inColumn(i))})`;
  const transposeSquare = (half: number): string => `
    ${lines(4, (i) => set(`x${i}`, load.vector(inColumn(half * 4 + i), 0)))}
    ${lines(4, (i) => set(`y${i}`, shuffle(`x${i & 2}`, `x${(i & 2) + 1}`, i & 1 ? [2, 6, 3, 7] : [0, 4, 1, 5])))}
    ${lines(4, (i) => `(v128.store offset=${32 * i + 16 * half} ${get("to")} ${shuffle(`y${i >> 1}`, `y${2 + (i >> 1)}`, i & 1 ? [2, 3, 6, 7] : [0, 1, 4, 5])})`)}`;
  return [
    definePanel(`copyPanel${suffix}`, seekColumn + forEachDepth(1, lines(2, copyVector))),
    definePanel(`gatherPanel${suffix}`, loadColumns + forEachDepth(1, lines(MICRO_COLUMNS, gatherColumn))),
    definePanel(`transposePanel${suffix}`, loadColumns + forEachDepth(4, lines(2, transposeSquare))),
  ];
}

function multiply(name: keyof Microkernels, rowBytes: number, depthBytes: number): string {
  const sumRow = (row: number): string => plus(get("at"), `(i32.mul ${get("sumStride")} ${int(row)})`);
  const eachSum = (line: (sum: string, address: string) => string): string =>
    lines(MICRO_ROWS * 2, (i) => line(`sum${i}`, `offset=${16 * (i % 2)} ${sumRow(i >> 1)}`));
  const row = (r: number): string =>
    set("x", `(v128.load32_splat offset=${r * rowBytes} ${get("left")})`) +
    lines(2, (c) =>
      set(`sum${r * 2 + c}`, `(f32x4.relaxed_madd ${get("x")} ${get(`y${c}`)} ${get(`sum${r * 2 + c}`)})`),
    );
  return define(
    name,
    "sums sumStride a rows b panels depth resume",
    "left right count at panel panelsLeft",
    `(loop
      ${set("at", get("sums"))} ${set("panel", get("b"))} ${set("panelsLeft", get("panels"))}
      (loop
        (if ${get("resume")}
          (then ${eachSum((sum, address) => set(sum, `(v128.load ${address})`))})
          (else ${eachSum((sum) => set(sum, "(v128.const i32x4 0 0 0 0)"))}))
        ${set("left", get("a"))} ${set("right", get("panel"))} ${set("count", get("depth"))}
        (loop
          ${lines(2, (c) => set(`y${c}`, `(v128.load offset=${16 * c} ${get("right")})`))}
          ${lines(MICRO_ROWS, row)}
          ${advance("left", int(depthBytes))} ${advance("right", int(MICRO_COLUMNS * 4))} ${countDown("count")})
        ${eachSum((sum, address) => `(v128.store ${address} ${get(sum)})`)}
        ${advance("at", int(MICRO_COLUMNS * 4))} ${advance("panel", int(PANEL_BYTES))} ${countDown("panelsLeft")})
      ${set("at", get("sums"))} ${set("sums", sumRow(MICRO_ROWS))} ${advance("a", int(MICRO_ROWS * rowBytes))}
      (br_if 0 (i32.gt_s (local.tee $rows (i32.sub ${get("rows")} ${int(MICRO_ROWS)})) ${int(0)})))`,
    `x y0 y1 ${lines(MICRO_ROWS * 2, (i) => `sum${i}`)}`,
  );
}

export function assembleMicrokernels(): WebAssembly.Module {
  const matmuls = [multiply("multiplyRows", ROW_LINE_BYTES, 4), multiply("multiplyDepths", 4, DEPTH_LINE_BYTES)];
  return assemble([copyLines, gatherLines, ...definePanels(""), ...definePanels("OfBf16"), ...matmuls]);
}
