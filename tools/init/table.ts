// A first job that predicts one column of a table. Each kind of column has a branch, and the branches meet in one head.

import { type Column, ColumnFinder, isUsuallyMissing, readingsOf, type Table } from "../../data/index.js";
import { BEST_COMMENT, capacityFor, type Draft, type JobEntry, type ModelTemplate, validationFor } from "./draft.js";
import { adjacentRuns, type Field, type FieldKind } from "./fields.js";
import type { ImageColumns } from "./image.js";
import { labelSummary, type LabelTask } from "./label.js";
import { falselyMissing, missingExcept } from "./missing-values.js";
import { isUneven } from "./statistics.js";

/** What a model that predicts one column from the others reads. */
export interface TablePlan {
  readonly table: Table;
  readonly rows: number;
  readonly label: Field;
  /** How the label was chosen, unless the user named it. */
  readonly guess?: string;
  readonly task: LabelTask;
  readonly image?: ImageColumns;
  /** The other columns that the model reads. */
  readonly features: readonly Field[];
  /** The non-numeric cells of the numeric features, which count as missing. */
  readonly missingTexts: readonly string[];
  readonly warnings: Draft["warnings"];
}

interface Branch {
  readonly input: JobEntry;
  /** The last layer gives the branch's output. With none, the input itself does. */
  readonly layers?: readonly JobEntry[];
  readonly parameters?: readonly JobEntry[];
  /** Whether the branch's output needs a hidden layer after it. */
  readonly needsHidden?: boolean;
}

/** With this many rows, a deeper net on piecewise-linear embeddings does better than a small one on plain numbers. */
const MIN_FOR_DEEP = 2000;
/** More numbers than this are measurements of one thing, such as a spectrum, and their embeddings would be slow. */
const MAX_EMBEDDED = 200;

const isDeep = ({ task, features, image }: TablePlan): boolean =>
  task.rows >= MIN_FOR_DEEP && !image && features.some(({ kind }) => kind === "number");

export function draftTable(plan: TablePlan): Draft {
  return {
    summary: labelSummary(plan),
    validation: validationFor(plan.task.rows),
    warnings: plan.warnings,
    model: (isValidated) => modelOf(plan, isValidated),
  };
}

function modelOf(plan: TablePlan, isValidated: boolean): ModelTemplate {
  const { task } = plan;
  const branches = branchesOf(plan);
  const isLinear = plan.features.some(({ kind }) => kind === "pairs");
  const isBinary = task.type === "classes" && task.classes.length === 2;
  const parameters = branches.flatMap((branch) => branch.parameters ?? []);
  const cost = task.type === "regression" ? "squaredError" : isBinary ? "logistic" : "crossEntropy";
  const evaluators = task.type === "regression" ? ["rmse", "mae", "r2"] : ["accuracy"];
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

function branchesOf(plan: TablePlan): Branch[] {
  const { features, image, table, missingTexts } = plan;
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
  const place = { columns: columnsOf(numbers, table), missing };
  const embeds = isDeep(plan) && numbers.length <= MAX_EMBEDDED;
  const uneven = numbers.length <= MAX_EMBEDDED ? numbers.filter((field) => isUneven(field.numbers)) : [];
  const recurring = numbers.filter(hasRecurringTail);
  return [
    ...(image ? [imageBranch(image, table)] : []),
    ...(numbers.length > 0 ? [dense("numbers", place, "Numbers")] : []),
    ...(embeds && numbers.length > 0 ? [piecewiseLinearBranch(place, numbers.length)] : []),
    ...(!embeds && uneven.length > 0 ? [quantileBranch({ columns: columnsOf(uneven, table), missing })] : []),
    ...(embeds && recurring.length > 0 ? [recurringBranch(recurring, table)] : []),
    ...each(of("date"), "date", dateBranch),
    ...each(of("vector"), "vector", (name, { column, profile }) =>
      dense(name, { column, shape: [profile.vectorSize] }, "A list of numbers"),
    ),
    ...(categories.length > 0 ? [categoryBranch(categories, table)] : []),
    ...each(of("list"), "list", listBranch),
    ...each(of("text", "characters"), "text", textBranch),
    ...of("pairs").map((): Branch => ({ input: ["features", { type: "sparse" }, "The index:value pairs."] })),
  ];
}

function quantileBranch(place: object): Branch {
  const input = { type: "dense", ...place, transform: "quantile", standardize: true, fill: "mean" };
  return { input: ["levels", input, "Numbers with a long tail or a far value, again as their ranks."] };
}

function piecewiseLinearBranch(place: object, count: number): Branch {
  const input = { type: "dense", ...place, transform: "quantile", fill: "mean" };
  const embedding = { type: "piecewiseLinear", input: "levels", size: count > 32 ? 4 : 16, bins: count > 32 ? 16 : 64 };
  return {
    input: ["levels", input, "The same numbers, each as the share of the training rows that are below it."],
    layers: [
      [
        "levelVectors",
        embedding,
        "A learned vector for each number, which lets the net follow steps and bends as trees do.",
      ],
    ],
  };
}

/**
 * Whether most of a column is one value, and the others are a few amounts that recur. Quantiles would give all of those a
 * few bins.
 */
function hasRecurringTail({ profile: { texts } }: Field): boolean {
  // Only plain digits are the same id however a later file writes its numbers.
  if (!texts.byText || ![...texts.byText.keys()].every((text) => /^\d+(?:\.0)?$/.test(text))) return false;
  const others = texts.total - Math.max(...texts.byText.values());
  return texts.distinct > 2 && others < texts.total / 2 && others >= 5 * texts.distinct;
}

function recurringBranch(fields: readonly Field[], table: Table): Branch {
  const capacity = capacityFor(fields.map(({ profile }) => profile.texts));
  const input = { type: "ids", columns: columnsOf(fields, table) };
  return {
    input: ["amounts", input, "Numbers that are mostly one value, and otherwise a few that recur, as categories too."],
    layers: [["amountVectors", { type: "embedding", input: "amounts", size: 8, capacity }]],
    parameters: [["amountVectors", { initializer: { type: "constant", value: 0 }, learningRateScale: 10 }]],
  };
}

function dateBranch(name: string, { column, texts }: Field): Branch {
  const odd = [...new Set(texts.filter((text) => !isUsuallyMissing(text) && !readingsOf(text).some(Boolean)))].slice(
    0,
    100,
  );
  const input = { type: "date", column, missing: odd.length > 0 ? odd : undefined };
  return {
    input: [name, input, "A date or time, as its place in the data's span and in the calendar."],
    needsHidden: true,
  };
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

function labelInput(plan: TablePlan, isLinear: boolean): JobEntry {
  const { label, task, warnings } = plan;
  const comments = [`${labelSummary(plan)}.`, ...warnings.label.map((warning) => `Warning: ${warning}.`)];
  if (task.type === "classes") return ["label", { type: "class", column: label.column, ...task.options }, ...comments];
  if (isLinear) return ["label", { type: "dense", column: label.column, missing: task.missing }, ...comments];
  const scaled =
    "It is scaled for training, where always answering the mean costs about 1, and predicted in its own units.";
  const { transform } = task;
  const skewed = transform
    ? ["It has a long tail, so its logarithm is learned. Predictions are then nearer to medians than to means."]
    : [];
  return [
    "label",
    { type: "dense", column: label.column, transform, standardize: true, missing: task.missing },
    ...comments,
    scaled,
    ...skewed,
  ];
}

function headOf(plan: TablePlan, branches: readonly Branch[]): JobEntry[] {
  const { task, image } = plan;
  const outputs = branches.map(({ input, layers }) => (layers?.at(-1) ?? input)[0]);
  const layers: JobEntry[] = outputs.length > 1 ? [["joined", { type: "concat", input: outputs }]] : [];
  if (isDeep(plan))
    layers.push(
      ["hidden", { type: "fc", size: 256, activation: "relu" }],
      ["hiddenDropout", { type: "dropout", rate: 0.1 }],
      ["hidden2", { type: "fc", size: 128, activation: "relu" }],
    );
  else if (branches.some(({ needsHidden }) => needsHidden))
    layers.push(["hidden", { type: "fc", size: image ? 128 : 64, activation: "relu" }]);
  if (task.type === "classes") {
    const { length } = task.classes;
    const comment = length === 2 ? "One logit, for the second class." : "A logit for each class.";
    return [...layers, ["out", { type: "fc", size: length === 2 ? 1 : length }, comment]];
  }
  return [...layers, ["out", { type: "fc", size: 1 }]];
}

function lbfgsEntries({ rows }: TablePlan): JobEntry[] {
  const comment = "A linear model, solved on all rows at once. A larger l2 keeps its weights smaller.";
  return [
    ["optimizer", { type: "lbfgs", l2: Number((1 / rows).toPrecision(2)) }, comment],
    ["train", { passes: 100, batchSize: 4096 }, "It stops sooner if it makes no more progress."],
  ];
}

function adamEntries(plan: TablePlan, isValidated: boolean): JobEntry[] {
  const { task, features, image } = plan;
  const { rows } = task;
  const batchSize = rows < 2000 ? 32 : rows < 20_000 ? 64 : 256;
  const isText = !image && features.every(({ kind }) => kind === "text" || kind === "characters");
  const optimizer: JobEntry = isDeep(plan)
    ? [
        "optimizer",
        { type: "adam", learningRate: 0.003, average: { window: 0.3 } },
        "The model is a mean of the latest steps' weights, which is steadier than the last.",
      ]
    : ["optimizer", { type: "adam", learningRate: isText ? 0.01 : 0.003 }];
  const [passes, patience] = rows > 200_000 ? [10, 2] : rows < 2000 ? [100, 20] : [30, 5];
  if (!isValidated) return [optimizer, ["train", { passes, batchSize, precision: "auto" }]];
  const best = task.type === "regression" && !task.transform ? "rmse" : "cost";
  return [optimizer, ["train", { passes, batchSize, precision: "auto", best, patience }, BEST_COMMENT]];
}
