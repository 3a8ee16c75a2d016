// Opens a run's saved model: its job, its network and its weights.

import {
  attachLocalTables,
  dequantized,
  expectedShape,
  isQuantized,
  loadTensors,
  RunFolder,
  tensorSpecs,
} from "../checkpoint/index.js";
import type { ModelOptions, SavedFile } from "../checkpoint/index.js";
import type { Encoding } from "../data/index.js";
import { refuseUrl, type TensorReader, UsageError } from "../files/index.js";
import { type GradientMachine, ModelError, type Network } from "../gradientmachine/index.js";
import { buildNetwork, checkFormulas, type Job, loadCode } from "../job/index.js";
import { formatShape } from "../util/index.js";
import { CachedTables, type TableServers } from "./cached-tables.js";
import { attachQuantizedTables } from "./quantized-tables.js";
import { servedLocally, type ServedTables } from "./served-tables.js";

/** Keeps the model of the run at `path` open for `use`. `module` is the job module that defines the model's custom code, which is not saved. */
export async function withSavedModel<T>(
  path: string,
  module: string | undefined,
  use: (saved: SavedFile<"model">, network: Network) => Promise<T>,
  options?: ModelOptions,
): Promise<T> {
  refuseUrl(path);
  const folder = new RunFolder(path);
  const { metadata, tensors } = await folder.openModel(options);
  try {
    const job = await loadCode(module, metadata.job);
    const file = folder.pathOf("model");
    const network = buildSavedNetwork(file, job, metadata.encoding);
    checkFormulas(metadata.formulas, network);
    const missing = tensorSpecs(network).find(
      (spec) => tensors.tensors.get(spec.name)?.shape.join() !== expectedShape(tensors, spec).join(),
    );
    if (missing) {
      const found = tensors.tensors.get(missing.name)?.shape;
      const expected = formatShape(expectedShape(tensors, missing));
      throw new UsageError(
        found
          ? `${file}: expected ${missing.name} to be ${expected}, found ${formatShape(found)}`
          : `${file}: lacks ${missing.name}`,
      );
    }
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

export async function loadWeights(
  machine: GradientMachine,
  job: Job,
  tensors: TensorReader,
  servers?: TableServers,
): Promise<ServedTables> {
  const { parameters, buffers } = machine.network;
  const source = { tensors, seed: 0 };
  await loadTensors(machine, [...parameters, ...buffers], source);
  if (servers) return CachedTables.attach(machine, job, dequantized("the model", tensors), servers);
  if (isQuantized(tensors)) return attachQuantizedTables(machine, tensors);
  return servedLocally(await attachLocalTables(machine, job, source));
}
