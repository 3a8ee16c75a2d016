// Runs a job as its request says: here alone, as one trainer of a cluster, or as a whole cluster on this machine.

import { randomBytes, randomUUID } from "node:crypto";
import { type Holder, RunFolder } from "../checkpoint/index.js";
import { handOver } from "../data/index.js";
import { holdsCode, type Job, type JobDocument, loadJob, serverCount } from "../job/index.js";
import { type Observer, Preparer, resumingIfSupervised, type RunRequest, runTrainer } from "../trainer/index.js";
import { endingReport } from "./ending.js";
import { launch } from "./local/launch.js";
import { Placement } from "./placement.js";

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
  // The launcher holds the lock through all generations, and trainer 0 writes under it.
  const lock = request.out && (await new RunFolder(request.out.path).claim(request.out.reuse, request.isSupervised));
  try {
    await launchWith(request, document, placing, observer, lock?.holder);
  } finally {
    lock?.release();
  }
}

/** Whatever the trainers would refuse is refused here, once, before any of them starts. Adapters are listed meanwhile. */
async function launchWith(
  request: RunRequest,
  document: JobDocument<Job>,
  placing: Promise<Placement>,
  observer: Observer,
  lock?: Holder,
): Promise<void> {
  const preparer = new Preparer(document, observer.report);
  let read: Awaited<ReturnType<typeof handOver>>;
  let formulas: Record<string, string>;
  try {
    const { data, network, origin } = await preparer.prepare(request);
    await origin.tensors?.close();
    formulas = network.formulas;
    // The launcher keeps none of the rows in memory.
    read = await handOver(data);
  } catch (error) {
    await preparer.close();
    throw error;
  }
  try {
    if (request.adapters) await placing;
    const data = read && { handover: read.handover, fd: read.scratch.fd };
    const token = randomBytes(32).toString("hex");
    const shared = { ...request, launch: { run: randomUUID(), formulas, lock } };
    await launch({ request: shared, job: document.value, placing, token, data }, observer);
  } finally {
    await read?.scratch.close();
  }
}
