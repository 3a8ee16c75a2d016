// What each device gives a table: an index from keys to slots, and a row of values for each slot.

import { type Device, labelled, Variable } from "../compute/index.js";
import { wordsOf } from "./keys.js";

/** Added to a key's place in its batch, this stands for it among slots. */
export const FROM_BATCH = 2 ** 31;

/** The arguments and results of one call, on the device. */
export class KeyBatch {
  /** Each is [room, 2]. */
  readonly keys: Variable;
  readonly scores: Variable;
  /** [room, width]. */
  readonly values: Variable;
  /** [room]: a slot, or NONE. */
  readonly slots: Variable;
  /** For shaders: the count, a spare word, and the clock. */
  readonly header = new Variable([4], "u32");
  count = 0;
  clock = 0n;

  static async allocate(device: Device, room: number, width: number, label: string): Promise<KeyBatch> {
    const batch = labelled(label, () => new KeyBatch(device, room, width));
    await device.allocate(batch.variables);
    return batch;
  }

  private constructor(
    private readonly device: Device,
    readonly room: number,
    readonly width: number,
  ) {
    this.keys = new Variable([room, 2], "u32");
    this.scores = new Variable([room, 2], "u32");
    this.values = new Variable([room, width]);
    this.slots = new Variable([room], "u32");
  }

  get variables(): Variable[] {
    return [this.keys, this.scores, this.values, this.slots, this.header];
  }

  /** Starts a call on the first `count` places. */
  begin(count: number, clock = 0n): void {
    this.count = count;
    this.clock = clock;
    this.device.write(this.header, wordsOf(BigUint64Array.of(BigInt(count), clock)));
  }

  /** Starts it empty, for the device to fill up to `most` places and to count them in the header. */
  expect(most: number): void {
    this.begin(0);
    this.count = most;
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

/** What full buckets have cost: the residents that they put out, and the new keys that they did not take. */
export interface Overflow {
  readonly evicted: number;
  readonly refused: number;
}

export const NO_OVERFLOW: Overflow = { evicted: 0, refused: 0 };

export interface KeyIndex {
  /** Sets each key's slot, and if asked the score of each that is found. */
  locate(batch: KeyBatch, withScores: boolean): Promise<void>;
  /** Scores the keys that are present, and gives the last copy of each its slot. With `inserts`, `admit` must follow. */
  touch(batch: KeyBatch, scoring: Scoring, inserts: boolean): Promise<void>;
  /**
   * Stores the keys that `touch` missed, and gives only those that stay a slot. A bucket keeps its highest entries: by
   * score, then newcomers before residents, then by key. That order is total, so the order of work changes nothing.
   * Under `count`, a bucket that would take no newcomer takes its best one. `evicted` gets the entries that lose, in any
   * order, and as their slots the places of their values.
   */
  admit(batch: KeyBatch, scoring: Scoring, evicted?: KeyBatch): Promise<void>;
  /** The number of entries that the last `admit` gave to `evicted`. */
  evictedCount(): Promise<number>;
  /** That of every `admit` since `resetOverflow`. Only this call waits for the device; the counting does not. */
  overflow(): Promise<Overflow>;
  resetOverflow(): void;
  /** Frees the batch's slots. */
  vacate(batch: KeyBatch): Promise<void>;
  /** What some slots hold. Those whose digest is 0 are free. */
  read(first: number, count: number): Promise<Entries & { digests: Uint8Array }>;
  size(): Promise<number>;
  /** Frees every slot. */
  clear(): void;
  release(): void;
}

/** Copies between a batch's values and the rows that its slots name. A slot that is not here is passed over. */
export interface Rows {
  read(batch: KeyBatch): Promise<void>;
  /** No slot may come twice. */
  write(batch: KeyBatch): Promise<void>;
  release(): void;
}

export async function readWords(
  device: Device,
  variable: Variable,
  first: number,
  count: number,
): Promise<Uint32Array> {
  return count === 0 ? new Uint32Array() : new Uint32Array((await device.read(variable, first, count)).buffer);
}
