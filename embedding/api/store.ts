// What lies behind a `HashTable`: one table or two tiers, with calls that take host arrays and must not overlap.
// Keys and scores are pairs of words, as in keys.ts.

import type { Overflow, Scoring } from "../backend.js";
import { DistinctKeys, pick } from "../keys.js";

export interface Items {
  readonly keys: Uint32Array;
  readonly scores?: Uint32Array;
  readonly values?: Float32Array;
}

export type WholeItems = Required<Items>;

/** A key that is absent has a flag, a score and values of 0. */
export interface Lookup extends WholeItems {
  readonly found: Uint8Array;
}

export interface Rule {
  readonly scoring: Scoring;
  readonly clock: bigint;
}

export const LITERALLY: Rule = { scoring: "given", clock: 0n };

export interface Store {
  contains(keys: Uint32Array): Promise<Uint8Array>;
  find(keys: Uint32Array): Promise<Lookup>;
  assign(items: Items, rule: Rule): Promise<Overflow>;
  insertOrAssign(items: Items, rule: Rule): Promise<Overflow>;
  /** The entries that lose come in any order. */
  insertAndEvict(items: Items, rule: Rule): Promise<WholeItems>;
  erase(keys: Uint32Array): Promise<void>;
}

export const countOf = ({ keys }: Items): number => keys.length / 2;

export function placesWhere(count: number, holds: (place: number) => boolean): number[] {
  const places: number[] = [];
  for (let place = 0; place < count; place++) if (holds(place)) places.push(place);
  return places;
}

export function pickItems(items: WholeItems, dim: number, places: ArrayLike<number>): WholeItems;
export function pickItems(items: Items, dim: number, places: ArrayLike<number>): Items;
export function pickItems({ keys, scores, values }: Items, dim: number, places: ArrayLike<number>): Items {
  return {
    keys: pick(keys, 2, places),
    scores: scores && pick(scores, 2, places),
    values: values && pick(values, dim, places),
  };
}

/** For each place, that of its key's last copy. */
export function lastCopies(keys: Uint32Array): Int32Array {
  const count = keys.length / 2;
  const distinct = new DistinctKeys(count);
  const numbers = new Int32Array(count);
  const last = new Int32Array(count);
  for (let i = 0; i < count; i++) last[(numbers[i] = distinct.add(keys[2 * i], keys[2 * i + 1]))] = i;
  return numbers.map((number) => last[number]);
}
