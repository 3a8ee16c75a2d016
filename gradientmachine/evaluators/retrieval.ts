// Evaluators of the places that held-out items take in a whole catalogue.

import { range, sumOf } from "../../compute/index.js";
import { count } from "../layers/layer.js";
import { defineEvaluator, type EvaluatorInput, membersOf, ratio } from "./evaluator.js";

/** Where a row's item stands among the candidates for its query. */
export interface RankedRow {
  /** From 1. Infinite for an item that could not be offered, and NaN for a row that has none to find. */
  readonly rank: number;
  /** The item's number in the catalogue, or a negative one that tells it from other items outside it. */
  readonly item: number;
  /** A number that the rows of one user and one query share. */
  readonly list: number;
}

/** The mean over lists of `measure`, which gets the ranks of a list's distinct items. */
function meanOverLists(
  { observed, label, groups = [] }: EvaluatorInput,
  measure: (ranks: number[]) => number,
): number | undefined {
  const scores = membersOf(groups).flatMap((rows) => {
    const byItem = new Map(Array.from(rows, (row) => [label.values[row], observed.values[row]]));
    const ranks = [...byItem.values()].filter((rank) => !Number.isNaN(rank));
    return ranks.length > 0 ? measure(ranks) : [];
  });
  return ratio(sumOf(scores), scores.length);
}

const NEEDS = "the cost inBatchSoftmax";
const options = { k: count.default(10).describe("The length of the list.") };

export const recallAtK = defineEvaluator({
  type: "recallAtK",
  description:
    "The share of a user's held-out items that are among the best `k` of the [catalogue](recommenders.md#scores), " +
    "averaged over users. Its score is named recall@10 and so on.",
  needs: NEEDS,
  better: "higher",
  options,
  score: (data, { k }) => meanOverLists(data, (ranks) => ranks.filter((rank) => rank <= k).length / ranks.length),
});

const gainOf = (ranks: readonly number[], k: number): number =>
  sumOf(ranks.filter((rank) => rank <= k).map((rank) => 1 / Math.log2(rank + 1)));

export const ndcgAtK = defineEvaluator({
  type: "ndcgAtK",
  description:
    "The sum of 1 / log₂(rank + 1) over the items that `recallAtK` finds, over the most that it could be. Its score is " +
    "named ndcg@10 and so on.",
  needs: NEEDS,
  better: "higher",
  options,
  score: (data, { k }) =>
    meanOverLists(
      data,
      (ranks) =>
        gainOf(ranks, k) /
        gainOf(
          range(ranks.length).map((i) => i + 1),
          k,
        ),
    ),
});
