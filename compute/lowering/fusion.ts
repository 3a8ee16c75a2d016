// Merges kernels that visit the same elements. A consumer becomes its producer's epilogue, siblings that read the same
// memory share one pass over it, and a temporary that no other kernel reads is never written. What uses a row's totals
// at each of its steps, as a normalization does, becomes another pass of the kernel that reduces that row.

import { Index } from "../graph/indexing.js";
import { Variable } from "../graph/tensor.js";
import { type Access, type Buffer, loadsOf, nestingOf } from "./expression.js";
import { coarsenTo } from "./coarsening.js";
import {
  accessTo,
  bindingsOf,
  DEPTH,
  ELEMENT,
  loadsAlongDepth,
  mapStores,
  matricesIn,
  MAX_TOTALS,
  readsOf,
  reducesAlongMemory,
  reductionsOf,
  spansDepth,
  storesAt,
  storesTo,
  valuesOf,
} from "./kernel.js";
import type { Kernel, Matrix, Store, Target } from "./kernel.js";
import { NESTING_LIMIT } from "./placement.js";
import { slotOf } from "./region.js";

interface KernelReads {
  readonly kernel: Kernel;
  readonly reads: Set<Buffer>;
}

/** `kernels` must be in dependency order, with those that write variables last. */
export function fuse(kernels: readonly Kernel[], target: Target): Kernel[] {
  const readers = new Map<Buffer, number>();
  for (const buffer of kernels.flatMap((kernel) => [...readsOf(kernel)]))
    readers.set(buffer, (readers.get(buffer) ?? 0) + 1);

  const fused: KernelReads[] = [];
  for (const next of kernels) {
    const reads = readsOf(next);
    const feeds = ({ stores }: Kernel): Buffer[] =>
      stores.map(({ buffer }) => buffer).filter((buffer) => reads.has(buffer));
    // A kernel may run no earlier than its producers, nor than the last reader of a variable that it overwrites.
    const earliest = fused.findLastIndex(
      (earlier) => feeds(earlier.kernel).length > 0 || next.stores.some((store) => earlier.reads.has(store.buffer)),
    );
    const joined = fused.slice(Math.max(earliest, 0)).some((earlier) => {
      const fed = new Set(feeds(earlier.kernel));
      if (fed.size === 0 && !areSiblings({ kernel: next, reads }, earlier)) return false;
      const isDead = (buffer: Buffer): boolean => fed.has(buffer) && readers.get(buffer) === 1 && !buffer.isCarried;
      const kernel = join(earlier.kernel, next, target, isDead);
      if (!kernel) return false;
      for (const buffer of fed) readers.set(buffer, readers.get(buffer)! - 1);
      Object.assign(earlier, { kernel, reads: readsOf(kernel) });
      return true;
    });
    if (!joined) fused.push({ kernel: next, reads });
  }
  return withoutDeadKernels(fused.map(({ kernel }) => kernel));
}

/** Fuses `first` and then `second` into one kernel, if it can. Stores to dead buffers are dropped. */
export function join(
  first: Kernel,
  second: Kernel,
  target: Target,
  isDead: (buffer: Buffer) => boolean = () => false,
): Kernel | undefined {
  if (first.loop !== second.loop || matricesIn(second).length > 0) return undefined;
  if (first.kind === "attention" && second.stores.some(({ buffer }) => readsOf(first).has(buffer))) return undefined;
  const reads = readsOf(second);
  for (const anchor of coarsenTo(second, first, target)) {
    const followers = [...coarsenTo(first, second, target), ...inRowsOf(first, second)];
    for (const follower of followers.filter((candidate) => fits(candidate, anchor))) {
      const fed = anchor.stores.filter((store) => reads.has(store.buffer));
      if (!isElementwise(follower, fed, "writes") || !isElementwise(anchor, follower.stores, "kernel")) continue;
      const kept = anchor.stores.filter(({ buffer }) => !isDead(buffer));
      const kernel = { ...anchor, stores: [...kept, ...inline(follower.stores, fed)] };
      const isSmallEnough =
        bindingsOf(kernel) <= target.maxBuffersPerKernel &&
        reductionsOf(kernel.stores).length <= MAX_TOTALS &&
        nestingOf(valuesOf(kernel.stores)) <= 2 * NESTING_LIMIT;
      if (isSmallEnough && preservesOperands(kernel)) return kernel;
    }
  }
  return undefined;
}

/** An epilogue may write to an operand's buffer only in another step's slot, which is bound apart. */
export const preservesOperands = (kernel: Kernel): boolean =>
  matricesIn(kernel).every((matrix) => isPreserved(matrix, kernel));

function isPreserved(matrix: Matrix, kernel: Kernel): boolean {
  const { buffer } = matrix;
  const writes = storesTo(buffer, kernel);
  if (writes.length === 0) return true;
  const read = slotOf([accessTo(matrix)]);
  const written = slotOf(writes);
  const isApart = read && written && read.size === written.size && read.start.key !== written.start.key;
  const others = [...loadsOf(valuesOf(kernel.stores)), ...matricesIn(kernel).filter((other) => other !== matrix)];
  return isApart === true && others.every((other) => other.buffer !== buffer);
}

/** `map` with the elements and the depth of `reduction`, if it has a value for each step of rows that lie along memory. */
function inRowsOf(reduction: Kernel, map: Kernel): Kernel[] {
  if (reduction.kind !== "reduce" || map.kind !== "map" || !reducesAlongMemory(reduction)) return [];
  const { size, depth } = reduction;
  if (map.size !== size * depth || loadsOf(valuesOf(map.stores)).some(({ lookup }) => lookup)) return [];
  const stores = storesAt(map.stores, Index.axis(ELEMENT, size).times(depth).plus(Index.axis(DEPTH, depth)));
  return stores.every(({ index }) => index.strideAlong(DEPTH) === 1) ? [{ ...reduction, stores }] : [];
}

function fits(follower: Kernel, anchor: Kernel): boolean {
  if (follower.size !== anchor.size) return false;
  if (follower.kind !== "reduce" || anchor.kind !== "reduce") return follower.kind === "map";
  return follower.depth === anchor.depth && reducesAlongMemory(follower) === reducesAlongMemory(anchor);
}

/** Independent kernels gain from merging when they read the same large buffer, or are too small to be worth a launch. */
function areSiblings({ kernel, reads }: KernelReads, anchor: KernelReads): boolean {
  if (kernel.kind !== anchor.kernel.kind || kernel.size !== anchor.kernel.size) return false;
  return kernel.size === 1 || [...reads].some((buffer) => buffer.size >= kernel.size && anchor.reads.has(buffer));
}

/**
 * Whether each element of `kernel` reads, of the buffers in `writes`, only its own output or unwritten memory. If the
 * writes come first, such a read is inlined. If the kernel does, its passes may not read what a store of one value for
 * the row overwrites, since that store may run while other threads are still in the last pass.
 */
function isElementwise(kernel: Kernel, writes: readonly Access[], comesFirst: "writes" | "kernel"): boolean {
  const isApart = (read: Index, write: Index): boolean => {
    const gap = read.plus(write.times(-1));
    return gap.isConstant && Math.abs(gap.offset) > write.partition(ELEMENT)[0].max;
  };
  const alongDepth = new Set(loadsAlongDepth(kernel.stores));
  return loadsOf(valuesOf(kernel.stores)).every((read) => {
    const written = writes.filter(({ buffer }) => buffer === read.buffer).map(({ index }) => index);
    if (written.length === 0) return true;
    if (read.lookup) return false;
    const isOwn = written.some(({ key }) => key === read.index.key);
    if (alongDepth.has(read)) return isOwn && (comesFirst === "writes" || spansDepth(read));
    return isOwn || written.every((write) => isApart(read.index, write));
  });
}

function inline(stores: readonly Store[], producers: readonly Store[]): Store[] {
  const producerOf = (read: Access): Store | undefined =>
    producers.find(({ buffer, index }) => buffer === read.buffer && index.key === read.index.key);
  return mapStores(stores, (leaf) => (leaf.kind === "load" && producerOf(leaf)?.value) || leaf);
}

/** Folding constants can leave a temporary with no reader. */
export function withoutDeadKernels(kernels: readonly Kernel[]): Kernel[] {
  const needed = new Set<Buffer>();
  const live: Kernel[] = [];
  for (const kernel of kernels.toReversed()) {
    const stores = kernel.stores.filter(
      ({ buffer }) => buffer instanceof Variable || buffer.isCarried || needed.has(buffer),
    );
    if (stores.length === 0) continue;
    live.unshift({ ...kernel, stores });
    for (const buffer of readsOf(live[0])) needed.add(buffer);
  }
  return live;
}
