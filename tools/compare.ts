// What several runs did differently, and what came of it.

import { existsSync } from "node:fs";
import { isDeepStrictEqual } from "node:util";
import { type Facts, factsIn, resultsIn, RunFolder, withoutQuoting } from "../checkpoint/index.js";
import { resolveFiles } from "../data/index.js";
import { refuseUrl, TensorFile, UsageError } from "../files/index.js";
import type { Scores } from "../gradientmachine/index.js";
import type { Job } from "../job/index.js";
import { isMapping } from "../util/index.js";
import { type Baseline, baselineOf } from "./baseline.js";

export interface RunSummary {
  readonly path: string;
  /** The values of the keys, as `--set` names them, on which the runs differ. */
  readonly settings: Readonly<Record<string, unknown>>;
  readonly isFinished: boolean;
  readonly passes: number;
  readonly bestPass?: number;
  readonly seconds: number;
  /** After the best pass, or else the last. */
  readonly trainingCost?: number;
  readonly validation?: Scores;
  readonly test?: Scores;
  readonly baseline?: Baseline & { readonly rows: Rows };
}

type Rows = "test" | "validation" | "train";

interface SavedRun extends Facts<"model"> {
  /** Whether the job is the folder's own. Paths in a model or a checkpoint are never opened. */
  readonly isResolved: boolean;
}

export async function compareRuns(paths: readonly string[]): Promise<{ runs: RunSummary[]; notes: string[] }> {
  const saved: SavedRun[] = [];
  for (const path of paths) saved.push(await factsOf(new RunFolder(path)));
  const settings = differences(saved.map(({ job }) => job));
  const runs: RunSummary[] = [];
  const notes: string[] = [];
  for (const [at, path] of paths.entries()) {
    const baseline = await baselineFor(path, saved[at]).catch((error: unknown) => {
      if (!(error instanceof UsageError)) throw error;
      notes.push(`${path} has no baseline, since its data cannot be read: ${error.message}`);
      return undefined;
    });
    runs.push({ path, settings: settings[at], ...(await outcomeOf(path)), baseline });
  }
  return { runs, notes };
}

/** A checkpoint comes first, since a run that goes on from a finished one leaves the old model until it ends. */
async function factsOf(folder: RunFolder): Promise<SavedRun> {
  refuseUrl(folder.path);
  const kind = (["checkpoint", "model"] as const).find((one) => existsSync(folder.fileOf(one)));
  if (!kind) throw new UsageError(`${folder.path}: expected a run's folder, with a model or a checkpoint`);
  const tensors = await TensorFile.open(folder.fileOf(kind));
  try {
    const facts = await factsIn(folder.fileOf(kind), tensors, kind);
    const resolved = await folder.resolvedJob();
    return { ...facts, job: resolved ?? facts.job, isResolved: resolved !== undefined };
  } finally {
    await tensors.close();
  }
}

async function outcomeOf(path: string): Promise<Omit<RunSummary, "path" | "settings">> {
  const { passes, done } = await resultsIn(path);
  const kept = passes.find(({ pass }) => pass === done?.bestPass) ?? passes.at(-1);
  return {
    isFinished: done !== undefined,
    passes: passes.length,
    bestPass: done?.bestPass,
    seconds: passes.reduce((sum, { seconds }) => sum + seconds, 0),
    trainingCost: kept?.cost,
    validation: kept?.validation,
    test: done?.test,
  };
}

/** Validation rows that were held out are a sample of the training files. */
async function baselineFor(path: string, facts: SavedRun): Promise<RunSummary["baseline"]> {
  const { data } = facts.job;
  if (data.format === "random" || data.format === "reader") return undefined;
  if (!facts.isResolved) throw new UsageError("the folder has only the model, which does not say where the data is");
  for (const rows of ["test", "validation", "train"] as const) {
    const files = data[rows];
    if (files === undefined || typeof files === "number") continue;
    const paths = resolveFiles(data.dir, files);
    const baseline = await withoutQuoting(path, paths, () => baselineOf(facts, paths));
    return baseline && { ...baseline, rows };
  }
  return undefined;
}

/** For each job, its values wherever they are not all alike. What only some jobs have, such as a layer, is one value. */
function differences(jobs: readonly Job[]): Record<string, unknown>[] {
  const found = jobs.map((): Record<string, unknown> => ({}));
  function compare(values: readonly unknown[], path: readonly string[]): void {
    if (values.every((value) => isDeepStrictEqual(value, values[0]))) return;
    if (!values.every(isMapping)) return values.forEach((value, at) => (found[at][path.join(".")] = value ?? null));
    for (const key of new Set(values.flatMap(Object.keys)))
      compare(
        values.map((value) => (Object.hasOwn(value, key) ? value[key] : undefined)),
        [...path, key],
      );
  }
  compare(jobs, []);
  return found;
}
