// A server's answers to calls about tables. A device trusts its keys and sizes, so each is checked here first.

import { setImmediate } from "node:timers/promises";
import { type Clock, ownersOf, type RowStore, type ShardNumber } from "../../optimizers/index.js";
import type {
  ListChangesReply,
  EraseRowsRequest,
  ListRowsReply,
  ListRowsRequest,
  PullRowsRequest,
  PushRowsRequest,
  SentPullRowsReply,
  WriteRowsRequest,
} from "../../proto/index.js";
import { type Offload, PreconditionError, type Replies, toFloats, toWords } from "../../rpc/index.js";
import { ArrayPool, asBytes, gatherByIndex, joinArrays, piecesOf, type Span, subarrayOf } from "../../util/index.js";
import { MAX_KEYS_IN_PULL, rowPieces, rowsInPiece } from "../pieces.js";
import type { LocalTables, Usage } from "../tables.js";
import { decoding, widthOfWire, type WireType } from "../wire.js";
import type { GradientSum } from "./gradient-sum.js";
import { expectWithin } from "./limits.js";
import { TensorReplies } from "./tensor-replies.js";

const MAX_PIECES = 1 << 16;
/** A trainer reads no rows while it computes. This many pieces of a pull are made ready meanwhile. */
const MAX_UNSENT_PIECES = 32;
/** The most bytes of the tables' gradients in one step. */
const MAX_HELD_BYTES = 2 ** 32;

export class TableRequests {
  readonly #pool = new ArrayPool();
  /** Taking changes forgets them, so a call that is repeated gets the same reply. */
  #lastChanges?: { sequence: number; reply: Promise<ListChangesReply> };
  #owners?: Uint32Array;

  constructor(
    private readonly tables: LocalTables,
    private readonly shard: ShardNumber,
    private readonly wire: WireType,
  ) {}

  /** Sends rows as they are before `step`. If the step before that is yet to be `applied`, it corrects them afterwards. */
  async pull(
    request: PullRowsRequest,
    step: number,
    call: Replies<SentPullRowsReply>,
    applied?: Promise<unknown>,
  ): Promise<void> {
    const { store: name, vector, training, pass, plateaus, recurring } = request;
    const store = this.#store(name);
    const width = store.shape.vectors.get(vector || "weight");
    if (width === undefined) throw new PreconditionError(`${name} has no "${vector || "weight"}"`);
    if (applied && (vector || !training)) throw new PreconditionError("only rows for training may be pulled early");
    const keys = this.#keys(store, request.keys, MAX_KEYS_IN_PULL);
    expectWithin("the recurring keys", recurring, 0, keys.length / 2);
    const pieces = rowPieces({ offset: 0, size: keys.length / 2 }, recurring, width);
    const clock = { step, pass, plateaus };
    this.tables.recordRequest(name);
    if (request.omitsValues) return call.write({ found: asBytes(await this.tables.contains(name, keys)) });
    if (training && !vector) {
      const unchanging = keys.length / 2 - (this.tables.byName.get(name)!.shape.frozen ? 0 : recurring);
      const early = applied ? pieces.filter(({ offset }) => offset < unchanging) : [];
      return this.#pullForTraining(name, keys, { early, late: pieces.slice(early.length) }, clock, call, applied);
    }
    for (const piece of pieces) {
      const { values, found } = await this.tables.read(
        name,
        vector ? { vector } : { clock },
        subarrayOf(keys, 2, piece),
      );
      await call.write({ first: piece.offset, values: asBytes(values), found: asBytes(found) });
    }
  }

  async push({ table, sumOrder, piece, ...sent }: PushRowsRequest, sum: GradientSum, offload: Offload): Promise<void> {
    const { size, frozen } = this.tables.byName.get(table)?.shape ?? { frozen: true };
    if (frozen || piece >= MAX_PIECES)
      throw new PreconditionError(`there is no piece ${piece} of a table "${table}" to train`);
    const keys = this.#keys(this.#store(table), sent.keys, rowsInPiece(size!));
    const counts = toWords(sent.counts);
    const length = counts.length * size!;
    if (
      2 * counts.length !== keys.length ||
      sent.values.length !== length * widthOfWire(this.wire) ||
      counts.includes(0)
    )
      throw new PreconditionError(`each key of ${table} needs a count above 0 and ${size} values`);
    expectWithin("the bytes of a step's rows", sum.tables.heldBytes + 4 * length, 0, MAX_HELD_BYTES);
    this.tables.recordRequest(table);
    await sum.once(`rows ${sumOrder} ${piece} ${table}`, async () => {
      const gradient = sum.tables.allocate({ keys, counts }, length);
      await offload(decoding(this.wire, sent.values, gradient.values));
      sum.tables.add({ table, sumOrder, gradient }, piece);
    });
  }

  write({ store: name, entries, values: bytes }: WriteRowsRequest): Promise<void> {
    const store = this.#store(name);
    if (!entries) throw new PreconditionError("the call has no entries");
    const keys = this.#keys(store, entries.keys, rowsInPiece(store.width));
    const scores = toWords(entries.scores);
    const rows = toFloats(bytes);
    if (scores.length !== keys.length || 2 * rows.length !== keys.length * store.width)
      throw new PreconditionError(`each key of ${name} needs a score and ${store.width} values`);
    return this.tables.write(name, { keys, scores }, rows);
  }

  async erase({ store: name, keys: bytes }: EraseRowsRequest): Promise<void> {
    const store = this.#store(name);
    if (store.shape.capacity === undefined) throw new PreconditionError(`${name} is no hash table`);
    const keys = this.#keys(store, bytes, MAX_KEYS_IN_PULL);
    await this.tables.runExclusive(() => store.erase(keys));
  }

  async list({ store: name, page }: ListRowsRequest): Promise<ListRowsReply> {
    const store = this.#store(name);
    if (page >= store.pages) throw new PreconditionError(`${name} has no page ${page} of keys`);
    const { keys, scores } = await store.entriesOn(page);
    return { entries: { keys: asBytes(keys), scores: asBytes(scores) }, isLast: page === store.pages - 1 };
  }

  listChanges({ header, store: name, page, sequence }: ListRowsRequest): Promise<ListChangesReply> {
    if (header!.trainer !== 0) throw new PreconditionError("only trainer 0 may list changes");
    const changes = this.tables.byName.get(name)?.changes;
    if (!changes || page >= changes.pages) throw new PreconditionError(`there is no page ${page} of a table "${name}"`);
    const take = async (): Promise<ListChangesReply> => {
      const { changed, removed } = await changes.take(page);
      return { changed: asBytes(changed), removed: asBytes(removed), isLast: page === changes.pages - 1 };
    };
    if (this.#lastChanges?.sequence !== sequence)
      this.#lastChanges = { sequence, reply: this.tables.runExclusive(take) };
    return this.#lastChanges.reply;
  }

  async usage(name: string): Promise<Usage> {
    return (await this.tables.usage(this.#store(name).shape.name))[0];
  }

  /** The `early` pieces are read before the last step has been `applied`, and corrected after it. */
  async #pullForTraining(
    name: string,
    keys: Uint32Array,
    { early, late }: Record<"early" | "late", readonly Span[]>,
    clock: Clock,
    call: Replies<SentPullRowsReply>,
    applied?: Promise<unknown>,
  ): Promise<void> {
    const { tables } = this;
    const table = tables.byName.get(name)!;
    const { size } = table.shape;
    const replies = new TensorReplies(call, this.wire, this.#pool, MAX_UNSENT_PIECES);
    let isFirst = true;
    const sendRows = async <T>(
      count: number,
      reply: SentPullRowsReply,
      read: (into: Float32Array) => Promise<T>,
    ): Promise<T> => {
      // Earlier pieces go on their way, and other calls get their turn.
      if (!isFirst) await setImmediate();
      isFirst = false;
      return replies.sendFilled(reply, count * size, (into) => tables.runExclusive(() => read(into)));
    };
    const sendCurrent = (some: Uint32Array, reply: SentPullRowsReply): Promise<void> =>
      sendRows(some.length / 2, reply, (into) => table.read(some, clock, true, into));

    const checks: (() => Promise<Uint32Array>)[] = [];
    for (const piece of early)
      checks.push(
        await sendRows(piece.size, { first: piece.offset }, (into) =>
          table.readAhead(subarrayOf(keys, 2, piece), clock, into),
        ),
      );
    await applied;
    for (const piece of late) await sendCurrent(subarrayOf(keys, 2, piece), { first: piece.offset });
    const lists: Uint32Array[] = [];
    for (const [i, check] of checks.entries())
      lists.push((await tables.runExclusive(check)).map((at) => at + early[i].offset));
    const changed = joinArrays(lists);
    for (const part of piecesOf({ offset: 0, size: changed.length }, rowsInPiece(size))) {
      const indices = changed.subarray(part.offset, part.offset + part.size);
      await sendCurrent(gatherByIndex(keys, 2, indices), { indices: asBytes(indices) });
    }
    await replies.finish();
  }

  #store(name: string): RowStore {
    const store = this.tables.storeOf(name);
    if (!store) throw new PreconditionError(`there is no table "${name}"`);
    return store;
  }

  #keys({ shape }: RowStore, bytes: Uint8Array, max: number): Uint32Array {
    const keys = toWords(bytes);
    if (keys.length % 2 !== 0 || keys.length / 2 > max)
      throw new PreconditionError(`expected at most ${max} keys of 8 bytes, found ${bytes.length} bytes`);
    const { index, count } = this.shard;
    const owners = ownersOf(shape, count, keys, (this.#owners ??= new Uint32Array(MAX_KEYS_IN_PULL)));
    const isOwn = allEqual(owners.subarray(0, keys.length / 2), index);
    if (!isOwn || (shape.capacity === undefined && !areIdsBelow(keys, shape.rows!)))
      throw new PreconditionError(`a key is not in this shard of ${shape.name}`);
    return keys;
  }
}

function allEqual(values: Uint32Array, value: number): boolean {
  let differences = 0;
  for (let i = 0; i < values.length; i++) differences |= values[i] ^ value;
  return differences === 0;
}

function areIdsBelow(keys: Uint32Array, rows: number): boolean {
  for (let at = 0; at < keys.length; at += 2) if (keys[at] >= rows || keys[at + 1] !== 0) return false;
  return true;
}
