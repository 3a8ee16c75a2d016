// Decides which tensors get a place in memory. Every other one is recomputed inside the kernels that read it.

import { flatten, Index, unflatten } from "../graph/indexing.js";
import type { Tensor } from "../graph/tensor.js";
import { ELEMENT, type Target } from "./kernel.js";
import { matricesOf } from "./matrices.js";

/** A reduction of at most this many values is written out as a formula, and so fuses like any other. */
export const UNROLL_LIMIT = 16;

/** The longest chain of formulas that is inlined. Expressions are walked by recursion, here and in shader compilers. */
export const NESTING_LIMIT = 200;

/** How many elements of its input each element of `tensor` reads. */
export function depthOf(tensor: Tensor): number {
  return tensor.primitive.kind === "reduce" ? tensor.inputs[0].size / tensor.size : 1;
}

export const isFused = ({ primitive }: Tensor): boolean =>
  primitive.kind === "fusedMatmul" || primitive.kind === "fusedLogSumExp";

/** The weights of a fused primitive. */
export const weightsIn = (tensor: Tensor): readonly Tensor[] => tensor.inputs.slice(matricesOf(tensor).length);

/** Whether a tensor rounds a matmul's result. Storing it from the epilogue halves the bytes that later kernels read. */
const roundsMatmul = ({ primitive, inputs }: Tensor): boolean =>
  primitive.kind === "elementwise" && primitive.operation === "toHalf" && inputs[0].primitive.kind === "matmul";

const mustBeStored = (tensor: Tensor): boolean =>
  ["variable", "matmul", "contiguous", "previous"].includes(tensor.primitive.kind) ||
  isFused(tensor) ||
  roundsMatmul(tensor) ||
  depthOf(tensor) > UNROLL_LIMIT ||
  (tensor.loop?.next.includes(tensor) ?? false);

/** `order` lists `results` and all they depend on, inputs first. */
export function placeInMemory(order: readonly Tensor[], results: readonly Tensor[], target: Target): Set<Tensor> {
  const operands = order.flatMap(matricesOf).map(({ buffer }) => buffer);
  const stored = new Set([...results, ...order.filter(mustBeStored), ...operands]);
  recomputeCheapWork(order, stored, storeRepeatedWork(order, stored), target.opsPerStore);
  limitNesting(order, stored);
  limitReads(order, stored, target.maxBuffersPerKernel - 1);
  for (const weights of order.filter(isFused).flatMap(weightsIn)) inlineWeights(weights, stored);
  return stored;
}

/** Whether a part of some weights is a value for each row or column, which many pairs share, or is in memory anyway. */
const isReadBy = (weights: Tensor, { primitive: { kind }, size }: Tensor): boolean =>
  !["view", "constant", "iota"].includes(kind) &&
  (size < weights.size || (kind !== "matmul" && kind !== "elementwise"));

/** The formula of a fused primitive's weights, down to its scores, to what it reads, and to views that are `stored`. */
export function partsOfWeights(weights: Tensor, stored?: ReadonlySet<Tensor>): Tensor[] {
  const parts = new Set([weights]);
  for (const part of parts) {
    const { kind } = part.primitive;
    if (kind === "matmul" || isReadBy(weights, part) || (kind === "view" && stored?.has(part))) continue;
    for (const input of part.inputs) parts.add(input);
  }
  return [...parts];
}

/** Stores none of a fused primitive's weights, but all that they read. */
function inlineWeights(weights: Tensor, stored: Set<Tensor>): void {
  for (const part of partsOfWeights(weights, stored)) {
    if (isReadBy(weights, part)) stored.add(part);
    else if (["matmul", "elementwise"].includes(part.primitive.kind)) stored.delete(part);
  }
}

/** Stores whatever would otherwise be computed at least twice over, and returns how many times that would be. */
function storeRepeatedWork(order: readonly Tensor[], stored: Set<Tensor>): Map<Tensor, number> {
  // Formulas of positions and scalars read next to no memory, so repeating them is cheaper than storing them.
  const free = new Set<Tensor>();
  for (const tensor of order) {
    const derived = !stored.has(tensor) && tensor.inputs.every((input) => free.has(input));
    if (derived || tensor.size === 1) free.add(tensor);
  }

  const evaluations = new Map<Tensor, number>();
  const repeats = new Map<Tensor, number>();
  for (const tensor of order.toReversed()) {
    const demand = evaluations.get(tensor) ?? 0;
    if (!stored.has(tensor) && tensor.primitive.kind !== "view" && !free.has(tensor) && demand >= 2 * tensor.size) {
      stored.add(tensor);
      repeats.set(tensor, demand / tensor.size);
    }
    const reads = (stored.has(tensor) ? tensor.size : demand) * depthOf(tensor);
    for (const input of tensor.inputs.slice(matricesOf(tensor).length))
      evaluations.set(input, (evaluations.get(input) ?? 0) + reads);
  }
  return repeats;
}

/** A tensor's formula, down to what is stored. */
interface Inlined {
  readonly operations: ReadonlySet<Tensor>;
  /** The stored tensors, with how many elements of each it reads: a parameter is a small slice of a large variable. */
  readonly sources: ReadonlyMap<Tensor, number>;
}

/**
 * Stops storing a short formula of one tensor that is in memory anyway, such as x − mean in a batch norm. Its readers
 * recompute it from that tensor.
 */
function recomputeCheapWork(
  order: readonly Tensor[],
  stored: Set<Tensor>,
  repeats: ReadonlyMap<Tensor, number>,
  opsPerStore: number,
): void {
  const readers = readersOf(order, stored);
  const formulas = new Map<Tensor, Inlined>();
  for (const tensor of order) {
    const parts = tensor.inputs.map((input) =>
      stored.has(input)
        ? { operations: new Set<Tensor>(), sources: new Map([[input, input.size]]) }
        : formulas.get(input),
    );
    if (!parts.every((part) => part !== undefined)) continue;
    const sources = new Map<Tensor, number>();
    for (const [source, size] of parts.flatMap((part) => [...part.sources]))
      sources.set(source, Math.max(sources.get(source) ?? 0, Math.min(size, tensor.size)));
    const operations = new Set(parts.flatMap((part) => [...part.operations]));
    if (tensor.primitive.kind === "elementwise") operations.add(tensor);
    if (operations.size > opsPerStore || !readsInOrder(tensor, sources)) continue;
    formulas.set(tensor, { operations, sources });

    // Beside a large source, one that is broadcast costs no traffic to speak of.
    const large = [...sources.keys()].filter((source) => 8 * sources.get(source)! > tensor.size);
    const isShared = (source: Tensor): boolean => source.primitive.kind === "variable" || readers.get(source)! > 1;
    const extraWork = operations.size * ((repeats.get(tensor) ?? Infinity) - 1);
    if (large.length <= 1 && large.every(isShared) && extraWork <= opsPerStore) stored.delete(tensor);
  }
}

/** Whether `tensor` takes each element from the same place in its inputs, or has only small `sources`. */
function readsInOrder(tensor: Tensor, sources: Inlined["sources"]): boolean {
  const { primitive, inputs, shape, size } = tensor;
  if (primitive.kind !== "view") return ["elementwise", "constant", "iota"].includes(primitive.kind);
  // A parameter is a slice of a large variable.
  if (inputs[0].size !== size) return true;
  const element = Index.axis(ELEMENT, size);
  const isReshape = (): boolean =>
    flatten(primitive.locate(unflatten(element, shape)), inputs[0].shape).key === element.key;
  return sources.size === 0 || isReshape();
}

/** For each stored tensor, how many others read it. */
function readersOf(order: readonly Tensor[], stored: ReadonlySet<Tensor>): Map<Tensor, number> {
  const readers = new Map<Tensor, number>();
  const reads = new Map<Tensor, Set<Tensor>>();
  for (const tensor of order) {
    const own = new Set(tensor.inputs.flatMap((input) => (stored.has(input) ? [input] : [...reads.get(input)!])));
    reads.set(tensor, own);
    if (stored.has(tensor)) for (const source of own) readers.set(source, (readers.get(source) ?? 0) + 1);
  }
  return readers;
}

function limitNesting(order: readonly Tensor[], stored: Set<Tensor>): void {
  const nesting = new Map<Tensor, number>();
  for (const tensor of order) {
    const own = 1 + Math.max(0, ...tensor.inputs.map((input) => (stored.has(input) ? 0 : nesting.get(input)!)));
    if (own >= NESTING_LIMIT && tensor.primitive.kind !== "view") stored.add(tensor);
    nesting.set(tensor, own);
  }
}

function limitReads(order: readonly Tensor[], stored: Set<Tensor>, maxReads: number): void {
  const reads = new Map<Tensor, Tensor[]>();
  const through = (input: Tensor): Tensor[] => (stored.has(input) ? [input] : reads.get(input)!);
  for (const tensor of order) {
    const gather = (): Tensor[] => [...new Set(tensor.inputs.flatMap(through))];
    for (const widest of tensor.inputs.toSorted((a, b) => through(b).length - through(a).length)) {
      if (gather().length > maxReads) stored.add(widest);
    }
    reads.set(tensor, gather());
  }
}
