// Writes a linear model as the JSON model of XGBoost's gblinear.

import { UsageError } from "../../files/index.js";
import type { LinearModel } from "../../inference/index.js";
import { LINEAR_LOSSES, show } from "../../job/index.js";
import { isLinear, marginOf } from "../../optimizers/index.js";
import { allFinite } from "../../util/index.js";
import { fewestDigits } from "./read.js";

/** The release whose format this is. */
const VERSION = [3, 4, 2];
/** XGBoost's Python package refuses [, ] and <, and its JSON reader does not decode escaped control characters. */
const BAD_NAME = /[[\]<\p{Cc}\p{Cs}]/u;
const WEIGHTS_IN_PIECE = 2 ** 14;
/** The error in a margin that is worth a note, and the share of the margin's spread past which it is refused. */
const NOTED_ERROR = 1e-6;
const REFUSED_SHARE = 1e-3;

/** The file's text in pieces, and lines for the user. A model that XGBoost would compute otherwise is refused. */
export function toXgboost(model: LinearModel, withNames: boolean): { text: Iterable<string>; notes: string[] } {
  const { path, job, cost, ranges, outputs, classes } = model;
  const loss = LINEAR_LOSSES[cost];
  if (!loss) {
    const costs = Object.keys(LINEAR_LOSSES).join(", ");
    throw new UsageError(`${path}: XGBoost has an objective for the costs ${costs}, but this model's is ${cost}`);
  }
  checkInputs(model);
  const notes = checkCentring(model);
  if (ranges.length > 1)
    notes.push(`XGBoost's columns are those of ${ranges.map(({ input }) => input).join(", then ")}`);
  if (classes?.some((name, i) => name !== String(i)))
    notes.push(
      `XGBoost numbers the classes from 0: ${classes.slice(0, 20).map(show).join(", ")}${classes.length > 20 ? ", …" : ""}`,
    );
  const names = withNames ? namesOf(model, notes) : [];

  // XGBoost stores the base as a float32 probability, so its rounding error is added to the bias.
  const score =
    loss === "logistic"
      ? fewestDigits(1 / (1 + Math.exp(-model.base)), (rounded) => marginOf("logistic", rounded) === model.base)
      : fewestDigits(model.base);
  const weights = weightsOf(model, loss === "logistic" ? model.base - marginOf("logistic", score) : 0);
  if (!allFinite(weights)) throw new UsageError(`${path}: a weight for the unscaled data is too large for float32`);

  const groups = String(outputs.length);
  const positiveWeight = (isLinear(job.optimizer) ? job.optimizer.positiveWeight : undefined) ?? 1;
  const objective =
    loss === "softmax"
      ? { name: "multi:softprob", softmax_multiclass_param: { num_class: groups } }
      : {
          name:
            loss === "squared" ? "reg:squarederror" : classes || groups !== "1" ? "binary:logistic" : "reg:logistic",
          reg_loss_param: { scale_pos_weight: String(positiveWeight) },
        };
  const learner = {
    attributes: {},
    feature_names: names,
    feature_types: [],
    learner_model_param: {
      base_score: `[${outputs.map(() => exponential(score)).join()}]`,
      boost_from_average: "0",
      num_class: loss === "softmax" ? groups : "0",
      num_feature: String(weights.length / outputs.length - 1),
      num_target: loss === "softmax" ? "1" : groups,
    },
    objective,
  };
  return { text: textOf(learner, job.train.passes, weights), notes };
}

/** Nine digits hold any float32. XGBoost takes a number with no point and no exponent for an integer, and refuses it. */
const exponential = (value: number): string => (value === 0 ? "0e0" : Math.fround(value).toExponential(8));

function* textOf(learner: object, rounds: number, weights: Float32Array): Generator<string> {
  yield `{"learner":${JSON.stringify(learner).slice(0, -1)},`;
  yield `"gradient_booster":{"name":"gblinear","model":{"boosted_rounds":${rounds},"weights":[`;
  for (let at = 0; at < weights.length; at += WEIGHTS_IN_PIECE)
    yield (at > 0 ? "," : "") + Array.from(weights.subarray(at, at + WEIGHTS_IN_PIECE), exponential).join();
  yield `]}}},"version":${JSON.stringify(VERSION)}}\n`;
}

/** XGBoost does not shift indices that count from 1, so columns below `firstIndex` get weights of zero. */
function weightsOf({ ranges, features, weights, bias }: LinearModel, shift: number): Float32Array {
  const columns = ranges.reduce((sum, { firstIndex, size }) => sum + firstIndex + size, 0);
  const table = new Float32Array((columns + 1) * bias.length);
  let at = 0;
  for (const { first, firstIndex, size } of ranges) {
    at += firstIndex * bias.length;
    for (let feature = first; feature < first + size; feature++)
      for (let output = 0; output < bias.length; output++) table[at++] = weights[output * features + feature];
  }
  for (const own of bias) table[at++] = own + shift;
  return table;
}

function checkInputs({ path, job: { data, inputs }, ranges }: LinearModel): void {
  if (data.format === "libsvm" && ranges.length > 1)
    throw new UsageError(`${path}: its layer reads ${ranges.length} inputs, and XGBoost reads a LIBSVM row as one`);
  for (const { input } of ranges) {
    const options = inputs[input];
    if (options.type !== "dense" || !options.fill || data.format === "libsvm") continue;
    throw new UsageError(
      `${path}: inputs.${input} has \`fill: ${options.fill}\`, but XGBoost takes a missing number as 0, ` +
        "so it would predict otherwise. Train with `fill: 0`, or on data that is filled in",
    );
  }
}

/** XGBoost sums uncentred numbers in float32, which loses digits where a mean is far larger than its deviation. */
function checkCentring({ path, ranges, features, weights, bias }: LinearModel): string[] {
  let worst = 0;
  for (let output = 0; output < bias.length; output++) {
    let error = 0;
    let spread = 0;
    for (const { first, mean, scale } of ranges) {
      mean?.forEach((centre, j) => {
        const weight = Math.abs(weights[output * features + first + j]);
        error += weight * Math.abs(centre) * 2 ** -23;
        spread += weight * scale(j);
      });
    }
    if (error > Math.max(NOTED_ERROR, REFUSED_SHARE * spread)) {
      throw new UsageError(
        `${path}: a standardized feature's mean is so much larger than its deviation that XGBoost's float32 margins ` +
          `could be off by ${error.toPrecision(1)}. Subtract a constant from such columns, and train again`,
      );
    }
    worst = Math.max(worst, error);
  }
  if (worst <= NOTED_ERROR) return [];
  return [`XGBoost sums the uncentred features in float32, so its margins may differ by about ${worst.toPrecision(1)}`];
}

/** A name for every column, or none. */
function namesOf({ ranges, nameOf }: LinearModel, notes: string[]): string[] {
  if (!ranges.some(({ names }) => names)) return [];
  const names = ranges.flatMap(({ input, first, firstIndex, size }) =>
    Array.from({ length: firstIndex + size }, (_, index) =>
      index < firstIndex ? `(unused ${input}.${index})` : nameOf(first + index - firstIndex),
    ),
  );
  const seen = new Set<string>();
  const bad = names.find((name) => name === "" || BAD_NAME.test(name) || seen.size === seen.add(name).size);
  notes.push(
    bad === undefined
      ? "The features have names, so XGBoost wants them on its data too. For a LIBSVM file or a plain array, " +
          "predict with validate_features=False, or export with --no-names"
      : `The features' names are left out: XGBoost takes none that is repeated or holds [, ], < or a control character, as ${show(bad)}`,
  );
  return bad === undefined ? names : [];
}
