// Where a trainer finds its slot and its servers: in its flags, or in etcd.

import { UsageError } from "../../files/index.js";
import { type Job, needsAllTrainers, serverCount } from "../../job/index.js";
import type { FailureSignal } from "../../util/index.js";
import type { Place, RunRequest } from "../preparation.js";

export interface Directory {
  /** Who keeps `find` from resolving. */
  readonly missing: string;
  /** Nothing for a trainer that is alone. If the place ceases to hold before `settle`, `failure` is set to a `PeerLostError`. */
  find(failure: FailureSignal): Promise<Place | undefined>;
  /** Says that training has begun. From then on the processes' own pings find a loss. */
  settle(): void;
  /** Says that the job is over. */
  finish(): Promise<void>;
  close(): Promise<void>;
}

/** The job has ended while this trainer stood by. */
export class Redundant extends Error {}

/** Trainers past those that the job starts with may join it, if there is a slice for each and their number may change. */
function slotCount(job: Job): number {
  const { trainers, slices = 0, restarts, minTrainers } = job.cluster;
  return restarts > 0 && (minTrainers !== undefined || !needsAllTrainers(job)) ? Math.max(trainers, slices) : trainers;
}

export async function directoryOf({ join, etcd }: RunRequest, job: Job): Promise<Directory> {
  const { cluster } = job;
  const rendezvous = join?.rendezvous ?? etcd?.rendezvous;
  if ((join ?? etcd) && (cluster.mode === "allReduce") !== (rendezvous !== undefined))
    throw new UsageError(
      "a trainer with a --rank needs --rendezvous if cluster.mode is allReduce, and otherwise --connect alone",
    );
  if (etcd) {
    const { EtcdDirectory } = await import("./etcd/directory.js");
    const servers = Math.max(serverCount(cluster), Number(cluster.mode !== "allReduce"));
    return new EtcdDirectory(etcd, { slots: servers > 0 ? slotCount(job) : cluster.trainers, servers }, cluster.lease);
  }
  if (join && join.rank >= (join.servers.length > 0 ? slotCount(job) : cluster.trainers))
    throw new UsageError(`--rank: expected a number below the ${cluster.trainers} of --trainers, found ${join.rank}`);
  return { missing: "", find: async () => join, settle() {}, finish: async () => {}, close: async () => {} };
}
