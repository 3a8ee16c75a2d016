// The four kinds of kernel: all that a back end sees of the graph, and what lowering asks of it in return.

import { Index } from "../graph/indexing.js";
import type { Timeline, Triangle } from "../graph/tensor.js";
import { loadsOf, partsOf, replaceParts, substitute } from "./expression.js";
import type { Access, Buffer, Expression, Load, Reduction } from "./expression.js";

/** The axis over a kernel's output elements. */
export const ELEMENT = "element";
/** The axis that a reduction or a matmul sums along. */
export const DEPTH = "depth";
/** The other axis of a matrix operand. */
export const ROW = "row";
/** The axis along a row of attention weights. */
export const COLUMN = "column";
/** The axis over the matmuls of a batch. */
export const BATCH = "batch";
/** The axis along a segment, whose bounds are data. */
export const SEGMENT = "segment";
/** The step of a loop, which is given to a kernel each time that it runs. */
export const TIME = "time";

export interface Store extends Access {
  readonly value: Expression;
}

export interface KernelLoop extends Timeline {
  /** Set if the loop is one launch, in which this many groups of rows take all its steps, each at its own pace. */
  readonly persistentGroups?: number;
}

/** For each of `size` elements, a kernel evaluates all its stores' values and then writes them. */
interface Elements {
  readonly label: string;
  readonly size: number;
  readonly stores: readonly Store[];
  /** Neighbouring kernels with the same loop run in turn for each of its steps. */
  readonly loop?: KernelLoop;
}

export interface MapKernel extends Elements {
  readonly kind: "map";
}

/**
 * An element is a row of `depth` steps, which the kernel may pass over several times: once for each level of its
 * reductions, and once more for the stores that span the depth. So a layer norm or a softmax is one kernel.
 */
export interface ReduceKernel extends Elements {
  readonly kind: "reduce";
  readonly depth: number;
  /** Whether it runs in the workgroups of the matmul before it, each on the tile that it has just stored. */
  readonly followsMatmul?: boolean;
}

/** Element (r, k) lies at start(time, batch) + row(r) + depth(k): true of any mix of reshapes, transposes and windows. */
export interface Matrix {
  readonly buffer: Buffer;
  readonly start: Index;
  readonly row: Index;
  readonly depth: Index;
}

export interface MatmulShape {
  readonly batch: number;
  readonly m: number;
  readonly n: number;
  readonly k: number;
}

/** a [m, k] times b [n, k] transposed. Its elements are [parts, batch, m, n], each part summing `chunk` of the depth. */
export interface MatmulKernel extends Elements, MatmulShape {
  readonly kind: "matmul";
  readonly chunk: number;
  /** In `mixed`, an operand that is kept in f32 is rounded as it is read. */
  readonly precision: Precision;
  readonly a: Matrix;
  readonly b: Matrix;
  /** Whether an element is COARSENED_COLUMNS neighbouring columns, rather than one. */
  readonly isCoarsened?: boolean;
  /** Set if it is an f32 matmul on f16 matrix units: what the values of a, b, a and b are multiplied by, in turn. */
  readonly scales?: readonly Matrix[];
}

/** The elements of a matmul's widest load. */
export const WIDEST_LOAD = 8;

export const COARSENED_COLUMNS = 4;

/**
 * Two matmuls back to back, a tile at a time. The `scores` are [batch, m, n], and each of the `weights` is a formula of
 * BATCH, ROW, COLUMN and those. The elements are each weights' matmul with its `values`, as [values, batch, m, width].
 * With no values, they are the log-sum-exp of each row of the one weights, and the width is 1.
 */
export interface AttentionKernel extends Elements, MatmulShape {
  readonly kind: "attention";
  readonly precision: Precision;
  readonly width: number;
  readonly triangle?: Triangle;
  /** The operands of the scores, [m, k] and [n, k]. */
  readonly scores: readonly { readonly a: Matrix; readonly b: Matrix }[];
  readonly weights: readonly Expression[];
  /** Each is [width, n]. */
  readonly values: readonly Matrix[];
}

export type Kernel = MapKernel | ReduceKernel | MatmulKernel | AttentionKernel;

/** `mixed` rounds the operands of matmuls to f16, and stores in f16 what the graph has rounded. Sums stay f32. */
export type Precision = "f32" | "mixed";

/** A back end's limits and preferences. They fix the order of sums, so they may depend on shapes but not on timing. */
export interface Target {
  readonly maxBuffersPerKernel: number;
  /** Whether a launch takes as long as the work of many thousands of elements, as on a GPU. */
  readonly isLaunchBound: boolean;
  /** The scalar operations that take as long as writing a value to memory and reading it again. */
  readonly opsPerStore: number;
  /** A smaller temporary is kept until its last reader, and never recomputed. */
  readonly minRecomputedBytes: number;
  /** A matmul with more elements is computed in chunks of rows, if what reads it allows that. */
  readonly maxMatmulSize: number;
  /** The numbers of neighbouring pixels that a stencil's element may take, the best first. */
  readonly stencilPixels: readonly number[];
  /** Whether independent kernels can and should share a launch. */
  canShare(kernels: readonly Kernel[]): boolean;
  /** How much of a matmul's depth one part should sum. */
  matmulChunk(shape: MatmulShape, precision: Precision): number;
  /**
   * The same, if an f32 matmul is both faster and about as exact when it is made of f16 ones. `operandSize` counts the
   * values that must first be searched for their scales.
   */
  emulatedChunk(shape: MatmulShape, operandSize: number): number | undefined;
  /** Whether a matmul's tiles are all whole, and are whole runs of this many rows, which their workgroups can reduce. */
  tilesHoldRuns(matmul: MatmulKernel, rows: number): boolean;
  /** The numbers of groups with which a loop's kernels would be faster as one launch, the fastest first. */
  persistentGroupCounts(body: readonly Kernel[]): number[];
  /** Roughly how much of a reduction's depth one part should take. */
  reductionChunk(size: number, depth: number): number;
}

export const followsMatmul = (kernel?: Kernel): kernel is ReduceKernel =>
  kernel?.kind === "reduce" && kernel.followsMatmul === true;

export const valuesOf = (stores: readonly Store[]): Expression[] => stores.map((store) => store.value);

/** The most reductions in a kernel. They all pass through the 16 KiB of workgroup memory that any adapter has. */
export const MAX_TOTALS = 16;

const reductionsIn = (values: readonly Expression[]): Reduction[] =>
  partsOf(values).filter((part) => part.kind === "reduction");

/** Each comes after those whose totals it uses. */
export const reductionsOf = (stores: readonly Store[]): Reduction[] => reductionsIn(valuesOf(stores));

/** The reductions in groups that take one pass over the depth each. */
export function passesOf(stores: readonly Store[]): Reduction[][] {
  const passes: Reduction[][] = [];
  for (const reduction of reductionsOf(stores)) {
    const used = reductionsIn([reduction.body]);
    const level = 1 + passes.findLastIndex((pass) => pass.some((earlier) => used.includes(earlier)));
    (passes[level] ??= []).push(reduction);
  }
  return passes;
}

/** Whether a store of a reduction kernel writes a value for each step of the depth, rather than one for the element. */
export const spansDepth = ({ index }: Access): boolean => index.axes.has(DEPTH);

/** The loads that a kernel makes at each step of its depth. */
export const loadsAlongDepth = (stores: readonly Store[]): Load[] =>
  loadsOf([...reductionsOf(stores), ...valuesOf(stores.filter(spansDepth))]);

/** The values at `position` along an axis. A total is the same at every step of the depth. */
export const valuesAt = (values: readonly Expression[], position: Index, axis: string): Expression[] =>
  substitute(values, { [axis]: position }, axis === DEPTH ? reductionsIn(values) : []);

export const weightsOf = (kernel: Kernel): readonly Expression[] => (kernel.kind === "attention" ? kernel.weights : []);

export function readsOf(kernel: Kernel): Set<Buffer> {
  return new Set(
    [...matricesIn(kernel), ...loadsOf([...valuesOf(kernel.stores), ...weightsOf(kernel)])].map(
      (access) => access.buffer,
    ),
  );
}

export const storesTo = (buffer: Buffer, { stores }: Kernel): Store[] =>
  stores.filter((store) => store.buffer === buffer);

export const isWrittenBy = (buffer: Buffer, kernel: Kernel): boolean => storesTo(buffer, kernel).length > 0;

export function buffersOf(kernel: Kernel): Set<Buffer> {
  return new Set([...readsOf(kernel), ...kernel.stores.map((store) => store.buffer)]);
}

/** An access to all of a matrix's elements. */
export const accessTo = ({ buffer, start, row, depth }: Matrix): Access => ({
  buffer,
  index: start.plus(row).plus(depth),
});

export function matricesIn(kernel: Kernel): Matrix[] {
  switch (kernel.kind) {
    case "map":
    case "reduce":
      return [];
    case "matmul":
      return [kernel.a, kernel.b, ...(kernel.scales ?? [])];
    case "attention":
      return [...kernel.scores.flatMap(({ a, b }) => [a, b]), ...kernel.values];
  }
}

export function mapOperands(kernel: Kernel, change: (matrix: Matrix) => Matrix): Kernel {
  if (kernel.kind === "matmul")
    return { ...kernel, a: change(kernel.a), b: change(kernel.b), scales: kernel.scales?.map(change) };
  if (kernel.kind !== "attention") return kernel;
  return {
    ...kernel,
    scores: kernel.scores.map(({ a, b }) => ({ a: change(a), b: change(b) })),
    values: kernel.values.map(change),
  };
}

/** The most that a kernel binds: each operand counts apart, even where it is the same memory as another buffer. */
export const bindingsOf = (kernel: Kernel): number =>
  buffersOf({ ...kernel, kind: "map" }).size +
  matricesIn(kernel).length +
  new Set(loadsOf(weightsOf(kernel)).map(({ buffer }) => buffer)).size;

/** The same stores, with their values rebuilt by `replaceParts`. */
export function mapStores(stores: readonly Store[], replace: (part: Expression) => Expression): Store[] {
  const values = replaceParts(valuesOf(stores), replace);
  return stores.map((store, i) => ({ ...store, value: values[i] }));
}

/** The stores at `position` along an axis, which by default is that of the elements. */
export function storesAt(stores: readonly Store[], position: Index, axis = ELEMENT): Store[] {
  const axes = { [axis]: position };
  const values = valuesAt(valuesOf(stores), position, axis);
  return stores.map(({ buffer, index }, i) => ({ buffer, index: index.substitute(axes), value: values[i] }));
}

/** The length of the aligned runs of elements within which the kernel's indices advance evenly. */
export function elementRun({ size, stores }: Kernel): number {
  return [...stores, ...partsOf(valuesOf(stores))].reduce(
    (run, part) => ("index" in part ? part.index.runAlong(ELEMENT, run) : run),
    size,
  );
}

/** The length of the aligned runs along `axis` that `index` keeps next to each other in memory. */
export function contiguousRun(index: Index, axis: string, size: number): number {
  const run = index.runAlong(axis, size);
  const position = Index.axis("run", size / run)
    .times(run)
    .plus(Index.axis("step", run));
  return index.substitute({ [axis]: position }).strideAlong("step") === 1 ? run : 1;
}

/**
 * Whether a reduction's largest input is contiguous along the depth, rather than from one element to the next.
 * An input that all elements share does not count, since it stays in a cache.
 */
export function reducesAlongMemory(kernel: ReduceKernel): boolean {
  if (kernel.stores.some(spansDepth)) return true;
  const sizeOf = ({ buffer, index, lookup }: Load): number => (lookup || index.axes.has(ELEMENT) ? buffer.size : 0);
  const loads = loadsOf(reductionsOf(kernel.stores)).toSorted((a, b) => sizeOf(b) - sizeOf(a));
  return kernel.size === 1 || (loads.length > 0 && contiguousRun(loads[0].index, DEPTH, kernel.depth) > 1);
}
