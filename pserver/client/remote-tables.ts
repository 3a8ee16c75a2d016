// Tables on servers. Each key goes to the one that owns it, and rows are streamed in pieces, so that a server, the wire
// and the device all work at once.

import { ceilDiv, type Device, groupIds, roundUp, type Variable } from "../../compute/index.js";
import type { Entries } from "../../embedding/index.js";
import { ownersOf, widthOf } from "../../optimizers/index.js";
import type { Clock, FoundRows, RowChanges, SparseGradient, StoreShape, TableLookup } from "../../optimizers/index.js";
import type { PullRowsReply, SentPullRowsRequest, SentPushRowsRequest } from "../../proto/index.js";
import { toFloats, toWords } from "../../rpc/index.js";
import {
  asBytes,
  Deferred,
  gatherByIndex,
  inBackground,
  piecesOf,
  scatterByIndex,
  type Span,
  subarrayOf,
} from "../../util/index.js";
import { MAX_KEYS_IN_PULL, rowsInPiece } from "../pieces.js";
import type { Tables, Usage, View } from "../tables.js";
import { encodeRows, widthOfWire, type WireType } from "../wire.js";
import type { ServerCalls } from "./server-calls.js";
import { createRowTransfer, type Download, type RowTransfer } from "./row-transfer.js";
import { saveShards, type ShardSave } from "./shard-save.js";

/** The pieces of a gradient that are read from the device at a time, for each server. */
const PIECES_IN_READ = 2;

/** One server's keys, in a list that is ordered by server. */
interface Run extends Span {
  readonly server: ServerCalls;
}

/** Gets each reply with the index of its first key, or of the key that its `indices` count from. */
type RowReceiver = (first: number, reply: PullRowsReply) => void;

/** The rows of each call, in whole pieces, when a run is shared among the server's lanes. */
const rowsInCall = ({ lanes }: ServerCalls, { size }: Span, pieceRows: number): number =>
  roundUp(ceilDiv(size, lanes), PIECES_IN_READ * pieceRows);

/** A lookup's keys must be ordered by server. */
export class RemoteTables implements Tables {
  readonly shards: number;
  readonly #stores: ReadonlyMap<string, StoreShape>;
  /** By a lookup's rows. */
  readonly #transfers = new WeakMap<Variable, RowTransfer>();
  #listings = 0;

  constructor(
    private readonly servers: readonly ServerCalls[],
    stores: readonly StoreShape[],
    private readonly device: Device,
    private readonly wire: WireType,
  ) {
    this.shards = servers.length;
    this.#stores = new Map(stores.map((store) => [store.name, store]));
  }

  /** Only rows for training are rounded. */
  async pull(lookup: TableLookup, { pass, plateaus }: Clock, training: boolean): Promise<Uint8Array | undefined> {
    const found = training ? undefined : new Uint8Array(lookup.keys.length / 2);
    await this.#pullLookup(lookup, { training, pass, plateaus }, { found });
    return found;
  }

  prefetch(lookup: TableLookup, { step, pass, plateaus }: Clock, unused: Promise<void>): Promise<void> {
    const header = { ...this.servers[0].header, step };
    return this.#pullLookup(lookup, { header, training: true, pass, plateaus, isEarly: true }, { unused });
  }

  async read(store: string, view: View, keys: Uint32Array): Promise<FoundRows> {
    const width = this.#stores.get(store)!.vectors.get("vector" in view ? view.vector : "weight")!;
    const all = { values: new Float32Array((keys.length / 2) * width), found: new Uint8Array(keys.length / 2) };
    const order = this.#orderOf(store, keys);
    const what = "vector" in view ? view : { pass: view.clock.pass, plateaus: view.clock.plateaus };
    await this.#pull({ store, ...what }, gatherByIndex(keys, 2, order), 4 * width, (first, { values, found }) => {
      const indices = order.subarray(first, first + found.length);
      scatterByIndex(toFloats(values), width, indices, all.values);
      for (let i = 0; i < found.length; i++) all.found[indices[i]] = found[i];
    });
    return all;
  }

  async contains(store: string, keys: Uint32Array): Promise<Uint8Array> {
    const all = new Uint8Array(keys.length / 2);
    const order = this.#orderOf(store, keys);
    await this.#pull({ store, omitsValues: true }, gatherByIndex(keys, 2, order), 1, (first, { found }) => {
      for (let i = 0; i < found.length; i++) all[order[first + i]] = found[i];
    });
    return all;
  }

  /** Which rows a full bucket keeps may depend on the order of the pieces, so they go one at a time. */
  async write(store: string, entries: Entries, rows: Float32Array): Promise<void> {
    const width = widthOf(this.#stores.get(store)!);
    const order = this.#orderOf(store, entries.keys);
    const [keys, scores] = [entries.keys, entries.scores].map((pairs) => gatherByIndex(pairs, 2, order));
    const values = gatherByIndex(rows, width, order);
    await this.#across(store, keys, async (run) => {
      for (const piece of piecesOf(run, rowsInPiece(width)))
        await run.server.call("WriteRows", {
          store,
          entries: { keys: asBytes(subarrayOf(keys, 2, piece)), scores: asBytes(subarrayOf(scores, 2, piece)) },
          values: asBytes(subarrayOf(values, width, piece)),
        });
    });
  }

  /** Only a served model's servers take this. */
  async erase(store: string, keys: Uint32Array): Promise<void> {
    const ordered = gatherByIndex(keys, 2, this.#orderOf(store, keys));
    await this.#across(store, ordered, async (run) => {
      for (const piece of piecesOf(run, MAX_KEYS_IN_PULL))
        await run.server.call("EraseRows", { store, keys: asBytes(subarrayOf(ordered, 2, piece)) });
    });
  }

  /** Pushes a gradient from the host, whose keys may be in any order. */
  push(table: string, sumOrder: number, gradient: SparseGradient): Promise<void> {
    const size = this.#stores.get(table)!.vectors.get("weight")!;
    const order = this.#orderOf(table, gradient.keys);
    const entries = { keys: gatherByIndex(gradient.keys, 2, order), counts: gatherByIndex(gradient.counts, 1, order) };
    const values = gatherByIndex(gradient.values, size, order);
    return this.#push(table, sumOrder, entries, async (rows) => encodeRows(this.wire, subarrayOf(values, size, rows)));
  }

  /** Pushes the gradient that a step has left on the device. */
  async pushLookup(lookup: TableLookup, sumOrder: number): Promise<void> {
    const { table, keys, counts } = lookup;
    await this.#push(
      table,
      sumOrder,
      { keys, counts },
      await this.#transferOf(lookup, this.wire).download(counts.length),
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

  async *changes(store: string): AsyncGenerator<RowChanges> {
    for (const server of this.servers) {
      for (let page = 0; ; page++) {
        const { changed, removed, isLast } = await server.call("ListChanges", {
          store,
          page,
          sequence: this.#listings++,
        });
        yield { changed: toWords(changed), removed: toWords(removed) };
        if (isLast) break;
      }
    }
  }

  usage(store: string): Promise<Usage[]> {
    return Promise.all(this.servers.map((server) => server.call("CountRows", { store })));
  }

  saveShards(lock: string, vectors: readonly string[]): Promise<ShardSave | undefined> {
    return saveShards(this.servers, lock, vectors);
  }

  /** A lookup is either in training or not, so it always has the same wire. */
  #transferOf(lookup: TableLookup, wire: WireType): RowTransfer {
    if (!this.#transfers.has(lookup.rows))
      this.#transfers.set(lookup.rows, createRowTransfer(this.device, lookup, wire));
    return this.#transfers.get(lookup.rows)!;
  }

  /** Another pull may be filling the lookup's rows until they are `unused`, so the upload begins only then. */
  async #pullLookup(
    lookup: TableLookup,
    request: SentPullRowsRequest,
    { found, unused }: { found?: Uint8Array; unused?: Promise<void> },
  ): Promise<void> {
    const { table: store, keys, rows } = lookup;
    const wire = request.training ? this.wire : "f32";
    const begun = Promise.resolve(unused).then(() =>
      this.#transferOf(lookup, wire).upload(keys.length / 2, request.isEarly ?? false),
    );
    const receiver = begun.then((upload): RowReceiver => (first, reply) => {
      if (reply.indices.length > 0) upload.correct(first, toWords(reply.indices), reply.values);
      else upload.put(first, reply.values);
      found?.set(reply.found, first);
    });
    const pulled = this.#pull({ store, ...request }, keys, rows.shape[1] * widthOfWire(wire), receiver);
    const [upload] = await Promise.all([begun, receiver, pulled]);
    await upload.finish();
  }

  /** No reply is read until there is a `receiver`. */
  #pull(
    request: SentPullRowsRequest & { store: string },
    keys: Uint32Array,
    rowBytes: number,
    receiver: RowReceiver | Promise<RowReceiver>,
  ): Promise<void> {
    // These pieces match those of the push, so that the server reuses the slots that it has found.
    const pieceRows = rowsInPiece(this.#stores.get(request.store)!.vectors.get("weight") ?? 1);
    return this.#across(request.store, keys, ({ server, ...run }) => {
      const callRows = Math.min(rowsInCall(server, run, pieceRows), MAX_KEYS_IN_PULL - (MAX_KEYS_IN_PULL % pieceRows));
      const calls = Array.from(piecesOf(run, callRows), (part) => {
        const fromPart = (receive: RowReceiver) => (reply: PullRowsReply) => receive(part.offset + reply.first, reply);
        return server.stream(
          "PullRows",
          [{ header: server.header, ...request, keys: asBytes(subarrayOf(keys, 2, part)) }],
          inBackground(Promise.resolve(receiver).then(fromPart)),
          // An early pull lasts until the step is over, which takes a slice's computing, a push and a barrier.
          { bytes: part.size * rowBytes, timeouts: request.isEarly ? 4 : 1 },
        );
      });
      return Promise.all(calls);
    });
  }

  #push(
    table: string,
    sumOrder: number,
    { keys, counts }: Omit<SparseGradient, "values">,
    download: Download,
  ): Promise<void> {
    const size = this.#stores.get(table)!.vectors.get("weight")!;
    const rowBytes = size * widthOfWire(this.wire);
    const pieceRows = rowsInPiece(size);
    async function* requests({ server: { header }, ...run }: Run, part: Span): AsyncGenerator<SentPushRowsRequest> {
      const reads = [...piecesOf(part, PIECES_IN_READ * pieceRows)];
      const downloads = reads.map(() => new Deferred<Uint8Array>());
      downloads[0].resolve(download(reads[0]));
      for (const [i, read] of reads.entries()) {
        downloads.at(i + 1)?.resolve(download(reads[i + 1]));
        const bytes = await downloads[i].promise;
        for (const rows of piecesOf(read, pieceRows)) {
          const start = (rows.offset - read.offset) * rowBytes;
          const entries = { keys: asBytes(subarrayOf(keys, 2, rows)), counts: asBytes(subarrayOf(counts, 1, rows)) };
          const values = asBytes(bytes.subarray(start, start + rows.size * rowBytes));
          yield { header, table, sumOrder, piece: (rows.offset - run.offset) / pieceRows, ...entries, values };
        }
      }
    }
    return this.#across(table, keys, (run) => {
      const calls = Array.from(piecesOf(run, rowsInCall(run.server, run, pieceRows)), (part) =>
        run.server.stream("PushRows", requests(run, part), undefined, { bytes: part.size * rowBytes }),
      );
      return Promise.all(calls);
    });
  }

  /** The keys' indices, ordered by server. */
  #orderOf(store: string, keys: Uint32Array): Uint32Array {
    return groupIds(ownersOf(this.#stores.get(store)!, this.shards, keys), this.shards).order;
  }

  /** Calls each server that has any of the ordered `keys`, all at once. */
  async #across(store: string, keys: Uint32Array, call: (run: Run) => Promise<unknown>): Promise<void> {
    const ownerAt = (i: number): number =>
      ownersOf(this.#stores.get(store)!, this.shards, keys.subarray(2 * i, 2 * i + 2))[0];
    let end = 0;
    const runs = this.servers.map((server, shard) => {
      const offset = end;
      for (let past = keys.length / 2; end < past;) {
        const middle = (end + past) >>> 1;
        if (ownerAt(middle) <= shard) end = middle + 1;
        else past = middle;
      }
      return { server, offset, size: end - offset };
    });
    await Promise.all(runs.filter(({ size }) => size > 0).map(call));
  }
}
