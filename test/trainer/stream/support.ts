// Logs of clicks that arrive file by file, runs that follow them, and the states that those publish.
import { cpSync, readdirSync, renameSync } from "node:fs";
import { join } from "node:path";
import { RunFolder } from "../../../dist/checkpoint/index.js";
import { openSaved } from "../../../dist/checkpoint/saved.js";
import type { TensorReader } from "../../../dist/files/index.js";
import { clicks, csv } from "../../pserver/tables/support.js";
import type { Event, Workspace } from "../../support/cli.js";
import { type Options, trainHere } from "../../support/runs.js";

/** Its table is far too small for its ids, so rows are evicted, and others expire. Every step is published. */
export const JOB = `data: { format: csv, train: "logs/*.csv", follow: true, settleSeconds: 0 }
inputs:
  slots: { type: ids, columns: [user, item], sharedKeys: true }
  click: { type: class, classes: 2 }
layers:
  embed: { type: embedding, size: 4, capacity: 256, expireAfter: 12 }
  hidden: { type: fc, size: 8, activation: tanh }
  out: { type: fc, size: 1 }
cost: { type: logistic, label: click }
evaluators: [auc]
optimizer: { type: adagrad, learningRate: 0.1, initialAccumulator: 0.01 }
train: { batchSize: 64, publishSeconds: 1e-9, keepCheckpoints: 1000 }
cluster: { slices: 2 }
`;

export const logOf = (hour: number, rows = 300): string => csv(clicks(rows, 20_000, `hour ${hour}`));

/** Puts a file in place at once, as a careful writer does. */
export function deliver(work: Workspace, name: string, text: string): void {
  work.write(`${name}.tmp`, text);
  renameSync(work.path(`${name}.tmp`), work.path(name));
}

type Train = (work: Workspace, out: string, options: Options) => Promise<Event[]>;

/** Follows until the run has made `passes` in all, and then stops it. */
export function followUntil(
  work: Workspace,
  out: string,
  passes: number,
  options: Options = {},
  train: Train = trainHere,
) {
  const stop = new AbortController();
  function watch(event: Event): void {
    options.watch?.(event);
    if ((event.event === "pass" || event.event === "start") && event.pass >= passes) stop.abort();
  }
  return train(work, out, { ...options, watch, signal: AbortSignal.any([stop.signal, options.signal ?? stop.signal]) });
}

/** Each dense weight's bits by name, and each row's by its table and key. */
export type Weights = Record<string, string>;

async function weightsIn(file: TensorReader): Promise<Weights> {
  const weights: Weights = {};
  for (const [name, { shape }] of file.tensors) {
    if (!/\.(weight|bias|running_\w+)$/.test(name)) continue;
    const bytes = Buffer.from(await file.slice(name, "F32"));
    if (!file.tensors.has(`${name}.keys`)) weights[name] = bytes.toString("hex");
    else
      for (const [row, key] of new BigUint64Array(await file.slice(`${name}.keys`, "U64")).entries())
        weights[`${name} ${key}`] = bytes.toString("hex", 4 * shape[1] * row, 4 * shape[1] * (row + 1));
  }
  await file.close();
  return weights;
}

/** The newest state that a folder has published, or that of the delta `upTo`. */
export async function publishedIn(folder: string, upTo?: number): Promise<{ step: number; weights: Weights }> {
  const { metadata, tensors } = await new RunFolder(folder).openModel({ upTo });
  return { step: metadata.publication!.step, weights: await weightsIn(tensors) };
}

/** The weights of each of a folder's checkpoints, by step. */
export async function checkpointsIn(folder: string): Promise<Map<number, Weights>> {
  const bySteps = new Map<number, Weights>();
  for (const name of readdirSync(folder).filter((one) => /^checkpoint(-\d+)?\.safetensors$/.test(one))) {
    const { metadata, tensors } = await openSaved(join(folder, name), "checkpoint");
    bySteps.set(metadata.position.step, await weightsIn(tensors));
  }
  return bySteps;
}

/** A `watch` that copies the published files at each publication, and the list of those copies. */
export function copyPublications(work: Workspace, out: string) {
  const copies: string[] = [];
  function watch({ event }: Event): void {
    if (event !== "published") return;
    copies.push(work.path(`${out}-copy-${copies.length}`));
    cpSync(work.path(out), copies.at(-1)!, {
      recursive: true,
      filter: (path) => !/checkpoint|partial|lock|report|tfevents/.test(path),
    });
  }
  return { copies, watch };
}
