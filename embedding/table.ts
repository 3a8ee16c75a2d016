// A hash table of fixed capacity, or one shard of it, whose calls take batches that are on its device.

import { byBackend, type Device, range } from "../compute/index.js";
import { gatherByIndex, undoOnFailure } from "../util/index.js";
import { KeyBatch } from "./backend.js";
import type { Entries, KeyIndex, Overflow, RowStorage, Scoring } from "./backend.js";
import { CpuKeyIndex } from "./cpu/key-index.js";
import { batchAsCpuRows, CpuRows } from "./cpu/rows.js";
import { BUCKET_SIZE, type Buckets } from "./keys.js";
import { GpuKeyIndex } from "./webgpu/key-index.js";
import { GpuRows } from "./webgpu/rows.js";

/** The most slots on one device. */
export const MAX_CAPACITY = 2 ** 30;

const createIndex = byBackend<[buckets: Buckets, label: string], KeyIndex | Promise<KeyIndex>>({
  cpu: (...args) => new CpuKeyIndex(...args),
  webgpu: (...args) => GpuKeyIndex.create(...args),
});

/** Allocates rows of zeros. `label` names them if they do not fit. */
export const allocateRows = byBackend<[count: number, width: number, label: string], Promise<RowStorage>>({
  cpu: (...args) => CpuRows.create(...args),
  webgpu: (...args) => GpuRows.create(...args),
});

/** A batch's own values, as the slots from `FROM_BATCH` on. */
const batchAsRows = byBackend<[KeyBatch], Pick<RowStorage, "read">>({
  cpu: batchAsCpuRows,
  webgpu: (...args) => GpuRows.of(...args),
});

/** Calls must not overlap, and their keys must belong to its buckets. Results are the same on every device. */
export class DeviceTable {
  /** For each batch that has evicted: where the entries go, and its values as rows. */
  readonly #evictions = new Map<KeyBatch, { evicted: KeyBatch; refused: Pick<RowStorage, "read">; isOwn: boolean }>();

  static async create(device: Device, buckets: Buckets, width: number, label: string): Promise<DeviceTable> {
    const index = await createIndex(device, buckets, label);
    const rows = await undoOnFailure(allocateRows(device, buckets.count * BUCKET_SIZE, width, label), () =>
      index.release(),
    );
    return new DeviceTable(device, buckets, label, index, rows);
  }

  private constructor(
    private readonly device: Device,
    readonly buckets: Buckets,
    private readonly label: string,
    readonly index: KeyIndex,
    readonly rows: RowStorage,
  ) {}

  /** Sets each key's slot, which is NONE if it is absent. */
  contains(batch: KeyBatch): Promise<void> {
    return this.index.locate(batch, false);
  }

  /** Sets each key's slot, and reads the values of the keys that are present. It changes no score. */
  async find(batch: KeyBatch, withScores = false): Promise<void> {
    await this.index.locate(batch, withScores);
    await this.rows.read(batch);
  }

  /** Skips the keys that are absent. */
  async assign(batch: KeyBatch, scoring: Scoring, withValues = true): Promise<void> {
    await this.index.touch(batch, scoring, false);
    if (withValues) await this.rows.write(batch);
  }

  insertOrAssign(batch: KeyBatch, scoring: Scoring): Promise<void> {
    return this.#insert(batch, scoring);
  }

  /**
   * Returns a batch whose first `evictedCount()` places hold the entries that were evicted or refused. That is `into`,
   * if given, which must be of the same size and always come with this batch.
   */
  async insertAndEvict(batch: KeyBatch, scoring: Scoring, into?: KeyBatch): Promise<KeyBatch> {
    if (!this.#evictions.has(batch)) {
      const { device } = this;
      const evicted = into ?? (await KeyBatch.allocate(device, batch.capacity, batch.width, this.label));
      this.#evictions.set(batch, { evicted, refused: batchAsRows(device, batch), isOwn: !into });
    }
    const { evicted, refused } = this.#evictions.get(batch)!;
    evicted.beginEmpty(batch.count);
    await this.#insert(batch, scoring, evicted);
    await refused.read(evicted);
    return evicted;
  }

  evictedCount(): Promise<number> {
    return this.index.evictedCount();
  }

  /** The overflow of all inserts since `resetOverflow`. */
  overflow(): Promise<Overflow> {
    return this.index.overflow();
  }

  resetOverflow(): void {
    this.index.resetOverflow();
  }

  async erase(batch: KeyBatch): Promise<void> {
    await this.index.locate(batch, false);
    await this.index.freeSlots(batch);
  }

  /** The entries of some of its buckets, counted from its first: by bucket and then by key, whatever their slots. */
  async entries(first: number, count: number): Promise<Entries> {
    const { digests, keys, scores } = await this.index.read(first * BUCKET_SIZE, count * BUCKET_SIZE);
    const order = new Uint32Array(count * BUCKET_SIZE);
    let end = 0;
    for (const bucket of range(count)) {
      const start = end;
      for (let slot = bucket * BUCKET_SIZE; slot < (bucket + 1) * BUCKET_SIZE; slot++) {
        if (!digests[slot]) continue;
        // An insertion sort, which on so few keys is faster than calling a comparator.
        const low = keys[2 * slot];
        const high = keys[2 * slot + 1];
        let at = end++;
        for (; at > start; at--) {
          const other = order[at - 1];
          if (keys[2 * other + 1] === high ? keys[2 * other] < low : keys[2 * other + 1] < high) break;
          order[at] = other;
        }
        order[at] = slot;
      }
    }
    const slots = order.subarray(0, end);
    return { keys: gatherByIndex(keys, 2, slots), scores: gatherByIndex(scores, 2, slots) };
  }

  size(): Promise<number> {
    return this.index.size();
  }

  clear(): void {
    this.index.clear();
  }

  release(): void {
    this.index.release();
    this.rows.release();
    this.device.release(
      [...this.#evictions.values()].flatMap(({ evicted, isOwn }) => (isOwn ? evicted.variables : [])),
    );
  }

  /** Existing keys are written first, so one that this same batch evicts leaves with its new value. */
  async #insert(batch: KeyBatch, scoring: Scoring, evicted?: KeyBatch): Promise<void> {
    await this.index.touch(batch, scoring, true);
    await this.rows.write(batch);
    await this.index.admit(batch, scoring, evicted);
    if (evicted) await this.rows.read(evicted);
    await this.rows.write(batch);
  }
}
