// What both matmuls share: a workgroup walks along the depth, multiplying an operand tile of each operand in workgroup
// memory while the next is already on its way into registers, and ends in the kernel's fused epilogue.

import { ceilDiv, lines, range, roundUp } from "../arithmetic.js";
import { Index } from "../graph/indexing.js";
import type { Expression } from "../lowering/expression.js";
import { BATCH, isWrittenBy, mapStores, type MatmulKernel, type ReduceKernel } from "../lowering/kernel.js";
import { oneTileOf } from "../lowering/tile-reductions.js";
import { inOneWorkgroup, reduceCode } from "./elementwise.js";
import type { KernelCode, ShaderBuilder } from "./shader.js";
import { OperandTile } from "./operand-tile.js";
import { type Bindings, bindStores, Block, lanesAt } from "./wgsl.js";

/** The part of the matmul that one workgroup computes, and how much depth it stages at a time. */
export interface Tile {
  readonly rows: number;
  readonly columns: number;
  readonly depth: number;
  /** Split-K within a workgroup: this many groups of threads divide an operand tile's depth, so a small tile still has many. */
  readonly splits: number;
  /** Keeps loops from being unrolled, which takes a software driver seconds for each shader. */
  readonly rolled?: boolean;
}

const bound = (limit: number, { rolled }: Tile): string => (rolled ? `${limit}u + zero` : `${limit}u`);

/** `body` for each `counter` below `count`. Writing it out, which a driver may not, is a fifth faster on an H200. */
export function repeat(counter: string, count: number, tile: Tile, body: string): string {
  if (!tile.rolled) return lines(count, (i) => `{\nconst ${counter} = ${i}u;\n${body}\n}`);
  return `for (var ${counter} = 0u; ${counter} < ${bound(count, tile)}; ${counter}++) {\n${body}\n}`;
}

export const operandTilesOf = (kernel: MatmulKernel, tile: Tile): [OperandTile, OperandTile] => [
  new OperandTile("a", kernel, tile.rows, tile.depth),
  new OperandTile("b", kernel, tile.columns, tile.depth),
];

/** A statement that runs the epilogue on four neighbouring columns of a row, counted from the tile's corner. */
export type StoreQuad = (row: string, column: string, values: string) => string;

/** How an operand tile lies in `scratch`. */
export interface OperandLayout {
  /** The vectors that it takes up. */
  readonly size: number;
  /** Where the vector at `line` and `vector` goes. */
  readonly slot: string;
  /** The line that threads take in place of the `nth`, so that neighbours write to different banks. */
  readonly lineAt?: (nth: string) => string;
}

/** How a workgroup multiplies the staged operand tiles, which start at `tile_a` and `tile_b` in `scratch`, into its sums. */
export interface Multiplication {
  readonly operands: readonly OperandTile[];
  readonly threads: number;
  layout(operand: OperandTile): OperandLayout;
  /** Finds the thread's place in the tile. It serves all multiplications of one tile. */
  readonly setUp: string;
  readonly declareSums: string;
  readonly accumulate: string;
  /** Where registers can hold the staged left operand: declares that copy, and gives `accumulate` from it. */
  holdLeft?(name: string): { declare: string; accumulate: string };
  /** For a tile with no split-K: writes the sums to `scratch`, in rows that are `stride` vectors apart. */
  spill(stride: number, slotInRow: (quad: string) => string): string;
  /** How much of `scratch` `storeTile` may use. */
  readonly storeScratch: number;
  storeTile(finish: StoreQuad): string;
}

/** Makes the multiplication of a kernel's operands. The names of its sums start with `sums`. */
export type Multiplier = (shader: ShaderBuilder, kernel: MatmulKernel, sums?: string) => Multiplication;

/** Rows of a tile, whose sums lie in `scratch` as [terms, rows, stride] vectors. */
interface Strip {
  readonly terms: number;
  readonly rows: number;
  readonly stride: number;
  /** The tile's row for the strip's `row`. */
  readonly place: string;
}

/** Adds up the terms of a strip, and stores it with neighbouring threads on neighbouring columns. */
export function storeStrip(
  { terms, rows, stride, place }: Strip,
  tile: Tile,
  threads: number,
  finish: StoreQuad,
): string {
  const across = tile.columns / 4;
  const count = (rows * tile.columns) / 4;
  const splits = range(terms).map((share) => `bitcast<vec4f>(scratch[(${share * rows}u + row) * ${stride}u + quad])`);
  const storeTurn = `let row = (turn * ${threads}u + thread) / ${across}u; let quad = (turn * ${threads}u + thread) % ${across}u;
${count % threads === 0 ? "" : `if (row < ${rows}u)`} { ${finish(place, "quad * 4u", splits.join(" + "))} }`;
  // Only once the turns are written out do their loads wait for memory together.
  return `workgroupBarrier();\n${repeat("turn", ceilDiv(count, threads), tile, storeTurn)}`;
}

/** `statement` for each vector of an operand tile that this thread moves, with `line` and `vector` in scope. */
export function eachVector(
  { lineCount, lineLength }: OperandTile,
  threads: number,
  statement: (i: number) => string,
  lineAt = (nth: string): string => nth,
): string {
  const count = lineCount * lineLength;
  return lines(ceilDiv(count, threads), (i) => {
    const item = `(thread + ${i * threads}u)`;
    const guard = (i + 1) * threads > count ? `if (${item} < ${count}u) ` : "";
    return `${guard}{ let line = ${lineAt(`${item} / ${lineLength}u`)}; let vector = ${item} % ${lineLength}u;\n${statement(i)} }`;
  });
}

interface OperandTransfer {
  readonly declare: string;
  fetch(row: string, depth: string): string;
  stage(depth: string): string;
}

/** Moves an operand's tiles from its buffer, through registers, to `scratch`. Depths count from `start`. */
export function operandTransfer(shader: ShaderBuilder, how: Multiplication, side: 0 | 1): OperandTransfer {
  const operand = how.operands[side];
  const loader = operand.loader(shader);
  const { size, slot, lineAt } = how.layout(operand);
  const eachOwn = (statement: (i: number) => string): string => eachVector(operand, how.threads, statement, lineAt);
  const registersOf = (i: number): string[] =>
    range(operand.pieces).map((piece) => `next_${operand.name}${i}_${piece}`);
  const declare = lines(ceilDiv(operand.lineCount * operand.lineLength, how.threads), (i) =>
    registersOf(i)
      .map((register) => `var ${register}: ${operand.pieceType};`)
      .join(" "),
  );
  function fetch(row: string, depth: string): string {
    const corner = [row, `(start + ${depth})`];
    const [line, along] = operand.alongDepth ? corner : corner.toReversed();
    const first = `(${along} / ${operand.width}u + vector) * ${operand.pieces}u`;
    return eachOwn((i) =>
      lines(operand.pieces, (piece) => `${registersOf(i)[piece]} = ${loader}(${line} + line, ${first} + ${piece}u);`),
    );
  }
  const stage = (depth: string): string =>
    eachOwn((i) => {
      const vectors = operand.vectorsOf(registersOf(i), depth);
      const apart = size / vectors.length;
      return lines(
        vectors.length,
        (half) => `scratch[tile_${operand.name} + ${half * apart}u + ${slot}] = ${vectors[half]};`,
      );
    });
  return { declare, fetch, stage };
}

export const operandSizes = (how: Multiplication): number[] => how.operands.map((operand) => how.layout(operand).size);

/** Tiles are taken down a band of this many before the next column's, so that those under way share cached operands. */
const BAND = 8;

export function tiledMatmulCode(
  shader: ShaderBuilder,
  kernel: MatmulKernel,
  tile: Tile,
  how: Multiplication,
  follower?: ReduceKernel,
): KernelCode {
  const { batch, m, n, k, chunk } = kernel;
  const down = ceilDiv(m, tile.rows);
  const across = ceilDiv(n, tile.columns);
  const parts = ceilDiv(k, chunk);
  const a = operandTransfer(shader, how, 0);
  const b = operandTransfer(shader, how, 1);
  const sizes = operandSizes(how);
  const fetch = (depth: string): string => `${a.fetch("firstRow", depth)}\n${b.fetch("firstColumn", depth)}`;

  const { finish, bindings } = epilogue(shader, kernel, tile, parts * batch);
  // What is written may be bound only once. Of what the epilogue reads, the follower may need another region.
  const written = new Map([...bindings].filter(([buffer]) => isWrittenBy(buffer, kernel)));
  const workgroup = { threads: how.threads, lone: { bindings: written, isWide: true } };
  const reduction = follower && reduceCode(shader, oneTileOf(follower, n, tile), workgroup);
  const reduceTile =
    reduction &&
    `storageBarrier(); workgroupBarrier();
${BATCH} = firstRow / ${tile.rows}u * ${across}u + firstColumn / ${tile.columns}u;
${inOneWorkgroup(shader, reduction)}`;

  // Every part takes the same number of turns: a loop whose bounds are constants ran 1.4 times as fast on an H200.
  const lastDepth = roundUp(chunk, tile.depth) - tile.depth;
  const band = across > BAND && down % BAND === 0 ? BAND : 1;
  const body = `let plane = group / ${down * across}u;
${BATCH} = plane % ${batch}u;
let firstRow = (group % ${down * across}u / ${band * across}u * ${band}u + group % ${band}u) * ${tile.rows}u;
let firstColumn = group / ${band}u % ${across}u * ${tile.columns}u;
let start = ${parts > 1 ? `plane / ${batch}u * ${chunk}u` : "0u"};
${how.setUp}
${how.declareSums}
${a.declare}
${b.declare}
${fetch("0u")}
const tile_a = 0u; const tile_b = ${sizes[0]}u;
for (var depth = 0u; depth <= ${bound(lastDepth, tile)}; depth += ${tile.depth}u) {
${a.stage("depth")}
${b.stage("depth")}
workgroupBarrier();
${lastDepth > 0 ? fetch(`min(depth + ${tile.depth}u, ${lastDepth}u)`) : ""}
${how.accumulate}
workgroupBarrier();
}
${how.storeTile(finish)}
${reduceTile ?? ""}`;
  const scratch = Math.max(sizes[0] + sizes[1], how.storeScratch, reduction?.scratch ?? 0);
  return { workgroups: parts * batch * down * across, threads: how.threads, scratch, body };
}

/** The kernel's elements are `planes` of m rows: one for each part of each matmul. */
export function epilogue(
  shader: ShaderBuilder,
  kernel: MatmulKernel,
  tile: Tile,
  planes: number,
): { finish: StoreQuad; bindings: Bindings } {
  const { m, n, stores, isCoarsened } = kernel;
  // One call stores four columns, as four elements or as one that is coarsened, unless the rows are not whole fours.
  const columns = n % 4 === 0 ? 4 : 1;
  const width = isCoarsened ? 1 : columns;
  const item = Index.axis("row", planes * m)
    .times(n / columns)
    .plus(Index.axis("item", n / columns));
  const lanes = lanesAt(stores, item.times(width), width).map((lane, column) =>
    mapStores(lane, (leaf) => (leaf.kind === "matmul" ? { column, ...leaf } : leaf)),
  );
  const valueOf = (matmul: Expression): string => `values[lane + ${"column" in matmul ? matmul.column : 0}u]`;
  const bindings = bindStores(shader, kernel, [lanes]);
  const block = new Block(bindings, valueOf);
  block.store(lanes);
  const store = shader.define(`(row: u32, item: u32, lane: u32, values: vec4f) {\n${block.toString()}\n}`);
  const guard = n % tile.columns === 0 ? "" : `if (column + lane < ${n}u)`;
  const storeQuad = shader.define(`(zero: u32, plane: u32, row: u32, column: u32, values: vec4f) {
${m % tile.rows === 0 ? "" : `if (row >= ${m}u) { return; }`}
${repeat("lane", 4 / columns, tile, `${guard} { ${store}(plane * ${m}u + row, column / ${columns}u + lane, lane, values); }`)}
}`);
  const finish: StoreQuad = (row, column, values) =>
    `${storeQuad}(zero, plane, firstRow + ${row}, firstColumn + ${column}, ${values});`;
  return { finish, bindings };
}
