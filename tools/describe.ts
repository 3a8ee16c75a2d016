// A job's model and the memory that training it takes, found without a GPU and without a step.

import { type DeviceKind, sumOf } from "../compute/index.js";
import { bytesOfTensors, type LayerOutline, outlineOf } from "../gradientmachine/index.js";
import { loadJob, type Override } from "../job/index.js";
import { bytesOf, isLinear, stepRuleOf, storesOf } from "../optimizers/index.js";
import {
  adviceToFitCpu,
  assignSlices,
  fitsCpu,
  planStep,
  type Preparation,
  Preparer,
  sliceCapacity,
  slotsIn,
  type StepPlan,
  stepRowsOf,
} from "../trainer/index.js";
import { formatBytes } from "../util/index.js";

export interface Description {
  readonly layers: readonly LayerOutline[];
  readonly parameters: number;
  /** The most rows that one trainer computes at once. */
  readonly sliceRows: number;
  readonly bytes: {
    /** Dense weights, and running statistics. */
    readonly weights: number;
    readonly gradients: number;
    readonly optimizerState: number;
    /** Sparse tables, with their keys and their optimizers' state. */
    readonly tables: number;
    /** A slice's inputs, activations and temporaries, as they are planned. Null if no step is. */
    readonly step: number | null;
  };
  readonly plan: StepPlan | null;
  readonly notes: readonly string[];
}

/** The data is read, since classes and vocabularies come from it. */
export async function describeJob(
  jobFile: string,
  overrides: readonly Override[],
  kind: DeviceKind = "cpu",
): Promise<Description> {
  const preparer = new Preparer(await loadJob(jobFile, overrides));
  try {
    return await describe(await preparer.prepare({ jobFile, overrides, device: "cpu" }), kind);
  } finally {
    await preparer.close();
  }
}

async function describe(preparation: Preparation, kind: DeviceKind): Promise<Description> {
  const { job, data, network, slices } = preparation;
  const layers = outlineOf(network);
  const notes = [...preparation.notes];
  const dense = bytesOfTensors(network.parameters);
  const sliceRows = sliceCapacity(
    data.train.count,
    stepRowsOf(job),
    assignSlices(job, 0, slices).slices,
    network.retrieval?.groupRows,
  );
  const stores = network.layout.tables.flatMap((table) => storesOf(table, stepRuleOf(job.optimizer)));
  for (const [name, { type }] of Object.entries(network.inputs))
    if (type === "sparse")
      notes.push(`${name} is sparse, so a step also needs memory for its entries, which is not counted`);
  if (isLinear(job.optimizer)) notes.push(`${job.optimizer.type} plans no step: it holds the rows themselves`);
  const plan = isLinear(job.optimizer) ? null : await planStep(preparation, sliceRows, kind);
  const bytes = {
    weights: dense + bytesOfTensors(network.buffers),
    gradients: isLinear(job.optimizer) ? 0 : dense,
    optimizerState: dense * slotsIn(preparation).length,
    tables: sumOf(stores.map((store) => bytesOf(store, { index: 0, count: 1 }))),
    step: plan?.bytes ?? null,
  };
  if (plan?.oversized && kind === "webgpu")
    notes.push(
      `${plan.oversized.label} needs ${formatBytes(plan.oversized.bytes)}, more than a GPU binds as one buffer`,
    );
  if (plan && kind === "cpu" && !fitsCpu(preparation, plan))
    notes.push(`This is too much for the CPU's 4 GiB. ${await adviceToFitCpu(preparation)}`);
  return { layers, parameters: sumOf(layers.map(({ parameters }) => parameters)), sliceRows, bytes, plan, notes };
}
