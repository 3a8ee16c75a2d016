// Evaluators of classifiers. A graph observes each row, and the score is worked out over all rows at once, so it does
// not depend on how they were batched.

import { z } from "zod";
import * as t from "../compute/index.js";

export interface Evaluator {
  /** The only number of classes that it is defined for, if there is one. */
  readonly classes?: number;
  /** From logits [rows, classes] and class numbers [rows, 1]: a few values for each row. */
  observe(logits: t.Tensor, label: t.Tensor): t.Tensor;
  /** From every row's values, one row after another. Undefined where the score has no meaning. */
  score(observations: Float32Array): number | undefined;
}

export const meanOf = (values: Float32Array): number => values.reduce((sum, value) => sum + value, 0) / values.length;

export const evaluators = {
  accuracy: {
    observe: (logits, label) => t.equal(t.argmax(logits, [1]), label),
    score: meanOf,
  },
  auc: {
    classes: 2,
    // The margin, not the probability, which would round distinct scores into ties.
    observe: (logits, label) => t.concatenate([t.sub(t.slice(logits, 1, 1, 1), t.slice(logits, 1, 0, 1)), label], 1),
    score: areaUnderCurve,
  },
} satisfies Record<string, Evaluator>;

export const evaluatorSchema = z.enum(Object.keys(evaluators) as (keyof typeof evaluators)[]);

/** The chance that a positive row outscores a negative one, a tie counting half. Rows are (score, label) pairs. */
function areaUnderCurve(pairs: Float32Array): number | undefined {
  const scoresOf = (label: number): Float32Array =>
    pairs.filter((_, i) => i % 2 === 0 && pairs[i + 1] === label).toSorted();
  const [negatives, positives] = [scoresOf(0), scoresOf(1)];
  if (negatives.length === 0 || positives.length === 0 || pairs.some(Number.isNaN)) return undefined;
  let [below, notAbove, wins] = [0, 0, 0];
  for (const score of positives) {
    while (negatives[below] < score) below++;
    while (negatives[notAbove] <= score) notAbove++;
    wins += (below + notAbove) / 2;
  }
  return wins / (negatives.length * positives.length);
}
