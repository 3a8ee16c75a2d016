// Starts the servers and trainers of one generation on this machine, relays their events, and waits for them all.

import { writeServerList } from "../../checkpoint/index.js";
import { startRendezvous } from "../../collective/index.js";
import { availableCores, range } from "../../compute/index.js";
import { type Job, type ProcessInfo, type RunEvent, type RunEvents, serverCount } from "../../job/index.js";
import { modes } from "../../pserver/index.js";
import { wireThreadsFor } from "../../rpc/index.js";
import { isSplit, type LauncherContext, type RunRequest } from "../../trainer/index.js";
import { Deferred, withTimeout } from "../../util/index.js";
import type { Placement } from "../placement.js";
import { Child, type ChildFailure, FAILURE_KINDS } from "./child.js";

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
  /** Every call between the children must present it, since other users of the machine can reach their ports. */
  readonly token: string;
  readonly events: RunEvents;
}

/** Resolves when all the children are gone, with what went wrong if anything did. */
export async function runGeneration(
  { request, job, launcher, placement, token, events }: LocalCluster,
  recoveries: number,
  stop: AbortSignal,
  onChildSignalled: (error: Error) => void,
): Promise<ChildFailure | undefined> {
  const loopback = { host: "127.0.0.1", port: 0, credentials: { token } };
  const { lease, timeout, mode } = job.cluster;
  let placed: Placement;
  let unlist: Promise<() => Promise<void>> | undefined;
  function relay(event: RunEvent): void {
    if (event.event !== "start") return events.emit(event);
    const { out } = request;
    if (out && servers.length > 0) unlist ??= Promise.all(listening).then((all) => writeServerList(out.path, all));
    for (const message of placed.notes) events.note(message);
    const describe = ({ info }: Child): ProcessInfo => {
      const adapter = info.role === "trainer" && placed.forRank(info.index).adapter;
      return adapter ? { ...info, adapter: adapter.index } : info;
    };
    events.emit({ ...event, processes: children.map(describe) });
  }
  const dataFor = (rank: number): LauncherContext["data"] => (rank === 0 || !isSplit(job) ? launcher.data : undefined);
  const servers = range(serverCount(job.cluster)).map((index) => new Child("pserver", index, lease));
  const trainers = range(job.cluster.trainers).map(
    (rank) => new Child("trainer", rank, lease, rank === 0 ? relay : undefined, dataFor(rank)?.fd),
  );
  const children: Child[] = [...trainers, ...servers];

  // Trainers compute while servers wait, and the reverse, so each group shares all the cores.
  const threadsFor = (group: readonly Child[]): number =>
    request.threads ?? Math.max(1, Math.floor(availableCores() / group.length));
  const listening = servers.map((server) =>
    server.serve({
      kind: "serve",
      address: loopback,
      device: request.serverDevice ?? "cpu",
      threads: threadsFor(servers),
      wirePorts: range(job.cluster.wireThreads ?? wireThreadsFor(children.length, availableCores())).map(() => 0),
      folder: request.out?.path,
      timeoutSeconds: timeout,
      leaseSeconds: lease,
      launched: { recoveries },
    }),
  );
  const hosted = modes[mode].connectsPeers ? await startRendezvous(loopback, Infinity) : undefined;
  const rendezvous = hosted && { address: hosted.address, token: hosted.token };
  // The children load their code while the adapters are listed.
  const started = Promise.all([Promise.all(listening), placement]).then(([addresses, chosen]) => {
    placed = chosen;
    for (const [rank, trainer] of trainers.entries()) {
      const data = dataFor(rank);
      const own = {
        ...chosen.forRank(rank),
        threads: threadsFor(trainers),
        join: { servers: addresses, rank, rendezvous },
      };
      const shared = { job: undefined, launcher: { ...launcher, data: data && { ...data, fd: INHERITED_FD } } };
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
    const failure = await waitForChildren(children, trainers[0]);
    if (placementError) throw placementError;
    return failure;
  } finally {
    hosted?.close();
    stop.removeEventListener("abort", requestStop);
    await unlist?.then((remove) => remove());
  }
}

/** Resolves when `leader` has finished or any child has failed, and all are gone. Of several failures, it gives the root cause. */
async function waitForChildren(children: readonly Child[], leader: Child): Promise<ChildFailure | undefined> {
  const failures: ChildFailure[] = [];
  const over = new Deferred<void>();
  const allEnded = Promise.all(
    children.map(async (child) => {
      const failure = await child.ended;
      if (failure) failures.push(failure);
      if (failure || child === leader) over.resolve();
    }),
  );
  await over.promise;
  await withTimeout(allEnded, GRACE_MS);
  const [cause] = FAILURE_KINDS.flatMap((kind) => failures.filter((failure) => failure.kind === kind));
  for (const child of children) child.kill();
  await allEnded;
  return cause;
}
