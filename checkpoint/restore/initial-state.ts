// Where a run starts: from nothing, from a file of weights, from an earlier run's state, or from its own checkpoint.

import { existsSync } from "node:fs";
import type { Encoding } from "../../data/index.js";
import { UsageError } from "../../files/index.js";
import type { Network } from "../../gradientmachine/index.js";
import { changesBetween, hasStalled, listFaults, networkOf, withCodeOf, withoutPaths } from "../../job/index.js";
import type { Change, Job, JobDocument } from "../../job/index.js";
import { type Clock, nameOfMethod, scheduleTime, stepRuleOf } from "../../optimizers/index.js";
import type { SolverProgress } from "../../pserver/index.js";
import { RunFolder } from "../folder.js";
import { withKeyTexts } from "../key-texts.js";
import type { EarlierTables, PendingDecay } from "../pending-decay.js";
import { type Best, type Facts, factsIn, kindOf, openSaved, type Saved } from "../saved.js";
import { openWeights } from "../weights/open.js";
import type { Weights } from "../weights/weights.js";
import { type Inheritance, inheritanceOf } from "./inheritance.js";
import { withModelWeights } from "./saved-state.js";

/** The steps and passes done, and the batches done of the next pass. */
export interface Position {
  readonly step: number;
  readonly pass: number;
  readonly batch: number;
}

export interface InitialState {
  /** The file that first values come from, open, and its path. */
  readonly tensors?: Weights;
  readonly file?: string;
  /** Whether that file's optimizer state is this job's to use. */
  readonly hasOptimizerState?: boolean;
  /** The tensors that were frozen, and so have no such state. */
  readonly frozen?: readonly string[];
  /** If the file is another run's checkpoint. */
  readonly earlierTables?: EarlierTables;
  readonly arrears?: PendingDecay;
  /** If the file is one of scull's own, whose weights bring their inputs' encodings. */
  readonly inheritance?: Inheritance;
  /** That of a run that is resumed. */
  readonly encoding?: Encoding;
  readonly rowSpan?: number;
  /** What the training data must be, for a run that is resumed. */
  readonly digest?: string;
  readonly formulas?: Readonly<Record<string, string>>;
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

export const FRESH: InitialState = {
  position: { step: 0, pass: 0, batch: 0 },
  earlierSteps: 0,
  scheduleStart: { step: 0, pass: 0 },
  passCost: 0,
  notes: [],
};

export async function resumeFrom(folder: RunFolder, document: JobDocument<Job>): Promise<InitialState> {
  const { file, facts, tensors, notes } = await lastSoundCheckpoint(folder);
  const { train, cluster } = document.value;
  const faults = changesBetween(facts.job, document.value).map((change) => refusal(change, document));
  const begun = facts.position.pass + Math.sign(facts.position.batch);
  if (train.passes < begun)
    faults.push(document.error(["train", "passes"], `expected at least ${begun}, which the run has reached`).message);
  if (faults.length > 0) {
    await tensors.close();
    throw listFaults(faults);
  }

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
export async function initFrom(path: string, document: JobDocument<Job>): Promise<InitialState> {
  const folder = new RunFolder(path);
  const isRun = folder.earlierFile !== undefined;
  const file = isRun ? folder.fileOf(folder.hasCheckpoint ? "checkpoint" : "model") : path;
  let tensors: Weights = isRun
    ? (await openSaved(file, folder.hasCheckpoint ? "checkpoint" : "model")).tensors
    : await openWeights(path);
  try {
    const kind = kindOf(tensors);
    if (!kind) return { ...FRESH, tensors, file };
    if (kind === "model") {
      const inheritance = inheritanceOf(await factsIn(file, tensors, kind), document, path, true);
      const notes = isRun ? [`${path} has no checkpoint, so the optimizer starts afresh`] : [];
      return { ...FRESH, tensors: await withKeyTexts(file, tensors), file, inheritance, notes };
    }

    const facts = await factsIn(file, tensors, kind);
    const network = networkOf(withCodeOf(document.value, facts.job), facts.encoding);
    const earlierTables = tablesOf(facts, network);
    const weights = { ...FRESH, file, earlierTables, scheduleStart: scheduleStartAfter(facts, document.value, 0) };
    // A checkpoint's tables keep their clock, since their scores and last steps count by it.
    if (!isRun)
      return {
        ...weights,
        tensors,
        inheritance: inheritanceOf(facts, document, path),
        earlierSteps: earlierTables.age,
      };

    const model = await savedModelOf(folder, facts);
    if (model) tensors = await savedStateOf(folder, facts, tensors, model.tensors, earlierTables);
    const { step } = facts.position;
    const frozen = [...network.frozen, ...earlierTables.tables.filter((table) => table.frozen)].map(({ name }) => name);
    const origin = {
      ...weights,
      tensors,
      inheritance: inheritanceOf(model?.facts ?? facts, document, path),
      hasOptimizerState: true,
      frozen,
      position: { ...FRESH.position, step },
      scheduleStart: scheduleStartAfter(facts, document.value, step),
      earlierSteps: facts.earlierSteps,
      notes: model ? [] : [`${path} has no model; using its checkpoint of step ${step}`],
    };
    const type = nameOfMethod(facts.job.optimizer);
    const isSameMethod = type === nameOfMethod(document.value.optimizer);
    return isSameMethod ? origin : withFreshOptimizer(origin, `${path} was trained with ${type}`);
  } catch (error) {
    await tensors.close();
    throw error;
  }
}

/** For a run that starts at `step` and pass 0. */
function scheduleStartAfter({ position, scheduleStart }: Facts<"checkpoint">, { init }: Job, step: number): Clock {
  if (init.schedule !== "continue") return { step, pass: 0 };
  return { step: step - (position.step - scheduleStart.step), pass: scheduleStart.pass - position.pass };
}

/** The model that the checkpoint's run has saved, if it has finished. */
async function savedModelOf(folder: RunFolder, facts: Facts<"checkpoint">): Promise<Saved<"model"> | undefined> {
  const { job, position, best, solver } = facts;
  const checkpoint = folder.fileOf("checkpoint");
  const model = folder.fileOf("model");
  if (!existsSync(model)) return undefined;
  if (position.pass === job.train.passes || hasStalled(job, position.pass, best) || solver?.isConverged) {
    const saved = await folder.openModel();
    if (changesBetween(withoutPaths(saved.facts.job), withoutPaths(job)).length === 0) return saved;
    await saved.tensors.close();
  }
  throw new UsageError(
    `${folder.path} holds both a finished model, ${model}, and a later run that ended early at step ${position.step}, ` +
      `${checkpoint}. Give --init the file that you mean`,
  );
}

/** The checkpoint's tensors, with the model's weights where those are not the last ones. Closing them closes both. */
async function savedStateOf(
  folder: RunFolder,
  { job, position, best }: Facts<"checkpoint">,
  checkpoint: Weights,
  model: Weights,
  tables: EarlierTables,
): Promise<Weights> {
  const file = folder.fileOf("model");
  if ((best && best.pass < position.pass) || stepRuleOf(job.optimizer).average)
    return withModelWeights(file, checkpoint, await withKeyTexts(file, model), tables);
  await model.close();
  return checkpoint;
}

function tablesOf(
  { job, position, earlierSteps, scheduleStart }: Facts<"checkpoint">,
  { layout }: Network,
): EarlierTables {
  return {
    tables: layout.tables,
    optimizer: stepRuleOf(job.optimizer),
    clock: scheduleTime(position, scheduleStart),
    age: earlierSteps + position.step,
  };
}

/** The step count goes with the optimizer's state, since rules such as Adam's correct that state by it. */
export function withFreshOptimizer(origin: InitialState, reason: string): InitialState {
  if (!origin.hasOptimizerState) return origin;
  const notes = [...origin.notes, `${reason}, so the optimizer starts afresh`];
  const earlierSteps = origin.earlierSteps + origin.position.step;
  const scheduleStart = { ...origin.scheduleStart, step: origin.scheduleStart.step - origin.position.step };
  return {
    ...origin,
    hasOptimizerState: false,
    earlierSteps,
    position: FRESH.position,
    scheduleStart,
    notes,
  };
}

function refusal({ path, from, to }: Change, document: JobDocument<Job>): string {
  const show = (value: unknown): string => JSON.stringify(value) ?? "nothing";
  // Few jobs write `keys`: it follows from a layer's `capacity`.
  const isKeys = path.length === 3 && path[0] === "inputs" && path[2] === "keys";
  const fault = isKeys
    ? document.error(path.slice(0, 2), "--resume cannot change whether a hash table, with a `capacity`, reads this")
    : document.error(path, `--resume cannot change this from ${show(from)} to ${show(to)}`);
  return fault.message;
}
