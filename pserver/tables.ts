// A job's sparse tables, as a trainer sees them, and the shard of them that one device holds.

import type { Device, Variable } from "../compute/index.js";
import type { Entries } from "../embedding/index.js";
import { type Clock, type Found, type Lookup, merge, type ShardNumber } from "../optimizers/index.js";
import { type SparseGradient, SparseTable, squaresOf, type Store } from "../optimizers/index.js";
import type { TableSettings, TableShape } from "../optimizers/index.js";

/** A store's own vectors, or a table's weights as they read in training or in the model. */
export type View = { readonly vector: string } | { readonly training: boolean; readonly clock: Clock };

export interface Usage {
  readonly rows: number;
  readonly bytes: number;
  /** The reads and gradients that it has been sent. */
  readonly requests: number;
}

/** Stores are named by their `StoreShape`. */
export interface Tables {
  /** Fills the lookup's rows. Outside training, it returns which keys have one. */
  pull(lookup: Lookup, clock: Clock, training: boolean): Promise<Uint8Array | undefined>;
  read(store: string, view: View, keys: Uint32Array): Promise<Found>;
  /** Whole rows, before training starts. */
  write(store: string, entries: Entries, rows: Float32Array): Promise<void>;
  /** Of a hash table, in an order that depends on nothing but the keys. */
  entries(store: string): AsyncIterable<Entries>;
  /** For each shard. */
  usage(store: string): Promise<Usage[]>;
}

export const WHOLE: ShardNumber = { index: 0, count: 1 };

/** Its calls may overlap, and take turns. */
export class LocalTables implements Tables {
  readonly #stores: ReadonlyMap<string, Store>;
  readonly #requests = new Map<string, number>();
  /** This batch's gradients for each table, by their place in the sum, and then that sum. */
  readonly #parts = new Map<string, Map<number, SparseGradient[]>>();
  readonly #sums = new Map<string, Lookup | SparseGradient>();
  #turn: Promise<unknown> = Promise.resolve();

  static async create(
    device: Device,
    shapes: readonly TableShape[],
    settings: TableSettings,
    shard = WHOLE,
  ): Promise<LocalTables> {
    const tables = new Map<string, SparseTable>();
    for (const shape of shapes) tables.set(shape.name, await SparseTable.create(device, shape, settings, shard));
    return new LocalTables(tables);
  }

  private constructor(readonly byName: ReadonlyMap<string, SparseTable>) {
    this.#stores = new Map(
      [...byName.values()].flatMap(({ stores }) => stores.map((store) => [store.shape.name, store])),
    );
  }

  storeOf(name: string): Store | undefined {
    return this.#stores.get(name);
  }

  pull(lookup: Lookup, clock: Clock, training: boolean): Promise<Uint8Array | undefined> {
    this.#count(lookup.table);
    return this.#inTurn(() => this.byName.get(lookup.table)!.pull(lookup, clock, training));
  }

  read(store: string, view: View, keys: Uint32Array): Promise<Found> {
    this.#count(store);
    return this.#inTurn(() =>
      "vector" in view
        ? this.#stores.get(store)!.read(view.vector, keys)
        : this.byName.get(store)!.read(keys, view.clock, view.training),
    );
  }

  write(store: string, entries: Entries, rows: Float32Array): Promise<void> {
    return this.#inTurn(() => this.#stores.get(store)!.write(entries, rows));
  }

  entries(store: string): AsyncIterable<Entries> {
    return this.#stores.get(store)!.entries();
  }

  async usage(store: string): Promise<Usage[]> {
    return [{ ...(await this.#stores.get(store)!.usage()), requests: this.#requests.get(store) ?? 0 }];
  }

  /** Holds one piece of a gradient. Gradients are added by `place`; the pieces of one have no key in common. */
  add(table: string, place: number, piece: number, gradient: SparseGradient): void {
    this.#count(table);
    const parts = this.#parts.get(table) ?? new Map<number, SparseGradient[]>();
    const pieces = parts.get(place) ?? [];
    pieces[piece] ??= gradient;
    this.#parts.set(table, parts.set(place, pieces));
  }

  /** Adds up what a table has been given, and returns its `squaresOf`. */
  measure(table: string): Float64Array {
    const { size } = this.byName.get(table)!.shape;
    const parts = [...(this.#parts.get(table) ?? [])].sort(([a], [b]) => a - b);
    const sum = merge(
      parts.flatMap(([, pieces]) => pieces),
      size,
    );
    this.#sums.set(table, sum);
    return squaresOf(sum, size);
  }

  /** In place of `add` and `measure`, for a lookup whose gradient is the table's whole, and so can stay on the device. */
  measureInPlace(lookup: Lookup, squares: Variable, at: number): Promise<void> {
    this.#count(lookup.table);
    this.#sums.set(lookup.table, lookup);
    return this.byName.get(lookup.table)!.measure(lookup, squares, at);
  }

  /** Takes a step in each table that is not frozen. All must have been measured. */
  apply(clock: Clock, verdict: Variable): Promise<void> {
    this.#parts.clear();
    return this.#inTurn(async () => {
      for (const [name, table] of this.byName)
        if (!table.shape.frozen) await table.apply(this.#sums.get(name)!, clock, verdict);
      this.#sums.clear();
    });
  }

  release(): void {
    for (const store of this.#stores.values()) store.release();
  }

  #count(store: string): void {
    this.#requests.set(store, (this.#requests.get(store) ?? 0) + 1);
  }

  #inTurn<T>(work: () => Promise<T>): Promise<T> {
    const done = this.#turn.then(work);
    this.#turn = done.catch(() => {});
    return done;
  }
}

/** A copy on the host of a lookup's keys and gradient. */
export async function gradientOf(device: Device, { keys, counts, gradient }: Lookup): Promise<SparseGradient> {
  const values = await device.read(gradient!, 0, counts.length * gradient!.shape[1]);
  return { keys: keys.slice(), counts: counts.slice(), values };
}
