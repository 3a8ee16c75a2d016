// How a matmul's operand gets from its buffer into workgroup memory. An operand tile is a tile's rows by the tile's depth.

import { ceilDiv, range, roundUp } from "../arithmetic.js";
import { Index } from "../graph/indexing.js";
import { accessTo, contiguousRun, DEPTH, isWrittenBy, ROW } from "../lowering/kernel.js";
import type { MatmulKernel, Matrix } from "../lowering/kernel.js";
import { regionOf, slotOf } from "../lowering/region.js";
import type { ShaderBuilder } from "./shader.js";
import { Block, widenBf16 } from "./wgsl.js";

/** A load's type, by storage and by its number of elements. f16 values that need no converting move as words. */
const PIECE_TYPES: Record<"f32" | "f16", Record<number, string>> = {
  f32: { 1: "f32", 2: "vec2f", 4: "vec4f" },
  f16: { 1: "f16", 2: "u32", 4: "vec2u", 8: "vec4u" },
};

/**
 * An operand tile is `lineCount` lines of `lineLength` vectors of 16 bytes. The lines lie the way that the operand's memory does,
 * so that no load is scattered: they are rows if it lies along the depth, and otherwise depths.
 */
export class OperandTile {
  readonly alongDepth: boolean;
  readonly lineCount: number;
  readonly lineLength: number;
  /** Elements in a vector. */
  readonly width: number;
  /** A vector is loaded in this many pieces of this type: the widest that are always aligned. */
  readonly pieces: number;
  readonly pieceType: string;
  /** Whether each f32 is staged as two f16s. The tile of the low halves then follows that of the high ones. */
  readonly isSplit: boolean;
  readonly #matrix: Matrix;
  readonly #scales: readonly Matrix[];
  /** The operand's lines, and their length in elements. */
  readonly #extent: readonly [lines: number, length: number];
  /** The lines and length that the workgroups sweep, which is whole operand tiles and whole parts. */
  readonly #swept: readonly [lines: number, length: number];

  constructor(
    readonly name: "a" | "b",
    private readonly kernel: MatmulKernel,
    readonly rows: number,
    readonly depth: number,
  ) {
    const { k, chunk, precision } = kernel;
    const matrix = (this.#matrix = kernel[name]);
    this.#scales = kernel.scales?.filter((_, i) => "ab"[i % 2] === name) ?? [];
    this.isSplit = kernel.scales !== undefined;
    const allRows = name === "a" ? kernel.m : kernel.n;
    const depthRun = contiguousRun(matrix.depth, DEPTH, k);
    const rowRun = contiguousRun(matrix.row, ROW, allRows);
    this.alongDepth = depthRun % 4 === 0 || (rowRun % 4 !== 0 && depthRun >= rowRun);
    this.#extent = this.#oriented(allRows, k);
    this.#swept = this.#oriented(roundUp(allRows, rows), (ceilDiv(k, chunk) - 1) * chunk + roundUp(chunk, depth));
    this.width = precision === "mixed" || this.isSplit ? 8 : 4;
    this.lineCount = this.alongDepth ? rows : depth;
    this.lineLength = (this.alongDepth ? depth : rows) / this.width;
    const types = PIECE_TYPES[this.#loadedAs];
    const piece = [8, 4, 2].find((size) => size in types && this.#isAligned(matrix, size)) ?? 1;
    this.pieces = this.width / piece;
    this.pieceType = types[piece];
  }

  /** Returns the name of a function of `line` and `piece`, in the whole operand. Past either end it repeats the last. */
  loader(shader: ShaderBuilder): string {
    const size = this.width / this.pieces;
    const line = Index.axis("line", this.#swept[0]).clamp(this.#extent[0]);
    const piece = Index.axis("piece", this.#swept[1] / size).clamp(this.#extent[1] / size);
    const block = new Block();
    /** Binds `matrix` as entries of `type`, each of `width` elements, and finds the entry of a lane of the piece. */
    const entryOf = (matrix: Matrix, type: string, width: number, lane = 0): string => {
      const access = accessTo(matrix);
      const region = isWrittenBy(access.buffer, this.kernel) ? slotOf([access])! : regionOf([access]);
      const address = addressIn(matrix, lane).plus(region.start.times(-1));
      return `${shader.bind(region, type)}[${block.index(address.div(width))}]`;
    };
    const addressIn = (matrix: Matrix, lane: number): Index =>
      this.#address(matrix, line, piece.times(size).plus(lane));
    const vector = (lanes: (lane: number) => string): string =>
      `${this.pieceType}(${range(size).map(lanes).join(", ")})`;

    const matrix = this.#matrix;
    const widened = (lane: number): string => {
      const word = size === 4 ? `${entryOf(matrix, "vec2u", 4)}[${lane >> 1}]` : entryOf(matrix, "u32", 2);
      return widenBf16(word, block.index(addressIn(matrix, lane).mod(2)));
    };
    const loaded = matrix.buffer.storage === "bf16" ? vector(widened) : entryOf(matrix, this.pieceType, size);
    const factors = this.#scales.map((scale) =>
      this.#isAligned(scale, size)
        ? entryOf(scale, this.pieceType, size)
        : vector((lane) => entryOf(scale, "f32", 1, lane)),
    );
    // The product of two factors may be out of range, so a driver must not take it first.
    const zero = `${this.pieceType}(bitcast<f32>(opaqueZero))`;
    const scaled = factors.reduce((x, factor) => `fma(${x}, ${factor}, ${zero})`, loaded);
    return shader.define(`(line: u32, piece: u32) -> ${this.pieceType} {\n${block.toString()}\nreturn ${scaled};\n}`);
  }

  /**
   * The vec4u that loaded `pieces` make, as the vector at `line` and `vector` of the operand tile that starts `depth` into its
   * part, which starts at `start`. It has zeros past the end of the part. If the operand is split, the low halves' follows.
   */
  vectorsOf(pieces: readonly string[], depth: string): string[] {
    const { k, chunk } = this.kernel;
    const size = this.width / this.pieces;
    const masked = pieces.map((piece, i) => {
      if (k % chunk === 0 && chunk % this.depth === 0) return piece;
      const place = `${depth} + ${this.alongDepth ? `vector * ${this.width}u + ${i * size}u` : "line"}`;
      return `select(${this.pieceType}(), ${piece}, ${place} < min(${chunk}u, ${k}u - start))`;
    });
    const storage = this.#loadedAs;
    if (this.width === 4) return [`bitcast<vec4u>(vec4f(${masked.join(", ")}))`];
    if (storage === "f16" && size > 1) return [`vec4u(${masked.join(", ")})`];
    const quads = range(2).map(
      (i) => `vec4<${storage}>(${masked.slice((i * 4) / size, ((i + 1) * 4) / size).join(", ")})`,
    );
    const narrowed = (quad: string): string => `bitcast<vec2u>(vec4<f16>(${quad}))`;
    const rest = (quad: string): string => `${quad} - vec4f(bitcast<vec4<f16>>(${narrowed(quad)} ^ vec2u(opaqueZero)))`;
    return (this.isSplit ? [quads, quads.map(rest)] : [quads]).map((both) => `vec4u(${both.map(narrowed).join(", ")})`);
  }

  /** The loader widens bf16. */
  get #loadedAs(): "f32" | "f16" {
    return this.#matrix.buffer.storage === "f16" ? "f16" : "f32";
  }

  #oriented<T>(row: T, depth: T): [line: T, along: T] {
    return this.alongDepth ? [row, depth] : [depth, row];
  }

  #address(matrix: Matrix, line: Index, along: Index): Index {
    const [row, depth] = this.#oriented(line, along);
    return matrix.start.plus(matrix.row.substitute({ [ROW]: row })).plus(matrix.depth.substitute({ [DEPTH]: depth }));
  }

  #isAligned(matrix: Matrix, size: number): boolean {
    const [lineCount, length] = this.#extent;
    if (length % size !== 0) return false;
    const along = Index.axis("piece", length / size).times(size);
    const address = this.#address(matrix, Index.axis("line", lineCount), along.plus(Index.axis("lane", size)));
    return address.mod(size).key === Index.axis("lane", size).key && !address.div(size).axes.has("lane");
  }
}
