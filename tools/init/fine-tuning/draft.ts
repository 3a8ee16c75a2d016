// A first job that fine-tunes a Hugging Face checkpoint, in full or with LoRA.

import { ceilDiv } from "../../../compute/index.js";
import type { Pretrained, PretrainedModel } from "../../../convert/index.js";
import { formatList } from "../../../util/index.js";
import { type Draft, type JobEntry, type PathWriter, Section, validationFor } from "../draft.js";
import type { Field } from "../fields.js";
import type { FileProfile } from "../file-profile.js";
import { fitInMemory, type MemoryFit } from "./memory.js";
import { type Objective, objectiveOf } from "./objective.js";
import { chooseTask, type TaskRequest } from "./task.js";

export interface FineTuningRequest extends TaskRequest {
  readonly file: string;
  /** The rank of the adapters. Without it, every weight is trained. */
  readonly lora?: number;
}

const LEARNING_RATE = { full: 0.00003, lora: 0.0003 };
/** The fewest rows that are worth being one another's negatives. */
const MIN_GROUP = 4;
const WARMUP_SHARE = 0.1;
/** Three passes are usual. A small file gets more of them, to reach this many steps. */
const MIN_STEPS = 300;
const PASSES = { fewest: 3, most: 10 };

/** `setting` gives what the user has set a key of the job to. */
export async function draftFineTuning(
  pretrained: Pretrained,
  { table, rows }: FileProfile,
  fields: readonly Field[],
  request: FineTuningRequest,
  setting: (path: string) => unknown,
): Promise<Draft> {
  const task = chooseTask(pretrained, table, fields, request);
  const objective = await objectiveOf(pretrained, task, request.file, rows, setting);
  const used = new Set<unknown>(Object.values(task));
  // The formats of photos and of plain text add the column `file`.
  const unread = fields.filter((field) => !used.has(field) && field.name !== "file").map(({ title }) => title);
  const validation = validationFor(objective.rows);
  // In-batch negatives gain from a larger batch, and anything else on few rows from more steps.
  const usual = task.type === "vectors" || (task.type === "classifier" && objective.rows >= 5000) ? 32 : 16;
  const ownBatch = setting("train.batchSize");
  const stepRows = typeof ownBatch === "number" ? ownBatch : usual;

  function draftWith(fit: MemoryFit): Draft {
    const advice = request.lora === undefined ? ", or try --lora 8" : "";
    return {
      summary: objective.summary,
      isUnwrapped: true,
      validation,
      warnings: {
        inputs: [...pretrained.notes, ...(unread.length > 0 ? [`Left out ${formatList(unread, 5)}`] : [])],
        label: objective.warnings,
        train: fit.device === "gpu" ? [`This job is too large for the CPU's 4 GiB. Train it on a GPU${advice}`] : [],
      },
      model(isValidated, pathTo) {
        const trainingRows = objective.rows * (isValidated ? 1 - Number(validation![1]) : 1);
        const steps = ceilDiv(Math.ceil(trainingRows), stepRows);
        return {
          inputs: objective.inputs(pathTo),
          layers: Object.entries(objective.model.layers),
          rest: [
            ...objective.scoring(fit.rows),
            ...loraEntries(objective.model, request.lora, fit),
            ...trainingEntries(objective, { ...fit, stepRows, steps, isValidated }, request.lora, setting),
            ...checkpointEntries(fit.recompute ? recomputed(objective.model) : objective.model, request.lora, pathTo),
          ],
        };
      },
    };
  }
  const hasNegatives = task.type === "vectors";
  const fewest = ownBatch === undefined ? (hasNegatives ? MIN_GROUP : 1) : stepRows;
  return {
    ...draftWith({ rows: stepRows, device: "cpu" }),
    fit: async (plan) =>
      draftWith(await fitInMemory({ rows: stepRows, fewest, hasNegatives }, (fit) => plan(draftWith(fit)))),
  };
}

function loraEntries(
  { lora: { targets, train } }: PretrainedModel,
  rank: number | undefined,
  { bits }: MemoryFit,
): JobEntry[] {
  if (rank === undefined) return [];
  const lora = new Section([
    ...Object.entries({ rank, alpha: 2 * rank, targets, ...(train.length > 0 && { train }) }),
    ...(bits ? [["bits", bits, "The frozen weights are held as bf16, in half the memory."] as const] : []),
  ]);
  return [["lora", lora, `Only the adapters${train.length > 0 ? " and the head" : ""} are trained.`]];
}

interface StepSettings extends MemoryFit {
  readonly stepRows: number;
  /** In one pass. */
  readonly steps: number;
  readonly isValidated: boolean;
}

function trainingEntries(
  { best }: Objective,
  { rows, device, stepRows, steps, isValidated }: StepSettings,
  rank: number | undefined,
  setting: (path: string) => unknown,
): JobEntry[] {
  const usual = Math.min(PASSES.most, Math.max(PASSES.fewest, ceilDiv(MIN_STEPS, steps)));
  const passes = Number(setting("train.passes") ?? usual) || usual;
  const over = passes * steps;
  const optimizer = new Section([
    ["type", "adamW"],
    ["learningRate", LEARNING_RATE[rank === undefined ? "full" : "lora"]],
    ["clipNorm", 1],
    [
      "schedule",
      { type: "polynomial", unit: "step", warmup: Math.ceil(WARMUP_SHARE * over), over, floor: 0.1 },
      "The rate rises, and then falls over the steps of all the passes.",
    ],
  ]);
  const accumulate = rows < stepRows ? stepRows / rows : undefined;
  const where = device === "cpu" ? "the CPU's 4 GiB" : "a small GPU";
  return [
    ["optimizer", optimizer],
    [
      "train",
      { passes, batchSize: rows, accumulate, precision: "auto", best: isValidated ? best : undefined },
      ...(accumulate
        ? [`Batches of this size fit ${where}. With more memory, double it and halve \`accumulate\`.`]
        : []),
      ...(isValidated ? ["Saves the pass that is best on the validation rows."] : []),
    ],
  ];
}

function recomputed(model: PretrainedModel): PretrainedModel {
  const { layers } = model.blocks.body;
  const body = { layers: { ...layers, layers: { ...layers.layers, recompute: true } } };
  return { ...model, blocks: { ...model.blocks, body } };
}

function checkpointEntries(model: PretrainedModel, rank: number | undefined, pathTo: PathWriter): JobEntry[] {
  const sectionOf = (mapping: object): Section => new Section(Object.entries(mapping));
  const blocks = Object.entries(model.blocks).map(([name, { layers }]): JobEntry => [
    name,
    sectionOf({ layers: sectionOf(layers) }),
  ]);
  const parameters = { ...model.parameters, ...(rank !== undefined && model.lora.parameters) };
  const { from, names, unused, fresh } = model.init;
  const lists = Object.entries({ unused, fresh }).filter(([, list]) => list.length > 0);
  return [
    ["blocks", new Section(blocks), "The rest describes the checkpoint: its layers, and their names in its files."],
    ...(Object.keys(parameters).length > 0 ? [["parameters", sectionOf(parameters)] as const] : []),
    ["init", new Section([["from", pathTo(from)], ...lists, ["names", sectionOf(names)]])],
  ];
}
