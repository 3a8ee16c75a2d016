// What a table must do, said as plainly as possible: a map, from which each overfull bucket drops its lowest entries.
import { BUCKET_SIZE, hashKey, type Scoring } from "../../dist/embedding/index.js";

export interface Entry {
  key: bigint;
  score: bigint;
  value: number[];
}

const [WORD, LONG] = [2n ** 32n - 1n, 2n ** 64n - 1n];
const least = (a: bigint, b: bigint) => (a < b ? a : b);
const ascending = (a: bigint, b: bigint) => Number(a > b) - Number(a < b);

export const byKey = (entries: Iterable<Entry>) => [...entries].sort((a, b) => ascending(a.key, b.key));
export const bucketOf = (key: bigint, buckets: number) => hashKey(Number(key & WORD), Number(key >> 32n)) % buckets;

export class Model {
  readonly entries = new Map<bigint, Entry>();

  constructor(public buckets: number) {}

  assign(batch: Entry[], scoring: Scoring, clock: bigint, withValues = true): void {
    for (const { key, score: given, value } of batch) {
      const old = this.entries.get(key);
      if (!old) continue;
      const score = {
        keep: old.score,
        clock,
        given,
        count: least(old.score + given, LONG),
        epochCount: (clock & ~WORD) + least((old.score & WORD) + (given & WORD), WORD),
      }[scoring];
      this.entries.set(key, { key, score, value: withValues ? value : old.value });
    }
  }

  /** Returns the entries that lose. */
  insert(batch: Entry[], scoring: Scoring, clock: bigint): Entry[] {
    const added = new Set(batch.map(({ key }) => key).filter((key) => !this.entries.has(key)));
    for (const key of added) this.entries.set(key, { key, score: 0n, value: [] });
    this.assign(batch, scoring, clock);

    const isNew = ({ key }: Entry) => added.has(key);
    const buckets: Entry[][] = Array.from({ length: this.buckets }, () => []);
    for (const entry of this.entries.values()) buckets[bucketOf(entry.key, this.buckets)].push(entry);
    const losers = buckets.flatMap((bucket) => {
      bucket.sort((a, b) => ascending(b.score, a.score) || +isNew(b) - +isNew(a) || ascending(b.key, a.key));
      const best = bucket.findIndex(isNew);
      if (scoring === "count" && best >= BUCKET_SIZE) bucket.unshift(...bucket.splice(best, 1));
      return bucket.slice(BUCKET_SIZE);
    });
    for (const { key } of losers) this.entries.delete(key);
    return byKey(losers);
  }
}
