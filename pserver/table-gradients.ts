// One step's gradients for a job's tables, on the host. Their memory is reused from step to step.

import { DistinctKeys } from "../embedding/index.js";
import { addSquares, EXPONENTS, mergeInPlace, squaredNormOf } from "../optimizers/index.js";
import type { SparseGradient, TableConfig, TableLookup } from "../optimizers/index.js";
import { ArrayPool, asFloats } from "../util/index.js";
import type { TrainableStep } from "./updater.js";

export interface OrderedGradient {
  readonly table: string;
  /** Gradients are added in this order: by slice, and then by the table's uses in the model. */
  readonly sumOrder: number;
  readonly gradient: SparseGradient;
}

/** The lookups that a slice has just left a gradient in, but for any that can be applied on the device. */
export function gradientLookups(
  { lookups }: TrainableStep,
  slice: number,
): { lookup: TableLookup; sumOrder: number }[] {
  return lookups.flatMap((lookup, use) =>
    lookup.gradient && !lookup.staysOnDevice ? { lookup, sumOrder: slice * lookups.length + use } : [],
  );
}

interface Parts {
  /** Each gradient's pieces, by its `sumOrder`. */
  readonly byOrder: Map<number, SparseGradient[]>;
  /** While there is only one gradient, its squared norms, which are added as each piece comes and is still in the cache. */
  readonly squaredNorms: Float64Array;
}

const MIN_PIECE_BYTES = 1 << 12;

export class TableGradients {
  /** Each table's gradient, after `merge`. A lookup stands for one that has stayed on the device. */
  readonly sums = new Map<string, TableLookup | readonly SparseGradient[]>();
  /** The memory that `allocate` has given out. A small gradient counts for more, for its overhead. */
  heldBytes = 0;
  readonly #parts = new Map<string, Parts>();
  readonly #pool = new ArrayPool();
  readonly #held: (Uint32Array | Float32Array)[] = [];
  readonly #distinct = new DistinctKeys();

  /** Starts another step. */
  clear(): void {
    this.sums.clear();
    this.#parts.clear();
    for (const array of this.#held.splice(0)) this.#pool.give(array);
    this.heldBytes = 0;
  }

  /** A gradient with copies of these keys and counts, and room for `length` values. It is valid until `clear`. */
  allocate({ keys, counts }: Omit<SparseGradient, "values">, length: number): SparseGradient {
    const pool = this.#pool;
    const gradient = { keys: pool.copyOf(keys), counts: pool.copyOf(counts), values: pool.take(Float32Array, length) };
    this.#held.push(gradient.keys, gradient.counts, gradient.values);
    this.heldBytes += Math.max(MIN_PIECE_BYTES, keys.byteLength + counts.byteLength + 4 * length);
    return gradient;
  }

  /** Copies the gradients that a slice has just left on the device. The CPU's may instead be borrowed where they lie. */
  read(step: TrainableStep, slice: number, isBorrowed = false): Promise<OrderedGradient[]> {
    const { device } = step.weights;
    const copies = gradientLookups(step, slice).map(async ({ lookup, sumOrder }) => {
      const length = lookup.counts.length * lookup.rows.shape[1];
      const words = isBorrowed ? device.hostView?.(lookup.gradient!) : undefined;
      const gradient = this.allocate(lookup, words ? 0 : length);
      if (!words) await device.readInto(lookup.gradient!, 0, gradient.values);
      const values = words ? asFloats(words.subarray(0, length)) : gradient.values;
      return { table: lookup.table, sumOrder, gradient: { ...gradient, values } };
    });
    return Promise.all(copies);
  }

  /** `merge` will change the gradient. The pieces of one gradient have no key in common. */
  add({ table, sumOrder, gradient }: OrderedGradient, piece = 0): void {
    const { byOrder, squaredNorms } = this.#partsOf(table);
    const pieces = byOrder.get(sumOrder) ?? [];
    pieces[piece] = gradient;
    if (byOrder.set(sumOrder, pieces).size === 1)
      addSquares(squaredNorms, gradient, gradient.values.length / gradient.counts.length);
  }

  /** Adds up what a table has been given, and returns its squared norm as `addSquares` keeps it. */
  merge({ name, size }: TableConfig): Float64Array {
    const { byOrder, squaredNorms } = this.#partsOf(name);
    const parts = [...byOrder].sort(([a], [b]) => a - b).flatMap(([, pieces]) => pieces);
    this.sums.set(name, parts);
    if (byOrder.size <= 1) return squaredNorms;
    const firsts = this.#pool.take(Uint32Array, 2 * parts.reduce((sum, { counts }) => sum + counts.length, 0));
    mergeInPlace(parts, size, this.#distinct, firsts);
    this.#pool.give(firsts);
    squaredNorms.fill(0);
    for (const part of parts) addSquares(squaredNorms, part, size);
    return squaredNorms;
  }

  /** Merges the gradient of a table that has no other shards, and returns its squared norm. */
  squaredNorm(table: TableConfig): number {
    return squaredNormOf([this.merge(table)]);
  }

  #partsOf(table: string): Parts {
    if (!this.#parts.has(table))
      this.#parts.set(table, { byOrder: new Map(), squaredNorms: new Float64Array(EXPONENTS) });
    return this.#parts.get(table)!;
  }
}
