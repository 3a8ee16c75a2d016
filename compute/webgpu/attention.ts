// Fused attention on a GPU. A workgroup takes a tile of rows along all their columns, a square at a time. The scores pass
// through workgroup memory, since a subgroup matrix's elements belong to no thread, and return to it as the weights.

import { ceilDiv, lines, range, sumOf } from "../arithmetic.js";
import { Index } from "../graph/indexing.js";
import { LOWEST } from "../graph/operations.js";
import { apply, type Expression, inside, literal, replaceParts, substitute } from "../lowering/expression.js";
import { type AttentionKernel, BATCH, COLUMN, DEPTH, type MatmulKernel, type Matrix, ROW } from "../lowering/kernel.js";
import type { OperandTile } from "./operand-tile.js";
import { floatLiteral } from "./raw-shader.js";
import type { KernelCode, ShaderBuilder } from "./shader.js";
import { sumsStride } from "./subgroup-matmul.js";
import {
  eachVector,
  epilogue,
  type Multiplication,
  type Multiplier,
  operandSizes,
  operandTransfer,
  type Tile,
} from "./tiled-matmul.js";
import { bindLoads, Block } from "./wgsl.js";

const BARRIER = "workgroupBarrier();";

/** A quad's place in a row of scores. Threads read every other quad, so a gap after eight avoids bank conflicts. */
const slotInRow = (quad: string): string => `(${quad}) + (${quad}) / 8u`;

export const scoresScratch = ({ rows }: Tile): number => rows * sumsStride(rows);

/** All of `tile`'s sides are equal, and it has no split-K. */
export function attentionCode(
  shader: ShaderBuilder,
  kernel: AttentionKernel,
  tile: Tile,
  multiplier: Multiplier,
): KernelCode {
  const { batch, m, n, k, width, triangle, precision } = kernel;
  const side = tile.rows;
  const matmulOf = (a: Matrix, b: Matrix, columns: number, depth: number): MatmulKernel => ({
    ...kernel,
    kind: "matmul",
    a,
    b,
    n: columns,
    k: depth,
    chunk: depth,
  });
  // The weights are never in a buffer. This only gives their tile the layout of a matrix that lies by rows, even if n is 1.
  const byRows: Matrix = {
    buffer: { size: m * (n + 1), storage: precision === "mixed" ? "f16" : "f32", label: kernel.label },
    start: Index.constant(0),
    row: Index.axis(ROW, m).times(n + 1),
    depth: Index.axis(DEPTH, n),
  };
  const resultsOf = (b: Matrix): MatmulKernel => matmulOf(byRows, b, width, n);
  const scores = kernel.scores.map(({ a, b }) => multiplier(shader, matmulOf(a, b, n, k)));
  const results = kernel.values.map((b, i) =>
    range(ceilDiv(width, side)).map((part) => multiplier(shader, resultsOf(b), `result${i}_${part}_`)),
  );
  const [weights] = multiplier(shader, resultsOf(byRows)).operands;
  const [{ threads, setUp }] = scores;
  const square = new Square(shader, kernel, weights, threads);
  const { finish } = epilogue(shader, resultsOf(byRows), tile, Math.max(1, results.length) * batch);

  // The workgroup's own rows are the left operand at every square.
  const held = scores.map((how, score) => (k <= side ? how.holdLeft?.(`left${score}_`) : undefined));
  const holdRows = (how: Multiplication, score: number): string => {
    if (!held[score]) return "";
    const a = operandTransfer(shader, how, 0);
    return `{ ${a.declare} ${a.fetch("firstRow", "0u")} ${a.stage("0u")} } ${BARRIER} ${held[score].declare} ${BARRIER}`;
  };
  const multiplyScores = (how: Multiplication, score: number): string => {
    const a = held[score] ? undefined : operandTransfer(shader, how, 0);
    const b = operandTransfer(shader, how, 1);
    return `{
${declareRight(how)} ${how.declareSums} ${a?.declare ?? ""} ${b.declare}
for (var depth = 0u; depth < ${k}u; depth += ${side}u) {
${a?.fetch("firstRow", "depth") ?? ""} ${b.fetch("corner", "depth")}
${a?.stage("depth") ?? ""} ${b.stage("depth")} ${BARRIER}
${(held[score] ?? how).accumulate} ${BARRIER}
}
${how.spill(sumsStride(side), slotInRow)} ${BARRIER}
${square.takeScores(score)} ${BARRIER}
}`;
  };
  const multiplyValues = (how: Multiplication, value: number, part: number): string => {
    const b = operandTransfer(shader, how, 1);
    return `{
${declareRight(how)} ${b.declare} ${b.fetch(`${part * side}u`, "corner")}
${part === 0 ? square.stageWeights(value, how.layout(weights).slot) : ""}
${b.stage("corner")} ${BARRIER}
${how.accumulate} ${BARRIER}
}`;
  };
  const storeResults = (how: Multiplication, value: number, part: number): string =>
    `{ let plane = ${value * batch}u + ${BATCH}; let firstColumn = ${part * side}u;\n${how.storeTile(finish)} ${BARRIER} }`;
  const eachResult = (statement: typeof multiplyValues): string =>
    lines(results.length, (value) =>
      lines(results[value].length, (part) => statement(results[value][part], value, part)),
    );

  const down = ceilDiv(m, side);
  const isLogSumExp = results.length === 0;
  // The tiles that have the most columns start first.
  const body = `${BATCH} = group % ${batch}u;
let firstRow = ${triangle === "lower" ? `(${down - 1}u - group / ${batch}u)` : `group / ${batch}u`} * ${side}u;
const start = 0u; const tile_a = 0u;
${setUp}
${scores.map(holdRows).join("\n")}
${isLogSumExp ? square.declareLogSumExp() : eachResult((how) => how.declareSums)}
for (var corner = ${triangle === "upper" ? "firstRow" : "0u"}; corner < ${triangle === "lower" ? `min(firstRow + 1u, ${n}u)` : `${n}u`}; corner += ${side}u) {
${square.declare()}
${scores.map(multiplyScores).join("\n")}
${square.weigh()}
${isLogSumExp ? square.updateLogSumExp() : eachResult(multiplyValues)}
}
${isLogSumExp ? `let plane = ${BATCH}; let firstColumn = 0u;\n${square.finishLogSumExp((sum) => finish("thread", "0u", `vec4f(${sum})`))}` : eachResult(storeResults)}`;
  const needs = [...scores, ...results.flat()].flatMap((how) => [sumOf(operandSizes(how)), how.storeScratch]);
  return { workgroups: batch * down, threads, scratch: Math.max(scoresScratch(tile), ...needs), body };
}

const declareRight = (how: Multiplication): string => `const tile_b = ${operandSizes(how)[0]}u;`;

/** A thread's share of a square, in registers: for each vector that it would move of the weights' tile, one or two quads. */
class Square {
  readonly #vectors: number;
  readonly #quads: number;
  /** The number of scores, and then of weights, at each place. */
  readonly #planes: number;

  constructor(
    private readonly shader: ShaderBuilder,
    private readonly kernel: AttentionKernel,
    private readonly tile: OperandTile,
    private readonly threads: number,
  ) {
    this.#vectors = ceilDiv(tile.lineCount * tile.lineLength, threads);
    this.#quads = tile.width / 4;
    this.#planes = Math.max(kernel.scores.length, kernel.weights.length);
  }

  declare(): string {
    return lines(this.#vectors, (i) =>
      lines(this.#quads, (quad) => `var held${i}_${quad}: array<vec4f, ${this.#planes}>;`),
    );
  }

  takeScores(score: number): string {
    const stride = sumsStride(this.tile.rows);
    return this.#eachQuad(
      (held, quad) => `${held}[${score}] = bitcast<vec4f>(scratch[line * ${stride}u + ${slotInRow(quad)}]);`,
    );
  }

  /** Turns the scores into weights. Past the last column they count for nothing. */
  weigh(): string {
    const { m, n, weights, values } = this.kernel;
    const row = Index.axis("line", m + this.tile.rows).clamp(m);
    const first = Index.axis("quad", ceilDiv(n + this.tile.rows, 4)).times(4);
    const byLane = range(4).map((lane) => {
      const column = first.plus(lane);
      const isInside = n % this.tile.rows === 0 ? literal(1) : inside(column, n);
      const placed = substitute(weights, { [ROW]: row, [COLUMN]: column.clamp(n) });
      const inLane = replaceParts(placed, (leaf) =>
        leaf.kind === "matmul" ? { ...leaf, column: 4 * leaf.column! + lane } : leaf,
      );
      return inLane.map((weight) => apply("where", isInside, weight, literal(values.length > 0 ? 0 : LOWEST)));
    });
    const scoreOf = (leaf: Expression): string => {
      const { column } = leaf as { column: number };
      return `scores[${column >> 2}][${column % 4}]`;
    };
    const block = new Block(bindLoads(this.shader, weights), scoreOf);
    const quads = range(this.#planes).map(
      (i) => `vec4f(${i < weights.length ? byLane.map((lane) => block.value(lane[i])).join(", ") : ""})`,
    );
    const type = `array<vec4f, ${this.#planes}>`;
    const weigh = this.shader.define(
      `(line: u32, quad: u32, scores: ${type}) -> ${type} {\n${block.toString()}\nreturn array(${quads.join(", ")});\n}`,
    );
    return this.#eachQuad((held, quad) => `${held} = ${weigh}(firstRow + line, corner / 4u + ${quad}, ${held});`);
  }

  stageWeights(weights: number, slot: string): string {
    return eachVector(this.tile, this.threads, (i) => {
      const quads = range(this.#quads).map((quad) => `held${i}_${quad}[${weights}]`);
      const words =
        quads.length === 1
          ? `bitcast<vec4u>(${quads[0]})`
          : `vec4u(${quads.map((quad) => `bitcast<vec2u>(vec4<f16>(${quad}))`).join(", ")})`;
      return `scratch[tile_a + ${slot}] = ${words};`;
    });
  }

  /** The online softmax. A thread keeps a peak and a total for each of its vectors, and they meet only at the end. */
  declareLogSumExp(): string {
    return lines(this.#vectors, (i) => `var peak${i} = ${floatLiteral(LOWEST)}; var total${i} = 0f;`);
  }

  updateLogSumExp(): string {
    return eachVector(this.tile, this.threads, (i) => {
      const quads = range(this.#quads).map((quad) => `held${i}_${quad}[0]`);
      return `let peaks = ${quads.reduce((a, b) => `max(${a}, ${b})`)};
let peak = max(peak${i}, max(max(peaks.x, peaks.y), max(peaks.z, peaks.w)));
total${i} = total${i} * exp(peak${i} - peak) + dot(${quads.map((quad) => `exp(${quad} - peak)`).join(" + ")}, vec4f(1));
peak${i} = peak;`;
    });
  }

  /** `store` gets the log-sum-exp of row `thread`. */
  finishLogSumExp(store: (sum: string) => string): string {
    const { rows, lineLength } = this.tile;
    const share = (i: number): string =>
      `scratch[line * ${lineLength}u + vector] = bitcast<vec4u>(vec4f(peak${i}, total${i}, 0, 0));`;
    return `${eachVector(this.tile, this.threads, share)} ${BARRIER}
if (thread < ${rows}u) {
${lines(lineLength, (i) => `let part${i} = bitcast<vec4f>(scratch[thread * ${lineLength}u + ${i}u]);`)}
let peak = ${range(lineLength)
      .map((i) => `part${i}.x`)
      .reduce((a, b) => `max(${a}, ${b})`)};
${store(
  `peak + log(${range(lineLength)
    .map((i) => `part${i}.y * exp(part${i}.x - peak)`)
    .join(" + ")})`,
)}
}`;
  }

  /** `quad` is the place of four columns in the square's row `line`. */
  #eachQuad(statement: (held: string, quad: string) => string): string {
    return eachVector(this.tile, this.threads, (i) =>
      lines(this.#quads, (quad) => statement(`held${i}_${quad}`, `vector * ${this.#quads}u + ${quad}u`)),
    );
  }
}
