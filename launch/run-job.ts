// Runs a job as its request says: here alone, as one trainer of a cluster, or as a whole cluster on this machine.

import { RunFolder } from "../checkpoint/index.js";
import { describeIgnoredKeys, type Job, loadJob, type RunEvent, RunEvents, serverCount } from "../job/index.js";
import { isClusterMember, resumeIfSupervised, trainAlone, TrainerProcess, trainInCluster } from "../trainer/index.js";
import type { RunRequest } from "../trainer/index.js";
import { watchReport } from "./final-report.js";
import { launchCluster } from "./local/launch.js";
import { Placement } from "./placement.js";

interface RunOptions {
  readonly onEvent: (event: RunEvent) => void;
  /** Asks for a stop, after a checkpoint of the step under way. */
  readonly signal?: AbortSignal;
}

export async function runJob(asked: RunRequest, { onEvent, signal }: RunOptions): Promise<void> {
  const request = resumeIfSupervised(asked);
  const document = await loadJob(request.jobFile, request.overrides, request.job);
  const { cluster } = document.value;
  const events = new RunEvents();
  events.subscribe(onEvent);
  // A supervised trainer may be restarted, so it does not mark the report as failed or stopped.
  const finishReport = request.isSupervised ? undefined : watchReport(events);
  const isInCluster = isClusterMember(request);
  const isOneProcess = cluster.trainers + serverCount(cluster) === 1;
  try {
    for (const note of describeIgnoredKeys(document, !isInCluster && isOneProcess)) events.note(note);
    if (!request.isSupervised && request.out?.reuse !== "resume") await noteMismatches(request, document.value, events);
    if (!isInCluster && !isOneProcess) await launchCluster(request, document, events, signal);
    else {
      const placement = await Placement.choose(request, cluster.trainers);
      const trainerProcess = new TrainerProcess(
        { ...request, ...placement.forRank(request.join?.rank ?? 0) },
        document,
        events,
      );
      await (isInCluster ? trainInCluster : trainAlone)(trainerProcess, signal).finally(() => trainerProcess.close());
    }
  } catch (error) {
    await finishReport?.(error as Error);
    throw error;
  }
  await finishReport?.();
}

/** A job for one Hugging Face checkpoint would train on the weights of another of the same shapes. */
async function noteMismatches({ init }: RunRequest, job: Job, events: RunEvents): Promise<void> {
  const path = init ?? job.init.from;
  if (path === undefined || !new RunFolder(path).isHuggingFace) return;
  const { mismatchesWith } = await import("../convert/index.js");
  for (const mismatch of await mismatchesWith(job, path)) events.warn(mismatch);
}
