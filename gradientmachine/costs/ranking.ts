// Costs for learning to rank. What they compare lies within one row, so no slice ever needs another's rows.

import * as t from "../../compute/index.js";
import { count } from "../layers/layer.js";
import { byStep } from "../rows.js";
import { defineCost } from "./cost.js";
import { softLogisticLoss } from "./losses.js";

export const rank = defineCost({
  type: "rank",
  description:
    "RankNet's, on a pair's two scores. The label is 1 if the left should rank higher, 0 if the right, or in between. " +
    "The prediction is the probability of the first.",
  label: "dense",
  labelsUpTo: 1,
  inputs: ["left", "right"],
  options: {},
  build([left, right], cost) {
    cost.expectLabelSize(1);
    cost.expectSize(1);
    const margin = t.sub(left, right);
    return {
      output: t.sigmoid(margin),
      binaryLogits: margin,
      score: margin,
      loss: (label) => softLogisticLoss(margin, label.tensor),
    };
  },
});

export const lambda = defineCost({
  type: "lambda",
  description:
    "LambdaRank's (Burges, 2010). A row is a query, and its tokens are documents, each with a score and a relevance " +
    "from 0 to 100. Each pair's logistic loss is weighted by how much swapping the two would change the NDCG. " +
    "The mean is over queries.",
  label: "dense",
  // Gains of 2^relevance, and their sums, must stay within float32.
  labelsUpTo: 100,
  perSequence: "rows",
  options: { cutoff: count.optional().describe("The places that NDCG counts. By default, all.") },
  build([score], cost, { cutoff = 2 ** 31 }) {
    cost.expectLabelSize(1);
    cost.expectSize(1);
    const sequence = cost.sequence!;
    const { steps } = sequence;
    // Pairs are [steps, steps, rows]: a document, and the other one.
    const own = (x: t.Tensor): t.Tensor => t.reshape(x, [steps, 1, x.size / steps]);
    const other = (x: t.Tensor): t.Tensor => t.reshape(x, [1, steps, x.size / steps]);
    const isPair = t.mul(own(cost.validMask), other(cost.validMask));
    const time = byStep(sequence.time, sequence);

    /** 1 / log₂(2 + place) in the order of `keys`, where the earlier of equals comes first. */
    const discountsBy = (keys: t.Tensor): t.Tensor => {
      const isTied = t.equal(own(keys), other(keys));
      const isBehind = t.where(isTied, t.less(other(time), own(time)), t.less(own(keys), other(keys)));
      const place = t.sum(t.mul(isPair, isBehind), [1]);
      return t.where(t.less(place, cutoff), t.div(Math.LN2, t.log(t.add(place, 2))), 0);
    };
    return {
      score,
      output: score,
      loss({ tensor: relevance }) {
        const gain = t.mul(own(cost.validMask), t.sub(t.exp(t.mul(own(relevance), Math.LN2)), 1));
        const ideal = t.max(t.sum(t.mul(gain, discountsBy(relevance)), [0]), 1e-10);
        const discount = discountsBy(score);
        const change = t.div(t.mul(t.relu(t.sub(gain, other(gain))), t.abs(t.sub(discount, other(discount)))), ideal);
        const pairs = t.mul(t.mul(isPair, change), t.softplus(t.sub(other(score), own(score))));
        return t.reshape(t.sum(pairs, [1]), score.shape);
      },
    };
  },
});
