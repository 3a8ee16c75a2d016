// The CPU's matmul: the loops over cache-sized blocks, around the microkernels. Operands are read through
// tables of offsets, so a convolution's patches are copied straight from the image, a strip at a time.

import { ceilDiv, minBy, roundUp } from "../arithmetic.js";
import { MAX_FUSED_DEPTH } from "../graph/attention.js";
import type { MatmulShape } from "../lowering/kernel.js";
import type { Spans } from "./elementwise.js";
import type { Microkernels } from "./microkernels.js";

/**
 * The block of sums kept in registers: 8 vectors. V8 issues a step's loads before its arithmetic, so all 6 are live
 * too, and any larger block spills on x64. This one already keeps both multipliers busy.
 */
export const MICRO_ROWS = 4;
export const MICRO_COLUMNS = 8;

/** A is copied a strip at a time, which stays in the first cache while B's panels stream from the second. */
const STRIP_ROWS = 32;
const BLOCK_DEPTH = 256;
/** Bytes between a strip's lines, where those are rows or depths. The spare vector takes a copy's overrun. */
export const ROW_LINE_BYTES = BLOCK_DEPTH * 4 + 16;
export const DEPTH_LINE_BYTES = STRIP_ROWS * 4 + 16;
/** Bytes in a panel of B: [BLOCK_DEPTH, MICRO_COLUMNS]. */
export const PANEL_BYTES = BLOCK_DEPTH * MICRO_COLUMNS * 4;

const BLOCK_ROWS = 256;
export const BLOCK_COLUMNS = 128;

const STRIP_BYTES = Math.max(STRIP_ROWS * ROW_LINE_BYTES, BLOCK_DEPTH * DEPTH_LINE_BYTES);
const PANELS_BYTES = (BLOCK_COLUMNS / MICRO_COLUMNS) * PANEL_BYTES;
export const SUMS_BYTES = BLOCK_ROWS * (BLOCK_COLUMNS * 4 + 16);
/** A row of attention's results: two matmuls of the greatest depth, and a spare vector. */
export const RESULT_LINE_BYTES = 2 * MAX_FUSED_DEPTH * 4 + 16;
/** Each thread's own memory: a strip of A, a block of B, a block of sums, and a block of attention's results. */
export const SCRATCH_BYTES = STRIP_BYTES + PANELS_BYTES + SUMS_BYTES + BLOCK_COLUMNS * RESULT_LINE_BYTES;

/** An operand's address in each matmul, its tables of byte offsets, and how many neighbours along each axis are adjacent. */
export interface Operand {
  /** Only operand B can be in bf16. */
  readonly isBf16: boolean;
  readonly addresses: readonly number[];
  readonly rowTable: number;
  readonly depthTable: number;
  readonly rowRun: number;
  readonly depthRun: number;
}

/** The part of the matmul that one task computes. */
export interface Block {
  readonly rows: number;
  readonly columns: number;
}

export interface MatmulJob extends MatmulShape {
  readonly chunk: number;
  readonly block: Block;
  readonly a: Operand;
  readonly b: Operand;
}

/** Splits a long depth where the outputs alone are too few to share, whatever the number of threads. */
export function matmulChunk({ batch, m, n, k }: MatmulShape): number {
  const blocks = batch * ceilDiv(m, BLOCK_ROWS) * ceilDiv(n, BLOCK_COLUMNS);
  const parts = Math.min(Math.floor(64 / blocks), Math.floor(k / 1024));
  return parts > 1 ? roundUp(ceilDiv(k, parts), BLOCK_DEPTH) : k;
}

export function taskCount({ batch, m, n, k, chunk, block }: Omit<MatmulJob, "a" | "b">): number {
  return ceilDiv(k, chunk) * batch * ceilDiv(m, block.rows) * ceilDiv(n, block.columns);
}

/** The block that finishes soonest on `threads`: larger ones copy less, smaller ones share out more evenly. */
export function chooseBlock(shape: MatmulShape & { chunk: number }, threads: number): Block {
  const even = (size: number, max: number, unit: number): number => roundUp(ceilDiv(size, ceilDiv(size, max)), unit);
  const blocks = [1, 2, 4, 8, 16].flatMap((down) =>
    [1, 2, 4].map((across) => ({
      rows: even(shape.m, BLOCK_ROWS / down, MICRO_ROWS),
      columns: even(shape.n, BLOCK_COLUMNS / across, MICRO_COLUMNS),
    })),
  );
  // Copying an element takes about as long as this many multiply-adds.
  const copy = 6;
  const cost = (block: Block): number =>
    ceilDiv(taskCount({ ...shape, block }), threads) *
    (block.rows * block.columns + copy * (block.rows + block.columns));
  return minBy(blocks, cost);
}

/** For each way to fill a panel: the microkernel that reads f32, and the one that reads bf16. */
const PANEL_FILLERS = {
  copy: ["copyPanel", "copyPanelOfBf16"],
  transpose: ["transposePanel", "transposePanelOfBf16"],
  gather: ["gatherPanel", "gatherPanelOfBf16"],
} as const;

/** A block of one of a batch's matmuls, and the address of its sums, whose rows are `stride` bytes apart. */
interface Tile extends Block {
  readonly member: number;
  readonly top: number;
  readonly left: number;
  readonly sums: number;
  readonly stride: number;
}

/** One thread's matmuls. `scratch` is the address of its SCRATCH_BYTES. */
export class BlockMultiplier {
  /** The address of this thread's block of sums. */
  readonly sums: number;
  readonly #panels: number;

  constructor(
    private readonly micro: Microkernels,
    private readonly scratch: number,
  ) {
    this.#panels = scratch + STRIP_BYTES;
    this.sums = this.#panels + PANELS_BYTES;
  }

  run(matmul: MatmulJob, time: number, task: number, epilogue: Spans): void {
    const { batch, m, n, k, chunk, block, a, b } = matmul;
    const down = ceilDiv(m, block.rows);
    const across = ceilDiv(n, block.columns);
    const plane = Math.floor(task / (down * across));
    const part = Math.floor(plane / batch);
    const top = (Math.floor(task / across) % down) * block.rows;
    const left = (task % across) * block.columns;
    const rows = Math.min(block.rows, m - top);
    const columns = Math.min(block.columns, n - left);
    const stride = block.columns * 4 + 16;
    const tile = { member: plane % batch, top, rows, left, columns, sums: this.sums, stride };
    this.multiply(a, b, tile, part * chunk, Math.min(k, (part + 1) * chunk));
    epilogue(time, (plane * m + top) * n + left, columns, rows, n, this.sums, stride);
  }

  /** Sets the tile's sums to those of a·bᵀ over the depths from `start` up to `end`. */
  multiply(a: Operand, b: Operand, tile: Tile, start: number, end: number): void {
    const { micro, scratch } = this;
    const { member, top, rows, sums, stride } = tile;
    const multiply = linesAreRows(a) ? micro.multiplyRows : micro.multiplyDepths;
    for (let first = start; first < end; first += BLOCK_DEPTH) {
      const depth = Math.min(BLOCK_DEPTH, end - first);
      const panelCount = this.#fillPanels(b, tile, first, depth);
      for (let row = 0; row < rows; row += STRIP_ROWS) {
        const count = Math.min(STRIP_ROWS, rows - row);
        this.#fillStrip(a, a.addresses[member], top + row, count, first, depth);
        multiply(sums + row * stride, stride, scratch, count, this.#panels, panelCount, depth, Number(first > start));
      }
    }
  }

  /** The same for one block of depths, whose rows of A lie at `strip` already, ROW_LINE_BYTES apart. */
  multiplyStrip(strip: number, b: Operand, tile: Tile, first: number, depth: number, resumes: boolean): void {
    const panelCount = this.#fillPanels(b, tile, first, depth);
    this.micro.multiplyRows(tile.sums, tile.stride, strip, tile.rows, this.#panels, panelCount, depth, Number(resumes));
  }

  /** Returns the number of panels. */
  #fillPanels(b: Operand, { member, left, columns }: Tile, first: number, depth: number): number {
    const { micro } = this;
    const count = ceilDiv(columns, MICRO_COLUMNS);
    for (let i = 0; i < count; i++) {
      const column = left + i * MICRO_COLUMNS;
      const isAdjacent = (column % b.rowRun) + Math.min(MICRO_COLUMNS, left + columns - column) <= b.rowRun;
      const way = isAdjacent ? "copy" : b.depthRun % 4 === 0 ? "transpose" : "gather";
      micro[PANEL_FILLERS[way][Number(b.isBf16)]](
        this.#panels + i * PANEL_BYTES,
        b.addresses[member],
        b.depthTable + 4 * first,
        depth,
        b.rowTable + 4 * column,
      );
    }
    return count;
  }

  #fillStrip(a: Operand, from: number, row: number, rows: number, first: number, depth: number): void {
    const { micro, scratch } = this;
    const rowTable = a.rowTable + 4 * row;
    const depthTable = a.depthTable + 4 * first;
    if (!linesAreRows(a)) {
      const head = a.rowRun - (row % a.rowRun);
      micro.copyLines(scratch, DEPTH_LINE_BYTES, from, depthTable, depth, rowTable, rows, head, a.rowRun);
    } else if (a.depthRun > 1) {
      const head = a.depthRun - (first % a.depthRun);
      micro.copyLines(scratch, ROW_LINE_BYTES, from, rowTable, rows, depthTable, depth, head, a.depthRun);
    } else micro.gatherLines(scratch, ROW_LINE_BYTES, from, rowTable, rows, depthTable, depth);
  }
}

const linesAreRows = (a: Operand): boolean => a.depthRun >= a.rowRun || a.depthRun >= STRIP_ROWS;
