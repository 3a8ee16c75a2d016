// Evaluators of estimates, in the label's own units. They are taken in float64, where a large mean costs no digits.

import { range, sumOf } from "../../compute/index.js";
import { inOwnUnits } from "../scaling.js";
import { type BuiltInEvaluator, defineEvaluator, type EvaluatorInput, itemWeightOf, ratio } from "./evaluator.js";

/** For one of a label's values, weighted sums over the rows: of 1, of the errors' sizes and squares, and of the squared deviations. */
interface Sums {
  weight: number;
  absolute: number;
  squared: number;
  variation: number;
}

function sumsOf({ observed, label, scaling, weights, size }: EvaluatorInput): Sums[] {
  const all = range(size).map(() => ({ weight: 0, absolute: 0, squared: 0, variation: 0, mean: 0 }));
  const weightOf = itemWeightOf(label, weights);
  for (let i = 0; i < label.values.length; i++) {
    const sums = all[i % size];
    const weight = weightOf(Math.floor(i / size));
    const actual = inOwnUnits(label.values[i], i, scaling);
    const error = inOwnUnits(observed.values[i], i, scaling) - actual;
    const distance = actual - sums.mean;
    sums.weight += weight;
    sums.absolute += weight * Math.abs(error);
    sums.squared += weight * error * error;
    sums.mean += (weight * distance) / sums.weight;
    sums.variation += weight * distance * (actual - sums.mean);
  }
  return all;
}

/** The most columns that each get a score. A larger label is an image or a signal, and not a list of targets. */
const MAX_TARGETS = 32;

type Measure = (sums: Sums) => number | undefined;

/** The mean of `measure` over the label's values that have one. */
function averaged(measure: Measure, data: EvaluatorInput): number | undefined {
  const scores = sumsOf(data).flatMap((sums) => measure(sums) ?? []);
  return ratio(sumOf(scores), scores.length);
}

const forEachTarget = (measure: Measure): Pick<BuiltInEvaluator<object>, "needs" | "observe" | "score" | "parts"> => ({
  needs: "a regression",
  observe: ({ estimates }) => estimates,
  score: (data) => averaged(measure, data),
  parts(data) {
    const { columns = [] } = data;
    if (columns.length < 2 || columns.length > MAX_TARGETS) return [];
    return sumsOf(data).map((sums, i) => [columns[i], measure(sums)]);
  },
});

const EACH = `A label of 2 to ${MAX_TARGETS} named columns also gets a score for each, such as`;

export const rmse = defineEvaluator({
  type: "rmse",
  description: "The root of the mean squared error, in the label's own units.",
  needs: "a regression",
  better: "lower",
  options: {},
  observe: ({ estimates }) => estimates,
  score: (data) => Math.sqrt(averaged(({ squared, weight }) => ratio(squared, weight), data) ?? NaN),
});

export const mae = defineEvaluator({
  type: "mae",
  description: `The mean absolute error, in the label's own units. ${EACH} \`mae.price\`.`,
  better: "lower",
  options: {},
  ...forEachTarget(({ absolute, weight }) => ratio(absolute, weight)),
});

export const r2 = defineEvaluator({
  type: "r2",
  description: `R²: 1 less the squared errors over the label's squared deviations, averaged over its values. ${EACH} \`r2.price\`.`,
  better: "higher",
  options: {},
  ...forEachTarget(({ squared, variation }) => ratio(variation - squared, variation)),
});
