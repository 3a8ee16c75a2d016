// Chooses the schedule of each kernel, and which kernels share a launch. A matmul's tile and its split along the depth
// come from its shape alone, by a cost model, so that the order of its sums never varies from run to run.

import { ceilDiv, minBy, roundUp } from "../arithmetic.js";
import { bindingsOf } from "../lowering/kernel.js";
import type { Kernel, MatmulKernel, MatmulShape, Precision, Target } from "../lowering/kernel.js";
import type { Launch } from "../lowering/launches.js";
import { summarize } from "../lowering/summary.js";
import type { FoundAdapter, SubgroupMatrices } from "./adapter.js";
import { mapCode, reduceCode, reductionChunk, THREADS } from "./elementwise.js";
import { registerNeeds, registerCode } from "./matmul.js";
import { type KernelCode, type Shader, ShaderBuilder } from "./shader.js";
import type { Tile } from "./tiled-matmul.js";
import { subgroupNeeds, subgroupCode, type SubgroupTile } from "./subgroup-matmul.js";
import { microseconds, REGISTER_TILES, SOFTWARE_TILE, type Speed, SUBGROUP_TILES } from "./tiles.js";

/** A tile as this adapter runs it. */
interface Candidate extends Tile, Speed, Pick<KernelCode, "threads" | "scratch"> {
  generate(shader: ShaderBuilder, kernel: MatmulKernel): KernelCode;
}

/** SUBGROUP_TILES are for matrices of 16 × 16. With smaller ones, a tile shrinks to keep as many of them. */
function subgroupCandidate(full: SubgroupTile & Speed, matrices: SubgroupMatrices): Candidate {
  const scale = matrices.side / 16;
  const tile = { ...full, rows: full.rows * scale, columns: full.columns * scale, depth: full.depth * scale };
  const generate: Candidate["generate"] = (shader, kernel) => subgroupCode(shader, kernel, tile, matrices);
  return { ...tile, ...subgroupNeeds(tile, matrices), generate };
}

const PART_COUNTS = [
  1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 64, 80, 96, 128, 192, 256, 384, 512,
];

/** A large kernel shares its launch only with small maps and reductions, which take no registers from its threads. */
function isLarge(kernel: Kernel): boolean {
  const { flops, bytes } = summarize([kernel]);
  return flops > 4e9 || bytes > 1 << 25;
}

export class Schedule implements Target {
  readonly isLaunchBound = true;
  readonly opsPerStore = 48;
  readonly minRecomputedBytes = 1 << 23;
  readonly reductionChunk = reductionChunk;
  readonly maxBuffersPerKernel: number;
  readonly tiles: Record<Precision, Candidate[]>;

  constructor(
    limits: GPUSupportedLimits,
    { matrices, isSoftware: rolled }: FoundAdapter,
    registerTiles = rolled ? [SOFTWARE_TILE] : REGISTER_TILES,
  ) {
    this.maxBuffersPerKernel = limits.maxStorageBuffersPerShaderStage;
    const f32 = registerTiles.map((known): Candidate => {
      const tile = { ...known, rolled };
      return { ...tile, ...registerNeeds(tile), generate: (shader, kernel) => registerCode(shader, kernel, tile) };
    });
    const mixed = matrices ? SUBGROUP_TILES.map((tile) => subgroupCandidate({ ...tile, rolled }, matrices)) : [];
    const fits = ({ threads, scratch }: Candidate): boolean =>
      16 * scratch <= limits.maxComputeWorkgroupStorageSize &&
      threads <= Math.min(limits.maxComputeWorkgroupSizeX, limits.maxComputeInvocationsPerWorkgroup);
    this.tiles = { f32: f32.filter(fits), mixed: mixed.filter(fits) };
  }

  matmulChunk(shape: MatmulShape, precision: Precision): number {
    const plans = this.tiles[precision].flatMap((tile) =>
      PART_COUNTS.map((parts) => {
        const chunk = Math.min(shape.k, roundUp(ceilDiv(shape.k, parts), tile.depth));
        return { chunk, cost: microseconds(shape, tile, chunk) };
      }),
    );
    return minBy(plans, ({ cost }) => cost).chunk;
  }

  canShare(kernels: readonly Kernel[]): boolean {
    const [large, ...others] = kernels.filter(isLarge);
    return (
      new Set(kernels.map((kernel) => this.#choose(kernel).threads)).size === 1 &&
      kernels.reduce((count, kernel) => count + bindingsOf(kernel), 0) <= this.maxBuffersPerKernel &&
      others.length === 0 &&
      (!large || kernels.every((kernel) => kernel === large || !this.#choose(kernel).isTiled))
    );
  }

  /** Matmuls come first, since their workgroups run longest. */
  shader(launch: Launch): Shader {
    const shader = new ShaderBuilder();
    const choices = launch.map((kernel) => this.#choose(kernel)).sort((a, b) => Number(b.isTiled) - Number(a.isTiled));
    return shader.build(choices.map(({ generate }) => generate(shader)));
  }

  #choose(kernel: Kernel): { threads: number; isTiled: boolean; generate: (shader: ShaderBuilder) => KernelCode } {
    switch (kernel.kind) {
      case "map":
        return { threads: THREADS, isTiled: false, generate: (shader) => mapCode(shader, kernel) };
      case "reduce":
        return { threads: THREADS, isTiled: false, generate: (shader) => reduceCode(shader, kernel) };
      case "matmul": {
        const tile = minBy(this.tiles[kernel.precision], (one) => microseconds(kernel, one, kernel.chunk));
        return { threads: tile.threads, isTiled: true, generate: (shader) => tile.generate(shader, kernel) };
      }
    }
  }
}
