// Statistics of a sample's columns, in which NaN is a missing number.

import { range } from "../../compute/index.js";
import { Moments } from "../../data/index.js";

function momentsOf(numbers: readonly number[]): { mean: number; deviation: number } {
  const known = numbers.filter(Number.isFinite);
  const moments = new Moments();
  for (const number of known) moments.add(0, number);
  const { mean, deviation } = moments.summarize(known.length, 0, 1);
  return { mean: mean[0], deviation: deviation[0] };
}

/** Pearson's correlation of numbers that are all known, or 0 if either is constant. */
export function correlation(xs: readonly number[], ys: readonly number[]): number {
  const x = momentsOf(xs);
  const y = momentsOf(ys);
  const sum = xs.reduce((total, value, at) => total + (value - x.mean) * (ys[at] - y.mean), 0);
  return sum / xs.length / x.deviation / y.deviation;
}

/** Each number's rank. Ties share the lowest. */
export function ranksOf(numbers: readonly number[]): number[] {
  const order = range(numbers.length).sort((a, b) => numbers[a] - numbers[b]);
  const ranks = numbers.map(() => 0);
  order.forEach(
    (at, place) => (ranks[at] = numbers[at] === numbers[order[place - 1]] ? ranks[order[place - 1]] : place),
  );
  return ranks;
}

/** How often the commonest of `items` occurs. */
export function maxFrequency(items: readonly string[]): number {
  const counts = new Map<string, number>();
  let max = 0;
  for (const item of items) max = Math.max(max, counts.set(item, (counts.get(item) ?? 0) + 1).get(item)!);
  return max;
}

/** The third standardized moment of numbers that are all known. */
export function skewness(numbers: readonly number[]): number {
  const { mean, deviation } = momentsOf(numbers);
  return numbers.reduce((sum, x) => sum + ((x - mean) / deviation) ** 3, 0) / numbers.length;
}

/** Whether standardizing would crowd most of the known numbers together: for a long tail, or for a far value such as -999. */
export function isUneven(numbers: readonly number[]): boolean {
  const known = numbers.filter(Number.isFinite);
  const distinct = [...new Set(known)].sort((a, b) => a - b);
  if (distinct.length <= 10) return false;
  const half = (distinct.at(-1)! - distinct[0]) / 2;
  return Math.abs(skewness(known)) > 2 || distinct.some((x, at) => x - distinct[at - 1] > half);
}
