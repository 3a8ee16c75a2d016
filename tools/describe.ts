// A job's model and the memory that training it takes, found without a GPU and without a step.

import { openDevice, OutOfMemoryError, product, type Shape, sumOf, Variable } from "../compute/index.js";
import { compileTraining, GradientMachine, type LayerOutline, outlineOf } from "../gradientmachine/index.js";
import { loadJob, type Override } from "../job/index.js";
import { bytesOf, isLinear, stepRuleOf, storesOf } from "../optimizers/index.js";
import { assignSlices, type Preparation, Preparer, sliceCapacity, slotsIn, stepRowsOf } from "../trainer/index.js";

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
    /** A slice's inputs, activations and temporaries, as the CPU back end plans them. Null if it plans none. */
    readonly step: number | null;
  };
  readonly notes: readonly string[];
}

const bytesIn = (tensors: readonly { shape: Shape }[]): number => 4 * sumOf(tensors.map(({ shape }) => product(shape)));

/** The data is read, since classes and vocabularies come from it. */
export async function describeJob(jobFile: string, overrides: readonly Override[]): Promise<Description> {
  const preparer = new Preparer(await loadJob(jobFile, overrides));
  try {
    return await describe(await preparer.prepare({ jobFile, overrides, device: "cpu" }));
  } finally {
    await preparer.close();
  }
}

async function describe(preparation: Preparation): Promise<Description> {
  const { job, data, network, slices } = preparation;
  const layers = outlineOf(network);
  const notes = [...preparation.notes];
  const dense = bytesIn(network.parameters);
  const sliceRows = sliceCapacity(data.train.count, stepRowsOf(job), assignSlices(job, 0, slices).slices);
  const stores = network.layout.tables.flatMap((table) => storesOf(table, stepRuleOf(job.optimizer)));
  for (const [name, { type }] of Object.entries(network.inputs))
    if (type === "sparse")
      notes.push(`${name} is sparse, so a step also needs memory for its entries, which is not counted`);
  let step: number | null = null;
  try {
    if (isLinear(job.optimizer)) notes.push(`${job.optimizer.type} plans no step: it holds the rows themselves`);
    else step = await planStep(preparation, sliceRows);
  } catch (error) {
    if (!(error instanceof OutOfMemoryError)) throw error;
    notes.push(`The step could not be planned: ${error.message}`);
  }
  const bytes = {
    weights: dense + bytesIn(network.buffers),
    gradients: isLinear(job.optimizer) ? 0 : dense,
    optimizerState: dense * slotsIn(preparation).length,
    tables: sumOf(stores.map((store) => bytesOf(store, { index: 0, count: 1 }))),
    step,
  };
  return { layers, parameters: sumOf(layers.map(({ parameters }) => parameters)), sliceRows, bytes, notes };
}

/** Measures how far the CPU back end's bump allocator moves. A page costs nothing until it is written. */
async function planStep({ job, data, network }: Preparation, rows: number): Promise<number> {
  const device = await openDevice("cpu", { threads: 1 });
  const top = async (): Promise<number> => {
    const marker = new Variable([1]);
    await device.allocate([marker]);
    return device.hostView!(marker).byteOffset;
  };
  try {
    const machine = await GradientMachine.create(network, device);
    const before = await top();
    await compileTraining(machine, { rows, longest: data.train.longest, precision: "f32", seed: job.train.seed });
    return (await top()) - before - 4 * network.layout.size;
  } finally {
    await device.close();
  }
}
