// Chooses a trainer's updater by the job's mode.

import type { TrainingStep } from "../gradientmachine/index.js";
import { AllReduceUpdater, AveragingUpdater, LocalUpdater, RemoteUpdater, TaskUpdater } from "../pserver/index.js";
import type { TrainerUpdater } from "../pserver/index.js";
import type { Share } from "./batches.js";
import type { Terms } from "./enrolment.js";
import { isAveraging, slicesIn } from "./job/cluster.js";
import type { Job } from "./job/schema.js";

/** In an asynchronous job, each trainer computes whole batches. */
export function shareOf({ cluster, train }: Job, rank: number, slices: number): Share {
  const place = cluster.mode === "async" ? { rank: 0, trainers: 1 } : { rank, trainers: cluster.trainers };
  return { ...place, slices: slicesIn(cluster, slices) * train.accumulate };
}

export async function updaterFor(
  { cluster, optimizer, train }: Job,
  { client, peers, earlierSteps }: Terms,
  step: TrainingStep,
  { slices }: Share,
): Promise<TrainerUpdater> {
  const { mode, wire, period } = cluster;
  const settings = { optimizer, seed: train.seed, earlierSteps, wire, slices };
  if (peers) return AllReduceUpdater.create(peers, step, settings, client);
  if (!client) return LocalUpdater.create(settings, step, slices);
  if (!isAveraging(cluster)) return new (mode === "async" ? TaskUpdater : RemoteUpdater)(client, step, settings);
  const elasticity = mode === "elastic" ? cluster.elasticity : undefined;
  return AveragingUpdater.create(client, step, { ...settings, slices: train.accumulate, period, elasticity });
}
