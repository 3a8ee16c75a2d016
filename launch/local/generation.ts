// Starts the servers and trainers of one generation on this machine, relays their events, and outlives them all.

import { setTimeout as sleep } from "node:timers/promises";
import { listServers } from "../../checkpoint/index.js";
import { host } from "../../collective/index.js";
import { availableCores, range } from "../../compute/index.js";
import { type Job, type RunEvent, serverCount } from "../../job/index.js";
import { isSplit, type Observer, type RunRequest } from "../../trainer/index.js";
import type { Placement } from "../placement.js";
import { type Casualty, Child } from "./child.js";

/** Once the generation is over, well or not, the children get this long to notice it and say why. */
const GRACE_MS = 1500;
/** The descriptor that follows a child's three streams and its channel. */
const INHERITED_FD = 4;

/** What all the generations of a run have in common. */
export interface Launch {
  readonly request: RunRequest;
  readonly job: Job;
  readonly placing: Promise<Placement>;
  /** Every call between the children must present it, since other users of the machine can reach their ports. */
  readonly token: string;
  /** What the launcher has read, which if the files are split is only trainer 0's. */
  readonly data?: RunRequest["inherited"];
}

interface Listeners extends Observer {
  /** Is told if a child is sent a signal to stop. */
  readonly onSignalled: (words: string) => void;
}

/** Resolves when all the children are gone, with what went wrong if anything did. */
export async function runGeneration(
  { request, job, placing, token, data }: Launch,
  recoveries: number,
  { report, signal, onSignalled }: Listeners,
): Promise<Casualty | undefined> {
  const loopback = { host: "127.0.0.1", port: 0, credentials: { token } };
  const { lease, timeout, mode } = job.cluster;
  let unlist: Promise<() => Promise<void>> | undefined;
  const relay = (event: RunEvent): void => {
    if (event.event !== "start") return report(event);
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
      address: loopback,
      device: request.serverDevice ?? "cpu",
      threads: threadsFor(servers),
      timeoutSeconds: timeout,
      leaseSeconds: lease,
      launched: { recoveries },
    }),
  );
  const meeting = mode === "allReduce" ? await host(loopback, Infinity) : undefined;
  const rendezvous = meeting && { address: meeting.address, token: meeting.token };
  // The children load their code while the adapters are listed.
  const ordered = Promise.all([Promise.all(listening), placing]).then(([addresses, placement]) => {
    ({ report } = placement.announcedTo({ report }));
    for (const [rank, trainer] of trainers.entries()) {
      const inherited = heir(rank) ? { handover: data!.handover, fd: INHERITED_FD } : undefined;
      trainer.order({
        kind: "train",
        snapshot: { file: request.jobFile, job },
        request: {
          ...request,
          ...placement.forRank(rank),
          threads: threadsFor(trainers),
          join: { servers: addresses, rank, rendezvous },
          inherited,
          job: undefined,
        },
      });
    }
  });
  let misplaced: Error | undefined;
  ordered.catch((error: Error) => ((misplaced = error), children.forEach((child) => child.kill())));
  const stop = (): void => trainers[0].order({ kind: "stop" });
  if (signal?.aborted) stop();
  signal?.addEventListener("abort", stop);
  for (const child of children) void child.signalled.then(onSignalled);
  try {
    const casualty = await supervise(children, trainers[0]);
    if (misplaced) throw misplaced;
    return casualty;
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
  const [cause] = (["death", "freeze", "usage", "loss", "other"] as const).flatMap((fault) =>
    casualties.filter((one) => one.fault === fault),
  );
  for (const child of children) child.kill();
  await allEnded;
  return cause;
}
