// One shard of a store on a device: a hash table, or an array whose keys are its rows' numbers.

import { ceilDiv, type Device, nextPowerOfTwo, type PagedRows } from "../../compute/index.js";
import {
  allocateRows,
  BUCKET_SIZE,
  DeviceTable,
  KeyBatch,
  NO_OVERFLOW,
  NONE,
  readWords,
} from "../../embedding/index.js";
import type { CpuKeyIndex, CpuRows, Entries, Overflow, RowStorage, Scoring } from "../../embedding/index.js";
import { type StoreShape, widthOf } from "./config.js";
import { bucketsOf, bytesOf, type ShardNumber } from "./sharding.js";

/** The buckets that are listed at a time. Their keys and scores take at most 1 MiB. */
const PAGE_BUCKETS = 512;

/** Reading or erasing any number of keys takes batches of about this many values, which every device can bind. */
const BATCH_VALUES = 2 ** 22;

export const batchCapacity = (count: number): number => Math.max(256, nextPowerOfTwo(count));

export interface FoundRows {
  readonly values: Float32Array;
  /** 1 for each key that has a row. */
  readonly found: Uint8Array;
}

/** Each slot's key, of two words, and its digest, which is 0 if the slot is empty. */
export interface Slots {
  readonly keys: Uint32Array;
  readonly digests: Uint8Array;
}

export class RowStore {
  readonly width: number;
  /** What `watch` was given. */
  beforeChange?: (slot: number) => void;
  readonly #batches = new Map<number, KeyBatch>();

  static async create(device: Device, shape: StoreShape, shard: ShardNumber): Promise<RowStore> {
    const width = widthOf(shape);
    const label = `table ${shape.name}`;
    if (shape.capacity === undefined) {
      const rows = await allocateRows(device, ceilDiv(shape.rows!, shard.count), width, label);
      return new RowStore(device, shape, shard, rows);
    }
    const buckets = bucketsOf(shape.capacity, shard);
    // No key comes to a shard that has no buckets, but a device cannot allocate nothing.
    const table = await DeviceTable.create(device, { ...buckets, count: Math.max(1, buckets.count) }, width, label);
    return new RowStore(device, shape, shard, table);
  }

  private constructor(
    readonly device: Device,
    readonly shape: StoreShape,
    readonly shard: ShardNumber,
    private readonly storage: DeviceTable | RowStorage,
  ) {
    this.width = widthOf(shape);
  }

  async getBatch(capacity: number): Promise<KeyBatch> {
    const label = `table ${this.shape.name}`;
    if (!this.#batches.has(capacity))
      this.#batches.set(capacity, await KeyBatch.allocate(this.device, capacity, this.width, label));
    return this.#batches.get(capacity)!;
  }

  /** Starts a call on `keys`, and gives the batch the rows of those that have one. */
  async find(batch: KeyBatch, keys: Uint32Array, clock = 0n): Promise<void> {
    this.#begin(batch, keys, clock);
    await (this.storage instanceof DeviceTable ? this.storage.find(batch) : this.storage.read(batch));
  }

  /** Does what `find` does, for an unsharded array and ids of one word. */
  async findIds(batch: KeyBatch, ids: Uint32Array): Promise<void> {
    batch.begin(ids.length);
    this.device.write(batch.slots, ids);
    await (this.storage as RowStorage).read(batch);
  }

  /** Stores the batch's values under the keys of its call. */
  insert(batch: KeyBatch, scoring: Scoring): Promise<void> {
    return this.storage instanceof DeviceTable
      ? this.storage.insertOrAssign(batch, scoring)
      : this.storage.write(batch);
  }

  /** After `find`: 1 for each key that has a row. */
  async readFound(batch: KeyBatch): Promise<Uint8Array> {
    const found = new Uint8Array(batch.count).fill(1);
    if (!(this.storage instanceof DeviceTable)) return found;
    const slots = await readWords(this.device, batch.slots, 0, batch.count);
    for (let i = 0; i < slots.length; i++) if (slots[i] === NONE) found[i] = 0;
    return found;
  }

  /** 1 for each key that has a row. */
  async contains(keys: Uint32Array): Promise<Uint8Array> {
    return (await this.readRows(keys, 0, 0)).found;
  }

  /** One vector of each key's row, or zeros. */
  read(vector: string, keys: Uint32Array): Promise<FoundRows> {
    return this.readRows(keys, ...this.spanOf(vector));
  }

  /** `size` values from `start` on of each key's row, or zeros. */
  async readRows(keys: Uint32Array, start = 0, size = this.width): Promise<FoundRows> {
    const count = keys.length / 2;
    const values = new Float32Array(count * size);
    const found = new Uint8Array(count);
    for (const [first, some] of this.#inPieces(keys)) {
      const batch = await this.getBatch(batchCapacity(some.length / 2));
      await this.find(batch, some);
      found.set(await this.readFound(batch), first);
      const rows = await this.device.read(batch.values, 0, batch.count * this.width);
      for (let i = 0; i < batch.count; i++) {
        if (!found[first + i]) continue;
        for (let j = 0; j < size; j++) values[(first + i) * size + j] = rows[i * this.width + start + j];
      }
    }
    return { values, found };
  }

  /** Writes whole rows, with exactly these scores. */
  async write({ keys, scores }: Entries, rows: Float32Array): Promise<void> {
    const batch = await this.getBatch(batchCapacity(keys.length / 2));
    this.#begin(batch, keys);
    this.device.write(batch.scores, scores);
    this.device.write(batch.values, rows);
    await this.insert(batch, "given");
  }

  async erase(keys: Uint32Array): Promise<void> {
    for (const [, some] of this.#inPieces(keys)) {
      const batch = await this.getBatch(batchCapacity(some.length / 2));
      this.#begin(batch, some);
      await (this.storage as DeviceTable).erase(batch);
    }
  }

  /** A hash table lists its entries in this many pieces, and an array in none. */
  get pages(): number {
    return this.storage instanceof DeviceTable ? ceilDiv(this.storage.buckets.count, PAGE_BUCKETS) : 0;
  }

  entriesOn(page: number): Promise<Entries> {
    const table = this.storage as DeviceTable;
    return table.entries(page * PAGE_BUCKETS, Math.min(PAGE_BUCKETS, table.buckets.count - page * PAGE_BUCKETS));
  }

  /** The page's slots as they lie, which is quicker than its sorted entries. */
  slotsOn(page: number): Promise<Slots> {
    const { index, buckets } = this.storage as DeviceTable;
    const first = page * PAGE_BUCKETS;
    return index.read(first * BUCKET_SIZE, Math.min(PAGE_BUCKETS, buckets.count - first) * BUCKET_SIZE);
  }

  async *entries(): AsyncGenerator<Entries> {
    for (let page = 0; page < this.pages; page++) yield await this.entriesOn(page);
  }

  /** The number of rows, the bytes reserved, and the overflow since `resetOverflow`. */
  async usage(): Promise<{ rows: number; bytes: number } & Overflow> {
    const { storage, shape, shard } = this;
    const rows = storage instanceof DeviceTable ? await storage.size() : ceilDiv(shape.rows!, shard.count);
    const overflow = storage instanceof DeviceTable ? await storage.overflow() : NO_OVERFLOW;
    return { rows, bytes: bytesOf(shape, shard), ...overflow };
  }

  resetOverflow(): void {
    if (this.storage instanceof DeviceTable) this.storage.resetOverflow();
  }

  /** Where a vector lies in a row. */
  spanOf(vector: string): [start: number, size: number] {
    const { vectors } = this.shape;
    const before = [...vectors.values()].slice(0, [...vectors.keys()].indexOf(vector));
    return [before.reduce((sum, size) => sum + size, 0), vectors.get(vector)!];
  }

  /** The parts of a store on the CPU. An array has no index. */
  onHost(): { rows: PagedRows; index?: CpuKeyIndex } {
    const { rows, index } =
      this.storage instanceof DeviceTable ? this.storage : { rows: this.storage, index: undefined };
    return { rows: (rows as CpuRows).paged, index: index as CpuKeyIndex | undefined };
  }

  /** On the CPU, gives `beforeChange` each slot before a step changes it. */
  watch(beforeChange: RowStore["beforeChange"]): void {
    const { index } = this.onHost();
    this.beforeChange = beforeChange;
    if (index) index.beforeChange = beforeChange;
  }

  /** An array's rows go to its shards round-robin. */
  arraySlots(keys: Uint32Array, slots: Uint32Array = new Uint32Array(keys.length / 2)): Uint32Array {
    const shards = this.shard.count;
    for (let i = 0; i < slots.length; i++) slots[i] = (keys[2 * i] / shards) >>> 0;
    return slots;
  }

  release(): void {
    this.storage.release();
  }

  /** Cuts `keys` into batches, each with the index of its first key. */
  *#inPieces(keys: Uint32Array): Generator<[first: number, keys: Uint32Array]> {
    const max = batchCapacity(BATCH_VALUES / this.width);
    for (let first = 0; 2 * first < keys.length; first += max)
      yield [first, keys.subarray(2 * first, 2 * (first + max))];
  }

  #begin(batch: KeyBatch, keys: Uint32Array, clock = 0n): void {
    batch.begin(keys.length / 2, clock);
    if (this.storage instanceof DeviceTable) return this.device.write(batch.keys, keys);
    this.device.write(batch.slots, this.arraySlots(keys));
  }
}
