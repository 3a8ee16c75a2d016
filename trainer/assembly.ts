// Chooses a trainer and its updater, by the job's optimizer and mode.

import type { Share } from "../data/index.js";
import type { GradientMachine, TrainingStep } from "../gradientmachine/index.js";
import { isAveraging, type Job, slicesIn } from "../job/index.js";
import { isLinear, isQuasiNewton, type OptimizerOptions, ruleFor, slotsOf } from "../optimizers/index.js";
import {
  AllReduceUpdater,
  AveragingUpdater,
  LocalUpdater,
  quasiNewtonUpdater,
  RemoteUpdater,
  TaskUpdater,
} from "../pserver/index.js";
import type { TrainerUpdater } from "../pserver/index.js";
import { ALONE, type Terms } from "./cluster/join.js";
import { FullPassTrainer, GradientTrainer } from "./gradient-trainer.js";
import { boosterUpdater } from "./linear.js";
import type { Preparation } from "./preparation.js";
import { TaskTrainer } from "./task-trainer.js";
import { type Outset, Trainer } from "./trainer.js";

/** In an asynchronous job, each trainer computes whole batches. */
export function shareOf({ cluster, train }: Job, rank: number, slices: number): Share {
  const place = cluster.mode === "async" ? { rank: 0, trainers: 1 } : { rank, trainers: cluster.trainers };
  return { ...place, slices: slicesIn(cluster, slices) * train.accumulate };
}

/** The rows in a step. A linear solver takes all at once. */
export const stepRowsOf = ({ optimizer, train }: Job): number =>
  isLinear(optimizer) ? Number.MAX_SAFE_INTEGER : train.batchSize * train.accumulate;

/** The vectors that the optimizer keeps beside the dense weights. */
export function slotsIn({ job: { optimizer }, network }: Preparation): readonly string[] {
  if (isLinear(optimizer)) return [];
  return isQuasiNewton(optimizer) ? slotsOf(optimizer) : ruleFor(optimizer, network.layout.parameters).slots;
}

export async function trainerFor(
  preparation: Preparation,
  machine: GradientMachine,
  terms: Terms,
  { plan, share, cost, phases }: Omit<Outset, "group" | "position">,
): Promise<Trainer> {
  const { job, data, network, origin } = preparation;
  const { group, position } = terms;
  const { train, optimizer, cluster } = job;
  const outset = { plan, share, group, position, cost, phases };
  const sharing = { ...share, sum: (values: readonly number[]) => group.sum(values) };
  if (isLinear(optimizer))
    return new Trainer(await boosterUpdater(preparation, optimizer, machine, terms, plan, sharing, phases), outset);

  const training = await machine.compileTraining({
    ...train,
    isAlone: group === ALONE && share.slices === 1,
    inBuckets: group !== ALONE && !isAveraging(cluster) && !isQuasiNewton(optimizer),
    longest: data.train.longest,
    rows: plan.capacity,
  });
  if (origin.lossScale) machine.device.write(training.lossScale.state, Float32Array.from(origin.lossScale));
  const material = { train, data: data.train, training };
  if (isQuasiNewton(optimizer)) {
    const settings = { options: optimizer, sharing, rows: plan.rows };
    const progress = origin.solver ?? { isConverged: false };
    const updater = await quasiNewtonUpdater(training, settings, progress, terms.client);
    const statistics = network.running.map(({ name }) => machine.statistics.get(name)!);
    return new FullPassTrainer(updater, outset, material, statistics);
  }
  const updater = await updaterFor(job, optimizer, terms, training, share);
  return updater instanceof TaskUpdater
    ? new TaskTrainer(updater, { ...outset, group: ALONE }, material)
    : new GradientTrainer(updater, outset, material);
}

async function updaterFor(
  { cluster, train }: Job,
  optimizer: OptimizerOptions,
  { client, peers, earlierSteps, scheduleStart }: Terms,
  step: TrainingStep,
  { slices }: Share,
): Promise<TrainerUpdater> {
  const { mode, wire, period } = cluster;
  const settings = { optimizer, seed: train.seed, earlierSteps, scheduleStart, wire, slices };
  if (peers) return AllReduceUpdater.create(peers, step, settings, client);
  if (!client) return LocalUpdater.create(settings, step, slices);
  if (!isAveraging(cluster)) return new (mode === "async" ? TaskUpdater : RemoteUpdater)(client, step, settings);
  const elasticity = mode === "elastic" ? cluster.elasticity : undefined;
  return AveragingUpdater.create(client, step, { ...settings, slices: train.accumulate, period, elasticity });
}
