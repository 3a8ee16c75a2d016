// The tiles that a matmul may be cut into, and a model of how long each takes.

import { ceilDiv } from "../arithmetic.js";
import type { MatmulShape } from "../lowering/kernel.js";
import type { RegisterTile } from "./matmul.js";
import type { Tile } from "./tiled-matmul.js";
import type { SubgroupTile } from "./subgroup-matmul.js";

export interface Speed {
  /**
   * Microseconds on one multiprocessor: for an operand tile of its first workgroup, for one of each other that runs
   * beside it and hides some of its waiting, and for a workgroup's epilogue.
   */
  readonly times: readonly [first: number, other: number, epilogue: number];
  /** The workgroups that a multiprocessor holds at once, where they are so few that it shows. */
  readonly resident?: number;
}

// Each tile is the fastest for some shape on an H200, and its times are fitted to matmuls of 27 shapes there.
// The second and the fourth fit WebGPU's default limits.
export const REGISTER_TILES: readonly (RegisterTile & Speed)[] = [
  { rows: 128, columns: 256, depth: 16, blocks: [2, 4], splits: 1, times: [3.2, 3, 8] },
  { rows: 128, columns: 64, depth: 16, blocks: [2, 2], splits: 1, times: [1.19, 0.76, 0.9] },
  { rows: 128, columns: 128, depth: 32, blocks: [2, 2], splits: 1, times: [3.37, 3.15, 3.8] },
  { rows: 128, columns: 32, depth: 16, blocks: [2, 1], splits: 1, times: [0.69, 0.42, 0.9] },
  { rows: 64, columns: 32, depth: 64, blocks: [2, 1], splits: 4, times: [1.14, 1.01, 1.5] },
  { rows: 32, columns: 32, depth: 64, blocks: [1, 1], splits: 4, times: [0.74, 0.54, 0.8] },
  { rows: 16, columns: 16, depth: 128, blocks: [1, 1], splits: 16, times: [0.74, 0.43, 0.6] },
];

/** A software driver compiles this tile in half the time of any of the others. */
export const SOFTWARE_TILE: RegisterTile & Speed = {
  rows: 32,
  columns: 32,
  depth: 8,
  blocks: [1, 1],
  splits: 1,
  times: [0.1, 0.1, 0.1],
};

// NVIDIA's Vulkan driver gives a multiprocessor about 64 KB of workgroup memory. The first five tiles take under a third
// of that, so one workgroup multiplies while another stages or stores. Their times are fitted to 74 matmuls on an H100.
export const SUBGROUP_TILES: readonly (SubgroupTile & Speed)[] = [
  { rows: 128, columns: 128, depth: 32, subgroups: [2, 2], splits: 1, times: [0.78, 0.07, 4], resident: 2 },
  { rows: 128, columns: 96, depth: 32, subgroups: [2, 2], splits: 1, times: [0.57, 0.19, 2.3], resident: 2 },
  { rows: 96, columns: 128, depth: 32, subgroups: [2, 2], splits: 1, times: [0.48, 0.29, 2.8], resident: 2 },
  { rows: 128, columns: 64, depth: 32, subgroups: [2, 2], splits: 1, times: [0.45, 0.21, 1.5], resident: 3 },
  { rows: 64, columns: 64, depth: 64, subgroups: [2, 2], splits: 1, times: [0.6, 0.08, 1.2], resident: 2 },
  { rows: 128, columns: 32, depth: 64, subgroups: [8, 1], splits: 1, times: [0.62, 0.45, 1.3] },
  { rows: 64, columns: 64, depth: 128, subgroups: [2, 2], splits: 2, times: [0.92, 0.85, 1.7] },
  { rows: 64, columns: 32, depth: 128, subgroups: [2, 2], splits: 2, times: [0.7, 0.64, 1.4] },
  { rows: 32, columns: 32, depth: 128, subgroups: [2, 2], splits: 2, times: [0.55, 0.35, 0.7] },
  { rows: 16, columns: 16, depth: 256, subgroups: [1, 1], splits: 8, times: [0.65, 0.31, 0.5] },
];

// Two sums for each result leave a subgroup half of the results that it has in mixed precision. Fitted to 28 matmuls on an H100.
const emulated = { splits: 1, isEmulated: true };
export const EMULATED_TILES: readonly (SubgroupTile & Speed)[] = [
  { rows: 128, columns: 128, depth: 32, subgroups: [2, 4], ...emulated, times: [1.4, 1.4, 7] },
  { rows: 128, columns: 64, depth: 16, subgroups: [2, 2], ...emulated, times: [0.6, 0.28, 2.2], resident: 2 },
];

// Attention takes the first of these that fits.
const square = (side: number): Tile => ({ rows: side, columns: side, depth: side, splits: 1 });
export const ATTENTION_REGISTER_TILES: readonly RegisterTile[] = [64, 32].map((side) => ({
  ...square(side),
  blocks: [1, 1],
}));
export const ATTENTION_SUBGROUP_TILES: readonly SubgroupTile[] = [
  { ...square(64), subgroups: [2, 2] },
  { ...square(32), subgroups: [2, 1] },
];

const MULTIPROCESSORS = 132;
/** What adding up parts costs: a dispatch, and each partial sum's trip to memory and back. */
const SPLIT_MICROSECONDS = 6;
const MICROSECONDS_PER_PARTIAL = 4e-6;

export function microseconds({ batch, m, n, k }: MatmulShape, tile: Tile & Speed, chunk: number): number {
  const parts = ceilDiv(k, chunk);
  const waves = ceilDiv(parts * batch * ceilDiv(m, tile.rows) * ceilDiv(n, tile.columns), MULTIPROCESSORS);
  const firsts = ceilDiv(waves, tile.resident ?? waves);
  const [first, other, epilogue] = tile.times;
  const split = parts > 1 ? SPLIT_MICROSECONDS + parts * batch * m * n * MICROSECONDS_PER_PARTIAL : 0;
  return ceilDiv(chunk, tile.depth) * (firsts * first + (waves - firsts) * other) + waves * epilogue + split;
}

/** Finding an emulated matmul's scales: four dispatches, which read each value once or twice. */
export const microsecondsToScale = (values: number): number => 4 * SPLIT_MICROSECONDS + 2.2e-6 * values;

/** A persistent loop's kernel waits for memory and at a barrier, and a multiprocessor reads 64 GB/s from the cache. Neither has been timed. */
const KERNEL_MICROSECONDS = 1.5;
const MICROSECONDS_PER_VALUE = 6e-5;
/** The time of a small matmul or reduction that is a dispatch of its own. */
export const DISPATCH_MICROSECONDS = 8;

/** The time of one step of a persistent loop, whose `kernels` compute or sum `values` between them. */
export const microsecondsToPersist = (groups: number, kernels: number, values: number): number =>
  ceilDiv(groups, MULTIPROCESSORS) * (kernels * KERNEL_MICROSECONDS + (values / groups) * MICROSECONDS_PER_VALUE);
