// What each device gives a table: an index from keys to slots, and a row of values for each slot.

import { type Device, labelled, Variable } from "../compute/index.js";
import type { Overflow } from "./api/types.js";
import { wordsOf } from "./keys.js";

/** Added to a key's index in its batch, this gives a slot number that refers to the batch's own row. */
export const FROM_BATCH = 2 ** 31;

/** The arguments and results of one call, on the device. */
export class KeyBatch {
  /** Keys and scores are [capacity, 2]. */
  readonly keys: Variable;
  readonly scores: Variable;
  /** [capacity, width]. */
  readonly values: Variable;
  /** [capacity]: a slot, or NONE. */
  readonly slots: Variable;
  /** For shaders: the count, a spare word, and the clock. */
  readonly header = new Variable([4], "u32");
  count = 0;
  clock = 0n;

  static async allocate(device: Device, capacity: number, width: number, label: string): Promise<KeyBatch> {
    const batch = labelled(label, () => new KeyBatch(device, capacity, width));
    await device.allocate(batch.variables);
    return batch;
  }

  private constructor(
    private readonly device: Device,
    readonly capacity: number,
    readonly width: number,
  ) {
    this.keys = new Variable([capacity, 2], "u32");
    this.scores = new Variable([capacity, 2], "u32");
    this.values = new Variable([capacity, width]);
    this.slots = new Variable([capacity], "u32");
  }

  get variables(): Variable[] {
    return [this.keys, this.scores, this.values, this.slots, this.header];
  }

  /** Starts a call on the first `count` keys. */
  begin(count: number, clock = 0n): void {
    this.count = count;
    this.clock = clock;
    this.device.write(this.header, wordsOf(BigUint64Array.of(BigInt(count), clock)));
  }

  /** Empties the batch, for the device to add up to `maxCount` entries and to count them in the header. */
  beginEmpty(maxCount: number): void {
    this.begin(0);
    this.count = maxCount;
  }
}

/**
 * How a call sets the scores of its keys. Of a key's copies in one batch the last counts, but their counts add.
 * - `keep` leaves them, `clock` gives all the batch's clock, and `given` each its own.
 * - `count` adds each key's own to what it had, and stops at the largest number.
 * - `epochCount` does so in the low word, and takes the high one from the clock.
 */
export type Scoring = "keep" | "clock" | "given" | "count" | "epochCount";

export const isCount = (scoring: Scoring): scoring is "count" | "epochCount" =>
  scoring === "count" || scoring === "epochCount";

export interface Entries {
  readonly keys: Uint32Array;
  readonly scores: Uint32Array;
}

export type { Overflow };

export const NO_OVERFLOW: Overflow = { evicted: 0, refused: 0 };

export interface KeyIndex {
  /** Sets each key's slot, and if asked the score of each that is found. */
  locate(batch: KeyBatch, withScores: boolean): Promise<void>;
  /** Scores the keys that are present, and gives the last copy of each its slot. With `inserts`, `admit` must follow. */
  touch(batch: KeyBatch, scoring: Scoring, inserts: boolean): Promise<void>;
  /**
   * Stores the keys that `touch` missed, and gives only those that stay a slot. A bucket keeps its highest entries: by
   * score, then new keys before stored ones, then by key. That order is total, so the order of work changes nothing.
   * Under `count`, a bucket that would take no new key takes its best one. `evicted` gets the dropped entries, in any
   * order, and as their slots the places of their values.
   */
  admit(batch: KeyBatch, scoring: Scoring, evicted?: KeyBatch): Promise<void>;
  /** The number of entries that the last `admit` gave to `evicted`. */
  evictedCount(): Promise<number>;
  /** The overflow of every `admit` since `resetOverflow`. Only this call waits for the device. */
  overflow(): Promise<Overflow>;
  resetOverflow(): void;
  freeSlots(batch: KeyBatch): Promise<void>;
  /** The contents of some slots. A slot whose digest is 0 is free. */
  read(first: number, count: number): Promise<Entries & { digests: Uint8Array }>;
  size(): Promise<number>;
  /** Frees every slot. */
  clear(): void;
  release(): void;
}

/** Copies between a batch's values and the rows that its slots name. A slot that is out of range is skipped. */
export interface RowStorage {
  read(batch: KeyBatch): Promise<void>;
  /** No slot may come twice. */
  write(batch: KeyBatch): Promise<void>;
  release(): void;
}

export async function readWords(device: Device, from: Variable, first: number, count: number): Promise<Uint32Array> {
  return count === 0 ? new Uint32Array() : new Uint32Array((await device.read(from, first, count)).buffer);
}
