// The distinct ids of one input in a batch, which are all that a sparse table is asked for.

import { DistinctKeys, pick } from "../embedding/index.js";
import type { TableLookup } from "../optimizers/index.js";

/** For each column, how many ids were read outside training, and how many of those had no row. */
export type UnknownCounts = Map<string, { seen: number; unknown: number }>;

/** Gives the order, as indices, in which a table would like its keys. */
export type Route = (table: string, keys: Uint32Array) => Uint32Array | undefined;

export class DistinctIds {
  readonly lookups: TableLookup[] = [];
  /** The first lookup's table chooses the order of the distinct ids. By default it is that of their first appearance. */
  route?: Route;
  readonly #distinct: DistinctKeys;
  readonly #counts: Uint32Array;
  /** Each id's number among the distinct ones, in the batch's own order. */
  readonly #numbers: Uint32Array;
  #count = 0;

  /** A batch has at most `capacity` ids, which belong to the `columns` in turn. */
  constructor(
    readonly input: string,
    capacity: number,
    private readonly columns: readonly string[],
    private readonly isWide: boolean,
  ) {
    this.#distinct = new DistinctKeys(capacity);
    this.#counts = new Uint32Array(capacity);
    this.#numbers = new Uint32Array(capacity);
  }

  /** Gives the lookups the distinct ones among `count` of the `ids`, and returns each id's number among those. */
  select(ids: Uint32Array, count: number): Uint32Array {
    const distinct = this.#distinct;
    const counts = this.#counts.fill(0);
    const numbers = this.#numbers;
    distinct.clear();
    for (let i = 0; i < count; i++) {
      numbers[i] = this.isWide ? distinct.add(ids[2 * i], ids[2 * i + 1]) : distinct.add(ids[i], 0);
      counts[numbers[i]]++;
    }
    this.#count = count;
    let distinctKeys = distinct.keys.subarray(0, 2 * distinct.count);
    let distinctCounts: Uint32Array = counts.subarray(0, distinct.count);
    const order = this.route?.(this.lookups[0].table, distinctKeys);
    if (order) {
      distinctKeys = pick(distinctKeys, 2, order);
      distinctCounts = pick(distinctCounts, 1, order);
      const renumbered = new Uint32Array(order.length);
      for (let i = 0; i < order.length; i++) renumbered[order[i]] = i;
      for (let i = 0; i < count; i++) numbers[i] = renumbered[numbers[i]];
    }
    for (const lookup of this.lookups) {
      lookup.keys = distinctKeys;
      lookup.counts = distinctCounts;
    }
    return numbers;
  }

  /** The indices, among the batch's ids, of those that have no row. `found` says which of the distinct ids have one. */
  unknownIndices(found: Uint8Array): number[] {
    const indices: number[] = [];
    for (let i = 0; i < this.#count; i++) if (!found[this.#numbers[i]]) indices.push(i);
    return indices;
  }

  /** Counts each column's ids, and those that have no row. */
  tally(found: Uint8Array, into: UnknownCounts): void {
    const counts = this.columns.map(
      (column) => into.get(column) ?? into.set(column, { seen: 0, unknown: 0 }).get(column)!,
    );
    for (let i = 0; i < this.#count; i++) {
      const tally = counts[i % counts.length];
      tally.seen++;
      tally.unknown += 1 - found[this.#numbers[i]];
    }
  }
}
