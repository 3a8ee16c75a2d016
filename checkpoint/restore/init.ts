// The state of a new run that `--init` starts from a file of weights, or from an earlier run.

import { existsSync } from "node:fs";
import { basename, resolve } from "node:path";
import { isStream } from "../../data/index.js";
import { UsageError } from "../../files/index.js";
import {
  buildNetwork,
  changesBetween,
  isOutOfPatience,
  type Job,
  type JobDocument,
  withCodeFrom,
  withoutPaths,
} from "../../job/index.js";
import { type Clock, nameOfMethod, scheduleTime, stepRuleOf } from "../../optimizers/index.js";
import { RunFolder } from "../folder.js";
import { withKeyTexts } from "../key-texts.js";
import { kindOf, MAX_EAGER_BYTES, openSaved, readMetadata, parseMetadata } from "../saved.js";
import type { RunMetadata, SavedFile } from "../saved.js";
import { readChain } from "../published/open.js";
import { dequantized } from "../quantized.js";
import { readSettingsFiles } from "../weights/huggingface.js";
import { openWeights } from "../weights/open.js";
import type { StateDict } from "../weights/state-dict.js";
import { FRESH_STATE, type InitialState, withFreshOptimizer } from "./initial-state.js";
import { withModelWeights } from "./model-weights.js";
import { planWarmStart } from "./warm-start.js";

/** `path` holds weights, or is a Hugging Face folder or an earlier run's. */
export async function initFrom(path: string, document: JobDocument<Job>): Promise<InitialState> {
  const folder = new RunFolder(path);
  const isRun = folder.earlierFile !== undefined && !folder.isHuggingFace;
  const isPublishedSince = isRun && folder.hasCheckpoint && (await hasPublishedSinceCheckpoint(folder));
  const newest = folder.hasCheckpoint && !isPublishedSince ? "checkpoint" : "model";
  const file = isRun ? folder.pathOf(newest) : path;
  let tensors: StateDict = await (isRun ? openNewest(folder, newest) : openWeights(path));
  try {
    tensors = dequantized(file, tensors);
    const kind = kindOf(tensors);
    if (!kind && !folder.isHuggingFace) return { ...FRESH_STATE, tensors, file };
    if (!kind) {
      const base = { name: basename(resolve(path)), isRun: false };
      return { ...FRESH_STATE, tensors, file, pretrained: { files: await readSettingsFiles(path), base } };
    }
    if (kind === "model") {
      const warmStart = planWarmStart(await parseMetadata(file, tensors, kind), document, path, true);
      const why = isPublishedSince ? "has published since its last checkpoint" : "has no checkpoint";
      const notes = isRun ? [`${path} ${why}, so the optimizer starts afresh`] : [];
      return { ...FRESH_STATE, tensors: await withKeyTexts(file, tensors), file, warmStart, notes };
    }

    const metadata = await parseMetadata(file, tensors, kind);
    const network = buildNetwork(withCodeFrom(document.value, metadata.job), metadata.encoding);
    const { job, position, best, earlierSteps, scheduleStart } = metadata;
    const { step } = position;
    const { tables } = network.layout;
    const optimizer = stepRuleOf(job.optimizer);
    const earlierTables = {
      tables,
      optimizer,
      clock: scheduleTime(position, scheduleStart),
      tableStep: earlierSteps + step,
    };
    if (!isRun) {
      const warmStart = planWarmStart(metadata, document, path);
      const weights = { ...FRESH_STATE, tensors, file, warmStart, earlierTables };
      // A checkpoint's tables keep their count of steps, since their scores and last steps count by it.
      return {
        ...weights,
        earlierSteps: earlierTables.tableStep,
        scheduleStart: scheduleStartAfter(metadata, document.value, 0),
      };
    }

    const model = await openFinishedModel(folder, metadata);
    const modelFile = folder.pathOf("model");
    const savedOtherWeights = (best && best.pass < position.pass) || optimizer.average;
    if (model && savedOtherWeights)
      tensors = await withModelWeights(modelFile, tensors, await withKeyTexts(modelFile, model.tensors), earlierTables);
    else await model?.tensors.close();
    const initial = {
      ...FRESH_STATE,
      tensors,
      file,
      earlierTables,
      warmStart: planWarmStart(model?.metadata ?? metadata, document, path),
      hasOptimizerState: true,
      frozen: network.frozenNames,
      position: { ...FRESH_STATE.position, step },
      scheduleStart: scheduleStartAfter(metadata, document.value, step),
      earlierSteps,
      notes: model || metadata.publication ? [] : [`${path} has no model; using its checkpoint of step ${step}`],
    };
    const type = nameOfMethod(job.optimizer);
    const isSameMethod = type === nameOfMethod(document.value.optimizer);
    return isSameMethod ? initial : withFreshOptimizer(initial, `${path} was trained with ${type}`);
  } catch (error) {
    await tensors.close();
    throw error;
  }
}

async function hasPublishedSinceCheckpoint(folder: RunFolder): Promise<boolean> {
  const last = (await readChain(folder.pathOf("model")))?.last;
  const checkpoint = last && (await readMetadata(folder.pathOf("checkpoint"), "checkpoint").catch(() => undefined));
  return checkpoint !== undefined && checkpoint.run === last!.run && checkpoint.position.step < last!.step;
}

async function openNewest(folder: RunFolder, kind: "checkpoint" | "model"): Promise<StateDict> {
  try {
    const maxEagerBytes = MAX_EAGER_BYTES;
    if (kind === "model") return (await folder.openModel({ maxEagerBytes })).tensors;
    return (await openSaved(folder.pathOf(kind), kind, maxEagerBytes)).tensors;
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
  return scheduleTime({ step, pass: 0 }, scheduleTime(position, scheduleStart));
}

/** The model that the checkpoint's run has saved, if it has finished. */
async function openFinishedModel(
  folder: RunFolder,
  metadata: RunMetadata<"checkpoint">,
): Promise<SavedFile<"model"> | undefined> {
  const { job, position, best, solver } = metadata;
  const checkpoint = folder.pathOf("checkpoint");
  const model = folder.pathOf("model");
  if (!existsSync(model) || (await readChain(model))) return undefined;
  if (
    position.pass === job.train.passes ||
    isStream(job.data) ||
    isOutOfPatience(job, position.pass, best) ||
    solver?.isConverged
  ) {
    const saved = await folder.openModel({ maxEagerBytes: MAX_EAGER_BYTES });
    if (changesBetween(withoutPaths(saved.metadata.job), withoutPaths(job)).length === 0) return saved;
    await saved.tensors.close();
  }
  throw new UsageError(
    `${folder.path} holds both a finished model, ${model}, and a later run that ended early at step ${position.step}, ` +
      `${checkpoint}. Give --init the file that you mean`,
  );
}
