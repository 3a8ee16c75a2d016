// Evaluators of the order that a model puts rows or tokens in.

import { z } from "zod";
import { range } from "../../compute/index.js";
import { count } from "../layers/layer.js";
import { defineEvaluator, type Evidence, ratio, sumOf } from "./evaluator.js";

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

/** Adds the pairs among `items`, in O(n log n): a Fenwick tree counts the labels that have a lower score. */
function countPairs(items: Uint32Array, scores: Float32Array, labels: Float32Array, pairs: Pairs): void {
  const distinct = new Set<number>();
  for (const item of items) distinct.add(labels[item]);
  const levels = new Map([...distinct].toSorted((a, b) => a - b).map((label, i) => [label, i + 1]));
  const tree = new Float64Array(levels.size + 1);
  const upTo = (level: number): number => (level > 0 ? tree[level] + upTo(level & (level - 1)) : 0);

  const sorted = items.toSorted((a, b) => scores[a] - scores[b] || labels[a] - labels[b]);
  for (let first = 0, end = 0; first < sorted.length; first = end) {
    for (let alike = first; end < sorted.length && scores[sorted[end]] === scores[sorted[first]]; end++) {
      const level = levels.get(labels[sorted[end]])!;
      if (labels[sorted[end]] !== labels[sorted[alike]]) alike = end;
      pairs.agree += upTo(level - 1);
      pairs.disagree += first - upTo(level);
      pairs.tied += alike - first;
    }
    for (let i = first; i < end; i++) {
      for (let node = levels.get(labels[sorted[i]])!; node < tree.length; node += node & -node) tree[node]++;
    }
  }
}

function groupsOf({ observed, groups }: Evidence): Uint32Array[] {
  const members = new Map<number, number[]>();
  observed.values.forEach((_, item) => {
    const key = groups?.[item] ?? 0;
    if (!members.get(key)?.push(item)) members.set(key, [item]);
  });
  return [...members.values()].map((items) => Uint32Array.from(items));
}

function pairsIn(evidence: Evidence): Pairs {
  const pairs = { agree: 0, disagree: 0, tied: 0 };
  if (evidence.observed.values.some(Number.isNaN)) return pairs;
  for (const items of groupsOf(evidence)) countPairs(items, evidence.observed.values, evidence.label.values, pairs);
  return pairs;
}

export const auc = defineEvaluator({
  type: "auc",
  description: "The exact chance that a positive outscores a negative, a tie counting half. Undefined for one class.",
  needs: `2 classes, or ${SCORES}`,
  better: "higher",
  options: {},
  observe: ({ score }) => score,
  score(evidence) {
    const { agree, disagree, tied } = pairsIn({ ...evidence, groups: undefined });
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
    const { agree, disagree, tied } = pairsIn(evidence);
    return agree + disagree + tied > 0 ? agree / Math.max(1, disagree) : undefined;
  },
});

export const ndcg = defineEvaluator({
  type: "ndcg",
  description:
    "Normalised discounted cumulative gain, with gains of 2^label − 1, averaged over the groups that have any.",
  needs: SCORES,
  better: "higher",
  options: { group, cutoff: count.optional().describe("The places that count. By default, all.") },
  observe: ({ score }) => score,
  score(evidence, { cutoff = Infinity }) {
    const [scores, labels] = [evidence.observed.values, evidence.label.values];
    if (scores.some(Number.isNaN)) return undefined;
    const gainBy = (keys: Float32Array, items: Uint32Array): number => {
      // Of equal scores the worse comes first, so that a constant model gains nothing from the file's order.
      const sorted = items.toSorted((a, b) => keys[b] - keys[a] || labels[a] - labels[b]);
      return sumOf(
        range(Math.min(cutoff, items.length)).map((place) => (2 ** labels[sorted[place]] - 1) / Math.log2(2 + place)),
      );
    };
    const shares = groupsOf(evidence).flatMap((items) => ratio(gainBy(scores, items), gainBy(labels, items)) ?? []);
    return ratio(sumOf(shares), shares.length);
  },
});
