// Sums over all the rows of a job, of which each trainer holds some slices.

import { piecesOf } from "../util/index.js";

export interface SliceGroup {
  /** This trainer holds slices rank, rank + trainers, and so on. */
  readonly rank: number;
  readonly trainers: number;
  readonly slices: number;
  /** The sums, in rank order, of a list from every trainer. */
  sum(terms: readonly number[]): Promise<number[]>;
}

export const TERMS_IN_CALL = 1 << 17;

export function addUp(lists: readonly ArrayLike<number>[], length: number): Float64Array {
  const total = new Float64Array(length);
  for (const list of lists) for (let i = 0; i < length; i++) total[i] += list[i];
  return total;
}

/** Adds up the consecutive lists of `length` that make up `terms`. */
export function addUpRows(terms: ArrayLike<number>, length: number): Float64Array {
  const total = new Float64Array(length);
  for (let at = 0; at < terms.length; at += length) for (let i = 0; i < length; i++) total[i] += terms[at + i];
  return total;
}

/** The total of a list from each slice, in slice order, so that it does not depend on who holds which. */
export async function sumOverSlices(
  group: SliceGroup,
  own: readonly ArrayLike<number>[],
  length: number,
): Promise<Float64Array> {
  const { rank, trainers, slices } = group;
  if (trainers === 1) return addUp(own, length);
  // Where some trainer has several, each slice gets a place of its own, which the others leave zero.
  const places = slices > trainers ? slices : 1;
  const terms = new Float64Array(places * length);
  for (const [i, list] of own.entries()) terms.set(list, ((rank + i * trainers) % places) * length);
  for (const { offset, size } of piecesOf({ offset: 0, size: terms.length }, TERMS_IN_CALL))
    terms.set(await group.sum(Array.from(terms.subarray(offset, offset + size))), offset);
  return addUpRows(terms, length);
}

/** Trainer 0's `values`. */
export function broadcast(group: SliceGroup, values: ArrayLike<number>): Promise<Float64Array> {
  return sumOverSlices({ ...group, slices: 1 }, group.rank === 0 ? [values] : [], values.length);
}
