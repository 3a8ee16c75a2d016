// Launches a job under Slurm. Each launch has a new folder in the run's, for its script, job, credentials and log.

import { existsSync } from "node:fs";
import { mkdir, readdir, readFile, rm } from "node:fs/promises";
import { join, resolve } from "node:path";
import { RunFolder } from "../../../checkpoint/index.js";
import { hasCode, rethrowWithPath, UsageError } from "../../../files/index.js";
import { holdsCode } from "../../../job/index.js";
import { shellQuote } from "../command-lines.js";
import { createPrivateFile, loadCredentials } from "../credentials.js";
import { runProgram } from "../programs.js";
import { checkAgainstData, type LaunchPlan, loadLaunchedJob } from "../request.js";
import { batchScript, logPath, type SlurmRequest } from "./script.js";

const ID_FILE = "job-id";
const JOB_FILE = "job.json";
const REMEDY = "Launch from a login node of the cluster, or give --write FILE";

export async function planSlurm(given: SlurmRequest): Promise<LaunchPlan> {
  const { jobFile, out, init } = given;
  const request = { ...given, jobFile: resolve(jobFile), out: resolve(out), init: init && resolve(init) };
  const document = await loadLaunchedJob(given);
  const earlier = await listLaunches(request.out);
  await checkNoneIsQueued(request.out, earlier);
  const isResumed = checkEarlierRun(request);
  const folder = launchFolder(request.out, Math.max(0, ...earlier) + 1);
  const credentials = await loadCredentials(request, document.value);
  // The job may wait in the queue, and its trainers start again, long after its file has changed. A job with code cannot be copied.
  const resolved = holdsCode(document.value) ? undefined : { [JOB_FILE]: JSON.stringify(document.value, null, 2) };
  const started = resolved ? { ...request, jobFile: join(folder, JOB_FILE), set: [] } : request;
  const text = batchScript(started, document.value, credentials, folder);
  if (request.readsData)
    await checkAgainstData(given, document, isResumed ? { out: { path: out, reuse: "resume" } } : { init });

  /** Creates the launch's folder, and removes it if `use` fails. */
  const withFolder = async <T>(use: () => Promise<T>): Promise<T> => {
    await mkdir(request.out, { recursive: true }).catch(rethrowWithPath(out));
    await mkdir(folder, { mode: 0o700 }).catch(rethrowWithPath(folder));
    try {
      for (const [name, content] of Object.entries({ ...credentials.files, ...resolved }))
        await createPrivateFile(join(folder, name), content);
      return await use();
    } catch (error) {
      await rm(folder, { recursive: true, force: true });
      throw error;
    }
  };
  return {
    preview: text,
    notes: [],
    async write(file) {
      await withFolder(() => createPrivateFile(file, text));
      return `sbatch ${shellQuote(resolve(file))}`;
    },
    async submit() {
      const script = join(folder, "job.sh");
      const answer = await withFolder(async () => {
        await createPrivateFile(script, text);
        return runProgram("sbatch", ["--parsable", script], REMEDY);
      });
      const [id] = answer.trim().split("\n").at(-1)!.split(";");
      await createPrivateFile(join(folder, ID_FILE), id);
      return { id, follow: `tail -F ${shellQuote(logPath(folder, id))}`, cancel: `scancel ${id}` };
    },
  };
}

const launchFolder = (out: string, launch: number): string => join(out, `slurm-${launch}`);

async function listLaunches(out: string): Promise<number[]> {
  const names = await readdir(out).catch((error: Error) =>
    hasCode(error, "ENOENT") ? [] : rethrowWithPath(out)(error),
  );
  return names.flatMap((name) => /^slurm-(\d+)$/.exec(name)?.slice(1).map(Number) ?? []);
}

/** A job that waits in the queue has not locked the folder yet. */
async function checkNoneIsQueued(out: string, launches: readonly number[]): Promise<void> {
  const files = launches.map((launch) => join(launchFolder(out, launch), ID_FILE)).filter((file) => existsSync(file));
  if (files.length === 0) return;
  const ids = await Promise.all(files.map((file) => readFile(file, "utf8")));
  const queue = await runProgram("squeue", ["--me", "--noheader", "--format=%A"], "Launch from a login node");
  const id = queue.split(/\s+/).find((queued) => queued && ids.includes(queued));
  if (id) throw new UsageError(`${out} is in use by Slurm's job ${id}. Wait for it, cancel it, or give another --out`);
}

/** Returns whether there is a checkpoint, from which supervised trainers go on without being asked. */
function checkEarlierRun({ out, resume }: SlurmRequest): boolean {
  const folder = new RunFolder(out);
  const { hasCheckpoint } = folder;
  const hasModel = existsSync(folder.pathOf("model"));
  if (resume && !hasCheckpoint) throw new UsageError(`${out} has no checkpoint to resume from`);
  if (!resume && (hasCheckpoint || hasModel))
    throw new UsageError(`${out} holds an earlier run. Give --resume to continue it, or another --out`);
  return hasCheckpoint;
}
