// Sets a job's linear solver up: its rows, its base margin and its penalties.

import { UsageError } from "../../files/index.js";
import { LINEAR_LOSSES } from "../../job/index.js";
import {
  broadcast,
  estimateBaseMargin,
  type LinearOptions,
  marginOf,
  type SliceGroup,
} from "../../optimizers/index.js";
import { BoosterUpdater } from "../../pserver/index.js";
import type { ClusterContext } from "../context.js";
import type { PassPlan } from "../pass-plan.js";
import type { Replica } from "../process.js";
import { collectExamples } from "./examples.js";

/** `plan` has all the rows in one batch. */
export async function createBoosterUpdater(
  { job, data, network, initial, machine, phases }: Replica,
  options: LinearOptions,
  { client, position }: ClusterContext,
  plan: PassPlan,
  sliceGroup: SliceGroup,
): Promise<BoosterUpdater> {
  const { layout } = network;
  const [groups, features] = layout.parameters[0].shape;
  const shape = { loss: LINEAR_LOSSES[network.objectives[0].options.type]!, features, groups };
  const { l1, l2, learningRate, baseScore, positiveWeight = 1 } = options;
  const slices = await collectExamples(
    job,
    network,
    data.train,
    plan.cut(0).slices.map(({ rows }) => rows),
  );
  const estimate = await estimateBaseMargin(slices, sliceGroup, shape, positiveWeight);
  if (estimate.weight === 0) throw new UsageError("data.train: every row has a weight of 0");

  // Weights from a file were trained beside its base, or beside none, so only fresh ones get an estimate.
  const isGiven = (name: string): boolean => initial.tensors?.tensors.has(name) ?? false;
  const fallback = layout.parameters.some(({ name }) => isGiven(name)) ? 0 : estimate.base;
  let base = 0;
  for (const [name, variable] of machine.buffers) {
    const own = isGiven(name) ? (await machine.device.read(variable))[0] : fallback;
    [base] = await broadcast(sliceGroup, [baseScore === undefined ? own : marginOf(shape.loss, baseScore)]);
    machine.write(name, Float32Array.of(base));
  }
  const [totalL1, totalL2] = [l1, l2].map((penalty) => Math.fround(Math.fround(penalty) * estimate.weight));
  const problem = { ...shape, base, l1: totalL1, l2: totalL2, rate: Math.fround(learningRate), positiveWeight };
  const setup = {
    options,
    problem,
    hasBias: layout.parameters.length > 1,
    totalWeight: estimate.weight,
    slices,
    sliceGroup,
    seed: job.train.seed,
    rounds: position.pass,
  };
  return new BoosterUpdater(
    { layout, weights: machine.weights },
    setup,
    initial.solver ?? { isConverged: false },
    phases,
    client,
  );
}
