// What lies behind a `HashTable`: one table or two tiers, with calls that take host arrays and must not overlap.
// Keys and scores are pairs of words, as in keys.ts.

import { gatherByIndex } from "../../util/index.js";
import type { Overflow, Scoring } from "../backend.js";
import { DistinctKeys } from "../keys.js";

export interface Items {
  readonly keys: Uint32Array;
  readonly scores?: Uint32Array;
  readonly values?: Float32Array;
}

export type FullItems = Required<Items>;

/** A key that is absent has a flag, a score and values of 0. */
export interface FindResult extends FullItems {
  readonly found: Uint8Array;
}

export interface ScoreRule {
  readonly scoring: Scoring;
  readonly clock: bigint;
}

export const GIVEN_SCORES: ScoreRule = { scoring: "given", clock: 0n };

export interface KeyValueStore {
  contains(keys: Uint32Array): Promise<Uint8Array>;
  find(keys: Uint32Array): Promise<FindResult>;
  assign(items: Items, rule: ScoreRule): Promise<Overflow>;
  insertOrAssign(items: Items, rule: ScoreRule): Promise<Overflow>;
  /** Returns the evicted and refused entries, in any order. */
  insertAndEvict(items: Items, rule: ScoreRule): Promise<FullItems>;
  erase(keys: Uint32Array): Promise<void>;
}

export const countOf = ({ keys }: Items): number => keys.length / 2;

export function indicesWhere(count: number, holds: (index: number) => boolean): number[] {
  const indices: number[] = [];
  for (let index = 0; index < count; index++) if (holds(index)) indices.push(index);
  return indices;
}

export function pickItems(items: FullItems, dim: number, indices: ArrayLike<number>): FullItems;
export function pickItems(items: Items, dim: number, indices: ArrayLike<number>): Items;
export function pickItems({ keys, scores, values }: Items, dim: number, indices: ArrayLike<number>): Items {
  return {
    keys: gatherByIndex(keys, 2, indices),
    scores: scores && gatherByIndex(scores, 2, indices),
    values: values && gatherByIndex(values, dim, indices),
  };
}

/** For each key, the index of its last copy. */
export function lastCopies(keys: Uint32Array): Int32Array {
  const count = keys.length / 2;
  const distinct = new DistinctKeys(count);
  const numbers = new Int32Array(count);
  const last = new Int32Array(count);
  for (let i = 0; i < count; i++) last[(numbers[i] = distinct.add(keys[2 * i], keys[2 * i + 1]))] = i;
  return numbers.map((number) => last[number]);
}
