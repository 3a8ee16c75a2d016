// Trades a little time for memory. A large temporary that would lie idle while memory is fullest, such as a padded or
// rounded copy that forward leaves for backward, is dropped, and made again from buffers that are kept anyway.

import { appendTo } from "../../util/index.js";
import { Index } from "../graph/indexing.js";
import { Variable } from "../graph/tensor.js";
import { type Buffer, byteLength, type Expression, load, partsOf, replaceParts, substitute } from "./expression.js";
import { withoutDeadKernels } from "./fusion.js";
import {
  bindingsOf,
  buffersOf,
  DEPTH,
  ELEMENT,
  isWrittenBy,
  mapOperands,
  mapStores,
  readsOf,
  spansDepth,
  storesTo,
  weightsOf,
} from "./kernel.js";
import type { Kernel, Store, Target } from "./kernel.js";

/** For each buffer, the indices of the kernels that touch it. */
type Uses = ReadonlyMap<Buffer, readonly number[]>;

export function recomputeIdle(kernels: readonly Kernel[], target: Target): Kernel[] {
  const uses = usesOf(kernels);
  const peak = findPeak(uses, kernels.length);
  const renewed = [...kernels];
  const before = kernels.map((): Kernel[] => []);
  const dropped = new Set<Buffer>();
  const sources = new Set<Buffer>();
  for (const [buffer, places] of uses) {
    const made = places[0];
    const late = places.filter((place) => place > peak);
    const isIdle = made < peak && late.length > 0 && !places.includes(peak);
    const isLargeTemporary = byteLength(buffer) >= target.minRecomputedBytes && !(buffer instanceof Variable);
    if (!isIdle || !isLargeTemporary || sources.has(buffer)) continue;
    const [store, ...others] = places.flatMap((place) => storesTo(buffer, kernels[place]));
    if (others.length > 0 || places.some((place) => kernels[place].loop)) continue;

    // A source must cost no memory to keep until then, and still hold what it held when the buffer was first made.
    const isKept = (source: Buffer): boolean =>
      source instanceof Variable || uses.get(source)!.at(-1)! >= late[0] || 8 * source.size <= buffer.size;
    const isOverwritten = (source: Buffer): boolean =>
      uses.get(source)!.some((place) => made < place && place < late[0] && isWrittenBy(source, kernels[place]));
    const isAvailable = (source: Buffer): boolean =>
      source !== buffer && !dropped.has(source) && isKept(source) && !isOverwritten(source);
    const recompute = createRecompute(store, kernels[made], isAvailable);
    if (!recompute || bindingsOf(recompute) > target.maxBuffersPerKernel) continue;
    dropped.add(buffer);
    for (const source of readsOf(recompute)) sources.add(source);
    before[late[0]].push(recompute);
    for (const place of late) renewed[place] = redirectReads(recompute.stores[0].buffer, buffer, renewed[place]);
  }
  return withoutDeadKernels(renewed.flatMap((kernel, place) => [...before[place], kernel]));
}

function usesOf(kernels: readonly Kernel[]): Uses {
  const uses = new Map<Buffer, number[]>();
  for (const [place, kernel] of kernels.entries())
    for (const buffer of buffersOf(kernel)) appendTo(uses, buffer, place);
  return uses;
}

function findPeak(uses: Uses, count: number): number {
  const held = new Float64Array(count);
  for (const [buffer, places] of uses)
    if (!(buffer instanceof Variable))
      for (let at = places[0]; at <= places.at(-1)!; at++) held[at] += byteLength(buffer);
  return held.reduce((best, bytes, at) => (bytes > held[best] ? at : best), 0);
}

/** A map that fills a new buffer as `store` of `kernel` did. It reads back what the kernel's other stores wrote. */
function createRecompute(store: Store, kernel: Kernel, isAvailable: (buffer: Buffer) => boolean): Kernel | undefined {
  const kept = kernel.stores.filter(({ buffer }) => isAvailable(buffer));
  const readBack = new Map(kept.map(({ buffer, index, value }) => [value, load(buffer, index)]));
  const [value] = replaceParts([store.value], (part) => part, readBack);
  const isUnchanged = (buffer: Buffer): boolean => isAvailable(buffer) && !isWrittenBy(buffer, kernel);
  const isPossible = partsOf([value]).every((part) =>
    part.kind === "load"
      ? isUnchanged(part.buffer) || [...readBack.values()].includes(part)
      : !["matmul", "reduction", "segment"].includes(part.kind),
  );
  if (!isPossible) return undefined;
  const { size, storage, label } = store.buffer;
  const depth = kernel.kind === "reduce" && spansDepth(store) ? kernel.depth : 1;
  const element = Index.axis(ELEMENT, kernel.size * depth);
  const axes = { [ELEMENT]: element.div(depth), [DEPTH]: element.mod(depth) };
  const again = {
    buffer: { size, storage, label },
    index: store.index.substitute(axes),
    value: substitute([value], axes)[0],
  };
  return { kind: "map", label, size: kernel.size * depth, stores: [again] };
}

/** `kernel`, reading `buffer` in place of `old`. */
function redirectReads(buffer: Buffer, old: Buffer, kernel: Kernel): Kernel {
  const moved = <T extends { buffer: Buffer }>(read: T): T => (read.buffer === old ? { ...read, buffer } : read);
  const movedLoad = (part: Expression): Expression => (part.kind === "load" ? moved(part) : part);
  const stores = mapStores(kernel.stores, movedLoad);
  const weights = replaceParts(weightsOf(kernel), movedLoad);
  return mapOperands(kernel.kind === "attention" ? { ...kernel, stores, weights } : { ...kernel, stores }, moved);
}
