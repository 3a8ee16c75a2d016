// The inputs, layers and training that fit a plan. Each kind of column has a branch, and the branches meet in one head.

import { type Column, ColumnFinder, describe, type Table } from "../../data/index.js";
import type { Counts } from "./census.js";
import type { Field, Readable } from "./fields.js";
import type { Picture } from "./picture.js";
import type { Plan } from "./plan.js";
import { gapsBut, valuesAmongGaps } from "./spellings.js";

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
const LEAST_TO_VALIDATE = 30;

export const validationOf = ({ task: { rows } }: Plan): number | undefined =>
  rows < LEAST_TO_VALIDATE ? undefined : rows < 1000 ? 0.2 : 0.1;

export function modelOf(plan: Plan, isValidated: boolean): Model {
  const { task } = plan;
  const branches = branchesOf(plan);
  const isLinear = plan.features.some(({ kind }) => kind === "pairs");
  const isBinary = task.type === "classes" && task.classes.length === 2;
  const parameters = branches.flatMap((branch) => branch.parameters ?? []);
  const imbalance = plan.warnings.label.length > 0 ? ["f1"] : [];
  const scoring: Entry[] =
    task.type === "regression"
      ? [
          ["cost", { type: "squaredError", label: "label" }],
          ["evaluators", ["rmse"]],
        ]
      : [
          ["cost", { type: isBinary ? "logistic" : "crossEntropy", label: "label" }],
          ["evaluators", ["accuracy", ...(isBinary ? ["auc"] : []), ...imbalance]],
        ];
  return {
    inputs: [...branches.map(({ input }) => input), labelInput(plan, isLinear)],
    layers: [...branches.flatMap(({ layers }) => layers), ...headOf(plan, branches)],
    rest: [
      ...(parameters.length > 0 ? [["parameters", Object.fromEntries(parameters)] as const] : []),
      ...scoring,
      ...(isLinear ? solving(plan) : descending(plan, isValidated)),
    ],
  };
}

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

function branchesOf({ features, picture, table, gaps }: Plan): Branch[] {
  const of = (...kinds: Readable[]): Field[] => features.filter(({ kind }) => kinds.includes(kind as Readable));
  /** A branch for each column, under a name that stays when the columns move, since `--init` finds layers by name. */
  function each(fields: Field[], kind: string, branch: (name: string, field: Field) => Branch): Branch[] {
    const names = fields.map(
      ({ column }) =>
        `${kind}_${String(column)
          .replaceAll(/[^\p{L}\p{N}]+/gu, "_")
          .slice(0, 40)}`,
    );
    const isShared = (name: string): boolean => names.indexOf(name) !== names.lastIndexOf(name);
    return fields.map((field, at) => branch(isShared(names[at]) ? `${names[at]}-${at + 1}` : names[at], field));
  }
  const dense = (name: string, place: object, what: string): Branch => ({
    input: [
      name,
      { type: "dense", ...place, standardize: true, fill: "mean" },
      `${what}, scaled to a mean of 0 and a deviation of 1. A missing one becomes the mean.`,
    ],
    layers: [],
    isRaw: true,
  });
  const numbers = of("number");
  const categories = of("category");
  const missing = gaps.length > 0 ? gaps : undefined;
  return [
    ...(picture ? [pictureBranch(picture, table)] : []),
    ...(numbers.length > 0 ? [dense("numbers", { columns: columnsOf(numbers, table), missing }, "Numbers")] : []),
    ...each(of("vector"), "vector", (name, { column, census }) =>
      dense(name, { column, shape: [census.vectorSize] }, "A list of numbers"),
    ),
    ...(categories.length > 0 ? [categoryBranch(categories, table)] : []),
    ...each(of("list"), "list", listBranch),
    ...each(of("text", "characters"), "text", textBranch),
    ...of("pairs").map((): Branch => ({
      input: ["features", { type: "sparse" }, "The index:value pairs."],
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

/** A hash table begins to evict before it is full. Values that were too many to count may all differ. */
function capacityFor(counts: readonly Counts[]): number {
  const values = counts.reduce((sum, { distinct, total }) => sum + Math.min(distinct, total), 0);
  return Math.min(2 ** 22, 2 ** Math.ceil(Math.log2(Math.max(1024, 2 * values))));
}

function categoryBranch(fields: readonly Field[], table: Table): Branch {
  const censuses = fields.map(({ census }) => census);
  const capacity = capacityFor(censuses.map(({ texts }) => texts));
  // A gap is a category like any other, so a value that is spelled as one only matters beside real gaps.
  const values = censuses.flatMap((census) =>
    valuesAmongGaps(census).filter((value) => census.missing > census.texts.byText!.get(value)!),
  );
  const missing = values.length > 0 ? gapsBut(values, censuses) : undefined;
  // A cell that looks like a list is still one category.
  const shape = fields.length === 1 && censuses[0].lists > 0 ? [1] : undefined;
  return {
    input: [
      "categories",
      { type: "ids", columns: columnsOf(fields, table), shape, missing },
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

function listBranch(name: string, { column, census, separator }: Field): Branch {
  const capacity = capacityFor([separator ? census.texts : census.items]);
  return {
    input: [name, { type: "ids", column, sequence: true, separator, maxLength: 256 }, "A list of categories."],
    layers: [
      [
        `${name}_vectors`,
        { type: "embedding", input: name, size: 8, capacity, pool: "mean" },
        "The mean of a learned vector for each.",
      ],
    ],
    isRaw: true,
  };
}

function textBranch(name: string, { column, kind }: Field): Branch {
  const tokens = kind === "characters" ? { tokens: kind } : {};
  const vectors = `${name}_vectors`;
  return {
    input: [name, { type: "text", column, ...tokens, maxLength: 256, maxWords: 20_000 }, "Free text."],
    layers: [
      [
        vectors,
        { type: "embedding", input: name, size: 64, pool: "mean" },
        "The mean of a learned vector for each token.",
      ],
      [`${name}_dropout`, { type: "dropout", rate: 0.3 }],
    ],
    parameters: [[vectors, { initializer: { type: "normal", deviation: 0.05 } }]],
    isRaw: false,
  };
}

function labelInput(plan: Plan, isLinear: boolean): Entry {
  const { label, task, warnings } = plan;
  const comments = [`${labelSummary(plan)}.`, ...warnings.label.map((warning) => `Warning: ${warning}.`)];
  if (task.type === "classes") return ["label", { type: "class", column: label.column, ...task.options }, ...comments];
  if (isLinear) return ["label", { type: "dense", column: label.column }, ...comments];
  const scaled =
    "It is scaled for training, where always answering the mean costs about 1, and predicted in its own units.";
  return ["label", { type: "dense", column: label.column, standardize: true }, ...comments, scaled];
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

function headOf({ task, picture }: Plan, branches: readonly Branch[]): Entry[] {
  const outputs = branches.map(({ input, layers }) => (layers.at(-1) ?? input)[0]);
  const layers: Entry[] = outputs.length > 1 ? [["joined", { type: "concat", input: outputs }]] : [];
  if (branches.some(({ isRaw }) => isRaw))
    layers.push(["hidden", { type: "fc", size: picture ? 128 : 64, activation: "relu" }]);
  if (task.type === "classes") {
    const { length } = task.classes;
    const comment = length === 2 ? "One logit, for the second class." : "A logit for each class.";
    return [...layers, ["out", { type: "fc", size: length === 2 ? 1 : length }, comment]];
  }
  return [...layers, ["out", { type: "fc", size: 1 }]];
}

function solving({ rows }: Plan): Entry[] {
  return [
    [
      "optimizer",
      { type: "lbfgs", l2: Number((1 / rows).toPrecision(2)) },
      "A linear model, solved on all rows at once. A larger l2 keeps its weights smaller.",
    ],
    ["train", { passes: 100, batchSize: 4096 }, "It stops sooner if it makes no more progress."],
  ];
}

function descending({ task, features, picture }: Plan, isValidated: boolean): Entry[] {
  const { rows } = task;
  const batchSize = rows < 2000 ? 32 : rows < 20_000 ? 64 : 256;
  const isText = !picture && features.every(({ kind }) => kind === "text" || kind === "characters");
  const optimizer: Entry = ["optimizer", { type: "adam", learningRate: isText ? 0.01 : 0.003 }];
  const passes = rows > 200_000 ? 10 : rows < 2000 ? 100 : 30;
  if (!isValidated) return [optimizer, ["train", { passes, batchSize }]];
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
