// One step's gradients for a job's tables, on the host.

import { merge, squaresOf, totalOf } from "../optimizers/index.js";
import type { SparseGradient, TableLookup, TableShape } from "../optimizers/index.js";
import type { Step } from "./updater.js";

export interface PlacedGradient {
  readonly table: string;
  /** Gradients are added in this order: by slice, and then by the table's uses in the model. */
  readonly place: number;
  readonly gradient: SparseGradient;
}

/** Reads the tables' gradients that a slice has just left on the device, but for any that can be applied there. */
export function readTableGradients({ lookups, weights: { device } }: Step, slice: number): Promise<PlacedGradient[]> {
  const copies = lookups.flatMap(({ table, keys, counts, gradient, isWhole }, use) => {
    if (!gradient || isWhole) return [];
    const place = slice * lookups.length + use;
    const own = { keys: keys.slice(), counts: counts.slice() };
    const read = device.read(gradient, 0, counts.length * gradient.shape[1]);
    return read.then((values) => ({ table, place, gradient: { ...own, values } }));
  });
  return Promise.all(copies);
}

export class TableGradients {
  /** The summed gradient of each table that has been measured. A lookup stands for one that has stayed on the device. */
  readonly sums = new Map<string, TableLookup | SparseGradient>();
  readonly #parts = new Map<string, Map<number, SparseGradient[]>>();

  /** The pieces of one place have no key in common. A repeated piece is ignored. */
  add(table: string, place: number, piece: number, gradient: SparseGradient): void {
    const parts = this.#parts.get(table) ?? new Map<number, SparseGradient[]>();
    const pieces = parts.get(place) ?? [];
    pieces[piece] ??= gradient;
    this.#parts.set(table, parts.set(place, pieces));
  }

  addAll(gradients: readonly PlacedGradient[]): void {
    for (const { table, place, gradient } of gradients) this.add(table, place, 0, gradient);
  }

  /** Adds up what a table has been given, and returns its `squaresOf`. */
  measure({ name, size }: TableShape): Float64Array {
    const parts = [...(this.#parts.get(name) ?? [])].sort(([a], [b]) => a - b).flatMap(([, pieces]) => pieces);
    const sum = merge(parts, size);
    this.sums.set(name, sum);
    return squaresOf(sum, size);
  }

  /** Measures a table that has no other shards, and returns its gradient's squared norm. */
  total(table: TableShape): number {
    return totalOf([this.measure(table)]);
  }
}
