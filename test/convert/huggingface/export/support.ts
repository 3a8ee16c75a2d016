// The fixtures' checkpoints, fine-tuned for a few large steps in each of the ways that an export must follow.
import { join } from "node:path";
import { modelOf, readPretrained } from "../../../../dist/convert/index.js";
import type { Workspace } from "../../../support/cli.js";
import { runHere } from "../../../support/here.js";
import { trainHere } from "../../../support/runs.js";
import { FIXTURES, jsonLines, recordedIn } from "../support.js";

type Job = Record<string, any>;

export interface Tuning {
  readonly from: string;
  /** A changed copy of that fixture. */
  readonly folder?: string;
  /** By default, the checkpoint's own. */
  readonly head?: Parameters<typeof modelOf>[1];
  /** Changes to PEFT's defaults. */
  readonly lora?: object;
  readonly edit?: (job: Job) => void;
}

export const CLASSES = ["west", "east", "north", "south"];

function trainingRows(from: string): Record<string, string>[] {
  const { rows } = recordedIn(join(FIXTURES, from));
  return [...rows, ...rows].map((row, i) => ({
    ...row,
    second: rows[(i + 1) % rows.length].text,
    label: CLASSES[i % 4],
    side: CLASSES[i % 2],
    number: String(100 + 3 * i),
    id: String(i),
  }));
}

export async function tune(work: Workspace, out: string, { from, folder, head: given, lora: changes, edit }: Tuning) {
  const pretrained = await readPretrained(folder ?? join(FIXTURES, from));
  const { body, head: own, input } = pretrained;
  const head = given ?? own;
  const { lora, ...model } = await modelOf(pretrained, head);
  const hasClasses = head.type === "classes";
  const job: Job = structuredClone({
    data: { format: "jsonl", train: `${out}.jsonl` },
    inputs: { [body.input.name]: input, ...(hasClasses && { label: { type: "class", classes: head.classes } }) },
    ...model,
    ...(changes && {
      lora: { rank: 2, alpha: 3, targets: lora.targets, train: lora.train, ...changes },
      parameters: { ...model.parameters, ...("targets" in changes ? {} : lora.parameters) },
    }),
    cost: { type: "crossEntropy", label: hasClasses ? "label" : "text" },
    optimizer: { type: "adam", learningRate: 0.05 },
    train: { batchSize: 4 },
  });
  edit?.(job);
  work.write(`${out}.jsonl`, jsonLines(trainingRows(from), FIXTURES));
  work.write(`${out}.json`, JSON.stringify(job));
  await trainHere(work, out, { job: `${out}.json` });
}

export const exportOf = (work: Workspace, run: string, out: string, ...flags: string[]) =>
  runHere(work.path(), ["export", run, "--format", "huggingface", "--out", out, ...flags]);

/** A second tower, for the column `second`, with the first one's weights. */
export function withTwoTowers(job: Job): void {
  job.inputs.second = job.inputs.text;
  job.inputs.id = { type: "class" };
  job.layers.other = { ...job.layers.body, input: "second" };
  job.parameters.other = { sameAs: "body" };
  job.cost = { type: "inBatchSoftmax", input: ["body", "other"], item: "id", logQ: false };
}

export function withOneLogit(job: Job): void {
  job.inputs.side = { type: "class", classes: CLASSES.slice(0, 2) };
  job.cost = { type: "logistic", label: "side", negativesKept: 0.5 };
}

export function withScaledNumber(job: Job): void {
  job.inputs.number = { type: "dense", shape: [1], standardize: true };
  job.cost = { type: "squaredError", label: "number" };
}
