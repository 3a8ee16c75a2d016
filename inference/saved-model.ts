// Opens a run's saved model: its job, its network and its weights.

import { expectedShape, loadTensors, RunFolder, serveTables, tensorSpecs } from "../checkpoint/index.js";
import type { SavedFile } from "../checkpoint/index.js";
import type { Encoding } from "../data/index.js";
import { refuseUrl, type TensorFile, UsageError } from "../files/index.js";
import { type GradientMachine, ModelError, type Network } from "../gradientmachine/index.js";
import { buildNetwork, checkFormulas, type Job, loadCode } from "../job/index.js";

/** Keeps the model of the run at `path` open for `use`. `module` is a job that gives the model back its code. */
export async function withSavedModel<T>(
  path: string,
  module: string | undefined,
  use: (saved: SavedFile<"model">, network: Network) => Promise<T>,
  maxVerifiedBytes?: number,
): Promise<T> {
  refuseUrl(path);
  const folder = new RunFolder(path);
  const { metadata, tensors } = await folder.openModel(maxVerifiedBytes);
  try {
    const job = await loadCode(module, metadata.job);
    const file = folder.pathOf("model");
    const network = buildSavedNetwork(file, job, metadata.encoding);
    checkFormulas(metadata.formulas, network);
    const missing = tensorSpecs(network).find(
      (spec) => tensors.tensors.get(spec.name)?.shape.join() !== expectedShape(tensors, spec).join(),
    );
    if (missing) throw new UsageError(`${file}: lacks ${missing.name}`);
    return await use({ metadata: { ...metadata, job }, tensors }, network);
  } finally {
    await tensors.close();
  }
}

function buildSavedNetwork(file: string, job: Job, encoding: Encoding): Network {
  try {
    return buildNetwork(job, encoding);
  } catch (cause) {
    if (cause instanceof UsageError) throw cause;
    const context = cause instanceof ModelError ? `${cause.path.join(".")}: ` : "";
    throw new UsageError(`${file}: its model cannot be built: ${context}${(cause as Error).message}`, { cause });
  }
}

export async function loadWeights(machine: GradientMachine, job: Job, tensors: TensorFile): Promise<void> {
  const { parameters, statistics } = machine.network;
  const source = { tensors, seed: 0 };
  await loadTensors(machine, [...parameters, ...statistics], source);
  await serveTables(machine, job, source);
}
