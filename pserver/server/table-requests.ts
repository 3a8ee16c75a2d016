// A server's answers to calls about tables. A device trusts its keys and sizes, so each is checked here first.

import { ownerOf, type RowStore, type ShardNumber } from "../../optimizers/index.js";
import type {
  ListRowsReply,
  ListRowsRequest,
  PullRowsReply,
  PullRowsRequest,
  PushRowsRequest,
  WriteRowsRequest,
} from "../../proto/index.js";
import { PreconditionError, toBytes, toFloats, toWords } from "../../rpc/index.js";
import { rowsInPiece } from "../client/remote-tables.js";
import type { TableGradients } from "../table-gradients.js";
import type { LocalTables, Usage } from "../tables.js";
import { decodeRows, encodeRows, type WireType } from "../wire.js";
import { expectWithin } from "./limits.js";

const MAX_PIECES = 1 << 16;
/** The most bytes of the tables' gradients in one step. A small piece counts as `MIN_PIECE_BYTES`, for its overhead. */
const MAX_HELD_BYTES = 2 ** 32;
const MIN_PIECE_BYTES = 1 << 12;

export class TableRequests {
  readonly #heldBytes = new WeakMap<TableGradients, number>();

  constructor(
    private readonly tables: LocalTables,
    private readonly shard: ShardNumber,
    private readonly wire: WireType,
  ) {}

  async pull(
    { store: name, keys: bytes, vector, training, pass }: PullRowsRequest,
    step: number,
  ): Promise<PullRowsReply> {
    const store = this.#store(name);
    const width = store.shape.vectors.get(vector || "weight");
    if (width === undefined) throw new PreconditionError(`${name} has no "${vector || "weight"}"`);
    const view = vector ? { vector } : { training, clock: { step, pass } };
    const { values, found } = await this.tables.read(name, view, this.#keys(store, bytes, width));
    return { values: encodeRows(training && !vector ? this.wire : "f32", values), found: toBytes(found) };
  }

  push({ table, place, piece, ...sent }: PushRowsRequest, into: TableGradients): void {
    const { size, frozen } = this.tables.byName.get(table)?.shape ?? { frozen: true };
    if (frozen || piece >= MAX_PIECES)
      throw new PreconditionError(`there is no piece ${piece} of a table "${table}" to train`);
    const keys = this.#keys(this.#store(table), sent.keys, size!);
    const counts = toWords(sent.counts);
    const values = decodeRows(this.wire, sent.values);
    if (2 * counts.length !== keys.length || values.length !== counts.length * size! || counts.includes(0))
      throw new PreconditionError(`each key of ${table} needs a count above 0 and ${size} values`);
    const bytes = Math.max(MIN_PIECE_BYTES, keys.byteLength + counts.byteLength + values.byteLength);
    const held = (this.#heldBytes.get(into) ?? 0) + bytes;
    expectWithin("the bytes of a step's rows", held, 0, MAX_HELD_BYTES);
    this.#heldBytes.set(into, held);
    this.tables.count(table);
    into.add(table, place, piece, { keys, counts, values });
  }

  write({ store: name, entries, values: bytes }: WriteRowsRequest): Promise<void> {
    const store = this.#store(name);
    if (!entries) throw new PreconditionError("the call has no entries");
    const keys = this.#keys(store, entries.keys, store.width);
    const scores = toWords(entries.scores);
    const rows = toFloats(bytes);
    if (scores.length !== keys.length || 2 * rows.length !== keys.length * store.width)
      throw new PreconditionError(`each key of ${name} needs a score and ${store.width} values`);
    return this.tables.write(name, { keys, scores }, rows);
  }

  async list({ store: name, page }: ListRowsRequest): Promise<ListRowsReply> {
    const store = this.#store(name);
    if (page >= store.pages) throw new PreconditionError(`${name} has no page ${page} of keys`);
    const { keys, scores } = await store.entriesOn(page);
    return { entries: { keys: toBytes(keys), scores: toBytes(scores) }, isLast: page === store.pages - 1 };
  }

  async usage(name: string): Promise<Usage> {
    return (await this.tables.usage(this.#store(name).shape.name))[0];
  }

  #store(name: string): RowStore {
    const store = this.tables.storeOf(name);
    if (!store) throw new PreconditionError(`there is no table "${name}"`);
    return store;
  }

  #keys({ shape }: RowStore, bytes: Uint8Array, width: number): Uint32Array {
    const keys = toWords(bytes);
    const owner = ownerOf(shape, this.shard.count);
    if (keys.length % 2 !== 0 || keys.length / 2 > rowsInPiece(width))
      throw new PreconditionError(
        `expected at most ${rowsInPiece(width)} keys of 8 bytes, found ${bytes.length} bytes`,
      );
    for (let at = 0; at < keys.length; at += 2) {
      const exists = shape.capacity !== undefined || (keys[at] < shape.rows! && keys[at + 1] === 0);
      if (!exists || owner(keys[at], keys[at + 1]) !== this.shard.index)
        throw new PreconditionError(`a key is not in this shard of ${shape.name}`);
    }
    return keys;
  }
}
