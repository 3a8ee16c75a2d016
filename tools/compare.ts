// Compares runs: the settings in which they differ, and their results.

import { existsSync } from "node:fs";
import { readMetadata, readResults, redactErrors, RunFolder, type RunMetadata } from "../checkpoint/index.js";
import { isHoldOut, resolveFiles } from "../data/index.js";
import { refuseUrl, UsageError } from "../files/index.js";
import type { Scores } from "../gradientmachine/index.js";
import { differences } from "../job/index.js";
import { type Baseline, computeBaseline } from "./baseline.js";

export interface RunSummary {
  readonly path: string;
  /** The values of the keys, as `--set` names them, on which the runs differ. */
  readonly settings: Readonly<Record<string, unknown>>;
  readonly isFinished: boolean;
  readonly passes: number;
  readonly bestPass?: number;
  readonly seconds: number;
  /** The cost and the validation scores of the best pass, or else the last. */
  readonly trainingCost?: number;
  readonly validation?: Scores;
  readonly test?: Scores;
  readonly baseline?: Baseline & { readonly rows: "test" | "validation" | "train" };
}

interface SavedRun extends RunMetadata<"model"> {
  /** Whether the job is the folder's own. Paths in a model or a checkpoint are never opened. */
  readonly isResolved: boolean;
}

export async function compareRuns(paths: readonly string[]): Promise<{ runs: RunSummary[]; notes: string[] }> {
  const saved: SavedRun[] = [];
  for (const path of paths) saved.push(await readRun(new RunFolder(path)));
  const differing = differences(saved.map(({ job }) => job));
  const runs: RunSummary[] = [];
  const notes: string[] = [];
  for (const [at, path] of paths.entries()) {
    const baseline = await findBaseline(path, saved[at]).catch((error: unknown) => {
      if (!(error instanceof UsageError)) throw error;
      notes.push(`${path} has no baseline, since its data cannot be read: ${error.message}`);
      return undefined;
    });
    const settings = Object.fromEntries(
      differing.map(({ path: keys, values }) => [keys.join("."), values[at] ?? null]),
    );
    runs.push({ path, settings, ...(await readOutcome(path)), baseline });
  }
  return { runs, notes };
}

/** A checkpoint comes first, since a run that goes on from a finished one leaves the old model until it ends. */
async function readRun(folder: RunFolder): Promise<SavedRun> {
  refuseUrl(folder.path);
  const kind = (["checkpoint", "model"] as const).find((one) => existsSync(folder.pathOf(one)));
  if (!kind) throw new UsageError(`${folder.path}: expected a run's folder, with a model or a checkpoint`);
  const metadata = await readMetadata(folder.pathOf(kind), kind);
  const resolved = await folder.resolvedJob();
  return { ...metadata, job: resolved ?? metadata.job, isResolved: resolved !== undefined };
}

async function readOutcome(path: string): Promise<Omit<RunSummary, "path" | "settings">> {
  const { passes, done } = await readResults(path);
  const kept = passes.find(({ pass }) => pass === done?.bestPass) ?? passes.at(-1);
  return {
    isFinished: done !== undefined,
    passes: passes.at(-1)?.pass ?? 0,
    bestPass: done?.bestPass,
    seconds: passes.reduce((sum, { seconds }) => sum + seconds, 0),
    trainingCost: kept?.cost,
    validation: kept?.validation,
    test: done?.test,
  };
}

/** Validation rows that were held out are a sample of the training files. */
async function findBaseline(path: string, metadata: SavedRun): Promise<RunSummary["baseline"]> {
  const { data } = metadata.job;
  if (data.format === "random" || data.format === "reader") return undefined;
  if (!metadata.isResolved) throw new UsageError("the folder has only the model, which does not say where the data is");
  for (const rows of ["test", "validation", "train"] as const) {
    const files = data[rows];
    if (files === undefined || isHoldOut(files)) continue;
    const paths = resolveFiles(data.dir, files);
    const baseline = await redactErrors(path, paths, () => computeBaseline(metadata, paths));
    return baseline && { ...baseline, rows };
  }
  return undefined;
}
