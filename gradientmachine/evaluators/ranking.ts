// Evaluators of the order that a model puts rows or tokens in.

import { z } from "zod";
import { range } from "../../compute/index.js";
import { count } from "../layers/layer.js";
import { unscale } from "../scaling.js";
import { type Copies, copiesIn, defineEvaluator, type Evidence, ONE_COPY, ratio, sumOf } from "./evaluator.js";

const SCORES = "one score for each row or token";

const group = z
  .string()
  .optional()
  .describe("A class or ids input, such as the query. The tokens of a row are a group.");

/** Of the pairs whose labels differ, those whose scores are in the same order, in the other, and equal. */
interface Pairs {
  agree: number;
  disagree: number;
  tied: number;
}

/** Items that are ranked together. */
interface Group {
  readonly items: Uint32Array;
  /** The copies of the whole group that it stands for. */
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
function countPairs({ items, weight }: Group, copiesOf: Copies, { observed, label }: Evidence, pairs: Pairs): void {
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
      const copies = weight * copiesOf(item);
      pairs.agree += copies * rising.below(level);
      pairs.disagree += copies * falling.below(levels.size + 1 - level);
      pairs.tied += copies * lower;
      all += copiesOf(item);
    }
    for (const item of sorted.subarray(first, end)) {
      const level = levels.get(labels[item])!;
      rising.add(level, copiesOf(item));
      falling.add(levels.size + 1 - level, copiesOf(item));
    }
  }
}

const allAsOne = ({ observed }: Evidence): Group[] => [{ items: Uint32Array.from(observed.values.keys()), weight: 1 }];

const eachRow = ({ observed: { starts }, weights }: Evidence): Group[] =>
  range(starts.length - 1).map((row) => ({
    items: Uint32Array.from(range(starts[row + 1] - starts[row]), (token) => starts[row] + token),
    weight: weights?.[row] ?? 1,
  }));

/** The rows that share each key. */
function membersOf(keys: readonly number[]): Uint32Array[] {
  const members = new Map<number, number[]>();
  for (const [row, key] of keys.entries()) if (!members.get(key)?.push(row)) members.set(key, [row]);
  return Array.from(members.values(), (rows) => Uint32Array.from(rows));
}

function pairsIn(groups: readonly Group[], copiesOf: Copies, evidence: Evidence): Pairs {
  const pairs = { agree: 0, disagree: 0, tied: 0 };
  if (evidence.observed.values.some(Number.isNaN)) return pairs;
  for (const one of groups) countPairs(one, copiesOf, evidence, pairs);
  return pairs;
}

/** Past this many places the discount is nearly level, so that the places of one heavy row are taken in runs. */
const SINGLE_PLACES = 2 ** 16;

/** The discounted gain of items in this order, each of which fills as many places as it has copies. */
function discountedGain(sorted: Uint32Array, labels: ArrayLike<number>, copiesOf: Copies, cutoff: number): number {
  let sum = 0;
  let filled = 0;
  for (const item of sorted) {
    const end = Math.min(cutoff, filled + copiesOf(item));
    while (filled < end) {
      const first = Math.floor(filled);
      const next = Math.min(end, first + 1 + Math.floor(first / SINGLE_PLACES));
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
  score(evidence) {
    const { agree, disagree, tied } = pairsIn(
      allAsOne(evidence),
      copiesIn(evidence.observed, evidence.weights),
      evidence,
    );
    return ratio(agree + tied / 2, agree + disagree + tied);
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
  score(evidence) {
    const keyed = evidence.groups && membersOf(evidence.groups).map((items) => ({ items, weight: 1 }));
    const { agree, disagree, tied } = evidence.isOfTokens
      ? pairsIn(eachRow(evidence), ONE_COPY, evidence)
      : pairsIn(keyed ?? allAsOne(evidence), copiesIn(evidence.observed, evidence.weights), evidence);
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
  score(evidence, { cutoff = Infinity }) {
    const { observed, label, scaling, weights } = evidence;
    if (observed.values.some(Number.isNaN)) return undefined;
    const labels = scaling ? unscale(label.values, scaling) : label.values;
    const meanWeight = (rows: Uint32Array): number =>
      sumOf(Array.from(rows, (row) => weights?.[row] ?? 1)) / rows.length;
    const groups = evidence.isOfTokens
      ? eachRow(evidence)
      : evidence.groups && membersOf(evidence.groups).map((items) => ({ items, weight: meanWeight(items) }));
    const copiesOf = groups ? ONE_COPY : copiesIn(evidence.observed, evidence.weights);
    const gainBy = (keys: ArrayLike<number>, items: Uint32Array): number => {
      // Of equal scores the worse comes first, so that a constant model gains nothing from the file's order.
      const sorted = items.toSorted((a, b) => keys[b] - keys[a] || labels[a] - labels[b]);
      return discountedGain(sorted, labels, copiesOf, cutoff);
    };
    let sum = 0;
    let total = 0;
    for (const { items, weight } of groups ?? allAsOne(evidence)) {
      const share = ratio(gainBy(observed.values, items), gainBy(labels, items));
      if (share === undefined) continue;
      sum += weight * share;
      total += weight;
    }
    return ratio(sum, total);
  },
});
