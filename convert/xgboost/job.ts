// The job that stands for an XGBoost model or config, as a person would write it.

import { UsageError } from "../../files/index.js";
import { show } from "../../job/index.js";
import { fewestDigits, type Learner, type XgboostConfig } from "./read.js";

/** The default of XGBoost's `train()`. */
export const DEFAULT_ROUNDS = 10;

/** For each cost, the evaluators of XGBoost's metrics. The first serves if none is named, and null is the cost itself. */
const EVALUATORS: Record<Learner["cost"], Record<string, string | null>> = {
  squaredError: { rmse: "rmse" },
  logistic: { logloss: "logLoss", error: "accuracy", auc: "auc" },
  multiLabel: { logloss: null },
  crossEntropy: { mlogloss: "logLoss", merror: "accuracy" },
};

/** Parameters that are read from another place in the file, or have no bearing on a linear model. */
const IGNORED = new Set([
  "booster",
  "objective",
  "multi_strategy",
  "disable_default_eval_metric",
  "validate_parameters",
  "fail_on_invalid_gpu_id",
  "rng_state",
]);
/** Parameters that a job has no key for, with the values at which they have no effect. */
const NEUTRAL: Record<string, string | undefined> = {
  device: "cpu",
  gpu_id: "-1",
  nthread: "0",
  n_jobs: "0",
  seed_per_iteration: "0",
  max_row_perbatch: "18446744073709551615",
};

type Section = Record<string, unknown>;

/** Without a config, the job trains as XGBoost does a model that it has loaded: by shotgun, with the defaults. */
export function createJob(
  learner: Learner,
  config: XgboostConfig | undefined,
  passes: number,
  notes: string[],
): Section {
  const { cost, features, groups } = learner;
  const { positiveWeight } = config ?? learner;
  const { optimizer, train } = config
    ? convertParameters(config, notes)
    : { optimizer: { type: "shotgun" }, train: {} };
  const isClass = cost === "logistic" || cost === "crossEntropy";
  return {
    data: { format: "libsvm", train: "train.libsvm" },
    inputs: {
      features: { type: "sparse", ...(features > 0 && { size: features }) },
      label: isClass
        ? { type: "class", classes: Math.max(2, groups) }
        : { type: "dense", ...(groups > 1 && { shape: [groups] }) },
    },
    layers: { out: { type: "fc", input: "features", size: groups } },
    cost: { type: cost, label: "label" },
    evaluators: convertMetrics(cost, config?.metrics ?? [], notes),
    optimizer: { ...optimizer, ...(positiveWeight !== 1 && { positiveWeight }) },
    train: { passes, ...train },
  };
}

function convertMetrics(cost: Learner["cost"], metrics: readonly string[], notes: string[]): string[] {
  const known = new Map(Object.entries(EVALUATORS[cost]));
  const unknown = metrics.filter((metric) => !known.has(metric));
  if (unknown.length > 0) notes.push(`These metrics are not carried over: ${unknown.map(show).join(", ")}`);
  const named = metrics.length > 0 ? metrics : [...known.keys()].slice(0, 1);
  return [...new Set(named.flatMap((metric) => known.get(metric) ?? []))];
}

function convertParameters(config: XgboostConfig, notes: string[]): { optimizer: Section; train: Section } {
  const left = new Map(config.parameters);
  /** The value of a parameter that XGBoost writes under each of its `names`. Text that is no number is left for the job's schema to refuse. */
  function take(...names: string[]): string | number | undefined {
    const texts = names.flatMap((name) => left.get(name) ?? []);
    const values = texts.map((text) =>
      /^-?\d+$/.test(text) ? +text : /\d/.test(text) && isFinite(+text) ? fewestDigits(+text) : text,
    );
    if (new Set(values).size > 1)
      throw new UsageError(
        `${config.file}: ${names.join(" and ")} are one parameter, but are ${texts.map(show).join(" and ")}`,
      );
    for (const name of names) left.delete(name);
    return values[0];
  }
  const updater = take("updater") ?? "shotgun";
  const selector = take("feature_selector");
  const topK = take("top_k");
  const isDescent = updater === "coord_descent" || updater === "gpu_coord_descent";
  if (!isDescent && updater !== "shotgun")
    throw new UsageError(`${config.file}: updater: expected "coord_descent" or "shotgun", found ${show(updater)}`);
  const settings = {
    type: isDescent ? "coordinateDescent" : "shotgun",
    learningRate: take("eta", "learning_rate"),
    l1: take("alpha", "reg_alpha"),
    l2: take("lambda", "reg_lambda"),
    selector,
    // XGBoost ignores it under the other selectors.
    topK: selector === "greedy" || selector === "thrifty" ? topK : undefined,
    tolerance: take("tolerance"),
    baseScore: config.isBaseGiven ? config.baseScore : undefined,
  };
  const seed = take("seed", "random_state") ?? 0;

  const missed = [...left].filter(([name, value]) => !IGNORED.has(name) && NEUTRAL[name] !== value);
  if (missed.length > 0) {
    const list = missed.map(([name, value]) => `${name} ${show(value)}`).join(", ");
    const hasFlag = missed.some(([name]) => ["device", "gpu_id", "nthread", "n_jobs"].includes(name));
    notes.push(
      `These parameters are not carried over: ${list}${hasFlag ? ". scull train takes --device and --threads" : ""}`,
    );
  }
  const optimizer = Object.fromEntries(Object.entries(settings).filter(([, value]) => value !== undefined));
  return { optimizer, train: { seed } };
}
