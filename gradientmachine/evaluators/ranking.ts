// Evaluators of the order that a model puts rows or tokens in.

import { z } from "zod";
import { range, sumOf } from "../../compute/index.js";
import { count } from "../layers/layer.js";
import { unscale } from "../scaling.js";
import { defineEvaluator, itemWeightOf, membersOf, ratio, UNIT_WEIGHT } from "./evaluator.js";
import type { EvaluatorInput, ItemWeight } from "./evaluator.js";

const SCORES = "one score for each row or token";

const group = z
  .union([z.string(), z.int().min(0)])
  .optional()
  .describe(
    "A column of text or numbers, or an input, such as the user or the query. The tokens of a row are a group.",
  );

/** Of the pairs whose labels differ, those whose scores are in the same order, in the other, and equal. */
interface Pairs {
  agree: number;
  disagree: number;
  tied: number;
}

/** Items that are ranked together. */
interface RankGroup {
  readonly items: Uint32Array;
  /** The weight of the whole group. */
  readonly weight: number;
}

/** A Fenwick tree: sums of the weights below a level, where levels count from 1. */
class PrefixSums {
  readonly #tree: Float64Array;

  constructor(levels: number) {
    this.#tree = new Float64Array(levels + 1);
  }

  add(level: number, weight: number): void {
    for (let node = level; node < this.#tree.length; node += node & -node) this.#tree[node] += weight;
  }

  below(level: number): number {
    let sum = 0;
    for (let node = level - 1; node > 0; node &= node - 1) sum += this.#tree[node];
    return sum;
  }
}

/** Adds a group's pairs, in O(n log n). No count is a difference, which rounding could leave just above 0. */
function countPairs(
  { items, weight }: RankGroup,
  weightOf: ItemWeight,
  { observed, label }: EvaluatorInput,
  pairs: Pairs,
): void {
  const scores = observed.values;
  const labels = label.values;
  const distinct = new Set<number>();
  for (const item of items) distinct.add(labels[item]);
  const levels = new Map([...distinct].toSorted((a, b) => a - b).map((value, i) => [value, i + 1]));
  // These hold the items of lower scores, by their labels' levels from the bottom and from the top.
  const rising = new PrefixSums(levels.size);
  const falling = new PrefixSums(levels.size);

  const sorted = items.toSorted((a, b) => scores[a] - scores[b] || labels[a] - labels[b]);
  let end = 0;
  for (let first = 0; first < sorted.length; first = end) {
    // Among the items of this score so far: all their copies, and those with a lower label.
    let all = 0;
    let lower = 0;
    for (; end < sorted.length && scores[sorted[end]] === scores[sorted[first]]; end++) {
      const item = sorted[end];
      const level = levels.get(labels[item])!;
      if (end > first && labels[item] !== labels[sorted[end - 1]]) lower = all;
      const copies = weight * weightOf(item);
      pairs.agree += copies * rising.below(level);
      pairs.disagree += copies * falling.below(levels.size + 1 - level);
      pairs.tied += copies * lower;
      all += weightOf(item);
    }
    for (const item of sorted.subarray(first, end)) {
      const level = levels.get(labels[item])!;
      rising.add(level, weightOf(item));
      falling.add(levels.size + 1 - level, weightOf(item));
    }
  }
}

const allAsOne = ({ observed }: EvaluatorInput): RankGroup[] => [
  { items: Uint32Array.from(observed.values.keys()), weight: 1 },
];

const eachRow = ({ observed: { starts }, weights }: EvaluatorInput): RankGroup[] =>
  range(starts.length - 1).map((row) => ({
    items: Uint32Array.from(range(starts[row + 1] - starts[row]), (token) => starts[row] + token),
    weight: weights?.[row] ?? 1,
  }));

function pairsIn(groups: readonly RankGroup[], weightOf: ItemWeight, data: EvaluatorInput): Pairs {
  const pairs = { agree: 0, disagree: 0, tied: 0 };
  if (data.observed.values.some(Number.isNaN)) return pairs;
  for (const one of groups) countPairs(one, weightOf, data, pairs);
  return pairs;
}

const areaOf = ({ agree, disagree, tied }: Pairs): number | undefined =>
  ratio(agree + tied / 2, agree + disagree + tied);

/** Past this rank the discount is nearly level, so that the ranks of one heavy row are taken in runs. */
const SINGLE_RANKS = 2 ** 16;

/** The discounted gain of items in this order, each of which fills as many ranks as its weight. */
function discountedGain(sorted: Uint32Array, labels: ArrayLike<number>, weightOf: ItemWeight, cutoff: number): number {
  let sum = 0;
  let filled = 0;
  for (const item of sorted) {
    const end = Math.min(cutoff, filled + weightOf(item));
    while (filled < end) {
      const first = Math.floor(filled);
      const next = Math.min(end, first + 1 + Math.floor(first / SINGLE_RANKS));
      sum += ((2 ** labels[item] - 1) * (next - filled)) / Math.log2(2 + (first + Math.ceil(next) - 1) / 2);
      filled = next;
    }
  }
  return sum;
}

export const auc = defineEvaluator({
  type: "auc",
  description: "The exact chance that a positive outscores a negative, a tie counting half. Undefined for one class.",
  needs: `2 classes, or ${SCORES}`,
  better: "higher",
  options: {},
  observe: ({ score }) => score,
  score: (data) => areaOf(pairsIn(allAsOne(data), itemWeightOf(data.observed, data.weights), data)),
});

export const groupAuc = defineEvaluator({
  type: "groupAuc",
  description: "The mean of `auc` within each group that has both classes, weighted by the group's rows.",
  needs: `2 classes, or ${SCORES}`,
  needsGroup: true,
  better: "higher",
  options: { group },
  observe: ({ score }) => score,
  score(data) {
    if (data.observed.values.some(Number.isNaN)) return undefined;
    const weightOf = itemWeightOf(data.observed, data.weights);
    let sum = 0;
    let total = 0;
    for (const items of data.groups ? membersOf(data.groups) : eachRow(data).map((row) => row.items)) {
      const pairs = { agree: 0, disagree: 0, tied: 0 };
      countPairs({ items, weight: 1 }, weightOf, data, pairs);
      const area = areaOf(pairs);
      if (area === undefined) continue;
      const weight = items.reduce((rows, item) => rows + weightOf(item), 0);
      sum += weight * area;
      total += weight;
    }
    return ratio(sum, total);
  },
});

export const pnpair = defineEvaluator({
  type: "pnpair",
  description:
    "Within groups, the pairs that are scored in their labels' order over those in the other order, or over 1 if " +
    "there are none. Tied scores count as neither.",
  needs: SCORES,
  better: "higher",
  options: { group },
  observe: ({ score }) => score,
  score(data) {
    const keyed = data.groups && membersOf(data.groups).map((items) => ({ items, weight: 1 }));
    const { agree, disagree, tied } = data.isOfTokens
      ? pairsIn(eachRow(data), UNIT_WEIGHT, data)
      : pairsIn(keyed ?? allAsOne(data), itemWeightOf(data.observed, data.weights), data);
    return agree + disagree + tied > 0 ? agree / (disagree || 1) : undefined;
  },
});

export const ndcg = defineEvaluator({
  type: "ndcg",
  description:
    "Normalised discounted cumulative gain, with gains of 2^label − 1, averaged over the groups that have any. " +
    "With `group`, a group weighs the mean of its rows' weights.",
  needs: SCORES,
  better: "higher",
  options: { group, cutoff: count.optional().describe("The places that count. By default, all.") },
  observe: ({ score }) => score,
  score(data, { cutoff = Infinity }) {
    const { observed, label, scaling, weights } = data;
    if (observed.values.some(Number.isNaN)) return undefined;
    const labels = scaling ? unscale(label.values, scaling) : label.values;
    const meanWeight = (rows: Uint32Array): number =>
      sumOf(Array.from(rows, (row) => weights?.[row] ?? 1)) / rows.length;
    const groups = data.isOfTokens
      ? eachRow(data)
      : data.groups && membersOf(data.groups).map((items) => ({ items, weight: meanWeight(items) }));
    const weightOf = groups ? UNIT_WEIGHT : itemWeightOf(data.observed, data.weights);
    const gainBy = (keys: ArrayLike<number>, items: Uint32Array): number => {
      // Of equal scores the worse comes first, so that a constant model gains nothing from the file's order.
      const sorted = items.toSorted((a, b) => keys[b] - keys[a] || labels[a] - labels[b]);
      return discountedGain(sorted, labels, weightOf, cutoff);
    };
    let sum = 0;
    let total = 0;
    for (const { items, weight } of groups ?? allAsOne(data)) {
      const share = ratio(gainBy(observed.values, items), gainBy(labels, items));
      if (share === undefined) continue;
      sum += weight * share;
      total += weight;
    }
    return ratio(sum, total);
  },
});
