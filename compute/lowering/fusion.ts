// Merges kernels that visit the same elements. A consumer becomes its producer's epilogue, siblings that read the same
// memory share one pass over it, and a temporary that no other kernel reads is never written.

import { gcd, range } from "../arithmetic.js";
import { Index } from "../graph/indexing.js";
import { Variable } from "../graph/tensor.js";
import { type Access, type Buffer, loadsOf, nestingOf, replaceLeaves } from "./expression.js";
import { buffersOf, ELEMENT, elementRun, type Kernel, readsOf, reductionsOf, type Store } from "./kernel.js";
import { storesAt, valuesOf } from "./kernel.js";
import { NESTING_LIMIT } from "./placement.js";

/** The most elements of a kernel that one element of another may take on: an LSTM's four gates. */
const MAX_FOLD = 4;

interface Reading {
  readonly kernel: Kernel;
  readonly reads: Set<Buffer>;
}

/** `kernels` must be in dependency order, with those that write variables last. */
export function fuse(kernels: readonly Kernel[], maxBuffers: number): Kernel[] {
  const readers = new Map<Buffer, number>();
  for (const buffer of kernels.flatMap((kernel) => [...readsOf(kernel)]))
    readers.set(buffer, (readers.get(buffer) ?? 0) + 1);

  const fused: Reading[] = [];
  for (const next of kernels) {
    const reads = readsOf(next);
    const feeds = (host: Kernel): Store[] => host.stores.filter((store) => reads.has(store.buffer));
    // A guest may run no earlier than its producers, nor than the last reader of a variable that it overwrites.
    const earliest = fused.findLastIndex(
      (earlier) => feeds(earlier.kernel).length > 0 || next.stores.some((store) => earlier.reads.has(store.buffer)),
    );
    const joined = fused.slice(Math.max(earliest, 0)).some((earlier) => {
      const isFed = feeds(earlier.kernel).length > 0;
      const [host, guest] = isFed
        ? [foldTo(next, earlier.kernel), foldTo(earlier.kernel, next)]
        : [earlier.kernel, next];
      if (!fits(guest, host) || !(isFed || areSiblings({ kernel: next, reads }, earlier))) return false;
      const fed = feeds(host);
      if (!isElementwise(guest, fed) || !isElementwise(host, guest.stores)) return false;

      const spent = fed.filter(({ buffer }) => readers.get(buffer) === 1 && !buffer.isCarried);
      const kept = host.stores.filter((store) => !spent.includes(store));
      const kernel = { ...host, stores: [...kept, ...inline(guest.stores, fed)] };
      if (bindingsOf(kernel) > maxBuffers || nestingOf(valuesOf(kernel.stores)) > 2 * NESTING_LIMIT) return false;
      for (const buffer of new Set(fed.map((store) => store.buffer))) readers.set(buffer, readers.get(buffer)! - 1);
      Object.assign(earlier, { kernel, reads: readsOf(kernel) });
      return true;
    });
    if (!joined) fused.push({ kernel: next, reads });
  }
  return withoutDeadKernels(fused.map(({ kernel }) => kernel));
}

/**
 * In a loop, where a dispatch costs more than its work, a map over [rows, gates, width] may join one over
 * [rows, width]: each element then computes all its gates. Any other `kernel` is returned as it is.
 */
function foldTo(small: Kernel, kernel: Kernel): Kernel {
  const gates = kernel.size / small.size;
  const isFoldable = kernel.kind === "map" && kernel.loop && Number.isInteger(gates) && gates > 1 && gates <= MAX_FOLD;
  if (!isFoldable) return kernel;
  const width = gcd(elementRun(small), elementRun(kernel));
  // Back ends store neighbouring elements side by side.
  if (width === 1) return kernel;
  const element = Index.axis(ELEMENT, small.size);
  const first = element
    .div(width)
    .times(gates * width)
    .plus(element.mod(width));
  const stores = range(gates).flatMap((gate) => storesAt(kernel.stores, first.plus(gate * width)));
  return { ...kernel, size: small.size, stores };
}

function fits(guest: Kernel, host: Kernel): boolean {
  if (guest.size !== host.size || guest.loop !== host.loop) return false;
  return guest.kind === "map" || (guest.kind === "reduce" && host.kind === "reduce" && guest.depth === host.depth);
}

/** Independent kernels gain from merging when they read the same large buffer, or are too small to be worth a launch. */
function areSiblings({ kernel, reads }: Reading, host: Reading): boolean {
  if (kernel.kind !== host.kernel.kind) return false;
  return kernel.size === 1 || [...reads].some((buffer) => buffer.size >= kernel.size && host.reads.has(buffer));
}

/** Whether each element of `kernel` reads, of the buffers in `writes`, only what it writes itself or nobody does. */
function isElementwise(kernel: Kernel, writes: readonly Access[]): boolean {
  const matrices = kernel.kind === "matmul" ? [kernel.a, kernel.b] : [];
  const sweeping = [...matrices, ...loadsOf(reductionsOf(kernel.stores))];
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
  const values = replaceLeaves(valuesOf(stores), (leaf) => {
    return (
      (leaf.kind === "load" &&
        producers.find(({ buffer, index }) => buffer === leaf.buffer && index.key === leaf.index.key)?.value) ||
      leaf
    );
  });
  return stores.map((store, i) => ({ ...store, value: values[i] }));
}

/** A product's operands are bound apart from its epilogue's buffers, even where they are the same memory. */
function bindingsOf(kernel: Kernel): number {
  const epilogue = buffersOf({ ...kernel, kind: "map" });
  return epilogue.size + (kernel.kind === "matmul" ? 2 : 0);
}

/** Folding constants can leave a temporary with no reader. */
function withoutDeadKernels(kernels: readonly Kernel[]): Kernel[] {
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
