// Where a trainer finds its initial rank and its servers: in its flags, or in etcd.

import { UsageError } from "../../files/index.js";
import { type Job, needsAllTrainers, serverCount } from "../../job/index.js";
import { modes } from "../../pserver/index.js";
import type { FailureSignal } from "../../util/index.js";
import type { ClusterAddresses, RunRequest } from "../request.js";

export interface Discovery {
  /** The process or key that `find` is waiting for, as messages name it. */
  readonly missing: string;
  /** If the addresses change before training starts, `failure` is set to a `PeerLostError`. */
  find(failure: FailureSignal): Promise<ClusterAddresses>;
  /** Stops failing the generation when addresses change, since the processes' own heartbeats now detect a loss. */
  onTrainingStarted(): void;
  announceFinished(): Promise<void>;
  close(): Promise<void>;
}

/** Trainers past those that the job starts with may join it, if there is a slice for each and their number may change. */
function maxTrainersOf(job: Job): number {
  const { trainers, slices = 0, restarts, minTrainers } = job.cluster;
  return restarts > 0 && (minTrainers !== undefined || !needsAllTrainers(job)) ? Math.max(trainers, slices) : trainers;
}

export async function createDiscovery({ join, etcd }: RunRequest, job: Job): Promise<Discovery> {
  const { cluster } = job;
  const { connectsPeers = false } = modes[cluster.mode];
  if (connectsPeers !== ((join ?? etcd)!.rendezvous !== undefined))
    throw new UsageError(
      "a trainer with a --rank needs --rendezvous if cluster.mode is allReduce, and otherwise --connect alone",
    );
  const servers = join?.servers.length ?? Math.max(serverCount(cluster), Number(!connectsPeers));
  const maxTrainers = servers > 0 ? maxTrainersOf(job) : cluster.trainers;
  if (!join)
    return new (await import("./etcd/discovery.js")).EtcdDiscovery(etcd!, { maxTrainers, servers }, cluster.lease);
  if (join.rank >= maxTrainers) {
    const limit = maxTrainers > cluster.trainers ? "cluster.slices" : "--trainers";
    throw new UsageError(`--rank: expected a number below the ${maxTrainers} of ${limit}, found ${join.rank}`);
  }
  return { missing: "", find: async () => join, onTrainingStarted() {}, async announceFinished() {}, async close() {} };
}
