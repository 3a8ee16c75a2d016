// Where a run starts: from nothing, from a file of weights, from an earlier run's state, or from its own checkpoint.

import { existsSync } from "node:fs";
import { UsageError } from "../../files/index.js";
import { type Clock, nameOfMethod, stepRuleOf } from "../../optimizers/index.js";
import type { SolverProgress } from "../../pserver/index.js";
import type { Encoding } from "../data/index.js";
import { withCodeOf } from "../job/code.js";
import type { JobDocument } from "../job/document.js";
import { listFaults } from "../job/fault.js";
import type { Network } from "../../gradientmachine/index.js";
import { type Change, changesBetween } from "../job/identity.js";
import { networkOf } from "../job/network.js";
import { hasStalled, type Job } from "../job/schema.js";
import type { Position } from "../trainer.js";
import type { Weights } from "../weights/weights.js";
import type { Arrears, EarlierTables } from "./arrears.js";
import { RunFolder } from "./folder.js";
import { type Best, type Facts, factsIn, openSaved, type Saved } from "./saved.js";

export interface Origin {
  /** The file that first values come from, open, and its path. */
  readonly tensors?: Weights;
  readonly file?: string;
  /** Whether that file's optimizer state is this job's to use. */
  readonly hasOptimizerState?: boolean;
  /** The tensors that were frozen, and so have no such state. */
  readonly frozen?: readonly string[];
  /** If the file is another run's checkpoint. */
  readonly earlierTables?: EarlierTables;
  readonly arrears?: Arrears;
  readonly encoding?: Encoding;
  /** What the training data must be, for a run that is resumed. */
  readonly digest?: string;
  readonly run?: string;
  readonly slices?: number;
  readonly lossScale?: readonly number[];
  readonly best?: Best;
  readonly solver?: SolverProgress;
  readonly position: Position;
  /** The steps that its tables had taken before step 0. */
  readonly earlierSteps: number;
  /** The step and the pass at which the time of learning-rate schedules is 0. */
  readonly scheduleStart: Clock;
  readonly passCost: number;
  readonly notes: readonly string[];
}

export const FRESH: Origin = {
  position: { step: 0, pass: 0, batch: 0 },
  earlierSteps: 0,
  scheduleStart: { step: 0, pass: 0 },
  passCost: 0,
  notes: [],
};

export async function resumeFrom(folder: RunFolder, document: JobDocument<Job>): Promise<Origin> {
  const { file, facts, tensors, notes } = await lastSoundCheckpoint(folder);
  const { train, cluster } = document.value;
  const faults = refusals("--resume", changesBetween(facts.job, document.value), document);
  const begun = facts.position.pass + Math.sign(facts.position.batch);
  if (train.passes < begun)
    faults.push(document.error(["train", "passes"], `expected at least ${begun}, which the run has reached`).message);
  await refuseIfAny(faults, tensors);

  const { slices = facts.slices } = cluster;
  const resliced = `cluster.slices changes from ${facts.slices} to ${slices}, so the bits will differ from an unbroken run's`;
  return {
    ...facts,
    tensors,
    file,
    hasOptimizerState: true,
    notes: slices === facts.slices ? notes : [...notes, resliced],
  };
}

/** If none is sound, the fault is that of the last. */
async function lastSoundCheckpoint(
  folder: RunFolder,
): Promise<Saved<"checkpoint"> & { file: string; notes: string[] }> {
  const last = folder.fileOf("checkpoint");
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
export async function initFrom(path: string, document: JobDocument<Job>): Promise<Origin> {
  const folder = new RunFolder(path);
  const weights = folder.earlierFile ? undefined : await (await import("../weights/open.js")).openWeights(path);
  if (weights) return originOf(path, weights, document.value);
  const { job, origin } = await lastStateOf(folder, document.value);
  // The encoding that is kept was learned for the earlier run's inputs, and would misread any others.
  const changes = changesBetween(job, document.value).filter((change) => change.path[0] === "inputs");
  await refuseIfAny(refusals(`--init ${path}`, changes, document), origin.tensors);
  const type = nameOfMethod(job.optimizer);
  return type === nameOfMethod(document.value.optimizer)
    ? origin
    : withFreshOptimizer(origin, `${path} was trained with ${type}`);
}

/** A checkpoint's tables keep their clock, since their scores and last steps count by it. */
function originOf(file: string, tensors: Weights, next: Job): Origin {
  if (!("scull.checkpoint" in tensors.metadata)) return { ...FRESH, tensors, file };
  const facts = factsIn(file, tensors, "checkpoint");
  const earlierTables = tablesOf(facts, networkOf(withCodeOf(next, facts.job), facts.encoding));
  return { ...FRESH, tensors, file, earlierTables, earlierSteps: earlierTables.age };
}

function tablesOf({ job, position, earlierSteps }: Facts<"checkpoint">, { layout }: Network): EarlierTables {
  return {
    tables: layout.tables,
    optimizer: stepRuleOf(job.optimizer),
    clock: position,
    age: earlierSteps + position.step,
  };
}

/** The step count goes with the optimizer's state, since rules such as Adam's correct that state by it. */
export function withFreshOptimizer(origin: Origin, reason: string): Origin {
  if (!origin.hasOptimizerState) return origin;
  const notes = [...origin.notes, `${reason}, so the optimizer starts afresh`];
  const earlierSteps = origin.earlierSteps + origin.position.step;
  return {
    ...origin,
    hasOptimizerState: false,
    earlierSteps,
    position: FRESH.position,
    scheduleStart: FRESH.scheduleStart,
    notes,
  };
}

/** Where an earlier run ended, and its job. */
async function lastStateOf(folder: RunFolder, next: Job): Promise<{ job: Job; origin: Origin }> {
  const [checkpoint, model] = [folder.fileOf("checkpoint"), folder.fileOf("model")];
  if (!existsSync(checkpoint)) {
    const { facts, tensors } = await openSaved(model, "model");
    const notes = [`${folder.path} has no checkpoint, so the optimizer starts afresh`];
    return { job: facts.job, origin: { ...FRESH, tensors, file: model, encoding: facts.encoding, notes } };
  }
  const { facts, tensors } = await openSaved(checkpoint, "checkpoint");
  const { job, encoding, earlierSteps } = facts;
  const { step, pass } = facts.position;
  const isFinished = pass === job.train.passes || hasStalled(job, pass, facts.best) || facts.solver?.isConverged;
  if (!isFinished && existsSync(model)) {
    await tensors.close();
    throw new UsageError(
      `${folder.path} holds both a finished model, ${model}, and a later run that ended early at step ${step}, ${checkpoint}. ` +
        "Give --init either file for its weights alone, or move the other out of the folder to keep the classes and scalers too",
    );
  }
  const notes = isFinished ? [] : [`${folder.path} has not finished; using its checkpoint of step ${step}`];
  if (isFinished && facts.best && facts.best.pass < pass)
    notes.push(
      `${folder.path} saved pass ${facts.best.pass}, its best, but this run goes on from its last, pass ${pass}. ` +
        `To start from the best, give --init a folder that holds only ${model}`,
    );
  const position = { ...FRESH.position, step };
  const network = networkOf(withCodeOf(next, job), encoding);
  const earlierTables = tablesOf(facts, network);
  const frozenTables = earlierTables.tables.filter((table) => table.frozen);
  const frozen = [...network.frozen, ...frozenTables].map(({ name }) => name);
  return {
    job,
    origin: {
      ...FRESH,
      tensors,
      file: checkpoint,
      encoding,
      hasOptimizerState: true,
      frozen,
      earlierTables,
      position,
      scheduleStart: { step, pass: 0 },
      earlierSteps,
      notes,
    },
  };
}

function refusals(flag: string, changes: readonly Change[], document: JobDocument<Job>): string[] {
  const show = (value: unknown): string => JSON.stringify(value) ?? "nothing";
  return changes.map(({ path, from, to }) => {
    // Few jobs write `keys`: it follows from a layer's `capacity`.
    const isKeys = path.length === 3 && path[0] === "inputs" && path[2] === "keys";
    const fault = isKeys
      ? document.error(path.slice(0, 2), `${flag} cannot change whether a hash table, with a \`capacity\`, reads this`)
      : document.error(path, `${flag} cannot change this from ${show(from)} to ${show(to)}`);
    return fault.message;
  });
}

async function refuseIfAny(faults: readonly string[], tensors?: Weights): Promise<void> {
  if (faults.length === 0) return;
  await tensors?.close();
  throw listFaults(faults);
}
