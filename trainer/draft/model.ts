// The inputs, layers and training that fit a plan. Each kind of column has a branch, and the branches meet in one head.

import { describe } from "../data/cells.js";
import { type Column, ColumnFinder } from "../data/columns.js";
import type { Table } from "../data/formats/format.js";
import type { Field, Readable } from "./fields.js";
import type { Picture } from "./picture.js";
import type { Plan } from "./plan.js";

/** A key of a job, with its value and the comments above it. */
export type Entry = readonly [key: string, value: unknown, ...comments: string[]];

interface Branch {
  readonly input: Entry;
  /** The last one gives the branch's output. With none, the input itself does. */
  readonly layers: readonly Entry[];
  readonly parameters?: readonly Entry[];
  /** Whether its output needs a hidden layer after it. */
  readonly isRaw: boolean;
}

export interface Model {
  readonly inputs: readonly Entry[];
  readonly layers: readonly Entry[];
  /** The job's keys after `layers`. */
  readonly rest: readonly Entry[];
}

/** Fewer rows leave too few to hold out. */
const LEAST_TO_VALIDATE = 50;
/** With fewer held out, their score is too noisy to stop by. */
const LEAST_TO_STOP = 200;

export const validationOf = ({ rows }: Plan): number | undefined =>
  rows < LEAST_TO_VALIDATE ? undefined : rows < 1000 ? 0.2 : 0.1;

export function modelOf(plan: Plan): Model {
  const { task } = plan;
  const branches = branchesOf(plan);
  const isLinear = plan.features.some(({ kind }) => kind === "pairs");
  const isBinary = task.type === "classes" && task.classes.length === 2;
  const parameters = branches.flatMap((branch) => branch.parameters ?? []);
  const imbalance = plan.warnings.label.length > 0 ? ["f1"] : [];
  const scoring: Entry[] =
    task.type === "regression"
      ? [
          [
            "cost",
            { type: "squaredError", label: "label", ...(!isLinear && { weight: rounded(task.deviation ** -2) }) },
            ...(isLinear
              ? []
              : ["The weight is 1 over the label's variance, so always answering the mean costs about 1."]),
          ],
          ["evaluators", ["rmse"]],
        ]
      : [
          ["cost", { type: isBinary ? "logistic" : "crossEntropy", label: "label" }],
          ["evaluators", ["accuracy", ...(isBinary ? ["auc"] : []), ...imbalance]],
        ];
  return {
    inputs: [...branches.map(({ input }) => input), labelInput(plan)],
    layers: [...branches.flatMap(({ layers }) => layers), ...headOf(plan, branches, isLinear)],
    rest: [
      ...(parameters.length > 0 ? [["parameters", Object.fromEntries(parameters)] as const] : []),
      ...scoring,
      ...(isLinear ? solving(plan) : descending(plan)),
    ],
  };
}

const rounded = (number: number, digits = 4): number => Number(number.toPrecision(digits));

/** Names, with a long run of neighbours as a range. */
function columnsOf(fields: readonly Field[], table: Table): Column[] {
  const runs: Field[][] = [];
  for (const field of fields) {
    if (runs.at(-1)?.at(-1)?.position !== field.position - 1) runs.push([]);
    runs.at(-1)!.push(field);
  }
  return runs.flatMap((run) => {
    if (run.length < (table.names ? 10 : 3)) return run.map(({ column }) => column);
    const ends = [run[0], run.at(-1)!];
    // In a range, digits are a column's number, and dots may be taken for those between its ends.
    const byName = ends.every(({ column }) => typeof column === "string" && !/^\d+$|\.\.|^\.|\.$/.test(column));
    const range = ends.map(({ column, position }) => (byName ? column : position)).join("..");
    return new ColumnFinder(table).expand([range]).length === run.length ? range : run.map(({ column }) => column);
  });
}

function branchesOf({ features, picture, table, rows, isWhole }: Plan): Branch[] {
  const of = (...kinds: Readable[]): Field[] => features.filter(({ kind }) => kinds.includes(kind as Readable));
  /** A branch for each column. The user's names are no keys of the job, where not every name is allowed. */
  const each = (fields: Field[], name: string, branch: (name: string, field: Field) => Branch): Branch[] =>
    fields.map((field, at) => branch(fields.length > 1 ? `${name}${at + 1}` : name, field));
  const dense = (name: string, place: object, what: string): Branch => ({
    input: [
      name,
      { type: "dense", ...place, standardize: true, fill: "mean" },
      `${what}, scaled to a mean of 0 and a deviation of 1. A missing one becomes the mean.`,
    ],
    layers: [],
    isRaw: true,
  });
  const [numbers, categories] = [of("number"), of("category")];
  return [
    ...(picture ? [pictureBranch(picture, table)] : []),
    ...(numbers.length > 0 ? [dense("numbers", { columns: columnsOf(numbers, table) }, "Numbers")] : []),
    ...each(of("vector"), "vector", (name, { column }) => dense(name, { column }, "A list of numbers")),
    ...(categories.length > 0 ? [categoryBranch(categories, table, isWhole ? rows : 8 * rows)] : []),
    ...each(of("text", "characters"), "text", textBranch),
    ...each(of("pairs"), "features", (name) => ({
      input: [name, { type: "sparse" }, "The index:value pairs."],
      layers: [],
      isRaw: false,
    })),
  ];
}

function pictureBranch({ fields, shape, brightest }: Picture, table: Table): Branch {
  const layers: Entry[] = [];
  for (let side = shape[1], level = 1; side > 7; side >>= 1, level++) {
    const input = level === 1 ? { input: "image" } : {};
    const filters = Math.min(64, (shape[1] < 16 ? 32 : 16) * level);
    layers.push(
      [`conv${level}`, { type: "conv", ...input, filters, size: 3, padding: 1, activation: "relu" }],
      [`pool${level}`, { type: "maxPool", size: 2 }],
    );
  }
  return {
    input: [
      "image",
      { type: "dense", columns: columnsOf(fields, table), shape, divideBy: brightest },
      `These columns look like the pixels of a picture, ${shape[1]} x ${shape[2]}.`,
    ],
    layers,
    isRaw: true,
  };
}

/** A column whose values were too many to count has at most `rows` of them. */
function categoryBranch(fields: readonly Field[], table: Table, rows: number): Branch {
  const values = fields.reduce((sum, { census }) => sum + (census.values?.length ?? rows), 0);
  // A hash table begins to evict before it is full.
  const capacity = Math.min(2 ** 22, 2 ** Math.ceil(Math.log2(Math.max(1024, 2 * values))));
  return {
    input: [
      "categories",
      { type: "ids", columns: columnsOf(fields, table) },
      "Categories. One that training has not met reads as zeros.",
    ],
    layers: [
      [
        "categoryVectors",
        { type: "embedding", input: "categories", size: 8, capacity },
        "A learned vector for each category, in a table with room for `capacity` of them.",
      ],
    ],
    isRaw: true,
  };
}

function textBranch(name: string, { column, kind }: Field): Branch {
  const tokens = kind === "characters" ? { tokens: kind } : {};
  const vectors = `${name}Vectors`;
  return {
    input: [name, { type: "text", column, ...tokens, maxLength: 256, maxWords: 20_000 }, "Free text."],
    layers: [
      [
        vectors,
        { type: "embedding", input: name, size: 64, pool: "mean" },
        "The mean of a learned vector for each token.",
      ],
      [`${name}Dropout`, { type: "dropout", rate: 0.3 }],
    ],
    parameters: [[vectors, { initializer: { type: "normal", deviation: 0.05 } }]],
    isRaw: false,
  };
}

function labelInput(plan: Plan): Entry {
  const { label, task, warnings } = plan;
  const comments = [`${labelSummary(plan)}.`, ...warnings.label.map((warning) => `Warning: ${warning}.`)];
  if (task.type === "regression") return ["label", { type: "dense", column: label.column }, ...comments];
  if (!task.positive) return ["label", { type: "class", column: label.column }, ...comments];
  const positive = "Every spelling of the positive class. Any other value is negative.";
  return ["label", { type: "class", column: label.column, positive: task.positive }, ...comments, positive];
}

export function labelSummary({ label, guess, task }: Plan): string {
  const names = task.type === "classes" ? task.classes.map(({ text }) => describe(text)) : [];
  const what =
    task.type === "regression"
      ? "a number to estimate"
      : `${names.length} classes: ${[...names.slice(0, 3), ...(names.length > 3 ? ["..."] : [])].join(", ")}`;
  const how = guess === undefined ? "" : `. It was guessed, ${guess}; --label names another`;
  return `The label is ${label.title}, ${task.type === "regression" ? "" : "with "}${what}${how}`;
}

function headOf({ task, picture }: Plan, branches: readonly Branch[], isLinear: boolean): Entry[] {
  const outputs = branches.map(({ input, layers }) => (layers.at(-1) ?? input)[0]);
  const layers: Entry[] = outputs.length > 1 ? [["joined", { type: "concat", input: outputs }]] : [];
  if (branches.some(({ isRaw }) => isRaw))
    layers.push(["hidden", { type: "fc", size: picture ? 128 : 64, activation: "relu" }]);
  if (task.type === "classes") {
    const { length } = task.classes;
    const comment = length === 2 ? "One logit, for the second class." : "A logit for each class.";
    return [...layers, ["out", { type: "fc", size: length === 2 ? 1 : length }, comment]];
  }
  layers.push(["out", { type: "fc", size: 1 }]);
  if (isLinear) return layers;
  // The mean needs as many more digits as it is larger than the deviation.
  const digits = Math.min(9, 4 + Math.max(0, Math.ceil(Math.log10(Math.abs(task.mean) / task.deviation))));
  const scale = { type: "slopeIntercept", slope: rounded(task.deviation), intercept: rounded(task.mean, digits) };
  return [...layers, ["estimate", scale, "Into the label's units, by its deviation and mean."]];
}

function solving({ rows }: Plan): Entry[] {
  return [
    [
      "optimizer",
      { type: "lbfgs", l2: rounded(1 / rows, 2) },
      "A linear model, solved on all rows at once. A larger l2 keeps its weights smaller.",
    ],
    ["train", { passes: 100, batchSize: 4096 }, "It stops sooner if it makes no more progress."],
  ];
}

function descending(plan: Plan): Entry[] {
  const { rows, task, isWhole, features, picture } = plan;
  const batchSize = rows < 2000 ? 32 : rows < 20_000 ? 64 : 256;
  const isText = !picture && features.every(({ kind }) => kind === "text" || kind === "characters");
  const optimizer: Entry = ["optimizer", { type: "adam", learningRate: isText ? 0.01 : 0.003 }];
  const passes = !isWhole || rows > 200_000 ? 10 : rows < 2000 ? 100 : 30;
  if (rows < LEAST_TO_STOP) return [optimizer, ["train", { passes, batchSize }]];
  return [
    optimizer,
    [
      "train",
      {
        passes,
        batchSize,
        best: task.type === "regression" ? "rmse" : "cost",
        patience: passes === 10 ? 2 : passes === 30 ? 5 : 20,
      },
      "Saves the pass that is best on the validation rows, and stops after `patience` passes with no new best.",
    ],
  ];
}
