// One step's gradients for a job's tables, on the host.

import { joinDisjoint, merge, squaresOf, totalOf } from "../optimizers/index.js";
import type { SparseGradient, TableLookup, TableShape } from "../optimizers/index.js";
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

/** Copies their gradients to the host. */
export function readTableGradients(step: Step, slice: number): Promise<PlacedGradient[]> {
  const copies = placedLookups(step, slice).map(async ({ lookup: { table, keys, counts, gradient }, place }) => {
    const own = { keys: keys.slice(), counts: counts.slice() };
    const values = await step.weights.device.read(gradient!, 0, counts.length * gradient!.shape[1]);
    return { table, place, gradient: { ...own, values } };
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
    const places = [...(this.#parts.get(name) ?? [])].sort(([a], [b]) => a - b);
    const parts = places.flatMap(([, pieces]) => pieces);
    const sum = places.length === 1 ? joinDisjoint(parts) : merge(parts, size);
    this.sums.set(name, sum);
    return squaresOf(sum, size);
  }

  /** Measures a table that has no other shards, and returns its gradient's squared norm. */
  total(table: TableShape): number {
    return totalOf([this.measure(table)]);
  }
}
