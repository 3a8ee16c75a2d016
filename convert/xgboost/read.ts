// Reads and checks the two JSON files that XGBoost saves for gblinear: a model, and a config.

import { z } from "zod";
import { limits } from "../../data/index.js";
import { readBounded, refuseOnnx, UsageError } from "../../files/index.js";
import { faultLine, listFaults, show, validate } from "../../job/index.js";
import { isMapping } from "../../util/index.js";

const MAX_FILE_BYTES = 2 ** 28;

/** Each objective's cost. With several targets, `logistic` becomes `multiLabel`. */
const COSTS = {
  "reg:squarederror": "squaredError",
  "reg:linear": "squaredError",
  "reg:logistic": "multiLabel",
  "binary:logistic": "logistic",
  "multi:softprob": "crossEntropy",
  "multi:softmax": "crossEntropy",
} as const;

/** What a model and a config both say. */
export interface Learner {
  readonly file: string;
  readonly cost: (typeof COSTS)[keyof typeof COSTS];
  /** The number of features, which is 0 in the config of a booster that has seen no data. */
  readonly features: number;
  readonly groups: number;
  /** The base score as a prediction, not a margin. gblinear uses the first group's for all. */
  readonly baseScore: number;
  readonly isBaseGiven: boolean;
  readonly positiveWeight: number;
}

export interface XgboostModel extends Learner {
  /** [features + 1, groups], with the biases last. */
  readonly weights: Float32Array;
  readonly rounds: number;
  readonly names: readonly string[];
}

export interface XgboostConfig extends Learner {
  /** The training parameters, from all the groups that the file sorts them into. */
  readonly parameters: ReadonlyMap<string, string>;
  readonly metrics: readonly string[];
}

/** The rounding of `value` to the fewest digits that `holds`, or to float32 if none does. */
export function fewestDigits(
  value: number,
  holds = (rounded: number): boolean => Math.fround(rounded) === Math.fround(value),
): number {
  for (let digits = 1; digits <= 9; digits++) {
    const rounded = Number(value.toPrecision(digits));
    if (holds(rounded)) return rounded;
  }
  return Math.fround(value);
}

/** XGBoost writes every parameter as text. People who edit one may not. */
const parameter = z
  .union([z.string(), z.number(), z.boolean()])
  .transform((value) => String(typeof value === "boolean" ? Number(value) : value));
const isNumber = (text: string): boolean =>
  /^\s*[-+\d.e]+\s*$/i.test(text) && Number.isFinite(Math.fround(Number(text)));
const numeral = z
  .string()
  .refine(isNumber, "expected a number")
  .transform((text) => fewestDigits(Number(text)));
const number = parameter.pipe(numeral);
const count = (max: number): z.ZodType<number> =>
  parameter
    .refine((text) => /^\d+$/.test(text) && +text <= max, `expected a whole number up to ${max}`)
    .transform(Number);

const learnerShape = {
  learner_model_param: z.object({
    // Since 3.1 it is a list within the text.
    base_score: parameter.transform((text) => /^\[([^,]*)(?:,.*)?\]$/s.exec(text)?.[1] ?? text).pipe(numeral),
    boost_from_average: count(1).default(1),
    num_class: count(limits.classes).default(0),
    num_feature: count(limits.features),
    num_target: count(limits.classes).default(1),
  }),
  objective: z.object({
    name: z.enum(Object.keys(COSTS) as (keyof typeof COSTS)[]),
    reg_loss_param: z.object({ scale_pos_weight: number.default(1) }).prefault({}),
  }),
};

const kindSchema = z.object({
  gradient_booster: z.object({ name: z.string(), model: z.unknown().optional() }),
  learner_train_param: z.unknown().optional(),
});

const modelSchema = z.object({
  ...learnerShape,
  feature_names: z.array(z.string()).default([]),
  feature_types: z.array(z.string().refine((type) => type !== "c", "gblinear has no categorical features")).default([]),
  gradient_booster: z.object({
    model: z.object({
      boosted_rounds: z.int().min(0).default(0),
      weights: z.custom<unknown[]>(Array.isArray, "expected a list of numbers"),
    }),
  }),
});

const group = z.record(z.string(), parameter);
const configSchema = z.object({
  ...learnerShape,
  generic_param: group.default({}),
  learner_train_param: group,
  metrics: z.array(z.union([z.string(), z.object({ name: z.string() }).transform(({ name }) => name)])).default([]),
  gradient_booster: z.object({ gblinear_train_param: group, updater: z.record(z.string(), group).default({}) }),
});

export async function readXgboost(file: string): Promise<XgboostModel | XgboostConfig> {
  const document = await readJson(file);
  if (!isMapping(document) || !("learner" in document))
    throw new UsageError(`${file}: has no "learner", so it is not from XGBoost's save_model() or save_config()`);
  const check = <T>(schema: z.ZodType<T>): T => {
    const result = validate(z.object({ learner: schema }), document);
    if ("faults" in result) throw listFaults(result.faults.map((fault) => faultLine(file, fault)));
    return result.value.learner;
  };
  const { gradient_booster: booster, learner_train_param: training } = check(kindSchema);
  if (booster.name !== "gblinear")
    throw new UsageError(`${file}: expected the booster gblinear, found ${show(booster.name)}; scull has no trees`);
  return booster.model || !training ? modelIn(file, check(modelSchema)) : configIn(file, check(configSchema));
}

async function readJson(file: string): Promise<unknown> {
  const bytes = await readBounded(file, "XGBoost's JSON, or weights and --job", MAX_FILE_BYTES);
  try {
    return JSON.parse(new TextDecoder("utf-8", { fatal: true }).decode(bytes));
  } catch (cause) {
    await refuseOnnx(file);
    // The parser quotes the file, which may be binary.
    const reason = (cause as Error).message.replaceAll(/\p{Cc}+/gu, " ");
    throw new UsageError(
      `${file}: expected JSON in UTF-8 (${reason}). If it is UBJSON (.ubj) or a pickle, load it in XGBoost, ` +
        "and call save_model() with a name that ends in .json. For the weights of a network, give --job",
      { cause },
    );
  }
}

function learnerIn(
  file: string,
  { learner_model_param: shape, objective }: z.output<z.ZodObject<typeof learnerShape>>,
): Learner {
  const { base_score: baseScore, num_class: classes, num_target: targets } = shape;
  const refuse = (key: string, expected: string, found: number): UsageError =>
    new UsageError(`${file}: ${key}: expected ${expected} for ${objective.name}, found ${found}`);
  const cost = COSTS[objective.name];
  if (cost === "crossEntropy" && classes < 2) throw refuse("num_class", "2 or more", classes);
  if (cost === "crossEntropy" && targets > 1) throw refuse("num_target", "1", targets);
  if (cost !== "crossEntropy" && classes > 1) throw refuse("num_class", "0", classes);
  if ((cost === "logistic" || cost === "multiLabel") && (baseScore < 0 || baseScore > 1))
    throw refuse("base_score", "a probability", baseScore);
  return {
    file,
    cost: cost === "logistic" && targets > 1 ? "multiLabel" : cost,
    features: shape.num_feature,
    groups: Math.max(1, classes, targets),
    baseScore,
    isBaseGiven: shape.boost_from_average === 0,
    positiveWeight: objective.reg_loss_param.scale_pos_weight,
  };
}

function modelIn(file: string, saved: z.output<typeof modelSchema>): XgboostModel {
  const learner = learnerIn(file, saved);
  const { features, groups } = learner;
  const names = saved.feature_names;
  const { weights, boosted_rounds: rounds } = saved.gradient_booster.model;
  if (features === 0 || weights.length === 0) throw new UsageError(`${file}: the model has not been trained`);
  if (weights.length !== (features + 1) * groups) {
    const expected = `(${features} features + 1 bias) × ${groups} = ${(features + 1) * groups} weights`;
    throw new UsageError(`${file}: expected ${expected}, found ${weights.length}`);
  }
  const bad = weights.findIndex((weight) => typeof weight !== "number" || !Number.isFinite(Math.fround(weight)));
  if (bad >= 0) throw new UsageError(`${file}: weight ${bad}: expected a float32 number, found ${show(weights[bad])}`);
  const distinct = new Set(names).size;
  if (names.length > 0 && (names.length !== features || distinct !== features))
    throw new UsageError(
      `${file}: feature_names: expected ${features} names, found ${names.length}, ${distinct} of them distinct`,
    );
  return { ...learner, weights: new Float32Array(weights as number[]), rounds, names };
}

function configIn(file: string, saved: z.output<typeof configSchema>): XgboostConfig {
  const { generic_param, learner_train_param, gradient_booster: booster, metrics } = saved;
  const groups = [generic_param, learner_train_param, booster.gblinear_train_param, ...Object.values(booster.updater)];
  return { ...learnerIn(file, saved), parameters: new Map(groups.flatMap((one) => Object.entries(one))), metrics };
}
