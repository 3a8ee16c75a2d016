// The types that users see. They import nothing, so that a user's compiler reads no other part of scull.

export interface HashTableOptions {
  /** The number of values in a row. */
  readonly dim: number;
  /** Slots on the device. Every capacity is rounded up to a multiple of 128. */
  readonly capacity: number;
  /** The capacity doubles as needed while it stays within this. By default it is fixed. */
  readonly maxCapacity?: number;
  /** The share of slots in use past which the capacity doubles. By default, 0.5. */
  readonly maxLoadFactor?: number;
  /** Slots in host memory for the entries that the device evicts or refuses. By default, none. */
  readonly hostCapacity?: number;
  /** How entries are scored. The lowest are evicted. By default, `lru`. */
  readonly evict?: "lru" | "lfu" | "epochLru" | "epochLfu" | "custom";
  /** `auto`, the default, takes a hardware GPU or else the CPU. `webgpu` takes a software adapter too. */
  readonly device?: "auto" | "webgpu" | "cpu";
}

/** What is left out is as it was saved, except the device. */
export type LoadOptions = Partial<Omit<HashTableOptions, "dim" | "evict">>;

export interface Entries {
  readonly keys: BigUint64Array;
  readonly scores: BigUint64Array;
  /** A row of `dim` for each key. */
  readonly values: Float32Array;
}

export interface Found {
  /** For each key, 1 if it was present, and else 0. */
  readonly found: Uint8Array;
  /** A row of `dim` for each key. */
  readonly values: Float32Array;
}

/** What a write lost because buckets were full. An entry that only moves to the host tier is not lost. */
export interface Overflow {
  /** The entries that the table had before the write, and has no longer. */
  readonly evicted: number;
  /** The write's distinct new keys that were not stored. */
  readonly refused: number;
}

export type EntryFilter = (key: bigint, score: bigint) => boolean;
