// The state that a run starts from: nothing, a file of weights, an earlier run, or its own checkpoint.

import { existsSync } from "node:fs";
import { UsageError } from "../../files/index.js";
import {
  buildNetwork,
  changesBetween,
  isOutOfPatience,
  listFaults,
  withCodeFrom,
  withoutPaths,
} from "../../job/index.js";
import type { Job, JobDocument } from "../../job/index.js";
import { type Clock, nameOfMethod, scheduleTime, stepRuleOf } from "../../optimizers/index.js";
import { RunFolder } from "../folder.js";
import { withKeyTexts } from "../key-texts.js";
import type { EarlierTables, PendingDecay } from "../pending-decay.js";
import { kindOf, openSaved, parseMetadata, type Position, type RunMetadata, type SavedFile } from "../saved.js";
import { openWeights } from "../weights/open.js";
import type { StateDict } from "../weights/state-dict.js";
import { withModelWeights } from "./model-weights.js";
import { changeError, planWarmStart, type WarmStart } from "./warm-start.js";

/** A resumed run has all of its checkpoint's metadata. */
export interface InitialState extends Readonly<Partial<RunMetadata<"checkpoint">>> {
  /** The open file that initial values come from, and its path. */
  readonly tensors?: StateDict;
  readonly file?: string;
  /** Whether the job may use that file's optimizer state. */
  readonly hasOptimizerState?: boolean;
  /** The tensors that were frozen, and so have no optimizer state. */
  readonly frozen?: readonly string[];
  /** The file's sparse tables, if it is another run's checkpoint. */
  readonly earlierTables?: EarlierTables;
  readonly pendingDecay?: PendingDecay;
  /** Present if scull saved the file, whose weights then bring their inputs' encodings. */
  readonly warmStart?: WarmStart;
  readonly position: Position;
  readonly earlierSteps: number;
  readonly scheduleStart: Clock;
  readonly passCost: number;
  readonly notes: readonly string[];
}

export const FRESH_STATE: InitialState = {
  position: { step: 0, pass: 0, batch: 0 },
  earlierSteps: 0,
  scheduleStart: { step: 0, pass: 0 },
  passCost: 0,
  notes: [],
};

export async function resumeFrom(folder: RunFolder, document: JobDocument<Job>): Promise<InitialState> {
  const { file, metadata, tensors, notes } = await openLastValidCheckpoint(folder);
  const { train, cluster } = document.value;
  const faults = changesBetween(metadata.job, document.value).map((change) =>
    changeError(document, change, "--resume"),
  );
  const begun = metadata.position.pass + Math.sign(metadata.position.batch);
  if (train.passes < begun)
    faults.push(document.error(["train", "passes"], `expected at least ${begun}, which the run has reached`));
  if (faults.length > 0) {
    await tensors.close();
    throw listFaults(faults);
  }

  const { slices = metadata.slices } = cluster;
  const resliced = `cluster.slices changes from ${metadata.slices} to ${slices}, so the bits will differ from an unbroken run's`;
  if (slices !== metadata.slices) notes.push(resliced);
  return { ...metadata, tensors, file, hasOptimizerState: true, notes };
}

/** Falls back on older checkpoints. If none is valid, throws the newest one's error. */
async function openLastValidCheckpoint(
  folder: RunFolder,
): Promise<SavedFile<"checkpoint"> & { file: string; notes: string[] }> {
  const last = folder.pathOf("checkpoint");
  try {
    return { ...(await openSaved(last, "checkpoint")), file: last, notes: [] };
  } catch (error) {
    for (const { file } of error instanceof UsageError ? await folder.olderCheckpoints() : []) {
      const saved = await openSaved(file, "checkpoint").catch(() => undefined);
      if (saved) return { ...saved, file, notes: [`${(error as Error).message}. Going on from ${file}`] };
    }
    throw error;
  }
}

/** `path` holds weights, or is an earlier run's folder. */
export async function initFrom(path: string, document: JobDocument<Job>): Promise<InitialState> {
  const folder = new RunFolder(path);
  const isRun = folder.earlierFile !== undefined;
  const newest = folder.hasCheckpoint ? "checkpoint" : "model";
  const file = isRun ? folder.pathOf(newest) : path;
  let tensors: StateDict = await (isRun ? openNewest(folder, newest) : openWeights(path));
  try {
    const kind = kindOf(tensors);
    if (!kind) return { ...FRESH_STATE, tensors, file };
    if (kind === "model") {
      const warmStart = planWarmStart(await parseMetadata(file, tensors, kind), document, path, true);
      const notes = isRun ? [`${path} has no checkpoint, so the optimizer starts afresh`] : [];
      return { ...FRESH_STATE, tensors: await withKeyTexts(file, tensors), file, warmStart, notes };
    }

    const metadata = await parseMetadata(file, tensors, kind);
    const network = buildNetwork(withCodeFrom(document.value, metadata.job), metadata.encoding);
    const { job, position, best, earlierSteps, scheduleStart } = metadata;
    const { step } = position;
    const { tables } = network.layout;
    const optimizer = stepRuleOf(job.optimizer);
    const earlierTables = { tables, optimizer, clock: scheduleTime(position, scheduleStart), age: earlierSteps + step };
    if (!isRun) {
      const warmStart = planWarmStart(metadata, document, path);
      const weights = { ...FRESH_STATE, tensors, file, warmStart, earlierTables };
      // A checkpoint's tables keep their age, since their scores and last steps count by it.
      return {
        ...weights,
        earlierSteps: earlierTables.age,
        scheduleStart: scheduleStartAfter(metadata, document.value, 0),
      };
    }

    const model = await openFinishedModel(folder, metadata);
    const modelFile = folder.pathOf("model");
    const savedOtherWeights = (best && best.pass < position.pass) || optimizer.average;
    if (model && savedOtherWeights)
      tensors = await withModelWeights(modelFile, tensors, await withKeyTexts(modelFile, model.tensors), earlierTables);
    else await model?.tensors.close();
    const frozen = [...network.frozen, ...tables.filter((table) => table.frozen)].map(({ name }) => name);
    const initial = {
      ...FRESH_STATE,
      tensors,
      file,
      earlierTables,
      warmStart: planWarmStart(model?.metadata ?? metadata, document, path),
      hasOptimizerState: true,
      frozen,
      position: { ...FRESH_STATE.position, step },
      scheduleStart: scheduleStartAfter(metadata, document.value, step),
      earlierSteps,
      notes: model ? [] : [`${path} has no model; using its checkpoint of step ${step}`],
    };
    const type = nameOfMethod(job.optimizer);
    const isSameMethod = type === nameOfMethod(document.value.optimizer);
    return isSameMethod ? initial : withFreshOptimizer(initial, `${path} was trained with ${type}`);
  } catch (error) {
    await tensors.close();
    throw error;
  }
}

async function openNewest(folder: RunFolder, kind: "checkpoint" | "model"): Promise<StateDict> {
  try {
    return (await openSaved(folder.pathOf(kind), kind)).tensors;
  } catch (error) {
    const model = folder.pathOf("model");
    if (!(error instanceof UsageError) || kind === "model" || !existsSync(model)) throw error;
    throw new UsageError(`${error.message}. To start from the model alone, give --init ${model}`, { cause: error });
  }
}

/** The start of the learning-rate schedules, for a new run that starts at `step` and pass 0. */
function scheduleStartAfter(
  { position, scheduleStart }: RunMetadata<"checkpoint">,
  { init }: Job,
  step: number,
): Clock {
  if (init.schedule !== "continue") return { step, pass: 0 };
  return { step: step - (position.step - scheduleStart.step), pass: scheduleStart.pass - position.pass };
}

/** The model that the checkpoint's run has saved, if it has finished. */
async function openFinishedModel(
  folder: RunFolder,
  metadata: RunMetadata<"checkpoint">,
): Promise<SavedFile<"model"> | undefined> {
  const { job, position, best, solver } = metadata;
  const checkpoint = folder.pathOf("checkpoint");
  const model = folder.pathOf("model");
  if (!existsSync(model)) return undefined;
  if (position.pass === job.train.passes || isOutOfPatience(job, position.pass, best) || solver?.isConverged) {
    const saved = await folder.openModel();
    if (changesBetween(withoutPaths(saved.metadata.job), withoutPaths(job)).length === 0) return saved;
    await saved.tensors.close();
  }
  throw new UsageError(
    `${folder.path} holds both a finished model, ${model}, and a later run that ended early at step ${position.step}, ` +
      `${checkpoint}. Give --init the file that you mean`,
  );
}

/** The step count is reset with the optimizer's state, since rules such as Adam's correct that state by it. */
export function withFreshOptimizer(initial: InitialState, reason: string): InitialState {
  if (!initial.hasOptimizerState) return initial;
  const notes = [...initial.notes, `${reason}, so the optimizer starts afresh`];
  const earlierSteps = initial.earlierSteps + initial.position.step;
  const scheduleStart = { ...initial.scheduleStart, step: initial.scheduleStart.step - initial.position.step };
  return { ...initial, hasOptimizerState: false, earlierSteps, position: FRESH_STATE.position, scheduleStart, notes };
}

/** `digest` stands for the training rows. */
export function checkDigest(initial: InitialState, digest: string): void {
  if (initial.digest === undefined || initial.digest === digest) return;
  throw new UsageError(
    "the training data has changed, so --resume cannot continue this run. To go on from it with new data, give its folder to --init",
  );
}
