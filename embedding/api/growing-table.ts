// A `DeviceTable` behind host arrays, which is replaced by a larger one as it fills.

import { type Device, nextPowerOfTwo } from "../../compute/index.js";
import { type Entries, KeyBatch, NO_OVERFLOW, type Overflow, readWords } from "../backend.js";
import { BUCKET_SIZE, bucketsFor, NONE } from "../keys.js";
import { DeviceTable } from "../table.js";
import type { Options } from "./options.js";
import { countOf, indicesWhere, lastCopies } from "./store.js";
import type { FindResult, FullItems, Items, KeyValueStore, ScoreRule } from "./store.js";

type Sizes = Pick<Options, "dim" | "capacity" | "maxCapacity" | "maxLoadFactor">;

/** Every WebGPU adapter binds this much, so the limit on a call is the same on all devices. */
const BATCH_BYTES = 2 ** 27;
/** The cost of the scratch table that finds a batch's duplicates. */
const SCRATCH_BYTES_PER_KEY = 32;
const MIN_BATCH_KEYS = 2 ** 10;
const PAGE_KEYS = 2 ** 16;
const MAX_KEYS = 2 ** 20;

function createTable(device: Device, capacity: number, dim: number): Promise<DeviceTable> {
  const count = bucketsFor(capacity);
  return DeviceTable.create(device, { first: 0, count, total: count }, dim, `a table of ${capacity} slots`);
}

export class GrowingTable implements KeyValueStore {
  /** The most keys in a call. */
  readonly maxKeys: number;
  /** The most entries in a page of `scan`. */
  readonly pageKeys: number;
  /** The batches outlive each `DeviceTable`, and only double, because the CPU device frees nothing. */
  #workspace?: { batch: KeyBatch; evicted: KeyBatch };

  static async create(device: Device, sizes: Sizes): Promise<GrowingTable> {
    return new GrowingTable(device, sizes, await createTable(device, sizes.capacity, sizes.dim));
  }

  private constructor(
    readonly device: Device,
    private readonly sizes: Sizes,
    private table: DeviceTable,
  ) {
    const fit = Math.min(BATCH_BYTES, device.maxBufferBytes) / Math.max(4 * sizes.dim, SCRATCH_BYTES_PER_KEY);
    this.maxKeys = Math.min(MAX_KEYS, 2 ** Math.floor(Math.log2(fit)));
    this.pageKeys = Math.min(PAGE_KEYS, this.maxKeys);
  }

  get capacity(): number {
    return this.table.buckets.count * BUCKET_SIZE;
  }

  size(): Promise<number> {
    return this.table.size();
  }

  async contains(keys: Uint32Array): Promise<Uint8Array> {
    const batch = await this.#upload({ keys });
    await this.table.contains(batch);
    return this.#flags(batch);
  }

  async find(keys: Uint32Array): Promise<FindResult> {
    const batch = await this.#upload({ keys });
    await this.table.find(batch, true);
    const [found, { scores, values }] = await Promise.all([this.#flags(batch), this.#download(batch, batch.count)]);
    for (let i = 0; i < found.length; i++) {
      if (found[i]) continue;
      scores.fill(0, 2 * i, 2 * i + 2);
      values.fill(0, i * batch.width, (i + 1) * batch.width);
    }
    return { keys, found, scores, values };
  }

  async assign(items: Items, { scoring, clock }: ScoreRule): Promise<Overflow> {
    await this.table.assign(await this.#upload(items, clock), scoring, items.values !== undefined);
    return { ...NO_OVERFLOW };
  }

  async insertOrAssign(items: Items, { scoring, clock }: ScoreRule): Promise<Overflow> {
    await this.#growFor(items);
    this.table.resetOverflow();
    await this.table.insertOrAssign(await this.#upload(items, clock), scoring);
    return this.table.overflow();
  }

  async insertAndEvict(items: Items, { scoring, clock }: ScoreRule): Promise<FullItems> {
    await this.#growFor(items);
    const batch = await this.#upload(items, clock);
    const evicted = await this.table.insertAndEvict(batch, scoring, this.#workspace!.evicted);
    const count = await this.table.evictedCount();
    const keys = await readWords(this.device, evicted.keys, 0, 2 * count);
    return { keys, ...(await this.#download(evicted, count)) };
  }

  async erase(keys: Uint32Array): Promise<void> {
    await this.table.erase(await this.#upload({ keys }));
  }

  /** All keys and scores, in an order that is the same on every device. */
  async *scan(): AsyncIterable<Entries> {
    const { count } = this.table.buckets;
    const step = this.pageKeys / BUCKET_SIZE;
    for (let first = 0; first < count; first += step) yield this.table.entries(first, Math.min(step, count - first));
  }

  /** Grows to hold `size` entries. Doubling splits each bucket in two, so none overflows. A failure changes nothing. */
  async reserve(size: number): Promise<void> {
    const capacity = this.#capacityFor(size);
    if (capacity === this.capacity) return;
    const larger = await createTable(this.device, capacity, this.sizes.dim);
    try {
      for await (const { keys } of this.scan()) {
        const batch = await this.#upload({ keys });
        await this.table.find(batch, true);
        await larger.insertOrAssign(batch, "given");
      }
      await this.device.finish();
    } catch (error) {
      larger.release();
      throw error;
    }
    this.table.release();
    this.table = larger;
  }

  clear(): void {
    this.table.clear();
  }

  release(): void {
    this.table.release();
    this.#releaseWorkspace();
  }

  #capacityFor(size: number): number {
    const { maxCapacity, maxLoadFactor } = this.sizes;
    let { capacity } = this;
    while (size > maxLoadFactor * capacity && 2 * capacity <= maxCapacity) capacity *= 2;
    return capacity;
  }

  /** Grows for the distinct keys that are absent. They are not counted while even all the keys would fit. */
  async #growFor(items: Items): Promise<void> {
    if (this.#capacityFor(Infinity) === this.capacity) return;
    const size = await this.size();
    if (this.#capacityFor(size + countOf(items)) === this.capacity) return;
    const found = await this.contains(items.keys);
    const last = lastCopies(items.keys);
    await this.reserve(size + indicesWhere(found.length, (i) => !found[i] && last[i] === i).length);
  }

  async #upload(items: Items, clock?: bigint): Promise<KeyBatch> {
    const count = countOf(items);
    if (!this.#workspace || this.#workspace.batch.capacity < count) {
      const maxCount = Math.max(Math.min(MIN_BATCH_KEYS, this.maxKeys), nextPowerOfTwo(count));
      const allocate = (): Promise<KeyBatch> =>
        KeyBatch.allocate(this.device, maxCount, this.sizes.dim, `a call with ${count} keys`);
      this.#releaseWorkspace();
      this.#workspace = { batch: await allocate(), evicted: await allocate() };
    }
    const { batch } = this.#workspace;
    batch.begin(count, clock);
    for (const part of ["keys", "scores", "values"] as const)
      if (items[part]?.length) this.device.write(batch[part], items[part]);
    return batch;
  }

  async #download(batch: KeyBatch, count: number): Promise<Omit<FullItems, "keys">> {
    const [scores, values] = await Promise.all([
      readWords(this.device, batch.scores, 0, 2 * count),
      readWords(this.device, batch.values, 0, count * batch.width),
    ]);
    return { scores, values: new Float32Array(values.buffer) };
  }

  async #flags({ slots, count }: KeyBatch): Promise<Uint8Array> {
    return new Uint8Array((await readWords(this.device, slots, 0, count)).map((slot) => Number(slot !== NONE)));
  }

  #releaseWorkspace(): void {
    this.device.release(Object.values(this.#workspace ?? {}).flatMap((batch) => batch.variables));
    this.#workspace = undefined;
  }
}
