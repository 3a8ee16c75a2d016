// One step's gradients for a job's tables, on the host. Their memory is reused from step to step.

import { DistinctKeys } from "../embedding/index.js";
import { addSquares, EXPONENTS, mergeInPlace, totalOf } from "../optimizers/index.js";
import type { SparseGradient, TableLookup, TableShape } from "../optimizers/index.js";
import { ArrayPool } from "../util/index.js";
import type { Step } from "./updater.js";

export interface PlacedGradient {
  readonly table: string;
  /** Gradients are added in this order: by slice, and then by the table's uses in the model. */
  readonly place: number;
  readonly gradient: SparseGradient;
}

/** The lookups that a slice has just left a gradient in, but for any that can be applied on the device. */
export function placedLookups({ lookups }: Step, slice: number): { lookup: TableLookup; place: number }[] {
  return lookups.flatMap((lookup, use) =>
    lookup.gradient && !lookup.isWhole ? { lookup, place: slice * lookups.length + use } : [],
  );
}

interface Parts {
  /** Each place's pieces. */
  readonly places: Map<number, SparseGradient[]>;
  /** While there is only one place, its squares, which are added as each piece comes and is still in the cache. */
  readonly squares: Float64Array;
}

const MIN_PIECE_BYTES = 1 << 12;

export class TableGradients {
  /** The merged gradient of each table that has been measured. A lookup stands for one that has stayed on the device. */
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
  read(step: Step, slice: number, isBorrowed = false): Promise<PlacedGradient[]> {
    const { device } = step.weights;
    const copies = placedLookups(step, slice).map(async ({ lookup, place }) => {
      const length = lookup.counts.length * lookup.rows.shape[1];
      const words = isBorrowed ? device.hostView?.(lookup.gradient!) : undefined;
      const gradient = this.allocate(lookup, words ? 0 : length);
      if (!words) await device.readInto(lookup.gradient!, 0, gradient.values);
      const values = words ? new Float32Array(words.buffer, words.byteOffset, length) : gradient.values;
      return { table: lookup.table, place, gradient: { ...gradient, values } };
    });
    return Promise.all(copies);
  }

  /** `measure` will change the gradient. The pieces of one place have no key in common. A repeated piece is ignored. */
  add({ table, place, gradient }: PlacedGradient, piece = 0): void {
    const { places, squares } = this.#partsOf(table);
    const pieces = places.get(place) ?? [];
    if (pieces[piece]) return;
    pieces[piece] = gradient;
    if (places.set(place, pieces).size === 1)
      addSquares(squares, gradient, gradient.values.length / gradient.counts.length);
  }

  /** Adds up what a table has been given, and returns its squared norm as `addSquares` keeps it. */
  measure({ name, size }: TableShape): Float64Array {
    const { places, squares } = this.#partsOf(name);
    const parts = [...places].sort(([a], [b]) => a - b).flatMap(([, pieces]) => pieces);
    this.sums.set(name, parts);
    if (places.size <= 1) return squares;
    const firsts = this.#pool.take(Uint32Array, 2 * parts.reduce((sum, { counts }) => sum + counts.length, 0));
    mergeInPlace(parts, size, this.#distinct, firsts);
    this.#pool.give(firsts);
    squares.fill(0);
    for (const part of parts) addSquares(squares, part, size);
    return squares;
  }

  /** Measures a table that has no other shards, and returns its gradient's squared norm. */
  total(table: TableShape): number {
    return totalOf([this.measure(table)]);
  }

  #partsOf(table: string): Parts {
    if (!this.#parts.has(table)) this.#parts.set(table, { places: new Map(), squares: new Float64Array(EXPONENTS) });
    return this.#parts.get(table)!;
  }
}
