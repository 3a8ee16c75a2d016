// What both matrix-product shaders share: a workgroup walks along the depth, staging a slab of each operand in
// workgroup memory while the next is already on its way into registers, and ends in the kernel's fused epilogue.

import { ceilDiv, range, roundUp } from "../arithmetic.js";
import { Index } from "../graph/indexing.js";
import { replaceLeaves } from "../lowering/expression.js";
import { BATCH, contiguousRun, DEPTH, type MatmulKernel, type Matrix, ROW, valuesOf } from "../lowering/kernel.js";
import { Block, lanesAt, lines, type Shader, ShaderBuilder } from "./wgsl.js";

/** The part of the product that one workgroup computes, and how much depth it stages at a time. */
export interface Tile {
  readonly rows: number;
  readonly columns: number;
  readonly depth: number;
  /** Keeps loops from being unrolled, which takes a software driver seconds for each shader. */
  readonly rolled?: boolean;
}

/** A loop's bound. The grid has one layer, so `grid.z` is a zero that no compiler can see. */
const bound = (limit: number, { rolled }: Tile): string => (rolled ? `${limit}u + grid.z` : `${limit}u`);

/** `body` for each `counter` below `count`. Writing it out, which a driver may not, is a fifth faster on an H200. */
export function repeat(counter: string, count: number, tile: Tile, body: string): string {
  if (!tile.rolled) return lines(count, (i) => `{\nconst ${counter} = ${i}u;\n${body}\n}`);
  return `for (var ${counter} = 0u; ${counter} < ${bound(count, tile)}; ${counter}++) {\n${body}\n}`;
}

/** An operand's slab, moved in vectors that lie the way its memory does, so that no load is scattered. */
export class Slab {
  readonly alongDepth: boolean;
  /** Elements in a vector, and the vector's WGSL type. */
  readonly width: number;
  readonly type: string;
  /** Whether a vector is one aligned load, rather than gathered from its elements. */
  readonly #direct: boolean;

  constructor(
    readonly name: "a" | "b",
    private readonly matrix: Matrix,
    /** The operand's size, and the depth that the workgroups sweep, which is whole slabs and whole parts. */
    private readonly extent: { rows: number; depth: number; swept: number },
    readonly rows: number,
    readonly depth: number,
  ) {
    const depthRun = contiguousRun(matrix.depth, DEPTH, extent.depth);
    const rowRun = contiguousRun(matrix.row, ROW, extent.rows);
    this.alongDepth = depthRun % 4 === 0 || (rowRun % 4 !== 0 && depthRun >= rowRun);
    const half = matrix.buffer.storage === "f16";
    this.width = half && this.#isAligned(8) ? 8 : 4;
    this.type = this.width === 8 ? "vec4u" : `vec4<${matrix.buffer.storage}>`;
    this.#direct = this.#isAligned(this.width);
  }

  /** The slab is `lineCount` lines of `lineLength` vectors: rows if it lies along the depth, else depths. */
  get lineLength(): number {
    return (this.alongDepth ? this.depth : this.rows) / this.width;
  }

  get lineCount(): number {
    return this.alongDepth ? this.rows : this.depth;
  }

  /** Defines `load_NAME(line, vector)`. Past the last row it repeats that row; past the depth it gives zeros. */
  loader(shader: ShaderBuilder): string {
    const { buffer } = this.matrix;
    const source = shader.declare(buffer, this.#direct ? this.type : buffer.storage);
    const [lineCount, length] = this.#lengths;
    const { rows, depth, swept } = this.extent;
    const [sweptLines, sweptLength] = this.alongDepth
      ? [roundUp(rows, this.rows), swept]
      : [swept, roundUp(rows, this.rows)];
    const block = new Block(shader);
    const line = Index.axis("line", sweptLines).clamp(lineCount);
    const vector = Index.axis("vector", sweptLength / this.width).clamp(ceilDiv(length, this.width));
    const masked = (value: string, zero: string, along: string): string =>
      swept > depth ? `select(${zero}, ${value}, ${this.alongDepth ? along : "line"} < ${depth}u)` : value;
    const element = (lane: number): string => {
      const address = this.#address(line, vector.times(4).plus(lane).clamp(length));
      return masked(`${source}[${block.index(address)}]`, `${buffer.storage}()`, `vector * 4u + ${lane}u`);
    };
    const whole = (): string => {
      const address = this.#address(line, vector.times(this.width)).div(this.width);
      return masked(`${source}[${block.index(address)}]`, `${this.type}()`, `vector * ${this.width}u`);
    };
    const value = this.#direct ? whole() : `${this.type}(${range(4).map(element).join(", ")})`;
    return `fn load_${this.name}(line: u32, vector: u32) -> ${this.type} {\n${block.toString()}\nreturn ${value};\n}`;
  }

  get #lengths(): [lines: number, length: number] {
    const { rows, depth } = this.extent;
    return this.alongDepth ? [rows, depth] : [depth, rows];
  }

  #address(line: Index, along: Index): Index {
    const [row, depth] = this.alongDepth ? [line, along] : [along, line];
    const { matrix } = this;
    return matrix.start.plus(matrix.row.substitute({ [ROW]: row })).plus(matrix.depth.substitute({ [DEPTH]: depth }));
  }

  #isAligned(width: number): boolean {
    const [lineCount, length] = this.#lengths;
    if (length % width !== 0) return false;
    const along = Index.axis("vector", length / width).times(width);
    const address = this.#address(Index.axis("line", lineCount), along.plus(Index.axis("lane", width)));
    return address.mod(width).key === Index.axis("lane", width).key && !address.div(width).axes.has("lane");
  }
}

export function slabsOf({ a, b, m, n, k, chunk }: MatmulKernel, tile: Tile): [Slab, Slab] {
  const swept = ceilDiv(k, chunk) * roundUp(chunk, tile.depth);
  return [
    new Slab("a", a, { rows: m, depth: k, swept }, tile.rows, tile.depth),
    new Slab("b", b, { rows: n, depth: k, swept }, tile.columns, tile.depth),
  ];
}

/** How a shader multiplies the staged slabs, which are the workgroup arrays `slab_a` and `slab_b`. */
export interface Multiplication {
  readonly threads: number;
  readonly enable?: string;
  readonly globals?: string;
  /** The vectors that a slab takes up, and where the one at (`line`, `vector`) goes. */
  layout(slab: Slab): { size: number; slot: string };
  readonly setUp: string;
  readonly accumulate: string;
  /** Calls `finish(grid, sheet, row, column, values)` for each four columns, counted from `firstRow` and `firstColumn`. */
  readonly conclude: string;
}

export function stagedShader(kernel: MatmulKernel, tile: Tile, slabs: readonly Slab[], how: Multiplication): Shader {
  const { batch, m, n, k, chunk } = kernel;
  const [down, across, parts] = [ceilDiv(m, tile.rows), ceilDiv(n, tile.columns), ceilDiv(k, chunk)];
  const { shader, finish } = epilogue(kernel, tile, parts * batch);

  /** A statement for each vector of a slab that this thread moves, with `line` and `vector` in scope. */
  const eachVector = (statement: (slab: Slab, register: string) => string): string => {
    const forSlab = (slab: Slab): string => {
      const count = slab.lineCount * slab.lineLength;
      return lines(ceilDiv(count, how.threads), (i) => {
        const item = `(thread + ${i * how.threads}u)`;
        const guard = (i + 1) * how.threads > count ? `if (${item} < ${count}u) ` : "";
        const place = `let line = ${item} / ${slab.lineLength}u; let vector = ${item} % ${slab.lineLength}u;`;
        return `${guard}{ ${place} ${statement(slab, `next_${slab.name}${i}`)} }`;
      });
    };
    return slabs.map(forSlab).join("\n");
  };
  const fetch = (depth: string): string =>
    eachVector((slab, register) => {
      const row = slab.name === "a" ? "firstRow" : "firstColumn";
      const [line, along] = slab.alongDepth ? [row, depth] : [depth, row];
      return `${register} = load_${slab.name}(${line} + line, ${along} / ${slab.width}u + vector);`;
    });
  const registers = slabs.map((slab) =>
    lines(ceilDiv(slab.lineCount * slab.lineLength, how.threads), (i) => `var next_${slab.name}${i}: ${slab.type};`),
  );

  // Every part takes the same number of turns: a loop whose bounds are constants ran 1.4 times as fast on an H200.
  const lastSlab = roundUp(chunk, tile.depth) - tile.depth;
  const main = `let sheet = group / ${down * across}u;
${BATCH} = sheet % ${batch}u;
let firstRow = group / ${across}u % ${down}u * ${tile.rows}u;
let firstColumn = group % ${across}u * ${tile.columns}u;
let start = ${parts > 1 ? `sheet / ${batch}u * ${chunk}u` : "0u"};
${how.setUp}
${registers.join("\n")}
${fetch("start")}
for (var depth = 0u; depth <= ${bound(lastSlab, tile)}; depth += ${tile.depth}u) {
${eachVector((slab, register) => `slab_${slab.name}[${how.layout(slab).slot}] = ${register};`)}
workgroupBarrier();
let ahead = start + min(depth + ${tile.depth}u, ${lastSlab}u);
${fetch("ahead")}
${how.accumulate}
workgroupBarrier();
}
${how.conclude}`;
  const arrays = slabs.map(
    (slab) => `var<workgroup> slab_${slab.name}: array<${slab.type}, ${how.layout(slab).size}>;`,
  );
  const globals = [
    `var<private> ${BATCH}: u32;`,
    ...arrays,
    ...slabs.map((slab) => slab.loader(shader)),
    finish,
    how.globals,
  ].join("\n");
  return shader.build({
    workgroups: parts * batch * down * across,
    threads: how.threads,
    enable: how.enable,
    globals,
    main,
  });
}

/** The kernel's elements are `sheets` of m × n: one for each part of each product. */
function epilogue(
  { m, n, stores }: MatmulKernel,
  tile: Tile,
  sheets: number,
): { shader: ShaderBuilder; finish: string } {
  const width = n % 4 === 0 ? 4 : 1;
  const row = Index.axis("row", sheets * m);
  const first = row.times(n).plus(Index.axis("item", n / width).times(width));
  const products = range(width).map(() => ({ kind: "product" }) as const);
  const lanes = lanesAt(stores, first, width).map((lane, i) => {
    const values = replaceLeaves(valuesOf(lane), (leaf) => (leaf.kind === "product" ? products[i] : leaf));
    return lane.map((store, j) => ({ ...store, value: values[j] }));
  });
  const shader = new ShaderBuilder(lanes);
  const body = new Block(shader, (product) => `values[lane + ${products.findIndex((known) => known === product)}u]`);
  body.store(lanes);
  const rowGuard = m % tile.rows === 0 ? "" : `if (row >= ${m}u) { return; }`;
  const columnGuard = n % tile.columns === 0 ? "" : `if (column + lane < ${n}u)`;
  const store = `${columnGuard} { store(sheet * ${m}u + row, column / ${width}u + lane, lane, values); }`;
  const finish = `fn store(row: u32, item: u32, lane: u32, values: vec4f) {\n${body.toString()}\n}
fn finish(grid: vec3u, sheet: u32, row: u32, column: u32, values: vec4f) {
${rowGuard}
${repeat("lane", 4 / width, tile, store)}
}`;
  return { shader, finish };
}
