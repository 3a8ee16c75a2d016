// A served model's tables on parameter servers, behind a cache of hot rows. The model alone changes its rows there, so
// the cache needs no expiry.

import { loadTable } from "../checkpoint/index.js";
import { bucketsFor, hashKey } from "../embedding/index.js";
import { type TensorReader, UsageError } from "../files/index.js";
import type { GradientMachine } from "../gradientmachine/index.js";
import type { Job } from "../job/index.js";
import type { FoundRows, TableConfig } from "../optimizers/index.js";
import { asUsageError, ModelClient } from "../pserver/index.js";
import type { Address } from "../rpc/index.js";
import { gatherByIndex, undoOnFailure } from "../util/index.js";
import { copyRow, RowCache } from "./row-cache.js";
import { pullWith, type ServedTables } from "./served-tables.js";

export interface TableServers {
  /** Finds or starts the servers. */
  addresses(): Promise<readonly Address[]>;
  /** For each table. */
  readonly cacheRows: number;
  /** Is called once if a server is lost or fails after loading. The model answers nothing from then on. */
  onFailure(error: Error): void;
}

/** A write or an erasure must not overlap any other call. */
export class CachedTables implements ServedTables {
  readonly #tables: ReadonlyMap<string, { readonly shape: TableConfig; readonly cache: RowCache }>;

  /** Streams a model's tables from its file to the servers, and has the machine read them there. */
  static async attach(
    machine: GradientMachine,
    job: Job,
    tensors: TensorReader,
    servers: TableServers,
  ): Promise<CachedTables> {
    const { layout, tables: specs } = machine.network;
    if (specs.length === 0)
      throw new UsageError("the model has no tables for servers, since no embedding has sparse: true or a capacity");
    const client = await ModelClient.open(await servers.addresses(), layout.tables, machine.device).catch(
      (error: Error) => Promise.reject(asUsageError(error)),
    );
    async function load(): Promise<CachedTables> {
      const cached = new CachedTables(client, layout.tables, servers.cacheRows);
      for (const [i, table] of layout.tables.entries())
        await loadTable(client.tables, { ...table, frozen: true }, specs[i], job, { tensors, seed: 0, tableStep: 0 });
      return cached;
    }
    const cached = await undoOnFailure(load(), () => client.close());
    client.failed().catch((error: Error) => servers.onFailure(error));
    pullWith(machine, (table, keys) => cached.read(table, keys));
    return cached;
  }

  private constructor(
    private readonly client: ModelClient,
    shapes: readonly TableConfig[],
    cacheRows: number,
  ) {
    // With twice a table's rows in slots, few sets overflow.
    const cacheFor = ({ rows, capacity, size }: TableConfig): RowCache =>
      new RowCache(Math.min(cacheRows, 2 * (capacity ?? rows!)), size);
    this.#tables = new Map(shapes.map((shape) => [shape.name, { shape, cache: cacheFor(shape) }]));
  }

  async read(table: string, keys: Uint32Array): Promise<FoundRows> {
    // A write that failed may have changed only some rows, so not even the cache is read after it.
    if (this.client.error) throw this.client.error;
    const { shape, cache } = this.#tables.get(table)!;
    const { misses, ...rows } = cache.read(keys);
    if (misses.length === 0) return rows;
    const missed = gatherByIndex(keys, 2, misses);
    const fetched = await this.client.tables.read(table, { vector: "weight" }, missed);
    cache.insert(missed, fetched);
    for (const [i, at] of misses.entries()) copyRow(fetched, i, rows, at, shape.size);
    return rows;
  }

  async write(table: string, keys: Uint32Array, rows: Float32Array): Promise<void> {
    const { cache } = this.#tables.get(table)!;
    const evictable = await this.#evictableBy(table, keys);
    await this.client.tables.write(table, { keys, scores: new Uint32Array(keys.length) }, rows);
    cache.delete(keys);
    cache.delete(await this.#absent(table, evictable));
  }

  async erase(table: string, keys: Uint32Array): Promise<void> {
    await this.client.tables.erase(table, keys);
    this.#tables.get(table)!.cache.delete(keys);
  }

  close(): void {
    this.client.close();
  }

  /** The cached keys that share a bucket with a new one among `keys`, which takes another's row if that is full. */
  async #evictableBy(table: string, keys: Uint32Array): Promise<Uint32Array> {
    const { shape, cache } = this.#tables.get(table)!;
    const added = shape.capacity === undefined ? new Uint32Array() : await this.#absent(table, keys);
    if (added.length === 0) return added;
    const isAddedTo = new Uint8Array(bucketsFor(shape.capacity!));
    for (let i = 0; i < added.length; i += 2) isAddedTo[hashKey(added[i], added[i + 1]) % isAddedTo.length] = 1;
    return cache.keysWhere((low, high) => isAddedTo[hashKey(low, high) % isAddedTo.length] === 1);
  }

  async #absent(table: string, keys: Uint32Array): Promise<Uint32Array> {
    const found = await this.client.tables.contains(table, keys);
    return keys.filter((_, word) => !found[word >>> 1]);
  }
}
