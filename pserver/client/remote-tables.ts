// Tables on servers: each key goes to the one that owns it, in pieces, so the wire carries only the rows in use.

import { ceilDiv, type Device, groupIds, range } from "../../compute/index.js";
import { type Entries, pick, scatter } from "../../embedding/index.js";
import { ownerOf, widthOf } from "../../optimizers/index.js";
import type { Clock, FoundRows, SparseGradient, StoreShape, TableLookup } from "../../optimizers/index.js";
import { PIECE_SIZE, toBytes, toWords } from "../../rpc/index.js";
import type { Tables, Usage, View } from "../tables.js";
import { decodeRows, encodeRows, type WireType } from "../wire.js";
import type { Connection } from "./connection.js";

/** With its key and its score or count, a row takes up to four more words. */
export const rowsInPiece = (width: number): number => Math.floor(PIECE_SIZE / (width + 4));

/** The calls under way to each server, so that it works on one piece while others are on the wire or on the device. */
const PIECES_IN_FLIGHT = 4;

/** Some of a call's keys, all of one server. */
interface Piece {
  readonly server: Connection;
  /** Its number among the server's pieces. */
  readonly number: number;
  /** Whether the server's keys fill more than one piece. */
  readonly isLarge: boolean;
  /** The indices of its keys, in ascending order. */
  readonly indices: Uint32Array;
  /** Whether they are consecutive, as they are in keys that `route` has ordered. Its rows then need no gathering. */
  readonly isRun: boolean;
}

function gather<T extends Uint32Array | Float32Array>(from: T, width: number, { indices, isRun }: Piece): T {
  return isRun
    ? (from.subarray(indices[0] * width, (indices[0] + indices.length) * width) as T)
    : pick(from, width, indices);
}

export class RemoteTables implements Tables {
  readonly #stores: ReadonlyMap<string, StoreShape>;

  constructor(
    private readonly servers: readonly Connection[],
    stores: readonly StoreShape[],
    private readonly device: Device,
    private readonly wire: WireType,
  ) {
    this.#stores = new Map(stores.map((store) => [store.name, store]));
  }

  route(table: string, keys: Uint32Array): Uint32Array | undefined {
    return this.servers.length > 1 ? this.#partition(table, keys).order : undefined;
  }

  /** Each run of rows is uploaded as it arrives. */
  async pull({ table, keys, rows }: TableLookup, clock: Clock, training: boolean): Promise<Uint8Array | undefined> {
    const [, width] = rows.shape;
    const pieces = this.#cut(table, keys, width);
    if (!training || !pieces.flat().every(({ isRun }) => isRun)) {
      const { values, found } = await this.read(table, { clock, training }, keys);
      this.device.write(rows, values);
      return training ? undefined : found;
    }
    await this.#pullPieces(table, { clock, training }, keys, pieces, ({ indices }, values) =>
      this.device.write(rows, values, indices[0] * width),
    );
    return undefined;
  }

  async read(store: string, view: View, keys: Uint32Array): Promise<FoundRows> {
    const width = this.#stores.get(store)!.vectors.get("vector" in view ? view.vector : "weight")!;
    const all = { values: new Float32Array((keys.length / 2) * width), found: new Uint8Array(keys.length / 2) };
    await this.#pullPieces(store, view, keys, this.#cut(store, keys, width), ({ indices }, values, found) => {
      scatter(values, width, indices, all.values);
      for (let i = 0; i < found.length; i++) all.found[indices[i]] = found[i];
    });
    return all;
  }

  /** Which rows a full bucket keeps may depend on the order of the pieces, so they go one at a time. */
  write(store: string, { keys, scores }: Entries, rows: Float32Array): Promise<void> {
    const width = widthOf(this.#stores.get(store)!);
    return sendAll(
      this.#cut(store, keys, width),
      (piece) =>
        piece.server.call("WriteRows", {
          store,
          entries: { keys: toBytes(gather(keys, 2, piece)), scores: toBytes(gather(scores, 2, piece)) },
          values: toBytes(gather(rows, width, piece)),
        }),
      1,
    );
  }

  /** Pushes a gradient from the host. */
  push(table: string, place: number, { values, ...entries }: SparseGradient): Promise<void> {
    return this.#push(table, place, entries, (piece, size) => gather(values, size, piece));
  }

  /** Pushes the gradient that a step has left on the device, and reads each run of it just before that is sent. */
  pushLookup(lookup: TableLookup, place: number): Promise<void> {
    const read = (first: number, count: number): Promise<Float32Array> =>
      this.device.read(lookup.gradient!, first, count);
    let whole: Promise<Float32Array> | undefined;
    return this.#push(lookup.table, place, lookup, async (piece, size) =>
      piece.isRun
        ? read(piece.indices[0] * size, piece.indices.length * size)
        : gather(await (whole ??= read(0, lookup.counts.length * size)), size, piece),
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

  /** What `receive` gets is valid until it returns. Only rows for training are rounded. */
  #pullPieces(
    store: string,
    view: View,
    keys: Uint32Array,
    pieces: readonly Piece[][],
    receive: (piece: Piece, values: Float32Array, found: Uint8Array) => void,
  ): Promise<void> {
    const what = "vector" in view ? view : { training: view.training, pass: view.clock.pass };
    const wire = "training" in view && view.training ? this.wire : "f32";
    return sendAll(pieces, (piece) =>
      piece.server.callBulk(
        "PullRows",
        { store, keys: toBytes(gather(keys, 2, piece)), ...what },
        piece.isLarge,
        (reply) => receive(piece, decodeRows(wire, reply.values), reply.found),
      ),
    );
  }

  #push(
    table: string,
    place: number,
    { keys, counts }: Omit<SparseGradient, "values">,
    valuesFor: (piece: Piece, size: number) => Float32Array | Promise<Float32Array>,
  ): Promise<void> {
    const size = this.#stores.get(table)!.vectors.get("weight")!;
    return sendAll(this.#cut(table, keys, size), async (piece) => {
      const entries = { keys: toBytes(gather(keys, 2, piece)), counts: toBytes(gather(counts, 1, piece)) };
      const values = encodeRows(this.wire, await valuesFor(piece, size));
      await piece.server.callBulk("PushRows", { table, place, piece: piece.number, ...entries, values }, piece.isLarge);
    });
  }

  /** A counting sort of the keys' indices by server. Server s has those from `starts[s]` to `starts[s + 1]`. */
  #partition(store: string, keys: Uint32Array): { order: Uint32Array; starts: Uint32Array } {
    const shards = this.servers.length;
    const owner = ownerOf(this.#stores.get(store)!, shards);
    const owners = new Uint32Array(keys.length / 2);
    if (shards > 1) for (let i = 0; i < owners.length; i++) owners[i] = owner(keys[2 * i], keys[2 * i + 1]);
    return groupIds(owners, shards);
  }

  /** Each server's pieces. */
  #cut(store: string, keys: Uint32Array, width: number): Piece[][] {
    const { order, starts } = this.#partition(store, keys);
    const max = rowsInPiece(width);
    return this.servers.map((server, shard) => {
      const own = order.subarray(starts[shard], starts[shard + 1]);
      return range(ceilDiv(own.length, max)).map((number) => {
        const indices = own.subarray(number * max, (number + 1) * max);
        return {
          server,
          number,
          isLarge: own.length > max,
          indices,
          isRun: indices.at(-1)! - indices[0] < indices.length,
        };
      });
    });
  }
}

/** Calls all servers at once, and each for several pieces at a time. */
async function sendAll(
  pieces: readonly Piece[][],
  send: (piece: Piece) => Promise<unknown>,
  inFlight = PIECES_IN_FLIGHT,
): Promise<void> {
  const senders = pieces.flatMap((own) => {
    const unsent = own.values();
    return own.slice(0, inFlight).map(async () => {
      for (const piece of unsent) await send(piece);
    });
  });
  await Promise.all(senders);
}
