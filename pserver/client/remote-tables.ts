// Tables on servers: each key goes to the one that owns it, in pieces, so the wire carries only the rows in use.

import { ceilDiv, type Device, range } from "../../compute/index.js";
import { type Entries, pick } from "../../embedding/index.js";
import { ownerOf, widthOf } from "../../optimizers/index.js";
import type { Clock, FoundRows, SparseGradient, StoreShape, TableLookup } from "../../optimizers/index.js";
import { PIECE_SIZE, toBytes, toFloats, toWords } from "../../rpc/index.js";
import type { Tables, Usage, View } from "../tables.js";
import type { Connection } from "./connection.js";

/** With its key and its score or count, a row takes up to four more words. */
export const rowsInPiece = (width: number): number => Math.floor(PIECE_SIZE / (width + 4));

/** Partitions keys: for each shard, the indices of its keys, in order. */
function partition(keys: Uint32Array, shards: number, owner: (low: number, high: number) => number): Uint32Array[] {
  const owners = new Uint32Array(keys.length / 2);
  const counts = new Uint32Array(shards);
  for (let i = 0; i < owners.length; i++) counts[(owners[i] = owner(keys[2 * i], keys[2 * i + 1]))]++;
  const owned = Array.from(counts, (count) => new Uint32Array(count));
  for (let i = owners.length - 1; i >= 0; i--) owned[owners[i]][--counts[owners[i]]] = i;
  return owned;
}

export class RemoteTables implements Tables {
  readonly #stores: ReadonlyMap<string, StoreShape>;

  constructor(
    private readonly servers: readonly Connection[],
    stores: readonly StoreShape[],
    private readonly device: Device,
  ) {
    this.#stores = new Map(stores.map((store) => [store.name, store]));
  }

  async pull({ table, keys, rows }: TableLookup, clock: Clock, training: boolean): Promise<Uint8Array | undefined> {
    const { values, found } = await this.read(table, { clock, training }, keys);
    this.device.write(rows, values);
    return training ? undefined : found;
  }

  async read(store: string, view: View, keys: Uint32Array): Promise<FoundRows> {
    const width = this.#stores.get(store)!.vectors.get("vector" in view ? view.vector : "weight")!;
    const count = keys.length / 2;
    const empty = (): FoundRows => ({ values: new Float32Array(count * width), found: new Uint8Array(count) });
    let all: FoundRows | undefined;
    const what = "vector" in view ? view : { training: view.training, pass: view.clock.pass };
    await this.#scatter(store, keys, width, async (server, chosen) => {
      const reply = await server.call("PullRows", {
        store,
        keys: toBytes(pick(keys, 2, chosen)),
        ...what,
      });
      const rows = toFloats(reply.values);
      if (chosen.length === count) return void (all = { values: rows, found: reply.found });
      const { values, found } = (all ??= empty());
      for (let i = 0; i < chosen.length; i++) {
        found[chosen[i]] = reply.found[i];
        for (let j = 0; j < width; j++) values[chosen[i] * width + j] = rows[i * width + j];
      }
    });
    return all ?? empty();
  }

  write(store: string, { keys, scores }: Entries, rows: Float32Array): Promise<void> {
    const width = widthOf(this.#stores.get(store)!);
    return this.#scatter(store, keys, width, (server, chosen) =>
      server.call("WriteRows", {
        store,
        entries: { keys: toBytes(pick(keys, 2, chosen)), scores: toBytes(pick(scores, 2, chosen)) },
        values: toBytes(pick(rows, width, chosen)),
      }),
    );
  }

  push(table: string, place: number, { keys, counts, values }: SparseGradient): Promise<void> {
    const size = this.#stores.get(table)!.vectors.get("weight")!;
    return this.#scatter(table, keys, size, (server, chosen, piece) =>
      server.call("PushRows", {
        table,
        place,
        piece,
        keys: toBytes(pick(keys, 2, chosen)),
        counts: toBytes(pick(counts, 1, chosen)),
        values: toBytes(pick(values, size, chosen)),
      }),
    );
  }

  async *entries(store: string): AsyncGenerator<Entries> {
    for (const server of this.servers) {
      for (let page = 0; ; page++) {
        const { entries, isLast } = await server.call("ListRows", { store, page });
        yield { keys: toWords(entries!.keys), scores: toWords(entries!.scores) };
        if (isLast) break;
      }
    }
  }

  usage(store: string): Promise<Usage[]> {
    return Promise.all(this.servers.map((server) => server.call("CountRows", { store })));
  }

  /** Calls all servers at once, and each for one piece at a time, with the indices of the keys in it. */
  async #scatter(
    store: string,
    keys: Uint32Array,
    width: number,
    call: (server: Connection, chosen: Uint32Array, piece: number) => Promise<unknown>,
  ): Promise<void> {
    const owner = ownerOf(this.#stores.get(store)!, this.servers.length);
    const max = rowsInPiece(width);
    const calls = partition(keys, this.servers.length, owner).map(async (chosen, shard) => {
      for (const piece of range(ceilDiv(chosen.length, max)))
        await call(this.servers[shard], chosen.subarray(piece * max, (piece + 1) * max), piece);
    });
    await Promise.all(calls);
  }
}
