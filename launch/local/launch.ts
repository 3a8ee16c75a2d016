// Runs a whole cluster on this machine. When a process is lost it ends the trainers, and starts a new generation.

import { randomUUID } from "node:crypto";
import { RunFolder } from "../../checkpoint/index.js";
import { DryRunDevice } from "../../compute/index.js";
import { shareData } from "../../data/index.js";
import { checkFits, type Network } from "../../gradientmachine/index.js";
import { holdsCode, type Job, type JobDocument, type RunEvents } from "../../job/index.js";
import { Preparer, RepeatedFailures, type RunRequest, stateVectorsIn, Supervisor } from "../../trainer/index.js";
import { inBackground } from "../../util/index.js";
import { Placement } from "../placement.js";
import { createLoopbackAddress } from "./child.js";
import { type LocalCluster, runGeneration } from "./generation.js";
import { LocalServers } from "./servers.js";

export async function launchCluster(
  request: RunRequest,
  document: JobDocument<Job>,
  events: RunEvents,
  signal?: AbortSignal,
): Promise<void> {
  const job = document.value;
  if (request.job && holdsCode(job))
    throw document.error(
      ["cluster"],
      "code cannot pass to other processes; give the path of a module that exports the job",
    );
  // Adapters are listed while the data is read and the children start.
  const placement = inBackground(Placement.choose(request, job.cluster.trainers));
  // The launcher holds the lock through all generations, and trainer 0 writes under it.
  const lock = request.out && (await new RunFolder(request.out.path).claim(request.out.reuse, request.isSupervised));
  let read: Awaited<ReturnType<typeof shareData>> | undefined;
  try {
    // Whatever the trainers would refuse is refused here, once, before any of them starts.
    const preparer = new Preparer(document, events);
    // A GPU's limits are known only to the trainer that opens it.
    const checkFitsCpu = async (network: Network): Promise<void> => {
      if ((await placement).forRank(0).device === "cpu")
        checkFits(network, await DryRunDevice.open("cpu"), stateVectorsIn({ job, network }, false));
    };
    const formulas = await preparer
      .prepare(request, 0, job.cluster.trainers, checkFitsCpu)
      .then(async ({ data, network, initial }) => {
        await initial.tensors?.close();
        // The rows go to a scratch file, so the launcher keeps none in memory.
        read = await shareData(data);
        return network.formulaDigests;
      })
      .catch(async (error: unknown) => {
        await preparer.close();
        throw error;
      });
    if (request.adapters) await placement;
    const data = read && { sharedData: read.sharedData, fd: read.scratch.fd };
    const launcher = { runId: randomUUID(), formulas, lock: lock?.holder, data };
    const loopback = createLoopbackAddress();
    const servers = new LocalServers(request, job, loopback);
    await supervise({ request, job, launcher, placement, loopback, servers, events }, signal).finally(() =>
      servers.kill(),
    );
  } finally {
    await read?.scratch.close();
    lock?.release();
  }
}

async function supervise(cluster: LocalCluster, signal?: AbortSignal): Promise<void> {
  const { request, job, events } = cluster;
  // A signal to any one child stops the whole run, as one to this process does.
  const childSignalled = new AbortController();
  const stop = AbortSignal.any(signal ? [signal, childSignalled.signal] : [childSignalled.signal]);
  let ending: "done" | "stopped" | undefined;
  events.subscribe(({ event }) => {
    if (event === "done" || event === "stopped") ending = event;
  });
  const failures = new RepeatedFailures(events);
  let isFrozen = false;
  const supervisor = new Supervisor(events, {
    restarts: request.out ? job.cluster.restarts : 0,
    out: request.out?.path,
    stop,
    // Nothing that a job does can freeze a process, so that is no sign of a fault in the job.
    onRecovery: (error) => isFrozen || failures.throwIfRepeated(error),
  });
  await supervisor.run(async () => {
    const failure = await runGeneration(cluster, supervisor.recoveries, stop, (error) => childSignalled.abort(error));
    isFrozen = failure?.kind === "freeze";
    if (failure && !ending) throw failure.error;
  });
  // A signal to a child alone saves the run, but the command still fails.
  if (ending !== "done" && !signal?.aborted) childSignalled.signal.throwIfAborted();
}
