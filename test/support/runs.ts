// Tiny jobs, runs of them inside the test's own process, and the tensors that runs leave.
import { readFileSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import type { SavedKind } from "../../dist/files/index.js";
import { parseOverride } from "../../dist/job/index.js";
import { runJob } from "../../dist/launch/index.js";
import type { RunRequest } from "../../dist/trainer/index.js";
import { openSaved } from "../../dist/checkpoint/saved.js";
import { concatChunks } from "../../dist/checkpoint/state.js";
import type { Event, Workspace } from "./cli.js";

/** 50 steps with every kind of state: Adam's moments, decay, a schedule, clipping, dropout and a shuffle. */
export const HEART_JOB = `data: { format: libsvm, train: heart_scale, test: heart_scale }
inputs:
  features: { type: dense }
  label: { type: class }
layers:
  hidden: { type: fc, input: features, size: 200, activation: tanh }
  drop: { type: dropout, rate: 0.3 }
  out: { type: fc, size: 1 }
cost: { type: logistic, label: label }
evaluators: [accuracy, auc]
optimizer:
  type: adam
  learningRate: 0.01
  weightDecay: 0.01
  clipNorm: 1
  schedule: { type: step, every: 3, factor: 0.9 }
train: { passes: 5, batchSize: 28 }
`;

/** Logistic regression: 13 weights and a bias. */
export const LINEAR_JOB = `data: { format: libsvm, train: heart_scale, test: heart_scale }
inputs:
  features: { type: dense }
  label: { type: class }
layers:
  out: { type: fc, input: features, size: 1 }
cost: { type: logistic, label: label }
optimizer: { type: sgd, learningRate: 0.1 }
train: { passes: 2, batchSize: 28 }
`;

export const heartFiles = {
  "job.yaml": HEART_JOB,
  "linear.yaml": LINEAR_JOB,
  heart_scale: readFileSync(join(import.meta.dirname, "../fixtures/data/heart_scale"), "utf8"),
};

export const ENDLESS = "--set train.passes=1000000";

export interface Options extends Pick<RunRequest, "init" | "join" | "isSupervised"> {
  device?: "cpu" | "webgpu";
  /** Called with each event as it comes. */
  watch?: (event: Event) => void;
  signal?: AbortSignal;
  job?: string;
  set?: string[];
  reuse?: "resume" | "overwrite";
}

/** As `scull train`, without the second that a new process takes. Paths are within `workspace`. */
export async function trainHere(workspace: Workspace, out: string, options: Options = {}): Promise<Event[]> {
  const { job = "job.yaml", set = [], reuse = "refuse", device = "cpu", init, join, watch, signal } = options;
  const events: Event[] = [];
  await runJob(
    {
      jobFile: workspace.path(job),
      overrides: set.map(parseOverride),
      device,
      threads: 1,
      out: { path: workspace.path(out), reuse },
      init: init && resolve(workspace.path(), init),
      join,
      isSupervised: options.isSupervised,
    },
    { onEvent: (event) => (events.push(event), watch?.(event)), signal },
  );
  return events;
}

/** What a run's model or checkpoint says of itself, once its checksum has been checked. */
export async function factsOf<K extends SavedKind>(folder: string, kind: K) {
  const { metadata, tensors } = await openSaved(join(folder, `${kind}.safetensors`), kind);
  await tensors.close();
  return metadata;
}

/** The f32 tensors of a run's model or checkpoint, by name. */
export async function tensorsOf(folder: string, kind: SavedKind = "model"): Promise<Record<string, Float32Array>> {
  const { tensors: file } = await openSaved(join(folder, `${kind}.safetensors`), kind);
  const tensors: Record<string, Float32Array> = {};
  for (const [name, { dtype }] of file.tensors)
    if (dtype === "F32") tensors[name] = await concatChunks(file.chunks(name));
  await file.close();
  return tensors;
}

async function valuesOf(folder: string, kind: SavedKind): Promise<Buffer> {
  const bytes = await readFile(join(folder, `${kind}.safetensors`));
  return bytes.subarray(8 + Number(bytes.readBigUInt64LE()));
}

/** Whether two runs have the same bits in their weights and in their optimizers' state. */
export async function areIdentical(first: string, second: string): Promise<boolean> {
  const isSame = async (kind: SavedKind) => (await valuesOf(first, kind)).equals(await valuesOf(second, kind));
  return (await isSame("model")) && (await isSame("checkpoint"));
}

/** The largest difference between two runs' weights. */
export async function distance(first: string, second: string): Promise<number> {
  const weightsOf = async (folder: string) => concatChunks(Object.values(await tensorsOf(folder)));
  const [a, b] = await Promise.all([first, second].map(weightsOf));
  return a.length === b.length ? a.reduce((most, value, i) => Math.max(most, Math.abs(value - b[i])), 0) : Infinity;
}

export function metricsOf(folder: string): Event[] {
  const lines = readFileSync(join(folder, "metrics.jsonl"), "utf8").trimEnd().split("\n");
  return lines.map((line) => JSON.parse(line));
}

/** Resumes `out` here to the end of the pass that it is in, and compares it with a run that was never stopped. */
export async function resumesAsUnbroken(workspace: Workspace, out: string, options: Options = {}): Promise<boolean> {
  const { position, slices } = await factsOf(workspace.path(out), "checkpoint");
  const set = [...(options.set ?? []), `train.passes=${position.pass + 1}`];
  await trainHere(workspace, out, { ...options, set, reuse: "resume" });
  await trainHere(workspace, `${out}-unbroken`, { ...options, set: [...set, `cluster.slices=${slices}`] });
  return areIdentical(workspace.path(out), workspace.path(`${out}-unbroken`));
}
