// A job's sparse tables, as a trainer sees them, and the shard of them that one device holds.

import type { Device, Variable } from "../compute/index.js";
import type { Entries, Overflow } from "../embedding/index.js";
import { SparseTable } from "../optimizers/index.js";
import type {
  Clock,
  FoundRows,
  RowChanges,
  RowStore,
  ShardNumber,
  TableConfig,
  TableLookup,
  TableSettings,
} from "../optimizers/index.js";
import { SerialQueue } from "../util/index.js";
import type { ShardSave } from "./client/shard-save.js";
import type { TableGradients } from "./table-gradients.js";

/** One of a store's own vectors, or a table's weights as they read in the model at a clock. */
export type View = { readonly vector: string } | { readonly clock: Clock };

/** The counts of overflow are those since the rows were loaded. */
export interface Usage extends Overflow {
  readonly rows: number;
  readonly bytes: number;
  /** The reads and gradients that the store has been sent. */
  readonly requests: number;
}

/** A store is a table or its admission counts, named as in its `StoreShape`. */
export interface Tables {
  /** A lookup's keys must be ordered by which of this many shards owns them. */
  readonly shards: number;
  /** Fills the lookup's rows. Outside training, it returns which keys have one. */
  pull(lookup: TableLookup, clock: Clock, training: boolean): Promise<Uint8Array | undefined>;
  /**
   * Does what `pull` does for training, at the clock of this step or the next. It writes no row until the lookup's rows are
   * `unused`, and may not end before this step does.
   */
  prefetch?(lookup: TableLookup, clock: Clock, unused: Promise<void>): Promise<void>;
  read(store: string, view: View, keys: Uint32Array): Promise<FoundRows>;
  /** 1 for each key that has a row. */
  contains(store: string, keys: Uint32Array): Promise<Uint8Array>;
  /** Sets whole rows, before training starts. */
  write(store: string, entries: Entries, rows: Float32Array): Promise<void>;
  /** A hash table's keys and scores, in an order that depends on nothing but the keys. */
  entries(store: string): AsyncIterable<Entries>;
  /** The keys whose rows have changed or gone since the last call, between steps. The first call only starts the count. */
  changes(table: string): AsyncIterable<RowChanges>;
  /** One for each shard. */
  usage(store: string): Promise<Usage[]>;
  /** Has servers begin to save the tables and some dense `vectors`, if they all can. `lock` is the text of the run folder's lock. */
  saveShards?(lock: string, vectors: readonly string[]): Promise<ShardSave | undefined>;
}

const WHOLE: ShardNumber = { index: 0, count: 1 };

/** Calls may overlap, and run one after another. */
export class LocalTables implements Tables {
  readonly shards = 1;
  /** Gets each `write` too, to keep replicas of the tables. */
  onWrite?: (store: string, entries: Entries, rows: Float32Array) => Promise<unknown>;
  /** Rounds the rows that training pulls, as the wire would if the tables were on servers. */
  roundToWire?: (rows: Float32Array) => void;
  /** A step waits for this. */
  beforeStep?: () => Promise<void>;
  readonly #stores: ReadonlyMap<string, RowStore>;
  readonly #requests = new Map<string, number>();
  readonly #queue = new SerialQueue();

  static async create(
    device: Device,
    shapes: readonly TableConfig[],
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

  get stores(): RowStore[] {
    return [...this.#stores.values()];
  }

  storeOf(name: string): RowStore | undefined {
    return this.#stores.get(name);
  }

  /** Runs `work`, which may use the tables of `byName`, while no other call does. */
  runExclusive<T>(work: () => Promise<T>): Promise<T> {
    return this.#queue.run(work);
  }

  pull(lookup: TableLookup, clock: Clock, training: boolean): Promise<Uint8Array | undefined> {
    const table = this.byName.get(lookup.table)!;
    this.recordRequest(lookup.table);
    return this.runExclusive(async () => {
      if (!training || !this.roundToWire) return table.pull(lookup, clock, training);
      const values = new Float32Array(lookup.counts.length * table.shape.size);
      await table.read(lookup.keys, clock, training, values);
      this.roundToWire(values);
      table.stores[0].device.write(lookup.rows, values);
      return undefined;
    });
  }

  read(store: string, view: View, keys: Uint32Array): Promise<FoundRows> {
    return this.runExclusive(async () => {
      if ("vector" in view) return this.#stores.get(store)!.read(view.vector, keys);
      const table = this.byName.get(store)!;
      const found = new Uint8Array(keys.length / 2);
      const values = new Float32Array(found.length * table.shape.size);
      await table.read(keys, view.clock, false, values, found);
      return { values, found };
    });
  }

  contains(store: string, keys: Uint32Array): Promise<Uint8Array> {
    return this.runExclusive(() => this.#stores.get(store)!.contains(keys));
  }

  async write(store: string, entries: Entries, rows: Float32Array): Promise<void> {
    await this.onWrite?.(store, entries, rows);
    await this.runExclusive(async () => {
      const target = this.#stores.get(store)!;
      await target.write(entries, rows);
      target.resetOverflow();
    });
  }

  entries(store: string): AsyncIterable<Entries> {
    return this.#stores.get(store)!.entries();
  }

  async *changes(table: string): AsyncGenerator<RowChanges> {
    const { changes } = this.byName.get(table)!;
    for (let page = 0; page < changes.pages; page++) yield await this.runExclusive(() => changes.take(page));
  }

  async usage(store: string): Promise<Usage[]> {
    return [{ ...(await this.#stores.get(store)!.usage()), requests: this.#requests.get(store) ?? 0 }];
  }

  /** Takes a step in each table that is not frozen. Their gradients must have been merged. */
  async apply({ sums }: TableGradients, clock: Clock, scaleAndProceed: Variable): Promise<void> {
    await this.beforeStep?.();
    await this.runExclusive(async () => {
      for (const [name, table] of this.byName)
        if (!table.shape.frozen) await table.apply(sums.get(name)!, clock, scaleAndProceed);
    });
  }

  release(): void {
    for (const store of this.#stores.values()) store.release();
  }

  recordRequest(store: string): void {
    this.#requests.set(store, (this.#requests.get(store) ?? 0) + 1);
  }
}
