// The run's folder that an import makes: a model and its job, with no training behind them.

import { rm } from "node:fs/promises";
import { RunFolder, type RunMetadata } from "../checkpoint/index.js";
import { type DeviceChoice, DryRunDevice, openDevice } from "../compute/index.js";
import { type TensorSource, UsageError } from "../files/index.js";
import { checkFits, type Network } from "../gradientmachine/index.js";
import type { Override } from "../job/index.js";

export interface ImportRequest {
  readonly file: string;
  /** The config that goes with an XGBoost model in `file`. */
  readonly config?: string;
  readonly overrides: readonly Override[];
  readonly out: string;
  readonly overwrite: boolean;
  /** Where the model is to run. `auto` is this machine's device, and the others may be another's. */
  readonly device?: DeviceChoice;
}

/** A model's folder has been written. A job's text is for the caller to write. */
export interface Imported {
  readonly job?: string;
  readonly notes: readonly string[];
}

/** Whether `out` asks for a job, and not for a run's folder. */
export const namesJobFile = (out: string): boolean => /\.ya?ml$/i.test(out);

/** Refuses a model that could not be loaded where it is to run. */
export async function checkImportFits(network: Network, { device: choice = "auto" }: ImportRequest): Promise<void> {
  try {
    return checkFits(network, await DryRunDevice.open(choice === "webgpu" ? choice : "cpu"));
  } catch (error) {
    if (choice !== "auto") throw error;
  }
  const device = await openDevice(choice, { threads: 1 });
  try {
    checkFits(network, device);
  } catch (error) {
    if (error instanceof UsageError) error.message += ". To import it for another machine's GPU, give --device webgpu";
    throw error;
  } finally {
    await device.close();
  }
}

export async function saveImported(
  { out, overwrite }: ImportRequest,
  metadata: RunMetadata<"model">,
  tensors: readonly TensorSource[],
): Promise<void> {
  const folder = new RunFolder(out);
  const lock = await folder.claim("overwrite");
  try {
    if (folder.earlierFile && !overwrite)
      throw new UsageError(
        `${out} holds an earlier run (${folder.earlierFile}). Give --overwrite to replace it, or another --out`,
      );
    await folder.saveModel(metadata, tensors);
    // --init would take an earlier run's checkpoint in place of this model.
    await rm(folder.pathOf("checkpoint"), { force: true });
    await folder.pruneCheckpoints(0);
    await folder.recordBadRows([]);
    await folder.begin(metadata.job, 0);
  } finally {
    lock.release();
  }
}
