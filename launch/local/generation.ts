// Starts the processes of one generation on this machine, relays their events, and waits for its end.

import { writeServerList } from "../../checkpoint/index.js";
import { startRendezvous } from "../../collective/index.js";
import { range } from "../../compute/index.js";
import { type Job, type ProcessInfo, type RunEvent, type RunEvents } from "../../job/index.js";
import { modes } from "../../pserver/index.js";
import type { Address } from "../../rpc/index.js";
import { isSplit, type LauncherContext, type RunRequest } from "../../trainer/index.js";
import { Deferred, withTimeout } from "../../util/index.js";
import type { Placement } from "../placement.js";
import { Child, type ChildFailure, FAILURE_KINDS } from "./child.js";
import { type LocalServers, threadsFor } from "./servers.js";

/** Once the generation is over, well or not, the children get this long to notice it and say why. */
const GRACE_MS = 1500;
/** The descriptor that follows a child's three streams and its channel. */
const INHERITED_FD = 4;

/** What all the generations of a run have in common. */
export interface LocalCluster {
  readonly request: RunRequest;
  readonly job: Job;
  /** If the files are split, its data is only trainer 0's. */
  readonly launcher: LauncherContext;
  readonly placement: Promise<Placement>;
  /** Where the children listen. */
  readonly loopback: Address;
  readonly servers: LocalServers;
  readonly events: RunEvents;
}

/** Resolves when all the trainers are gone, with what went wrong if anything did. */
export async function runGeneration(
  { request, job, launcher, placement, loopback, servers, events }: LocalCluster,
  recoveries: number,
  stop: AbortSignal,
  onChildSignalled: (error: Error) => void,
): Promise<ChildFailure | undefined> {
  const { lease, mode } = job.cluster;
  await servers.start();
  let placed: Placement;
  let unlist: Promise<() => Promise<void>> | undefined;
  function relay(event: RunEvent): void {
    if (event.event !== "start") return events.emit(event);
    const { out } = request;
    if (out && servers.children.length > 0) unlist ??= servers.addresses.then((all) => writeServerList(out.path, all));
    for (const message of placed.notes) events.note(message);
    const describe = ({ info }: Child): ProcessInfo => {
      const adapter = info.role === "trainer" && placed.forRank(info.index).adapter;
      return adapter ? { ...info, adapter: adapter.index } : info;
    };
    events.emit({ ...event, processes: children.map(describe) });
  }
  const hosted = modes[mode].connectsPeers ? await startRendezvous(loopback, Infinity) : undefined;
  const rendezvous = hosted && { address: hosted.address, token: hosted.token };
  const dataFor = (rank: number): LauncherContext["data"] => (rank === 0 || !isSplit(job) ? launcher.data : undefined);
  const trainers = range(job.cluster.trainers).map(
    (rank) => new Child("trainer", rank, lease, rank === 0 ? relay : undefined, dataFor(rank)?.fd),
  );
  const children: Child[] = [...trainers, ...servers.children];

  // The children load their code while the adapters are listed.
  const started = Promise.all([servers.addresses, placement]).then(([addresses, chosen]) => {
    placed = chosen;
    for (const [rank, trainer] of trainers.entries()) {
      const data = dataFor(rank);
      const own = {
        ...chosen.forRank(rank),
        threads: threadsFor(request, trainers.length),
        join: { servers: addresses, rank, rendezvous },
      };
      const shared = {
        job: undefined,
        launcher: {
          ...launcher,
          recoveries,
          warnings: [...events.warnings],
          data: data && { ...data, fd: INHERITED_FD },
        },
      };
      trainer.send({
        kind: "train",
        snapshot: { file: request.jobFile, job },
        request: { ...request, ...own, ...shared },
      });
    }
  });
  let placementError: Error | undefined;
  started.catch((error: Error) => {
    placementError = error;
    for (const child of children) child.kill();
  });
  const requestStop = (): void => trainers[0].send({ kind: "stop" });
  if (stop.aborted) requestStop();
  stop.addEventListener("abort", requestStop);
  for (const child of children) void child.signalled.then(onChildSignalled);
  try {
    const failure = await waitForTrainers(trainers, servers.children, recoveries);
    if (placementError) throw placementError;
    return failure;
  } finally {
    hosted?.close();
    stop.removeEventListener("abort", requestStop);
    await unlist?.then((remove) => remove());
  }
}

/** Resolves when trainer 0 has finished or any child has failed or is stuck, and all trainers are gone. Of several failures, it gives the root cause. */
async function waitForTrainers(
  trainers: readonly Child[],
  servers: readonly Child[],
  generation: number,
): Promise<ChildFailure | undefined> {
  const failures: ChildFailure[] = [];
  const ofTrainers: ChildFailure[] = [];
  const over = new Deferred<void>();
  const watch = async (child: Child): Promise<void> => {
    const failure = await child.ended;
    if (failure) failures.push(failure);
    if (failure && trainers.includes(child)) ofTrainers.push(failure);
    if (failure || child === trainers[0]) over.resolve();
  };
  for (const server of servers)
    server.onLoss = (lost, failure) => {
      if (lost !== generation) return;
      failures.push(failure);
      over.resolve();
    };
  const serversEnded = Promise.all(servers.map(watch));
  const trainersEnded = Promise.all(trainers.map(watch));
  await over.promise;
  // Once a process is known to be lost, the servers have nothing to add, and wait for the next generation.
  const isLoss = (): boolean => failures.some(({ kind }) => kind === "death" || kind === "freeze");
  await withTimeout(
    trainersEnded.then(() => (isLoss() ? undefined : serversEnded)),
    GRACE_MS,
  );
  const [cause] = FAILURE_KINDS.flatMap((kind) => failures.filter((failure) => failure.kind === kind));
  // A server passes its own error on to the trainers, which add what they were training on.
  const relayed = cause?.kind === "other" ? ofTrainers.find(({ kind }) => kind === "other") : undefined;
  for (const trainer of trainers) trainer.kill();
  await trainersEnded;
  return relayed ?? cause;
}
