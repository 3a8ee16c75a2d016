// Runs a whole cluster on this machine: it starts the servers and trainers, speaks for them, and outlives them all. When one
// is lost it ends the rest, and starts a new generation from the last checkpoint.

import { randomUUID } from "node:crypto";
import { availableCores } from "../../compute/index.js";
import { setTimeout as sleep } from "node:timers/promises";
import { host } from "../../collective/index.js";
import { range } from "../../compute/index.js";
import type { RunEvent } from "../events.js";
import { serverCount } from "../job/cluster.js";
import type { Job } from "../job/schema.js";
import type { Placement } from "../placement.js";
import type { RunRequest } from "../preparation.js";
import { listServers } from "../run/servers.js";
import type { Observer } from "../session.js";
import { isSplit } from "../split.js";
import { type Casualty, Child } from "./child.js";

/** Once the run is over, well or not, the children get this long to notice it and let go of the run's folder. */
const GRACE_MS = 1500;
/** The descriptor that follows a child's three streams and its channel. */
const INHERITED_FD = 4;

/** `data` is what the launcher has read, which if the files are split is only trainer 0's. */
export async function launch(
  asked: RunRequest,
  job: Job,
  placing: Promise<Placement>,
  { report, signal }: Observer,
  data?: RunRequest["inherited"],
): Promise<void> {
  const [request, { restarts }] = [{ ...asked, launch: { run: randomUUID() } }, job.cluster];
  let isOver = false;
  const relay = (event: RunEvent): void => {
    isOver ||= event.event === "done" || event.event === "stopped";
    report(event);
  };
  for (let recoveries = 0; ; recoveries++) {
    const { casualty, interference } = await launchOnce(
      request,
      job,
      placing,
      { report: relay, signal },
      recoveries,
      data,
    );
    // A signal to one child alone also stops the run in order, but it is not what the user of this command asked for.
    if (interference && !signal?.aborted && (isOver || !casualty)) throw new Error(interference);
    if (!casualty || isOver) return;
    const { error, fault } = casualty;
    if ((fault !== "death" && fault !== "loss") || restarts === 0 || !request.out) throw error;
    // Ctrl-C itself ends the children that a recovery is still starting.
    if (signal?.aborted) {
      report({ event: "note", message: `${error.message}, so the run stops at its last checkpoint` });
      return report({ event: "stopped", out: request.out.path });
    }
    if (interference) throw error;
    if (recoveries === restarts)
      throw new Error(`${error.message}, and the job has used its ${restarts} cluster.restarts`);
    report({ event: "recovery", cause: error.message });
  }
}

async function launchOnce(
  request: RunRequest,
  job: Job,
  placing: Promise<Placement>,
  { report, signal }: Observer,
  recoveries: number,
  data?: RunRequest["inherited"],
): Promise<{ casualty?: Casualty; interference?: string }> {
  const { lease, timeout, mode } = job.cluster;
  let unlist: Promise<() => Promise<void>> | undefined;
  const relay = (event: RunEvent): void => {
    if (event.event !== "start") return report(event);
    // By now trainer 0 has claimed the folder.
    const { out } = request;
    if (out && servers.length > 0) unlist ??= Promise.all(listening).then((all) => listServers(out.path, all));
    report({ ...event, processes: children.map(({ info }) => info) });
  };
  const servers = range(serverCount(job.cluster)).map((index) => new Child("pserver", index, lease));
  const heir = (rank: number): boolean => data !== undefined && (rank === 0 || !isSplit(job));
  const trainers = range(job.cluster.trainers).map(
    (rank) => new Child("trainer", rank, lease, rank === 0 ? relay : undefined, heir(rank) ? [data!.fd] : []),
  );
  const children: Child[] = [...trainers, ...servers];

  // Trainers compute while servers wait, and the reverse, so each group shares all the cores.
  const threadsFor = (group: readonly Child[]): number =>
    request.threads ?? Math.max(1, Math.floor(availableCores() / group.length));
  const listening = servers.map((server) =>
    server.serve({
      kind: "serve",
      device: request.serverDevice ?? "cpu",
      threads: threadsFor(servers),
      timeoutSeconds: timeout,
      leaseSeconds: lease,
      recoveries,
    }),
  );
  const meeting = mode === "allReduce" ? await host({ host: "127.0.0.1", port: 0 }, Infinity) : undefined;
  const rendezvous = meeting && { address: meeting.address, token: meeting.token };
  // The children load their code while the adapters are listed.
  const ordered = Promise.all([Promise.all(listening), placing]).then(([addresses, placement]) => {
    ({ report } = placement.announcedTo({ report }));
    for (const [rank, trainer] of trainers.entries()) {
      const inherited = heir(rank) ? { handover: data!.handover, fd: INHERITED_FD } : undefined;
      trainer.order({
        kind: "train",
        request: {
          ...request,
          ...placement.forRank(rank),
          threads: threadsFor(trainers),
          join: { servers: addresses, rank, rendezvous },
          inherited,
          // Its scheduler started only the first generation.
          isSupervised: request.isSupervised && recoveries === 0,
        },
      });
    }
  });
  let misplaced: Error | undefined;
  ordered.catch((error: Error) => ((misplaced = error), children.forEach((child) => child.kill())));
  const stop = (): void => trainers[0].order({ kind: "stop" });
  if (signal?.aborted) stop();
  signal?.addEventListener("abort", stop);
  let interference: string | undefined;
  void Promise.race(children.map((child) => child.signalled)).then((words) => ((interference = words), stop()));
  try {
    const casualty = await supervise(children, trainers[0]);
    if (misplaced) throw misplaced;
    return { casualty, interference };
  } finally {
    meeting?.close();
    signal?.removeEventListener("abort", stop);
    await unlist?.then((remove) => remove());
  }
}

/** Resolves when all are gone and `chief` has finished. After a failure, it gives the cause rather than an echo of it. */
async function supervise(children: readonly Child[], chief: Child): Promise<Casualty | undefined> {
  const casualties: Casualty[] = [];
  const firstCasualty = new Promise<void>((resolve) => {
    for (const { ended } of children) void ended.then((casualty) => casualty && (casualties.push(casualty), resolve()));
  });
  const allEnded = Promise.all(children.map((child) => child.ended));
  const over = Promise.race([firstCasualty, chief.ended]);
  await Promise.race([allEnded, over.then(() => sleep(GRACE_MS, undefined, { ref: false }))]);
  // Whatever a server has lost, it tells the trainers as a plain failure, since they are not the ones to recover.
  const [cause] = (["death", "usage", "loss", "other"] as const).flatMap((fault) =>
    casualties.filter((one) => one.fault === fault),
  );
  for (const child of children) child.kill();
  await allEnded;
  return cause;
}
