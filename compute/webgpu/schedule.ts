// Chooses a routine for each kernel, and which kernels share a launch. A product's tile and its split along the depth
// come from its shape alone, by a cost model, so that the order of its sums never varies from run to run.

import { ceilDiv, roundUp } from "../arithmetic.js";
import { bindingsOf } from "../lowering/kernel.js";
import type { Kernel, MatmulKernel, Precision, ProductShape, Target } from "../lowering/kernel.js";
import type { Launch } from "../lowering/launches.js";
import { summarize } from "../lowering/summary.js";
import type { FoundAdapter } from "./adapter.js";
import { mapRoutine, reduceRoutine, reductionChunk, THREADS } from "./elementwise.js";
import { registerNeeds, registerRoutine } from "./matmul.js";
import { type Routine, type Shader, ShaderBuilder } from "./shader.js";
import type { Tile } from "./staging.js";
import { subgroupNeeds, subgroupRoutine } from "./subgroup-matmul.js";
import { microseconds, REGISTER_TILES, SOFTWARE_TILE, type Speed, SUBGROUP_TILES } from "./tiles.js";

/** A tile as this adapter runs it. */
interface Candidate extends Tile, Speed, Pick<Routine, "threads" | "scratch"> {
  routine(shader: ShaderBuilder, kernel: MatmulKernel): Routine;
}

function cheapest<T>(options: readonly T[], cost: (option: T) => number): T {
  return options.reduce((best, option) => (cost(option) < cost(best) ? option : best));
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
  readonly operationsPerTrip = 48;
  readonly leastRecomputedBytes = 1 << 23;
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
      return { ...tile, ...registerNeeds(tile), routine: (shader, kernel) => registerRoutine(shader, kernel, tile) };
    });
    const mixed = SUBGROUP_TILES.flatMap((known): Candidate[] => {
      if (!matrices) return [];
      const [rows, columns, depth] = [known.rows, known.columns, known.depth].map(
        (size) => (size * matrices.side) / 16,
      );
      const tile = { ...known, rows, columns, depth, rolled };
      return [
        {
          ...tile,
          ...subgroupNeeds(tile, matrices),
          routine: (shader, kernel) => subgroupRoutine(shader, kernel, tile, matrices),
        },
      ];
    });
    const fits = ({ threads, scratch }: Candidate): boolean =>
      16 * scratch <= limits.maxComputeWorkgroupStorageSize &&
      threads <= Math.min(limits.maxComputeWorkgroupSizeX, limits.maxComputeInvocationsPerWorkgroup);
    this.tiles = { f32: f32.filter(fits), mixed: mixed.filter(fits) };
  }

  productChunk(shape: ProductShape, precision: Precision): number {
    const plans = this.tiles[precision].flatMap((tile) =>
      PART_COUNTS.map((parts) => {
        const chunk = Math.min(shape.k, roundUp(ceilDiv(shape.k, parts), tile.depth));
        return { chunk, cost: microseconds(shape, tile, chunk) };
      }),
    );
    return cheapest(plans, ({ cost }) => cost).chunk;
  }

  canShare(kernels: readonly Kernel[]): boolean {
    const threads = kernels.map((kernel) => (kernel.kind === "matmul" ? this.#tileOf(kernel).threads : THREADS));
    const [large, ...others] = kernels.filter(isLarge);
    return (
      new Set(threads).size === 1 &&
      kernels.reduce((count, kernel) => count + bindingsOf(kernel), 0) <= this.maxBuffersPerKernel &&
      others.length === 0 &&
      (!large || kernels.every((kernel) => kernel === large || kernel.kind !== "matmul"))
    );
  }

  /** Products come first, since their workgroups run longest. */
  shader(launch: Launch): Shader {
    const shader = new ShaderBuilder();
    const kernels = launch.toSorted((a, b) => Number(b.kind === "matmul") - Number(a.kind === "matmul"));
    return shader.build(kernels.map((kernel) => this.#routine(shader, kernel)));
  }

  #routine(shader: ShaderBuilder, kernel: Kernel): Routine {
    if (kernel.kind === "map") return mapRoutine(shader, kernel);
    return kernel.kind === "reduce" ? reduceRoutine(shader, kernel) : this.#tileOf(kernel).routine(shader, kernel);
  }

  #tileOf(kernel: MatmulKernel): Candidate {
    return cheapest(this.tiles[kernel.precision], (tile) => microseconds(kernel, tile, kernel.chunk));
  }
}
