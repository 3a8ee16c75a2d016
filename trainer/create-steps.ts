// Chooses a trainer's kind of step and its updater, by the job's optimizer and mode.

import { isDeepStrictEqual } from "node:util";
import { isStream } from "../data/index.js";
import { compileTraining } from "../gradientmachine/index.js";
import { ItemCounts } from "../inference/index.js";
import { isLinear, isQuasiNewton, UNSCALED } from "../optimizers/index.js";
import {
  AsyncRemoteUpdater,
  createQuasiNewtonUpdater,
  LocalUpdater,
  modes,
  type ProcessGroup,
} from "../pserver/index.js";
import { AsyncSteps } from "./async-steps.js";
import { type ClusterContext, GROUP_OF_ONE } from "./context.js";
import { FullBatchSteps, GradientSteps } from "./gradient-steps.js";
import { createBoosterUpdater } from "./linear/updater.js";
import { assignSlices, type DataPlan, sharedPlan, type SliceAssignment, stepRowsOf } from "./pass-plan.js";
import type { Replica } from "./process.js";
import { ProgressiveValidation } from "./progressive-validation.js";
import { RecoveryReporter } from "./recovery-state.js";
import { createLoader } from "./slice-loader.js";
import { isSplit, planSplitPass } from "./split.js";
import { Steps } from "./steps.js";
import { StreamPlan } from "./stream-plan.js";

async function planPass(replica: Replica, assignment: SliceAssignment, group: ProcessGroup): Promise<DataPlan> {
  const { job, data, network } = replica;
  const { train: dataset, digest } = data;
  if (isSplit(job)) return { ...(await planSplitPass(replica, assignment, group)), dataset };
  return { ...sharedPlan(dataset.count, stepRowsOf(job), assignment, network.retrieval?.groupRows), dataset, digest };
}

export async function createSteps(replica: Replica, cluster: ClusterContext): Promise<Steps> {
  const { job, data, network, initial, machine, rank } = replica;
  const { train, optimizer } = job;
  const { group, position, earlierSteps, scheduleStart } = cluster;
  const assignment = assignSlices(job, rank, cluster.slices);
  const followed =
    isStream(job.data) && replica.request.out && (await StreamPlan.open(replica, assignment, group, position.batch));
  const plan = followed || (await planPass(replica, assignment, group));
  const stream = followed
    ? { plan: followed, validation: new ProgressiveValidation(replica, followed, group) }
    : undefined;
  const config = {
    plan,
    stream,
    assignment,
    group,
    position,
    cost: rank === 0 ? (cluster.held ?? initial).passCost : 0,
  };
  const sliceGroup = { ...assignment, sum: (values: readonly number[]) => group.allReduce(values) };
  if (isLinear(optimizer))
    return new Steps(await createBoosterUpdater(replica, optimizer, cluster, plan, sliceGroup), config);

  const isAlone = group === GROUP_OF_ONE;
  const mode = modes[job.cluster.mode];
  const step = await compileTraining(machine, {
    seed: train.seed,
    precision: replica.precision,
    isAlone: isAlone && assignment.slices === 1,
    inBuckets: !isAlone && !mode.hasLocalWeights && !isQuasiNewton(optimizer),
    longest: data.train.longest,
    mayGrow: plan.isStream,
    rows: plan.capacity,
    shareOf: network.retrieval && (stream?.plan ?? (await ItemCounts.of(network, data.train.pieces()))).shareOf,
  });
  // Under `auto`, a run may go on in the other precision, to which its loss scale means nothing.
  const isScaleKept =
    train.precision !== "auto" || (replica.precision === "mixed" && !isDeepStrictEqual(initial.lossScale, UNSCALED));
  if (initial.lossScale && isScaleKept) step.lossScale.write(initial.lossScale);
  if (isQuasiNewton(optimizer)) {
    const settings = { options: optimizer, sliceGroup, rows: plan.rows };
    const updater = await createQuasiNewtonUpdater(
      step,
      settings,
      initial.solver ?? { isConverged: false },
      cluster.client,
    );
    return new FullBatchSteps(updater, config, replica, step);
  }

  const { wire, pullEarly, period, fragments, outer, elasticity } = job.cluster;
  const keepsOuterState = outer?.type === initial.job?.cluster.outer?.type;
  const settings = {
    optimizer,
    seed: train.seed,
    earlierSteps,
    scheduleStart,
    isStream: plan.isStream,
    wire,
    pullEarly,
    period,
    fragments,
    outer: outer && { options: outer, steps: keepsOuterState ? (initial.outerSteps ?? 0) : 0 },
    elasticity,
    slices: assignment.slices,
  };
  const updater = await (isAlone ? LocalUpdater.create(step, settings) : mode.createUpdater(cluster, step, settings));
  if (updater instanceof AsyncRemoteUpdater)
    return new AsyncSteps(updater, { ...config, group: GROUP_OF_ONE }, replica, step);
  const loader = assignment.rank < assignment.slices ? createLoader(replica, plan, step, updater.tables) : undefined;
  return new GradientSteps(
    updater,
    config,
    replica,
    step,
    loader,
    updater.onRecoveryState && RecoveryReporter.of(replica),
  );
}
