// Chooses a shader for each kernel. A product's tile and its split along the depth come from its shape alone, by a
// cost model, so that the order of its sums never varies from run to run.

import { ceilDiv, roundUp } from "../arithmetic.js";
import type { Kernel, Precision, ProductShape, Target } from "../lowering/kernel.js";
import type { FoundAdapter, SubgroupMatrices } from "./adapter.js";
import { mapShader, reduceShader, reductionChunk } from "./elementwise.js";
import { matmulShader, type RegisterTile } from "./matmul.js";
import type { Tile } from "./staging.js";
import { fitsLimits, subgroupMatmulShader, type SubgroupTile } from "./subgroup-matmul.js";
import type { Shader } from "./wgsl.js";

/** Multiply-adds a microsecond on one busy multiprocessor, and microseconds for each slab on an idle one. */
interface Speed {
  readonly rate: number;
  readonly latency: number;
}

// The fastest of each size in a sweep on an H200. All fit WebGPU's default limits.
const REGISTER_TILES: readonly (RegisterTile & Speed)[] = [
  { rows: 128, columns: 64, depth: 16, blocks: [2, 2], rate: 170e3, latency: 1.3 },
  { rows: 64, columns: 64, depth: 16, blocks: [2, 2], rate: 155e3, latency: 1.2 },
  { rows: 128, columns: 32, depth: 16, blocks: [2, 1], rate: 140e3, latency: 0.8 },
  { rows: 32, columns: 32, depth: 32, blocks: [1, 1], rate: 110e3, latency: 0.65 },
];

/** For matrices of 16 × 16. With smaller ones, a tile shrinks to keep as many of them. */
const SUBGROUP_TILES: readonly (SubgroupTile & Speed)[] = [
  { rows: 256, columns: 128, depth: 32, subgroups: [4, 2], rate: 930e3, latency: 1.2 },
  { rows: 128, columns: 64, depth: 32, subgroups: [2, 2], rate: 680e3, latency: 0.8 },
  { rows: 64, columns: 32, depth: 32, subgroups: [4, 1], rate: 270e3, latency: 0.55 },
];

const MULTIPROCESSORS = 132;
/** What adding up parts costs: a dispatch, and each partial sum's trip to memory and back. */
const SPLIT_MICROSECONDS = 4;
const MICROSECONDS_PER_PARTIAL = 4e-6;

function microseconds({ batch, m, n, k }: ProductShape, tile: Tile & Speed, chunk: number): number {
  const parts = ceilDiv(k, chunk);
  const waves = ceilDiv(parts * batch * ceilDiv(m, tile.rows) * ceilDiv(n, tile.columns), MULTIPROCESSORS);
  const slab = Math.max(tile.latency, (waves * tile.rows * tile.columns * tile.depth) / tile.rate);
  const split = parts > 1 ? SPLIT_MICROSECONDS + parts * batch * m * n * MICROSECONDS_PER_PARTIAL : 0;
  return ceilDiv(chunk, tile.depth) * slab + split;
}

function cheapest<T>(options: readonly T[], cost: (option: T) => number): T {
  return options.reduce((best, option) => (cost(option) < cost(best) ? option : best));
}

/** Every tile's depth divides this, so no slab straddles two parts. */
const CHUNK_UNIT = 32;
const PART_COUNTS = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512];

function subgroupTilesFor(matrices: SubgroupMatrices, limits: GPUSupportedLimits): (SubgroupTile & Speed)[] {
  const shrink = 16 / matrices.side;
  return SUBGROUP_TILES.map((tile) => {
    return { ...tile, rows: tile.rows / shrink, columns: tile.columns / shrink, depth: tile.depth / shrink };
  }).filter((tile) => fitsLimits(tile, matrices, limits));
}

export class Schedule implements Target {
  readonly reductionChunk = reductionChunk;
  readonly maxBuffersPerKernel: number;
  readonly #matrices?: SubgroupMatrices;
  readonly tiles: { f32: (RegisterTile & Speed)[]; mixed: (SubgroupTile & Speed)[] };

  constructor(limits: GPUSupportedLimits, { matrices, isSoftware: rolled }: FoundAdapter) {
    this.maxBuffersPerKernel = limits.maxStorageBuffersPerShaderStage;
    this.#matrices = matrices;
    this.tiles = {
      f32: REGISTER_TILES.map((tile) => ({ ...tile, rolled })),
      mixed: (matrices ? subgroupTilesFor(matrices, limits) : []).map((tile) => ({ ...tile, rolled })),
    };
  }

  productChunk(shape: ProductShape, precision: Precision): number {
    const tiles = this.tiles[precision];
    const chunks = PART_COUNTS.map((parts) => roundUp(ceilDiv(shape.k, parts), CHUNK_UNIT));
    return cheapest(chunks, (chunk) => Math.min(...tiles.map((tile) => microseconds(shape, tile, chunk))));
  }

  shader(kernel: Kernel): Shader {
    if (kernel.kind === "map") return mapShader(kernel);
    if (kernel.kind === "reduce") return reduceShader(kernel);
    const cost = (tile: Tile & Speed): number => microseconds(kernel, tile, kernel.chunk);
    return kernel.a.buffer.storage === "f16"
      ? subgroupMatmulShader(kernel, cheapest(this.tiles.mixed, cost), this.#matrices!)
      : matmulShader(kernel, cheapest(this.tiles.f32, cost));
  }
}
