// For each task: the job's inputs, the model's head, and what is trained and scored.

import { type Head, modelOf, type Pretrained, type PretrainedModel } from "../../../convert/index.js";
import { formatList } from "../../../util/index.js";
import type { JobEntry, PathWriter } from "../draft.js";
import { imbalanceOf, type LabelTask, labelSummary, taskOf } from "../label.js";
import type { Task } from "./task.js";

export interface Objective {
  readonly summary: string;
  readonly warnings: readonly string[];
  /** The rows that can be trained on. */
  readonly rows: number;
  readonly model: PretrainedModel;
  inputs(pathTo: PathWriter): JobEntry[];
  /** The job's `cost` and `evaluators`. */
  scoring(batchSize: number): JobEntry[];
  /** The score by which the best pass is chosen. */
  readonly best: string;
}

type TaskOf<Type> = Extract<Task, { type: Type }>;

/** Attention's time grows with the square of the length, and few texts need more tokens than these. */
const MAX_LENGTH = { encoder: 512, decoder: 1024 };

/** sentence-transformers' scale, by which cosines are multiplied. */
const SCALE = 20;

export function objectiveOf(
  pretrained: Pretrained,
  task: Task,
  file: string,
  rows: number,
  setting: (path: string) => unknown,
): Promise<Objective> {
  if (task.type === "vectors") return vectors(pretrained, task, rows);
  if (task.type === "completions") return completions(pretrained, task, rows);
  return classifier(pretrained, task, taskOf(file, task.label, pretrained.body.input.name === "image", setting));
}

/** The checkpoint's input, for these columns. */
function inputOf({ input, body, folder }: Pretrained, name: string, columns: object, pathTo: PathWriter): JobEntry {
  const { type, maxLength, endTokens, ...options } = input;
  if (body.input.name === "image")
    return [name, { type, ...columns, ...options }, "Photos, resized and scaled as the checkpoint expects."];
  return [
    name,
    {
      type,
      ...columns,
      ...options,
      tokenizer: pathTo(folder),
      maxLength: Math.min(Number(maxLength), MAX_LENGTH[body.language ? "decoder" : "encoder"]),
      endTokens: "completion" in columns ? endTokens : undefined,
    },
  ];
}

/** If the checkpoint's own head fits the label, what the label's input must say for that. */
function optionsForOwnHead(own: Head, label: LabelTask): object | undefined {
  if (label.type === "regression") return own.type === "numbers" && own.size === 1 ? {} : undefined;
  if (own.type !== "classes" || own.multiple || own.classes.length !== label.classes.length) return undefined;
  const found = new Set(label.classes.map(({ text }) => text));
  const { missing, lookalikes } = label.options;
  if (own.classes.every((name) => found.has(name))) return { classes: own.classes, missing, lookalikes };
  // transformers gives these names to classes that are only numbered.
  const isNumbered = own.classes.every((name, id) => name === `LABEL_${id}` && found.has(String(id)));
  return isNumbered ? { classes: found.size, missing } : undefined;
}

async function classifier(pretrained: Pretrained, task: TaskOf<"classifier">, label: LabelTask): Promise<Objective> {
  const { head: own, body } = pretrained;
  const kept = optionsForOwnHead(own, label);
  const isRegression = label.type === "regression";
  const fresh: Head = isRegression
    ? { type: "numbers", size: 1 }
    : { type: "classes", classes: label.classes.map(({ text }) => text) };
  const options = kept ?? (isRegression ? { transform: label.transform, standardize: true } : label.options);
  const unexportable =
    isRegression && !kept
      ? [label.transform ? "`transform`" : [], body.classifier.bias ? [] : "`standardize`"].flat()
      : [];
  const warnings = [imbalanceOf(label) ?? []].flat();
  const evaluators = isRegression
    ? ["rmse", "mae", "r2"]
    : ["accuracy", ...(label.classes.length === 2 ? ["auc"] : []), ...(warnings.length > 0 ? ["f1"] : [])];
  const described = labelSummary({ label: task.label, guess: task.guess, task: label });
  const earlier = own.type === "classes" ? `, in place of the checkpoint's for ${formatList(own.classes, 3)}` : "";
  const reads = [task.first, task.pair ?? []].flat().map(({ title }) => title);
  return {
    summary: `The model reads ${reads.join(" and ")}, and ${kept ? "keeps its head" : `gets a new head${earlier}`}. ${described}`,
    warnings,
    rows: label.rows,
    model: await modelOf(pretrained, kept ? own : fresh),
    inputs: (pathTo) => [
      inputOf(
        pretrained,
        body.input.name,
        { column: task.first.column, ...(task.pair && { pair: task.pair.column }) },
        pathTo,
      ),
      [
        "label",
        { type: isRegression ? "dense" : "class", column: task.label.column, ...options },
        `${described}.`,
        ...(unexportable.length > 0
          ? [`A model with ${unexportable.join(" or ")} here cannot be exported for Hugging Face's libraries.`]
          : []),
        ...warnings.map((warning) => `Warning: ${warning}.`),
      ],
    ],
    scoring: () => [
      ["cost", { type: isRegression ? "squaredError" : "crossEntropy", label: "label" }],
      ["evaluators", evaluators],
    ],
    // A fine-tuned classifier grows too sure of itself, so its cost rises while its accuracy still does.
    // Accuracy would hide a rare class, though.
    best: isRegression || warnings.length > 0 ? "cost" : "accuracy",
  };
}

async function vectors(pretrained: Pretrained, { first, pair }: TaskOf<"vectors">, rows: number): Promise<Objective> {
  const { head: own, body } = pretrained;
  const modes = own.type === "vectors" ? own.modes : ([body.language ? "last" : "mean"] as const);
  const model = await modelOf(pretrained, { type: "vectors", modes, normalize: true });
  // A tensor cannot be the `sameAs` one that is itself shared, so the second tower's adapters name the same owners.
  const adapters = Object.entries(model.lora.parameters).flatMap(([name, entry]) => [
    [name, entry] as const,
    [name.replace("body", "candidate"), entry] as const,
  ]);
  return {
    summary: `The model learns vectors in which each ${first.title} is nearest to its own ${pair.title}`,
    warnings: [],
    rows,
    model: {
      ...model,
      layers: { ...model.layers, candidate: { ...model.layers.body, input: "match" } },
      parameters: { candidate: { sameAs: "body" } },
      lora: { ...model.lora, parameters: Object.fromEntries(adapters) },
    },
    inputs: (pathTo) => [
      inputOf(pretrained, "text", { column: first.column, trim: true }, pathTo),
      inputOf(pretrained, "match", { column: pair.column, trim: true }, pathTo),
      [
        "item",
        { type: "ids", column: pair.column, keys: true, shape: [1] },
        "Shows which rows have the same match, so that those are not one another's negatives.",
      ],
    ],
    // There is no recall evaluator, since its catalogue is the training rows' matches, which lack most held-out ones.
    scoring: (group) => [
      [
        "cost",
        {
          type: "inBatchSoftmax",
          input: ["body", "candidate"],
          item: "item",
          temperature: 1 / SCALE,
          logQ: false,
          group,
        },
        "A row's negatives are the matches of the others in its `group`. scull predict --layer body gives a text's vector.",
      ],
    ],
    best: "cost",
  };
}

async function completions(
  pretrained: Pretrained,
  { first, completion }: TaskOf<"completions">,
  rows: number,
): Promise<Objective> {
  const model = await modelOf(pretrained, { type: "nextToken" });
  const { options, notes } = pretrained.generation!;
  return {
    summary: first
      ? `The model learns to follow each ${first.title} with its ${completion.title}. No chat template is applied`
      : `The model learns to write texts like those of ${completion.title}`,
    warnings: notes,
    rows,
    model,
    inputs: (pathTo) => [inputOf(pretrained, "text", { column: first?.column, completion: completion.column }, pathTo)],
    scoring: () => [
      ["cost", { type: "crossEntropy", label: "text" }, "Only the completion and its end token are scored."],
      ["evaluators", ["perplexity"]],
      ["generate", options, ...notes.map((note) => `Warning: ${note}.`)],
    ],
    best: "cost",
  };
}
