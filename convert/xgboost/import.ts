// Makes a run's folder of an XGBoost model, or a job of an XGBoost config.

import { dirname, isAbsolute, relative, resolve } from "node:path";
import { stringify } from "yaml";
import { type Encoding, limits, typeOf } from "../../data/index.js";
import { type TensorSource, UsageError } from "../../files/index.js";
import {
  buildJobNetwork,
  createDocument,
  jobSchema,
  LINEAR_LOSSES,
  resolveOverrides,
  resolveSolver,
  startsWith,
} from "../../job/index.js";
import type { Job, JobDocument, Override } from "../../job/index.js";
import { marginOf } from "../../optimizers/index.js";
import { type Imported, type ImportRequest, namesJobFile, saveImported } from "../imported.js";
import { createJob, DEFAULT_ROUNDS } from "./job.js";
import { type Learner, readXgboost, type XgboostConfig, type XgboostModel } from "./read.js";

export async function importXgboost(request: ImportRequest): Promise<Imported> {
  const { file, out } = request;
  const saved = await readXgboost(file);
  if ("weights" in saved) {
    if (namesJobFile(out)) throw new UsageError(`${file} is a model, so --out is a folder. A config makes a job`);
    const config = request.config === undefined ? undefined : await readConfig(saved, request.config);
    return importModel(saved, config, request);
  }
  if (request.config !== undefined) throw new UsageError(`${file} is a config, and --config goes with a model`);
  if (!namesJobFile(out))
    throw new UsageError(
      `${file} is a config, with no weights, so it makes a job: give --out a name that ends in .yaml`,
    );
  return importConfig(saved, request);
}

async function readConfig(model: XgboostModel, file: string): Promise<XgboostConfig> {
  const config = await readXgboost(file);
  if ("weights" in config) throw new UsageError(`--config ${file}: expected a config, found a model`);
  const pairs = {
    cost: [config.cost, model.cost],
    "number of outputs": [config.groups, model.groups],
    "number of features": [config.features || model.features, model.features],
    base_score: [config.isBaseGiven ? config.baseScore : model.baseScore, model.baseScore],
  };
  for (const [what, [found, expected]] of Object.entries(pairs)) {
    if (found !== expected)
      throw new UsageError(`--config ${file}: is not that of ${model.file}: its ${what} is ${found}, not ${expected}`);
  }
  return config;
}

/** Changes `draft` as the command line says, and checks it as `loadJob` would. */
function applyOverrides(
  draft: Record<string, unknown>,
  { file }: Learner,
  overrides: readonly Override[],
): JobDocument<Job> {
  const source = { value: draft, locate: () => undefined };
  const document = createDocument(`the job for ${file}`, source, resolveOverrides(overrides), jobSchema);
  document.value.data.dir = resolve(document.value.data.dir);
  resolveSolver(document);
  return document;
}

const sets = (overrides: readonly Override[], ...key: string[]): boolean =>
  overrides.some(({ path }) => startsWith(key, path));

function noteMissingPenalties({ file }: XgboostConfig, { optimizer }: Job, overrides: readonly Override[]): string[] {
  const isKnown = (key: "l1" | "l2"): boolean =>
    Boolean(optimizer[key as keyof typeof optimizer]) || sets(overrides, "optimizer", key);
  if (isKnown("l1") || isKnown("l2")) return [];
  return [
    `${file} has lambda 0 and alpha 0. XGBoost 3.4.2 shows that for any booster that train() returned, ` +
      "whatever it was trained with. If there were penalties, give --set optimizer.l2=LAMBDA --set optimizer.l1=ALPHA",
  ];
}

function importConfig(config: XgboostConfig, { overrides, out }: ImportRequest): Imported {
  const notes: string[] = [];
  const draft = createJob(config, config, DEFAULT_ROUNDS, notes);
  notes.unshift(...noteMissingPenalties(config, applyOverrides(draft, config, overrides).value, overrides));
  // The job and its data can then move together.
  const data = draft.data as Record<string, unknown>;
  for (const [key, path] of "dir" in data ? [] : Object.entries(data))
    if (typeof path === "string" && isAbsolute(path)) data[key] = relative(dirname(out), path);
  if (!sets(overrides, "train", "passes"))
    notes.push(`A config does not hold the number of rounds, so train.passes is ${DEFAULT_ROUNDS}`);
  notes.push(`To train: scull train ${out}${sets(overrides, "data", "train") ? "" : " --set data.train=FILE"}`);
  return { job: stringify(draft), notes };
}

async function importModel(
  model: XgboostModel,
  config: XgboostConfig | undefined,
  request: ImportRequest,
): Promise<Imported> {
  const { overrides } = request;
  const notes: string[] = [];
  const draft = createJob(model, config, model.rounds || DEFAULT_ROUNDS, notes);
  const fixed = overrides.find(
    ({ path: [section, key] }) =>
      ["layers", "blocks"].includes(section) || (section === "cost" && [undefined, "type"].includes(key)),
  );
  if (fixed) throw new UsageError(`${fixed.flag}: the layer and the cost are those of ${model.file}`);
  const document = applyOverrides(draft, model, overrides);
  const job = document.value;
  if (config) notes.unshift(...noteMissingPenalties(config, job, overrides));
  // The layer has a base margin, whichever optimizer continues its training.
  Object.assign(job.layers.out, { boosted: true });
  const encoding = createEncoding(document, model, notes);
  // Building the network finds a label or an evaluator that does not fit it.
  buildJobNetwork(document, encoding, 1);

  await saveImported(request, { job, encoding, longest: 0, formulas: {} }, tensorsOf(model));
  return { notes: [...notes, ...adviceOn(model, config, job)] };
}

/** What training would have learned. The names stay out of the job, which must stay small and be easy to match. */
function createEncoding(
  document: JobDocument<Job>,
  { features: size, names }: XgboostModel,
  notes: string[],
): Encoding {
  const { data, inputs } = document.value;
  const { features } = inputs;
  if (features?.type !== "sparse" || features.names !== undefined)
    throw document.error(["inputs", "features"], "expected a sparse input, whose names are the model's");
  if (features.size !== size)
    throw document.error(["inputs", "features", "size"], `expected the model's ${size} features`);
  const isNamed = names.length > 0 && names.length <= limits.featureNames;
  if (!isNamed && names.length > 0)
    notes.push(`The features' names are left out, being more than ${limits.featureNames}`);
  if (["csv", "parquet"].includes(data.format) && features.column === undefined && features.columns === undefined) {
    if (!isNamed)
      throw document.error(
        ["data", "format"],
        "the model has no names of features, so give --set inputs.features.columns=FIRST..LAST",
      );
    features.columns = [...names];
  }
  const encodings = Object.entries(inputs).map(([name, options]) => {
    const whole = options.type === "dense" ? { ...options, shape: options.shape ?? [1] } : options;
    return [name, typeOf(options).encodingFromOptions({ name, options: whole })];
  });
  const encoding = Object.fromEntries(encodings) as Encoding;
  if (isNamed) Object.assign(encoding.features, { names });
  return encoding;
}

function tensorsOf({ cost, features, groups, weights, baseScore }: XgboostModel): TensorSource[] {
  const transposed = new Float32Array(groups * features);
  for (let feature = 0; feature < features; feature++)
    for (let group = 0; group < groups; group++)
      transposed[group * features + feature] = weights[feature * groups + group];
  const base = marginOf(LINEAR_LOSSES[cost]!, baseScore);
  const tensor = (name: string, shape: number[], values: Float32Array): TensorSource => ({
    name: `out.${name}`,
    dtype: "F32",
    shape,
    chunks: () => [values],
  });
  return [
    tensor("weight", [groups, features], transposed),
    tensor("bias", [groups], weights.slice(-groups)),
    tensor("base_margin", [1], Float32Array.of(base)),
  ];
}

function adviceOn(model: XgboostModel, config: XgboostConfig | undefined, { data, inputs: { label } }: Job): string[] {
  const { cost, groups, rounds, isBaseGiven } = model;
  const advice = [
    !config &&
      "A model holds no training parameters, so its job has XGBoost's defaults, with no penalty. --config gives others",
    LINEAR_LOSSES[cost] === "logistic" &&
      rounds === 0 &&
      !isBaseGiven &&
      "The model counts no rounds. Its base_score is read as a probability, though XGBoost 3.4.2 then takes it as a margin",
    cost === "logistic" &&
      label.type === "class" &&
      label.positive === undefined &&
      "Labels are 0 and 1. For files with -1 and +1, import with --set inputs.label.positive=1",
    cost !== "crossEntropy" &&
      groups > 1 &&
      data.format === "libsvm" &&
      `A LIBSVM row cannot hold ${groups} labels. To test or train, import with another --set data.format`,
  ];
  return advice.filter((line) => line !== false);
}
