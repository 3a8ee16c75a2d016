// Chooses the schedule of each kernel, and which kernels share a launch. A matmul's tile and its split along the depth
// come from its shape alone, by a cost model, so that the order of its sums never varies from run to run.

import { ceilDiv, divisorsOf, gcd, minBy, roundUp, sumOf } from "../arithmetic.js";
import { bindingsOf, followsMatmul, MAX_TOTALS } from "../lowering/kernel.js";
import type {
  AttentionKernel,
  Kernel,
  MatmulKernel,
  MatmulShape,
  Precision,
  ReduceKernel,
  Target,
} from "../lowering/kernel.js";
import type { Launch } from "../lowering/launches.js";
import { summarize } from "../lowering/summary.js";
import type { FoundAdapter, SubgroupMatrices } from "./adapter.js";
import { attentionCode, scoresScratch } from "./attention.js";
import { layoutOf, mapCode, reduceCode, reductionChunk, THREADS, type Workgroup } from "./elementwise.js";
import { multiplyInRegisters, registerNeeds, type RegisterTile } from "./matmul.js";
import { bindingsOfLoop, persistentLoopCode, valuesInStep } from "./persistent-loop.js";
import type { Rounding } from "./rounding.js";
import { type KernelCode, type Shader, ShaderBuilder } from "./shader.js";
import { type Multiplier, type Tile, tiledMatmulCode } from "./tiled-matmul.js";
import { multiplyOnSubgroups, subgroupNeeds, type SubgroupTile } from "./subgroup-matmul.js";
import {
  ATTENTION_REGISTER_TILES,
  ATTENTION_SUBGROUP_TILES,
  DISPATCH_MICROSECONDS,
  EMULATED_TILES,
  microseconds,
  microsecondsToPersist,
  microsecondsToScale,
  REGISTER_TILES,
  SOFTWARE_TILE,
  type Speed,
  SUBGROUP_TILES,
} from "./tiles.js";

/** A tile as this adapter runs it. */
type Candidate<Known = object> = Known &
  Tile &
  Pick<KernelCode, "threads" | "scratch"> & { readonly multiplier: Multiplier };

function registerCandidate<Known extends RegisterTile>(tile: Known): Candidate<Known> {
  return { ...tile, ...registerNeeds(tile), multiplier: (_, kernel, sums) => multiplyInRegisters(kernel, tile, sums) };
}

/** Subgroup tiles are given for matrices of 16 × 16. With smaller ones, a tile shrinks to keep as many of them. */
function subgroupCandidate<Known extends SubgroupTile>(full: Known, matrices: SubgroupMatrices): Candidate<Known> {
  const scale = matrices.side / 16;
  const tile = { ...full, rows: full.rows * scale, columns: full.columns * scale, depth: full.depth * scale };
  const multiplier: Multiplier = (shader, kernel, sums) => multiplyOnSubgroups(shader, kernel, tile, matrices, sums);
  return { ...tile, ...subgroupNeeds(tile, matrices), multiplier };
}

const PART_COUNTS = [
  1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 64, 80, 96, 128, 192, 256, 384, 512,
];

/** The depth of a part, of at most `maxChunk`, with which one of the tiles is fastest. */
function fastestPlan(
  shape: MatmulShape,
  tiles: readonly (Tile & Speed)[],
  maxChunk = Infinity,
): { tile: Tile; chunk: number; cost: number } {
  const plans = tiles.flatMap((tile) =>
    PART_COUNTS.map((parts) => {
      const longest = Math.max(1, Math.floor(maxChunk / tile.depth)) * tile.depth;
      const chunk = Math.min(shape.k, roundUp(ceilDiv(shape.k, parts), tile.depth), longest);
      return { tile, chunk, cost: microseconds(shape, tile, chunk) };
    }),
  );
  return minBy(plans, ({ cost }) => cost);
}

const isTiled = (kernel: Kernel): kernel is MatmulKernel | AttentionKernel =>
  kernel.kind === "matmul" || kernel.kind === "attention";

/** A large kernel shares its launch only with small maps and reductions, which take no registers from its threads. */
function isLarge(kernel: Kernel): boolean {
  const { flops, bytes } = summarize([kernel]);
  return kernel.kind === "attention" || flops > 4e9 || bytes > 1 << 25;
}

/**
 * The deepest sum on the matrix units whose error is about twice that of an f32 sum of `plainDepth`. Theirs round towards
 * zero, so the error grows by 1.2e-9 with each step on an H200, where f32's grows as 1.9e-8 times the root of the depth.
 */
export const exactDepth = (plainDepth: number): number => 32 * Math.sqrt(plainDepth);

/** A matmul is emulated only if that should take less than this share of its time, since the model is not exact. */
const EMULATED_SHARE = 0.85;

/**
 * The most values in a persistent loop. A step is limited because each row reads the weights for itself, which is slow
 * on a GPU with few multiprocessors. The whole loop is, because drivers reset a GPU whose dispatch takes seconds.
 */
const MAX_PERSISTENT_VALUES = { step: 2 ** 22, loop: 2 ** 32 };

type Limits = Pick<
  GPUSupportedLimits,
  | "maxStorageBuffersPerShaderStage"
  | "maxComputeWorkgroupStorageSize"
  | "maxComputeWorkgroupSizeX"
  | "maxComputeInvocationsPerWorkgroup"
>;

export class Schedule implements Target {
  readonly isLaunchBound = true;
  readonly opsPerStore = 80;
  readonly minRecomputedBytes = 1 << 23;
  readonly maxMatmulSize = 1 << 27;
  readonly stencilPixels = [4, 2];
  readonly reductionChunk = reductionChunk;
  readonly maxBuffersPerKernel: number;
  readonly tiles: Record<Precision | "emulated", Candidate<Speed>[]>;
  /** Whether f32 matmuls may use the matrix units. A software driver has no such hardware to gain from. */
  readonly emulates: boolean;
  /** The device sets this to `hardware` if its probe finds that the GPU rounds to even. */
  rounding: Rounding = "bits";
  readonly #attentionTiles: Record<Precision, Candidate | undefined>;
  readonly #maxLoopThreads: number;

  constructor(
    limits: Limits,
    { matrices, isSoftware: rolled }: Pick<FoundAdapter, "matrices" | "isSoftware">,
    registerTiles = rolled ? [SOFTWARE_TILE] : REGISTER_TILES,
  ) {
    this.maxBuffersPerKernel = limits.maxStorageBuffersPerShaderStage;
    const f32 = registerTiles.map((tile) => registerCandidate({ ...tile, rolled }));
    const [mixed, emulated] = [SUBGROUP_TILES, EMULATED_TILES].map((tiles) =>
      matrices ? tiles.map((tile) => subgroupCandidate({ ...tile, rolled }, matrices)) : [],
    );
    const fits = ({ threads, scratch }: Pick<KernelCode, "threads" | "scratch">): boolean =>
      16 * scratch <= limits.maxComputeWorkgroupStorageSize &&
      threads <= Math.min(limits.maxComputeWorkgroupSizeX, limits.maxComputeInvocationsPerWorkgroup);
    this.tiles = { f32: f32.filter(fits), mixed: mixed.filter(fits), emulated: emulated.filter(fits) };
    this.emulates = !rolled && this.tiles.emulated.length > 0;
    const isWide = fits({ threads: 2 * THREADS, scratch: (2 * THREADS * MAX_TOTALS) / 4 });
    this.#maxLoopThreads = isWide ? 2 * THREADS : THREADS;
    // A software driver takes minutes to compile the largest squares.
    const inOrder = <T>(tiles: readonly T[]): readonly T[] => (rolled ? tiles.toReversed() : tiles);
    this.#attentionTiles = {
      f32: inOrder(ATTENTION_REGISTER_TILES)
        .map((tile) => registerCandidate({ ...tile, rolled }))
        .find(fits),
      mixed:
        matrices &&
        inOrder(ATTENTION_SUBGROUP_TILES)
          .map((tile) => subgroupCandidate({ ...tile, rolled }, matrices))
          .find((tile) => fits({ ...tile, scratch: Math.max(tile.scratch, scoresScratch(tile)) })),
    };
  }

  matmulChunk(shape: MatmulShape, precision: Precision): number {
    return fastestPlan(shape, this.tiles[precision]).chunk;
  }

  emulatedChunk(shape: MatmulShape, operandSize: number): number | undefined {
    if (!this.emulates) return undefined;
    const plain = fastestPlan(shape, this.tiles.f32);
    const { chunk, cost } = fastestPlan(shape, this.tiles.emulated, exactDepth(plain.chunk / plain.tile.splits));
    return cost + microsecondsToScale(operandSize) < EMULATED_SHARE * plain.cost ? chunk : undefined;
  }

  /** The reduction mostly waits for the cache, so it pays only while another workgroup multiplies. */
  tilesHoldRuns(matmul: MatmulKernel, run: number): boolean {
    const { rows, columns, resident = 1 } = this.#tileOf(matmul);
    return resident > 1 && rows % run === 0 && matmul.m % rows === 0 && matmul.n % columns === 0;
  }

  persistentGroupCounts(body: readonly Kernel[]): number[] {
    const values = sumOf(body.map(valuesInStep));
    const { step, loop } = MAX_PERSISTENT_VALUES;
    if (values > step || values * body[0].loop!.steps > loop) return [];
    if (bindingsOfLoop(body) > this.maxBuffersPerKernel) return [];
    // A map mostly ends up in another kernel's launch.
    const allowed = DISPATCH_MICROSECONDS * Math.max(1, body.filter(({ kind }) => kind !== "map").length);
    const cost = (groups: number): number => microsecondsToPersist(groups, body.length, values);
    return divisorsOf(body.map(({ size }) => size).reduce(gcd))
      .filter((groups) => cost(groups) < allowed)
      .sort((a, b) => cost(a) - cost(b));
  }

  canShare(kernels: readonly Kernel[]): boolean {
    const [large, ...others] = kernels.filter(isLarge);
    const threads = this.#threadsOf(kernels);
    const suitsThreads = (kernel: Kernel): boolean =>
      kernel.kind === "reduce"
        ? threads % layoutOf(kernel).threadsPerOutput === 0
        : !isTiled(kernel) || this.#tileOf(kernel).threads === threads;
    return (
      !kernels.some(followsMatmul) &&
      kernels.every(suitsThreads) &&
      sumOf(kernels.map(bindingsOf)) <= this.maxBuffersPerKernel &&
      others.length === 0 &&
      (!large || kernels.every((kernel) => kernel === large || !isTiled(kernel)))
    );
  }

  /** Matmuls come first, since their workgroups run longest. */
  shader(launch: Launch): Shader {
    const shader = new ShaderBuilder(this.rounding);
    if (launch[0].loop?.persistentGroups)
      return shader.build([persistentLoopCode(shader, launch, this.#maxLoopThreads)]);
    const workgroup = { threads: this.#threadsOf(launch) };
    const follower = launch.find(followsMatmul);
    const kernels = launch
      .filter((kernel) => kernel !== follower)
      .sort((a, b) => Number(isTiled(b)) - Number(isTiled(a)));
    return shader.build(kernels.map((kernel) => this.#generate(shader, kernel, workgroup, follower)));
  }

  #tileOf(kernel: MatmulKernel | AttentionKernel): Candidate<Partial<Speed>> {
    if (kernel.kind === "attention") return this.#attentionTiles[kernel.precision]!;
    return minBy(this.tiles[kernel.scales ? "emulated" : kernel.precision], (tile) =>
      microseconds(kernel, tile, kernel.chunk),
    );
  }

  /** Maps and reductions take the workgroups of a tile whose launch they share. */
  #threadsOf(kernels: readonly Kernel[]): number {
    const tiled = kernels.find(isTiled);
    return tiled ? this.#tileOf(tiled).threads : THREADS;
  }

  #generate(shader: ShaderBuilder, kernel: Kernel, workgroup: Workgroup, follower?: ReduceKernel): KernelCode {
    if (kernel.kind === "map") return mapCode(shader, kernel, workgroup);
    if (kernel.kind === "reduce") return reduceCode(shader, kernel, workgroup);
    const tile = this.#tileOf(kernel);
    return kernel.kind === "matmul"
      ? tiledMatmulCode(shader, kernel, tile, tile.multiplier(shader, kernel), follower)
      : attentionCode(shader, kernel, tile, tile.multiplier);
  }
}
