// Runs a job as its request says: here alone, as one trainer of a cluster, or as a whole cluster on this machine.

import { handOver } from "./data/index.js";
import type { JobDocument } from "./job/document.js";
import { loadJob } from "./job/load.js";
import { type Job, serverCount } from "./job/schema.js";
import { launch } from "./launcher/launch.js";
import { Placement } from "./placement.js";
import { prepare, type RunRequest } from "./preparation.js";
import { RunFolder } from "./run/folder.js";
import { type Observer, runTrainer } from "./session.js";

export async function runJob(request: RunRequest, observer: Observer): Promise<void> {
  const document = await loadJob(request.jobFile, request.overrides);
  const placement = await Placement.of(request, document.value.cluster.trainers);
  observer = placement.announcedTo(observer);
  if (request.join || serverCount(document.value) === 0)
    return runTrainer({ ...request, ...placement.forRank(request.join?.rank ?? 0) }, document, observer);

  // Whatever the trainers would refuse is refused here, once, before any of them starts.
  if (request.out) await new RunFolder(request.out.path).check(request.out.reuse);
  const read = await prepareForOthers(request, document, observer);
  try {
    return await launch(
      request,
      document.value,
      placement,
      observer,
      read && { handover: read.handover, fd: read.scratch.fd },
    );
  } finally {
    await read?.scratch.close();
  }
}

/** Keeps none of the rows in memory. */
async function prepareForOthers(
  request: RunRequest,
  document: JobDocument<Job>,
  { report }: Observer,
): ReturnType<typeof handOver> {
  const { origin, data } = await prepare(request, document, report);
  await origin.tensors?.close();
  return handOver(data).catch((error: unknown) => data.close().then(() => Promise.reject(error)));
}
