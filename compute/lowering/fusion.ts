// Merges kernels that visit the same elements. A consumer becomes its producer's epilogue, siblings that read the same
// memory share one pass over it, and a temporary that no other kernel reads is never written.

import type { Index } from "../graph/indexing.js";
import { Variable } from "../graph/tensor.js";
import { type Access, type Buffer, loadsOf, nestingOf, replaceParts } from "./expression.js";
import { foldsTo } from "./folding.js";
import {
  accessTo,
  bindingsOf,
  ELEMENT,
  MOST_TOTALS,
  operandsOf,
  readsOf,
  reductionsOf,
  storesTo,
  valuesOf,
} from "./kernel.js";
import type { Kernel, Matrix, Store, Target } from "./kernel.js";
import { NESTING_LIMIT } from "./placement.js";
import { slotOf } from "./reach.js";

interface Reading {
  readonly kernel: Kernel;
  readonly reads: Set<Buffer>;
}

/** `kernels` must be in dependency order, with those that write variables last. */
export function fuse(kernels: readonly Kernel[], target: Target): Kernel[] {
  const readers = new Map<Buffer, number>();
  for (const buffer of kernels.flatMap((kernel) => [...readsOf(kernel)]))
    readers.set(buffer, (readers.get(buffer) ?? 0) + 1);

  const fused: Reading[] = [];
  for (const next of kernels) {
    const reads = readsOf(next);
    const feeds = ({ stores }: Kernel): Buffer[] =>
      stores.map(({ buffer }) => buffer).filter((buffer) => reads.has(buffer));
    // A guest may run no earlier than its producers, nor than the last reader of a variable that it overwrites.
    const earliest = fused.findLastIndex(
      (earlier) => feeds(earlier.kernel).length > 0 || next.stores.some((store) => earlier.reads.has(store.buffer)),
    );
    const joined = fused.slice(Math.max(earliest, 0)).some((earlier) => {
      const fed = new Set(feeds(earlier.kernel));
      if (fed.size === 0 && !areSiblings({ kernel: next, reads }, earlier)) return false;
      const isSpent = (buffer: Buffer): boolean => fed.has(buffer) && readers.get(buffer) === 1 && !buffer.isCarried;
      const kernel = join(earlier.kernel, next, target, isSpent);
      if (!kernel) return false;
      for (const buffer of fed) readers.set(buffer, readers.get(buffer)! - 1);
      Object.assign(earlier, { kernel, reads: readsOf(kernel) });
      return true;
    });
    if (!joined) fused.push({ kernel: next, reads });
  }
  return withoutDeadKernels(fused.map(({ kernel }) => kernel));
}

/** One kernel that does what `first` and then `second` do, without writing what is spent, if there is such a kernel. */
export function join(
  first: Kernel,
  second: Kernel,
  target: Target,
  isSpent: (buffer: Buffer) => boolean = () => false,
): Kernel | undefined {
  if (first.loop !== second.loop || second.kind === "matmul") return undefined;
  const reads = readsOf(second);
  for (const host of foldsTo(second, first, target)) {
    for (const guest of foldsTo(first, second, target).filter((candidate) => fits(candidate, host))) {
      const fed = host.stores.filter((store) => reads.has(store.buffer));
      if (!isElementwise(guest, fed) || !isElementwise(host, guest.stores)) continue;
      const kept = host.stores.filter(({ buffer }) => !isSpent(buffer));
      const kernel = { ...host, stores: [...kept, ...inline(guest.stores, fed)] };
      const isSmallEnough =
        bindingsOf(kernel) <= target.maxBuffersPerKernel &&
        reductionsOf(kernel.stores).length <= MOST_TOTALS &&
        nestingOf(valuesOf(kernel.stores)) <= 2 * NESTING_LIMIT;
      if (isSmallEnough && sparesOperands(kernel)) return kernel;
    }
  }
  return undefined;
}

/** An epilogue may write to an operand's buffer only in another step's slot, which is bound apart. */
export const sparesOperands = (kernel: Kernel): boolean =>
  operandsOf(kernel).every((matrix) => isLeftAlone(matrix, kernel));

function isLeftAlone(matrix: Matrix, kernel: Kernel): boolean {
  const { buffer } = matrix;
  const writes = storesTo(buffer, kernel);
  if (writes.length === 0) return true;
  const read = slotOf([accessTo(matrix)]);
  const written = slotOf(writes);
  const isApart = read && written && read.size === written.size && read.start.key !== written.start.key;
  const others = [...loadsOf(valuesOf(kernel.stores)), ...operandsOf(kernel).filter((other) => other !== matrix)];
  return isApart === true && others.every((other) => other.buffer !== buffer);
}

function fits(guest: Kernel, host: Kernel): boolean {
  if (guest.size !== host.size) return false;
  return guest.kind === "map" || (guest.kind === "reduce" && host.kind === "reduce" && guest.depth === host.depth);
}

/** Independent kernels gain from merging when they read the same large buffer, or are too small to be worth a launch. */
function areSiblings({ kernel, reads }: Reading, host: Reading): boolean {
  if (kernel.kind !== host.kernel.kind || kernel.size !== host.kernel.size) return false;
  return kernel.size === 1 || [...reads].some((buffer) => buffer.size >= kernel.size && host.reads.has(buffer));
}

/** Whether each element of `kernel` reads, of the buffers in `writes`, only what it writes itself or nobody does. */
function isElementwise(kernel: Kernel, writes: readonly Access[]): boolean {
  const sweeping = loadsOf(reductionsOf(kernel.stores));
  const loads = loadsOf(valuesOf(kernel.stores));
  const isApart = (read: Index, write: Index): boolean => {
    const gap = read.plus(write.times(-1));
    return gap.isConstant && Math.abs(gap.offset) > write.partition(ELEMENT)[0].max;
  };
  const to = ({ buffer }: Access): Index[] =>
    writes.filter((write) => write.buffer === buffer).map(({ index }) => index);
  const isOwnOrNobodys = (read: Access): boolean =>
    to(read).some(({ key }) => key === read.index.key) || to(read).every((write) => isApart(read.index, write));
  return (
    [...sweeping, ...loads.filter((read) => read.lookup)].every(({ buffer }) =>
      writes.every((write) => write.buffer !== buffer),
    ) && loads.every(isOwnOrNobodys)
  );
}

function inline(stores: readonly Store[], producers: readonly Store[]): Store[] {
  const values = replaceParts(valuesOf(stores), (leaf) => {
    return (
      (leaf.kind === "load" &&
        producers.find(({ buffer, index }) => buffer === leaf.buffer && index.key === leaf.index.key)?.value) ||
      leaf
    );
  });
  return stores.map((store, i) => ({ ...store, value: values[i] }));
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
