// Evaluators that count each row, or each token, by itself.

import { z } from "zod";
import * as t from "../../compute/index.js";
import { sumOf } from "../../compute/index.js";
import type { CostOutput } from "../costs/cost.js";
import { pick, softLogisticLoss } from "../costs/losses.js";
import { count } from "../layers/layer.js";
import { defineEvaluator, f1Of, itemWeightOf, meanOf, ratio, weightedSum } from "./evaluator.js";
import type { ClassCounts, EvaluatorInput } from "./evaluator.js";

const PROBABILITIES = "a cost that gives each class a probability";

export const accuracy = defineEvaluator({
  type: "accuracy",
  description: "The share of rows, tokens or pixels whose predicted class is the label.",
  needs: "a classifier",
  better: "higher",
  options: {},
  observe: (result, label) => result.countPixels?.(label) ?? (result.choice && t.equal(result.choice, label)),
  score(data) {
    if (!data.isOfPixels) return meanOf(data);
    const { correct, actual } = summed(pixelCounts(data));
    return ratio(correct, actual);
  },
});

export const topK = defineEvaluator({
  type: "topK",
  description: "The share whose label is among the `k` likeliest classes. Its score is named top5 and so on.",
  needs: `${PROBABILITIES}, and more than k classes`,
  better: "higher",
  options: { k: count.default(5) },
  accepts: ({ size }, { k }) => k < size,
  observe({ logProbabilities: all }, label, { k }) {
    if (!all) return undefined;
    const own = pick(all, label);
    return t.less(t.sum(t.where(t.equal(all, own), t.less(t.indices(all, [1]), label), t.less(own, all)), [1]), k);
  },
  score: meanOf,
});

function negativeLogLikelihood({ logProbabilities, binaryLogits }: CostOutput, label: t.Tensor): t.Tensor | undefined {
  if (binaryLogits) return t.mean(softLogisticLoss(binaryLogits, label), [1]);
  return logProbabilities && t.neg(pick(logProbabilities, label));
}

export const logLoss = defineEvaluator({
  type: "logLoss",
  description: "The mean of −ln p(label).",
  needs: PROBABILITIES,
  better: "lower",
  options: {},
  observe: negativeLogLikelihood,
  score: meanOf,
});

export const perplexity = defineEvaluator({
  type: "perplexity",
  description: "e to the power of `logLoss`.",
  needs: PROBABILITIES,
  better: "lower",
  options: {},
  observe: negativeLogLikelihood,
  score: (data) => Math.exp(meanOf(data) ?? NaN),
});

export const calibration = defineEvaluator({
  type: "calibration",
  description: "The positives that are predicted, as a sum of probabilities, over those that there are. 1 is right.",
  needs: "2 classes, or multiLabel",
  options: {},
  observe: ({ output, binaryLogits, choice, score }) =>
    binaryLogits ? output : choice && score && t.slice(output, 1, 1, 1),
  score: ({ observed, label, weights }) => ratio(weightedSum(observed, weights), weightedSum(label, weights)),
});

export const normalizedEntropy = defineEvaluator({
  type: "normalizedEntropy",
  description: "`logLoss` over that of always predicting the scored rows' share of positives, which gives 1.",
  needs: "a cost that gives 2 classes their probabilities",
  better: "lower",
  options: {},
  observe: (result, label) => result.score && negativeLogLikelihood(result, label),
  score(data) {
    const share = meanOf({ ...data, observed: data.label }) ?? NaN;
    return ratio(meanOf(data) ?? NaN, -share * Math.log(share) - (1 - share) * Math.log1p(-share));
  },
});

function pixelCounts({ observed, size, weights }: EvaluatorInput): ClassCounts[] {
  const sums = new Float64Array(3 * size);
  observed.values.forEach(
    (pixels, i) => (sums[i % sums.length] += pixels * (weights?.[Math.floor(i / sums.length)] ?? 1)),
  );
  return t.range(size).map((i) => ({ correct: sums[i], predicted: sums[size + i], actual: sums[2 * size + i] }));
}

function summed(all: readonly ClassCounts[]): ClassCounts {
  const total = (key: keyof ClassCounts): number => sumOf(all.map((ofClass) => ofClass[key]));
  return { correct: total("correct"), predicted: total("predicted"), actual: total("actual") };
}

/** What `countsOf` needs. */
function observeChoices(result: CostOutput, label: t.Tensor): t.Tensor | undefined {
  return result.countPixels?.(label) ?? result.choice ?? (result.binaryLogits && t.less(0, result.binaryLogits));
}

const hasMultiple = ({ observed, size }: EvaluatorInput): boolean => observed.width === size;

/** Undefined if an output that is not finite has chosen no class. */
function countsOf(data: EvaluatorInput): ClassCounts[] | undefined {
  if (data.isOfPixels) return pixelCounts(data);
  const { observed, label, size, weights } = data;
  if (observed.values.some((found) => !(found < Math.max(2, size)))) return undefined;
  const isMultiple = hasMultiple(data);
  const all = t.range(size).map(() => ({ correct: 0, predicted: 0, actual: 0 }));
  const weightOf = itemWeightOf(observed, weights);
  observed.values.forEach((found, i) => {
    const expected = label.values[i];
    const weight = weightOf(Math.floor(i / observed.width));
    if (!isMultiple) {
      all[found].predicted += weight;
      all[expected].actual += weight;
      all[found].correct += weight * Number(found === expected);
    } else {
      const ofClass = all[i % size];
      const holds = Number(expected > 0.5);
      ofClass.predicted += weight * found;
      ofClass.actual += weight * holds;
      ofClass.correct += weight * found * holds;
    }
  });
  return all;
}

function defineByCounts<const Type extends string>(
  type: Type,
  description: string,
  measure: (ofClass: ClassCounts) => number | undefined,
) {
  return defineEvaluator({
    type,
    description: `${description} For two classes it is the second's, and for more their average.`,
    needs: "a classifier, or multiLabel",
    better: "higher",
    options: {
      average: z
        .enum(["macro", "micro", "weighted"])
        .optional()
        .describe(
          "`macro`, the default, is over the classes that occur or are predicted; `weighted` is by their rows.",
        ),
    },
    observe: observeChoices,
    score(data, { average }) {
      const all = countsOf(data);
      if (!all) return undefined;
      if (!average && all.length === (hasMultiple(data) ? 1 : 2)) return measure(all.at(-1)!);
      if (average === "micro") return measure(summed(all));
      const total = (count: (ofClass: ClassCounts) => number): number => sumOf(all.map(count));
      const weight = (a: ClassCounts): number =>
        average === "weighted" ? a.actual : Math.sign(a.predicted + a.actual);
      const weighted = total((ofClass) => weight(ofClass) * (measure(ofClass) ?? 0));
      return ratio(weighted, total(weight));
    },
  });
}

export const precision = defineByCounts("precision", "The share of a class's predictions that are right.", (a) =>
  ratio(a.correct, a.predicted),
);
export const recall = defineByCounts("recall", "The share of a class's rows that are found.", (a) =>
  ratio(a.correct, a.actual),
);
export const f1 = defineByCounts("f1", "The harmonic mean of precision and recall.", f1Of);

const iouOf = ({ correct, predicted, actual }: ClassCounts): number | undefined =>
  ratio(correct, predicted + actual - correct);

const MAX_LISTED_CLASSES = 32;

export const iou = defineEvaluator({
  type: "iou",
  description:
    "A class's intersection over union, counted over all pixels or rows together, and averaged over the classes " +
    "that occur or are predicted.",
  needs: "a classifier, or multiLabel",
  better: "higher",
  options: {
    perClass: z
      .boolean()
      .optional()
      .describe(
        `Whether each class gets a score too, such as \`iou.road\`. By default, if there are at most ${MAX_LISTED_CLASSES}.`,
      ),
  },
  observe: observeChoices,
  score(data) {
    const scores = countsOf(data)?.flatMap((ofClass) => iouOf(ofClass) ?? []) ?? [];
    return ratio(sumOf(scores), scores.length);
  },
  parts(data, { perClass = data.size <= MAX_LISTED_CLASSES }) {
    if (!perClass) return [];
    const all = countsOf(data);
    return t.range(data.size).map((i) => [data.names?.[i] ?? data.columns?.[i] ?? String(i), all && iouOf(all[i])]);
  },
});
