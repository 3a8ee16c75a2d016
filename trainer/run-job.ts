// Runs a job as its request says: here alone, as one trainer of a cluster, or as a whole cluster on this machine.

import { runTrainer } from "./career.js";
import { handOver } from "./data/index.js";
import { serverCount } from "./job/cluster.js";
import { holdsCode } from "./job/code.js";
import type { JobDocument } from "./job/document.js";
import { loadJob } from "./job/load.js";
import type { Job } from "./job/schema.js";
import { launch } from "./launcher/launch.js";
import { Placement } from "./placement.js";
import { Preparer, resumingIfSupervised, type RunRequest } from "./preparation.js";
import { endingReport } from "./report/ending.js";
import { RunFolder } from "./run/folder.js";
import type { Observer } from "./session.js";

export const runJob = endingReport(run);

async function run(asked: RunRequest, observer: Observer): Promise<void> {
  const request = resumingIfSupervised(asked);
  const document = await loadJob(request.jobFile, request.overrides, request.job);
  const { cluster } = document.value;
  const placing = Placement.of(request, cluster.trainers);
  if (request.join || request.etcd || cluster.trainers + serverCount(cluster) === 1) {
    const placement = await placing;
    const placed = { ...request, ...placement.forRank(request.join?.rank ?? 0) };
    return runTrainer(placed, document, placement.announcedTo(observer));
  }

  placing.catch(() => {});
  if (request.job && holdsCode(document.value))
    throw document.error(
      ["cluster"],
      "code cannot pass to other processes; give the path of a module that exports the job",
    );
  // Whatever the trainers would refuse is refused here, once, before any of them starts. Adapters are listed meanwhile.
  if (request.out) await new RunFolder(request.out.path).check(request.out.reuse, request.isSupervised);
  const read = await prepareForOthers(request, document, observer);
  try {
    if (request.adapters) await placing;
    return await launch(
      request,
      document.value,
      placing,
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
  const preparer = new Preparer(document, report);
  const read = preparer.dataFor(request).then(handOver);
  return read.catch((error: unknown) => preparer.close().then(() => Promise.reject(error)));
}
