// Tables on servers. Each key goes to the one that owns it, and rows are streamed in pieces, so that a server, the wire
// and the device all work at once.

import { ceilDiv, type Device, sumOf, type Variable } from "../../compute/index.js";
import type { Entries } from "../../embedding/index.js";
import { ownersOf, widthOf } from "../../optimizers/index.js";
import type { Clock, FoundRows, RowChanges, SparseGradient, StoreShape, TableLookup } from "../../optimizers/index.js";
import type { PullRowsReply, SentPullRowsRequest, SentPushRowsRequest } from "../../proto/index.js";
import { toFloats, toWords } from "../../rpc/index.js";
import {
  asBytes,
  countingSort,
  gatherByIndex,
  inBackground,
  overlap,
  piecesOf,
  scatterByIndex,
  type Span,
  subarrayOf,
} from "../../util/index.js";
import { MAX_KEYS_IN_PULL, rowPieces, rowsInPiece } from "../pieces.js";
import type { Tables, Usage, View } from "../tables.js";
import { encodeRows, widthOfWire, type WireType } from "../wire.js";
import type { ServerCalls } from "./server-calls.js";
import { createRowTransfer, type Download, type RowTransfer } from "./row-transfer.js";
import { saveShards, type ShardSave } from "./shard-save.js";

/** The pieces of a gradient that are read from the device at a time, for each call. Fewer are not worth a call of their own. */
const PIECES_IN_READ = 4;

/** One server's keys, in a list that is ordered by server. */
interface Run extends Span {
  readonly server: ServerCalls;
  /** How many of the last keys the slice before had too. */
  readonly recurring: number;
}

/** Keys that are ordered by server. */
type OrderedKeys = Pick<TableLookup, "keys" | "recurring">;

/** Gets each reply with the index of its first key, or of the key that its `indices` count from. */
type RowReceiver = (first: number, reply: PullRowsReply) => void;

const inGroupsOf = (count: number, pieces: readonly Span[]): Span[][] =>
  Array.from(piecesOf({ offset: 0, size: pieces.length }, count), ({ offset }) => pieces.slice(offset, offset + count));

/** The span of pieces that lie end to end. */
const spanOf = (pieces: readonly Span[]): Span => ({
  offset: pieces[0].offset,
  size: sumOf(pieces.map(({ size }) => size)),
});

/**
 * Shares a run's pieces among the server's lanes, with at most `maxRows` in a call. A pull's pieces match its push's, so
 * that the server reuses the slots that it has found.
 */
function callsFor(run: Run, width: number, maxRows = Infinity): Span[][] {
  const pieces = rowPieces(run, run.recurring, width);
  const even = Math.max(PIECES_IN_READ, ceilDiv(pieces.length, run.server.lanes));
  return inGroupsOf(Math.min(even, Math.floor(maxRows / rowsInPiece(width))), pieces);
}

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
    await this.#pull(
      { store, ...what },
      { keys: gatherByIndex(keys, 2, order) },
      4 * width,
      (first, { values, found }) => {
        const indices = order.subarray(first, first + found.length);
        scatterByIndex(toFloats(values), width, indices, all.values);
        for (let i = 0; i < found.length; i++) all.found[indices[i]] = found[i];
      },
    );
    return all;
  }

  async contains(store: string, keys: Uint32Array): Promise<Uint8Array> {
    const all = new Uint8Array(keys.length / 2);
    const order = this.#orderOf(store, keys);
    await this.#pull({ store, omitsValues: true }, { keys: gatherByIndex(keys, 2, order) }, 1, (first, { found }) => {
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
    await this.#across(store, { keys }, async (run) => {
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
    await this.#across(store, { keys: ordered }, async (run) => {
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
    const { table, keys, counts, recurring } = lookup;
    const download = await this.#transferOf(lookup, this.wire).download(counts.length);
    await this.#push(table, sumOrder, { keys, counts, recurring }, download);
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
    const { table: store, keys, recurring, rows } = lookup;
    const wire = request.training ? this.wire : "f32";
    const begun = Promise.resolve(unused).then(() =>
      this.#transferOf(lookup, wire).upload(keys.length / 2, request.isEarly ?? false),
    );
    const receiver = begun.then((upload): RowReceiver => (first, reply) => {
      if (reply.indices.length > 0) upload.correct(first, toWords(reply.indices), reply.values);
      else upload.put(first, reply.values);
      found?.set(reply.found, first);
    });
    const pulled = this.#pull({ store, ...request }, { keys, recurring }, rows.shape[1] * widthOfWire(wire), receiver);
    const [upload] = await Promise.all([begun, receiver, pulled]);
    await upload.finish();
  }

  /** No reply is read until there is a `receiver`. */
  #pull(
    request: SentPullRowsRequest & { store: string },
    ordered: OrderedKeys,
    rowBytes: number,
    receiver: RowReceiver | Promise<RowReceiver>,
  ): Promise<void> {
    const width = this.#stores.get(request.store)!.vectors.get("weight") ?? 1;
    return this.#across(request.store, ordered, (run) => {
      const { server } = run;
      const late = { offset: run.offset + run.size - run.recurring, size: run.recurring };
      const calls = callsFor(run, width, MAX_KEYS_IN_PULL)
        .map(spanOf)
        .map((part) => {
          const keys = asBytes(subarrayOf(ordered.keys, 2, part));
          const fromPart = (receive: RowReceiver) => (reply: PullRowsReply) =>
            receive(part.offset + reply.first, reply);
          return server.stream(
            "PullRows",
            [{ header: server.header, ...request, keys, recurring: overlap(part, late).size }],
            inBackground(Promise.resolve(receiver).then(fromPart)),
            // An early pull lasts until the step is over, which takes a slice's computing, a push and a barrier.
            { bytes: run.size * rowBytes, timeouts: request.isEarly ? 4 : 1 },
          );
        });
      return Promise.all(calls);
    });
  }

  #push(
    table: string,
    sumOrder: number,
    { keys, counts, recurring }: OrderedKeys & Pick<SparseGradient, "counts">,
    download: Download,
  ): Promise<void> {
    const size = this.#stores.get(table)!.vectors.get("weight")!;
    const rowBytes = size * widthOfWire(this.wire);
    /** `piece` is the number of the first of the `pieces`. */
    async function* requests(
      { header }: ServerCalls,
      pieces: Span[],
      piece: number,
    ): AsyncGenerator<SentPushRowsRequest> {
      const reads = inGroupsOf(PIECES_IN_READ, pieces);
      let next = inBackground(download(spanOf(reads[0])));
      for (const [i, read] of reads.entries()) {
        const current = next;
        if (i + 1 < reads.length) next = inBackground(download(spanOf(reads[i + 1])));
        const bytes = await current;
        for (const rows of read) {
          const entries = { keys: asBytes(subarrayOf(keys, 2, rows)), counts: asBytes(subarrayOf(counts, 1, rows)) };
          const values = asBytes(subarrayOf(bytes, rowBytes, { ...rows, offset: rows.offset - read[0].offset }));
          yield { header, table, sumOrder, piece: piece++, ...entries, values };
        }
      }
    }
    return this.#across(table, { keys, recurring }, (run) => {
      const { server } = run;
      const calls = callsFor(run, size).map((pieces, i, [{ length }]) =>
        server.stream("PushRows", requests(server, pieces, i * length), undefined, {
          bytes: run.size * rowBytes,
        }),
      );
      return Promise.all(calls);
    });
  }

  /** The keys' indices, ordered by server. */
  #orderOf(store: string, keys: Uint32Array): Uint32Array {
    return countingSort(ownersOf(this.#stores.get(store)!, this.shards, keys), this.shards).order;
  }

  /** Calls each server that has any of the keys, all at once. */
  async #across(store: string, { keys, recurring }: OrderedKeys, call: (run: Run) => Promise<unknown>): Promise<void> {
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
      return { server, offset, size: end - offset, recurring: recurring?.[shard] ?? 0 };
    });
    await Promise.all(runs.filter(({ size }) => size > 0).map(call));
  }
}
