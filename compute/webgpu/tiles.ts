// The tiles that a product may be cut into, and a model of how long each takes.

import { ceilDiv } from "../arithmetic.js";
import type { ProductShape } from "../lowering/kernel.js";
import type { RegisterTile } from "./matmul.js";
import type { Tile } from "./staging.js";
import type { SubgroupTile } from "./subgroup-matmul.js";

/** Multiply-adds a microsecond on one busy multiprocessor, and microseconds for each slab on an idle one. */
export interface Speed {
  readonly rate: number;
  readonly latency: number;
}

// The fastest of each size in a sweep on an H200. Some of each kind fit WebGPU's default limits.
export const REGISTER_TILES: readonly (RegisterTile & Speed)[] = [
  { rows: 128, columns: 64, depth: 16, blocks: [2, 2], shares: 1, rate: 170e3, latency: 1.3 },
  { rows: 128, columns: 32, depth: 16, blocks: [2, 1], shares: 1, rate: 140e3, latency: 0.8 },
  { rows: 64, columns: 32, depth: 32, blocks: [1, 1], shares: 2, rate: 120e3, latency: 0.65 },
  { rows: 32, columns: 32, depth: 64, blocks: [1, 1], shares: 4, rate: 110e3, latency: 0.65 },
];

/** For matrices of 16 × 16. With smaller ones, a tile shrinks to keep as many of them. */
export const SUBGROUP_TILES: readonly (SubgroupTile & Speed)[] = [
  { rows: 256, columns: 128, depth: 32, subgroups: [4, 2], shares: 1, rate: 930e3, latency: 1.2 },
  { rows: 128, columns: 64, depth: 32, subgroups: [2, 2], shares: 1, rate: 680e3, latency: 0.8 },
  { rows: 64, columns: 64, depth: 128, subgroups: [2, 2], shares: 2, rate: 450e3, latency: 1 },
  { rows: 32, columns: 32, depth: 256, subgroups: [1, 2], shares: 4, rate: 250e3, latency: 1 },
  { rows: 16, columns: 16, depth: 256, subgroups: [1, 1], shares: 8, rate: 120e3, latency: 0.7 },
];

const MULTIPROCESSORS = 132;
/** What adding up parts costs: a dispatch, and each partial sum's trip to memory and back. */
const SPLIT_MICROSECONDS = 6;
const MICROSECONDS_PER_PARTIAL = 4e-6;

export function microseconds({ batch, m, n, k }: ProductShape, tile: Tile & Speed, chunk: number): number {
  const parts = ceilDiv(k, chunk);
  const waves = ceilDiv(parts * batch * ceilDiv(m, tile.rows) * ceilDiv(n, tile.columns), MULTIPROCESSORS);
  const slab = Math.max(tile.latency, (waves * tile.rows * tile.columns * tile.depth) / tile.rate);
  const split = parts > 1 ? SPLIT_MICROSECONDS + parts * batch * m * n * MICROSECONDS_PER_PARTIAL : 0;
  return ceilDiv(chunk, tile.depth) * slab + split;
}
