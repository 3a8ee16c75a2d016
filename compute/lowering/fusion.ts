// Merges kernels that visit the same elements. A consumer becomes its producer's epilogue, siblings that read the same
// memory share one pass over it, and a temporary that no other kernel reads is never written.

import type { Index } from "../graph/indexing.js";
import { Variable } from "../graph/tensor.js";
import { type Access, type Buffer, loadsOf, replaceLeaves } from "./expression.js";
import { buffersOf, type Kernel, readsOf, reductionsOf, type Store, valuesOf } from "./kernel.js";

/** `kernels` must be in dependency order, with those that write variables last. */
export function fuse(kernels: readonly Kernel[], maxBuffers: number): Kernel[] {
  const readers = new Map<Buffer, number>();
  for (const buffer of kernels.flatMap((kernel) => [...readsOf(kernel)]))
    readers.set(buffer, (readers.get(buffer) ?? 0) + 1);

  const fused: { kernel: Kernel; reads: Set<Buffer> }[] = [];
  for (const guest of kernels) {
    const reads = readsOf(guest);
    const feeds = (host: Kernel): Store[] => host.stores.filter((store) => reads.has(store.buffer));
    // The guest may run no earlier than its producers, nor than the last reader of a variable that it overwrites.
    const earliest = fused.findLastIndex(
      (host) => feeds(host.kernel).length > 0 || guest.stores.some((store) => host.reads.has(store.buffer)),
    );
    const joined = fused.slice(Math.max(earliest, 0)).some((host) => {
      const fed = feeds(host.kernel);
      if (!fits(guest, host.kernel) || !(fed.length > 0 || areSiblings(guest, host.kernel))) return false;
      if (!isElementwise(guest, fed) || !isElementwise(host.kernel, guest.stores)) return false;

      const spent = fed.filter(({ buffer }) => readers.get(buffer) === 1 && !buffer.isCarried);
      const kept = host.kernel.stores.filter((store) => !spent.includes(store));
      const kernel = { ...host.kernel, stores: [...kept, ...inline(guest.stores, fed)] };
      if (bindingsOf(kernel) > maxBuffers) return false;
      for (const { buffer } of fed) readers.set(buffer, readers.get(buffer)! - 1);
      Object.assign(host, { kernel, reads: readsOf(kernel) });
      return true;
    });
    if (!joined) fused.push({ kernel: guest, reads });
  }
  return withoutDeadKernels(fused.map(({ kernel }) => kernel));
}

function fits(guest: Kernel, host: Kernel): boolean {
  if (guest.size !== host.size || guest.loop !== host.loop) return false;
  return guest.kind === "map" || (guest.kind === "reduce" && host.kind === "reduce" && guest.depth === host.depth);
}

/** Independent kernels gain from merging when they read the same large buffer, or are too small to be worth a launch. */
function areSiblings(guest: Kernel, host: Kernel): boolean {
  if (guest.kind !== host.kind) return false;
  const shared = readsOf(host);
  return guest.size === 1 || [...readsOf(guest)].some((buffer) => buffer.size >= guest.size && shared.has(buffer));
}

/** Whether each element of `kernel` reads, of the buffers in `writes`, only what it writes itself or nobody does. */
function isElementwise(kernel: Kernel, writes: readonly Access[]): boolean {
  const matrices = kernel.kind === "matmul" ? [kernel.a, kernel.b] : [];
  const sweeping = [...matrices, ...loadsOf(reductionsOf(kernel.stores))];
  const loads = loadsOf(valuesOf(kernel.stores));
  const isSameOrApart = (read: Index, write: Index): boolean => {
    const gap = read.plus(write.times(-1));
    return gap.isConstant && (gap.offset === 0 || Math.abs(gap.offset) >= kernel.size);
  };
  return writes.every(
    ({ buffer, index }) =>
      sweeping.every((read) => read.buffer !== buffer) &&
      loads.every((read) => read.buffer !== buffer || (!read.lookup && isSameOrApart(read.index, index))),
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
  const epilogue = buffersOf({ kind: "map", size: kernel.size, stores: kernel.stores });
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
