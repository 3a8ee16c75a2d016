// Where a run starts: from nothing, from a file of weights, from an earlier run's state, or from its own checkpoint.

import { existsSync } from "node:fs";
import { stat } from "node:fs/promises";
import type { Network } from "../../gradientmachine/index.js";
import type { Encoding } from "../data/index.js";
import { UsageError } from "../errors.js";
import type { JobDocument } from "../job/document.js";
import { listFaults } from "../job/fault.js";
import { changesBetween } from "../job/identity.js";
import type { Job } from "../job/schema.js";
import { blameFile } from "../system-errors.js";
import type { Position } from "../trainer.js";
import { RunFolder } from "./folder.js";
import { TensorFile } from "./safetensors.js";
import { openSaved } from "./saved.js";
import { allFinite } from "./state.js";

export interface Origin {
  /** The file that first values come from, open, and its path. */
  readonly tensors?: TensorFile;
  readonly file?: string;
  /** Whether that file's optimizer state is this job's to use. */
  readonly hasOptimizerState?: boolean;
  readonly encoding?: Encoding;
  /** What the training data must be, for a run that is resumed. */
  readonly digest?: string;
  readonly slices?: number;
  readonly lossScale?: readonly number[];
  readonly position: Position;
  readonly passCost: number;
  readonly notes: readonly string[];
}

export const FRESH: Origin = { position: { step: 0, pass: 0, batch: 0 }, passCost: 0, notes: [] };

export async function resumeFrom(folder: RunFolder, document: JobDocument<Job>): Promise<Origin> {
  const file = folder.fileOf("checkpoint");
  const { facts, tensors } = await openSaved(file, "checkpoint");
  const show = (value: unknown): string => JSON.stringify(value) ?? "nothing";
  const faults = changesBetween(facts.job, document.value).map(({ path, from, to }) =>
    document.error(path, `--resume cannot change this from ${show(from)} to ${show(to)}`),
  );
  const begun = facts.position.pass + Math.sign(facts.position.batch);
  if (document.value.train.passes < begun)
    faults.push(document.error(["train", "passes"], `expected at least ${begun}, which the run has reached`));
  if (faults.length === 0) return { ...facts, tensors, file, hasOptimizerState: true, notes: [] };
  await tensors.close();
  throw listFaults(faults.map((fault) => fault.message));
}

/** `path` is a safetensors file, or an earlier run's folder. */
export async function initFrom(path: string, job: Job): Promise<Origin> {
  if (!(await stat(path).catch(blameFile(path))).isDirectory()) {
    const tensors = await TensorFile.open(path);
    if (tensors.hasChecksum) await tensors.verify();
    return { ...FRESH, tensors, file: path };
  }
  const folder = new RunFolder(path);
  const [checkpoint, model] = [folder.fileOf("checkpoint"), folder.fileOf("model")];
  if (!existsSync(checkpoint)) {
    const { facts, tensors } = await openSaved(model, "model");
    return {
      ...FRESH,
      tensors,
      file: model,
      encoding: facts.encoding,
      notes: [`${path} has no checkpoint, so the optimizer starts afresh`],
    };
  }
  const { facts, tensors } = await openSaved(checkpoint, "checkpoint");
  const { step, pass } = facts.position;
  const notes = pass < facts.job.train.passes ? [`${path} has not finished; using its checkpoint of step ${step}`] : [];
  const kept = { ...FRESH, tensors, file: checkpoint, encoding: facts.encoding, notes };
  const { type } = facts.job.optimizer;
  if (type !== job.optimizer.type)
    return { ...kept, notes: [...notes, `${path} was trained with ${type}, so the optimizer starts afresh`] };
  return { ...kept, hasOptimizerState: true, position: { ...FRESH.position, step } };
}

/** Compares the origin's tensors with the network's, and returns notes on those that the job excuses. */
export async function checkTensors(
  { tensors, file, encoding }: Origin,
  network: Network,
  { init }: Job,
): Promise<string[]> {
  if (!tensors) return [];
  const wanted = [...network.parameters, ...network.statistics];
  for (const { name, shape } of wanted.filter((spec) => tensors.tensors.has(spec.name))) {
    const found = tensors.tensors.get(name)!.shape;
    if (found.join() !== shape.join())
      throw new UsageError(`${file}: ${name}: expected the shape [${shape.join(", ")}], found [${found.join(", ")}]`);
    for await (const values of tensors.chunks(name)) {
      if (!allFinite(values)) throw new UsageError(`${file}: ${name}: holds a value that is not finite`);
    }
  }
  // A run's optimizer state is no part of its model, and PyTorch's batch counter is of no use here.
  const isExtra = (name: string): boolean =>
    (encoding !== undefined && name.split(".").length > 2) || name.endsWith(".num_batches_tracked");
  const mismatches = {
    unused: [...tensors.tensors.keys()].filter((name) => !isExtra(name) && !wanted.some((spec) => spec.name === name)),
    fresh: wanted.map((spec) => spec.name).filter((name) => !tensors.tensors.has(name)),
  };
  const [faults, notes]: string[][] = [[], []];
  for (const [key, wording] of [
    ["unused", "has tensors that the model lacks"],
    ["fresh", "lacks tensors of the model"],
  ] as const) {
    const unexcused = mismatches[key].filter(
      (name) => !init[key].some((excused) => name === excused || name.startsWith(`${excused}.`)),
    );
    if (unexcused.length > 0)
      faults.push(`${file} ${wording}: ${unexcused.join(", ")}. If that is meant, list them in the job's init.${key}`);
    else if (mismatches[key].length > 0) notes.push(`${file} ${wording}: ${mismatches[key].join(", ")}`);
  }
  if (faults.length > 0) throw listFaults(faults);
  return notes;
}
