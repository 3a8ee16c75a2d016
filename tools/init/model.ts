// The inputs, layers and training that fit a plan. Each kind of column has a branch, and the branches meet in one head.

import { type Column, ColumnFinder, describe, type Table } from "../../data/index.js";
import type { ValueCounts } from "./column-profile.js";
import { adjacentRuns, type Field, type FieldKind } from "./fields.js";
import type { ImageColumns } from "./image.js";
import { falselyMissing, missingExcept } from "./missing-values.js";
import type { JobPlan } from "./plan.js";

/** A key of a job, with its value and the comments above it. */
export type JobEntry = readonly [key: string, value: unknown, ...comments: string[]];

interface Branch {
  readonly input: JobEntry;
  /** The last layer gives the branch's output. With none, the input itself does. */
  readonly layers?: readonly JobEntry[];
  readonly parameters?: readonly JobEntry[];
  /** Whether the branch's output needs a hidden layer after it. */
  readonly needsHidden?: boolean;
}

interface ModelTemplate {
  readonly inputs: readonly JobEntry[];
  readonly layers: readonly JobEntry[];
  /** The job's keys after `layers`. */
  readonly rest: readonly JobEntry[];
}

/** Fewer rows leave too few to hold out. */
const MIN_TO_VALIDATE = 30;

export const validationOf = ({ task: { rows } }: JobPlan): number | undefined =>
  rows < MIN_TO_VALIDATE ? undefined : rows < 1000 ? 0.2 : 0.1;

export function modelOf(plan: JobPlan, isValidated: boolean): ModelTemplate {
  const { task } = plan;
  const branches = branchesOf(plan);
  const isLinear = plan.features.some(({ kind }) => kind === "pairs");
  const isBinary = task.type === "classes" && task.classes.length === 2;
  const parameters = branches.flatMap((branch) => branch.parameters ?? []);
  const cost = task.type === "regression" ? "squaredError" : isBinary ? "logistic" : "crossEntropy";
  const evaluators = [task.type === "regression" ? "rmse" : "accuracy"];
  if (isBinary) evaluators.push("auc");
  if (plan.warnings.label.length > 0) evaluators.push("f1");
  return {
    inputs: [...branches.map(({ input }) => input), labelInput(plan, isLinear)],
    layers: [...branches.flatMap(({ layers }) => layers ?? []), ...headOf(plan, branches)],
    rest: [
      ...(parameters.length > 0 ? [["parameters", Object.fromEntries(parameters)] as const] : []),
      ["cost", { type: cost, label: "label" }],
      ["evaluators", evaluators],
      ...(isLinear ? lbfgsEntries(plan) : adamEntries(plan, isValidated)),
    ],
  };
}

/** The columns' names, with a long run of neighbours as a range. */
function columnsOf(fields: readonly Field[], table: Table): Column[] {
  return adjacentRuns(fields).flatMap((run) => {
    if (run.length < (table.names ? 10 : 3)) return run.map(({ column }) => column);
    const ends = [run[0], run.at(-1)!];
    // In a range, digits are a column's number, and dots may be taken for those between its ends.
    const byName = ends.every(({ column }) => typeof column === "string" && !/^\d+$|\.\.|^\.|\.$/.test(column));
    const range = ends.map(({ column, position }) => (byName ? column : position)).join("..");
    return new ColumnFinder(table).expand([range]).length === run.length ? range : run.map(({ column }) => column);
  });
}

function branchesOf({ features, image, table, missingTexts }: JobPlan): Branch[] {
  const of = (...kinds: FieldKind[]): Field[] => features.filter(({ kind }) => kinds.includes(kind));
  /** A branch for each column, under a name that stays when the columns move, since `--init` finds layers by name. */
  function each(fields: Field[], kind: string, branch: (name: string, field: Field) => Branch): Branch[] {
    const identifier = (column: Column): string => String(column).replaceAll(/[^\p{L}\p{N}]+/gu, "_");
    const names = fields.map(({ column }) => `${kind}_${identifier(column).slice(0, 40)}`);
    const isShared = (name: string): boolean => names.indexOf(name) !== names.lastIndexOf(name);
    return fields.map((field, at) => branch(isShared(names[at]) ? `${names[at]}-${at + 1}` : names[at], field));
  }
  function dense(name: string, place: object, what: string): Branch {
    const comment = `${what}, scaled to a mean of 0 and a deviation of 1. A missing one becomes the mean.`;
    return { input: [name, { type: "dense", ...place, standardize: true, fill: "mean" }, comment], needsHidden: true };
  }
  const numbers = of("number");
  const categories = of("category");
  const missing = missingTexts.length > 0 ? missingTexts : undefined;
  return [
    ...(image ? [imageBranch(image, table)] : []),
    ...(numbers.length > 0 ? [dense("numbers", { columns: columnsOf(numbers, table), missing }, "Numbers")] : []),
    ...each(of("vector"), "vector", (name, { column, profile }) =>
      dense(name, { column, shape: [profile.vectorSize] }, "A list of numbers"),
    ),
    ...(categories.length > 0 ? [categoryBranch(categories, table)] : []),
    ...each(of("list"), "list", listBranch),
    ...each(of("text", "characters"), "text", textBranch),
    ...of("pairs").map((): Branch => ({ input: ["features", { type: "sparse" }, "The index:value pairs."] })),
  ];
}

function imageBranch({ fields, shape, brightest }: ImageColumns, table: Table): Branch {
  const layers: JobEntry[] = [];
  for (let side = shape[1], level = 1; side > 7; side >>= 1, level++) {
    const input = level === 1 ? { input: "image" } : {};
    const filters = Math.min(64, (shape[1] < 16 ? 32 : 16) * level);
    layers.push(
      [`conv${level}`, { type: "conv", ...input, filters, size: 3, padding: 1, activation: "relu" }],
      [`pool${level}`, { type: "maxPool", size: 2 }],
    );
  }
  const input = { type: "dense", columns: columnsOf(fields, table), shape, divideBy: brightest };
  const comment = `These columns look like the pixels of a picture, ${shape[1]} x ${shape[2]}.`;
  return { input: ["image", input, comment], layers, needsHidden: true };
}

/** A hash table begins to evict before it is full. Values that were too many to count may all differ. */
function capacityFor(counts: readonly ValueCounts[]): number {
  const values = counts.reduce((sum, { distinct, total }) => sum + Math.min(distinct, total), 0);
  return Math.min(2 ** 22, 2 ** Math.ceil(Math.log2(Math.max(1024, 2 * values))));
}

function categoryBranch(fields: readonly Field[], table: Table): Branch {
  const profiles = fields.map(({ profile }) => profile);
  const capacity = capacityFor(profiles.map(({ texts }) => texts));
  // Missing is a category like any other, so a value that is spelled like it matters only beside real missing cells.
  const values = profiles.flatMap((profile) =>
    falselyMissing(profile).filter((value) => profile.missing > profile.texts.byText!.get(value)!),
  );
  const missing = values.length > 0 ? missingExcept(values, profiles) : undefined;
  // A cell that looks like a list is still one category.
  const shape = fields.length === 1 && profiles[0].lists > 0 ? [1] : undefined;
  const input = { type: "ids", columns: columnsOf(fields, table), shape, missing };
  const embedding = { type: "embedding", input: "categories", size: 8, capacity };
  const comment = "A learned vector for each category, in a table with room for `capacity` of them.";
  return {
    input: ["categories", input, "Categories. One that training has not met reads as zeros."],
    layers: [["categoryVectors", embedding, comment]],
    needsHidden: true,
  };
}

function listBranch(name: string, { column, profile, separator }: Field): Branch {
  const capacity = capacityFor([separator ? profile.texts : profile.items]);
  const embedding = { type: "embedding", input: name, size: 8, capacity, pool: "mean" };
  return {
    input: [name, { type: "ids", column, sequence: true, separator, maxLength: 256 }, "A list of categories."],
    layers: [[`${name}_vectors`, embedding, "The mean of a learned vector for each."]],
    needsHidden: true,
  };
}

function textBranch(name: string, { column, kind }: Field): Branch {
  const tokens = kind === "characters" ? { tokens: kind } : {};
  const embedding = { type: "embedding", input: name, size: 64, pool: "mean" };
  return {
    input: [name, { type: "text", column, ...tokens, maxLength: 256, maxWords: 20_000 }, "Free text."],
    layers: [
      [`${name}_vectors`, embedding, "The mean of a learned vector for each token."],
      [`${name}_dropout`, { type: "dropout", rate: 0.3 }],
    ],
    parameters: [[`${name}_vectors`, { initializer: { type: "normal", deviation: 0.05 } }]],
  };
}

function labelInput(plan: JobPlan, isLinear: boolean): JobEntry {
  const { label, task, warnings } = plan;
  const comments = [`${labelSummary(plan)}.`, ...warnings.label.map((warning) => `Warning: ${warning}.`)];
  if (task.type === "classes") return ["label", { type: "class", column: label.column, ...task.options }, ...comments];
  if (isLinear) return ["label", { type: "dense", column: label.column }, ...comments];
  const scaled =
    "It is scaled for training, where always answering the mean costs about 1, and predicted in its own units.";
  return ["label", { type: "dense", column: label.column, standardize: true }, ...comments, scaled];
}

export function labelSummary({ label, guess, task }: JobPlan): string {
  const names = task.type === "classes" ? task.classes.map(({ text }) => describe(text)) : [];
  const what =
    task.type === "regression"
      ? "a number to estimate"
      : `${names.length} classes: ${[...names.slice(0, 3), ...(names.length > 3 ? ["..."] : [])].join(", ")}`;
  const how = guess === undefined ? "" : `. It was guessed, ${guess}; --label names another`;
  return `The label is ${label.title}, ${task.type === "regression" ? "" : "with "}${what}${how}`;
}

function headOf({ task, image }: JobPlan, branches: readonly Branch[]): JobEntry[] {
  const outputs = branches.map(({ input, layers }) => (layers?.at(-1) ?? input)[0]);
  const layers: JobEntry[] = outputs.length > 1 ? [["joined", { type: "concat", input: outputs }]] : [];
  if (branches.some(({ needsHidden }) => needsHidden))
    layers.push(["hidden", { type: "fc", size: image ? 128 : 64, activation: "relu" }]);
  if (task.type === "classes") {
    const { length } = task.classes;
    const comment = length === 2 ? "One logit, for the second class." : "A logit for each class.";
    return [...layers, ["out", { type: "fc", size: length === 2 ? 1 : length }, comment]];
  }
  return [...layers, ["out", { type: "fc", size: 1 }]];
}

function lbfgsEntries({ rows }: JobPlan): JobEntry[] {
  const comment = "A linear model, solved on all rows at once. A larger l2 keeps its weights smaller.";
  return [
    ["optimizer", { type: "lbfgs", l2: Number((1 / rows).toPrecision(2)) }, comment],
    ["train", { passes: 100, batchSize: 4096 }, "It stops sooner if it makes no more progress."],
  ];
}

function adamEntries({ task, features, image }: JobPlan, isValidated: boolean): JobEntry[] {
  const { rows } = task;
  const batchSize = rows < 2000 ? 32 : rows < 20_000 ? 64 : 256;
  const isText = !image && features.every(({ kind }) => kind === "text" || kind === "characters");
  const optimizer: JobEntry = ["optimizer", { type: "adam", learningRate: isText ? 0.01 : 0.003 }];
  const [passes, patience] = rows > 200_000 ? [10, 2] : rows < 2000 ? [100, 20] : [30, 5];
  if (!isValidated) return [optimizer, ["train", { passes, batchSize, precision: "auto" }]];
  const best = task.type === "regression" ? "rmse" : "cost";
  const comment =
    "Saves the pass that is best on the validation rows, and stops after `patience` passes with no new best.";
  return [optimizer, ["train", { passes, batchSize, precision: "auto", best, patience }, comment]];
}
