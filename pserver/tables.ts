// A job's sparse tables, as a trainer sees them, and the shard of them that one device holds.

import type { Device, Variable } from "../compute/index.js";
import type { Entries, Overflow } from "../embedding/index.js";
import { SparseTable } from "../optimizers/index.js";
import type {
  Clock,
  FoundRows,
  RowStore,
  ShardNumber,
  TableLookup,
  TableSettings,
  TableShape,
} from "../optimizers/index.js";
import { SerialQueue } from "../util/index.js";
import type { TableGradients } from "./table-gradients.js";

/** A store's own vectors, or a table's weights as they read in training or in the model. */
export type View = { readonly vector: string } | { readonly training: boolean; readonly clock: Clock };

/** The counts of overflow are those since the rows were loaded. */
export interface Usage extends Overflow {
  readonly rows: number;
  readonly bytes: number;
  /** The reads and gradients that the store has been sent. */
  readonly requests: number;
}

/** A store is a table or its admission counts, named as in its `StoreShape`. */
export interface Tables {
  /** The order, as indices, in which `pull` is fastest to get these keys, if that matters. It changes no result. */
  route?(table: string, keys: Uint32Array): Uint32Array | undefined;
  /** Fills the lookup's rows. Outside training, it returns which keys have one. */
  pull(lookup: TableLookup, clock: Clock, training: boolean): Promise<Uint8Array | undefined>;
  read(store: string, view: View, keys: Uint32Array): Promise<FoundRows>;
  /** Sets whole rows, before training starts. */
  write(store: string, entries: Entries, rows: Float32Array): Promise<void>;
  /** A hash table's keys and scores, in an order that depends on nothing but the keys. */
  entries(store: string): AsyncIterable<Entries>;
  /** One for each shard. */
  usage(store: string): Promise<Usage[]>;
}

const WHOLE: ShardNumber = { index: 0, count: 1 };

/** Calls may overlap, and run one after another. */
export class LocalTables implements Tables {
  /** Gets each `write` too, to keep replicas of the tables. */
  onWrite?: (store: string, entries: Entries, rows: Float32Array) => Promise<unknown>;
  /** Rounds the rows that training pulls, as the wire would if the tables were on servers. */
  round?: (rows: Float32Array) => Float32Array;
  readonly #stores: ReadonlyMap<string, RowStore>;
  readonly #requests = new Map<string, number>();
  readonly #queue = new SerialQueue();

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

  static none(): LocalTables {
    return new LocalTables(new Map());
  }

  private constructor(readonly byName: ReadonlyMap<string, SparseTable>) {
    this.#stores = new Map(
      [...byName.values()].flatMap(({ stores }) => stores.map((store) => [store.shape.name, store])),
    );
  }

  storeOf(name: string): RowStore | undefined {
    return this.#stores.get(name);
  }

  async pull(lookup: TableLookup, clock: Clock, training: boolean): Promise<Uint8Array | undefined> {
    if (training && this.round) {
      const { values } = await this.read(lookup.table, { training, clock }, lookup.keys);
      this.#stores.get(lookup.table)!.device.write(lookup.rows, this.round(values));
      return undefined;
    }
    this.count(lookup.table);
    return this.#queue.run(() => this.byName.get(lookup.table)!.pull(lookup, clock, training));
  }

  read(store: string, view: View, keys: Uint32Array): Promise<FoundRows> {
    this.count(store);
    return this.#queue.run(() =>
      "vector" in view
        ? this.#stores.get(store)!.read(view.vector, keys)
        : this.byName.get(store)!.read(keys, view.clock, view.training),
    );
  }

  async write(store: string, entries: Entries, rows: Float32Array): Promise<void> {
    await this.onWrite?.(store, entries, rows);
    await this.#queue.run(async () => {
      const target = this.#stores.get(store)!;
      await target.write(entries, rows);
      target.resetOverflow();
    });
  }

  entries(store: string): AsyncIterable<Entries> {
    return this.#stores.get(store)!.entries();
  }

  async usage(store: string): Promise<Usage[]> {
    return [{ ...(await this.#stores.get(store)!.usage()), requests: this.#requests.get(store) ?? 0 }];
  }

  /** Takes a step in each table that is not frozen. All must have been measured. */
  apply({ sums }: TableGradients, clock: Clock, clipAndSkip: Variable): Promise<void> {
    return this.#queue.run(async () => {
      for (const [name, table] of this.byName)
        if (!table.shape.frozen) await table.apply(sums.get(name)!, clock, clipAndSkip);
    });
  }

  release(): void {
    for (const store of this.#stores.values()) store.release();
  }

  /** Counts a request. */
  count(store: string): void {
    this.#requests.set(store, (this.#requests.get(store) ?? 0) + 1);
  }
}
