// Everything that can be read and checked before a device is opened or a process started.

import { existsSync } from "node:fs";
import type { DeviceChoice } from "../compute/index.js";
import type { Network } from "../gradientmachine/index.js";
import type { Address } from "../rpc/index.js";
import { type Bounds, loadData, type LoadedData } from "./data/index.js";
import { UsageError } from "./errors.js";
import type { JobDocument, Override } from "./job/document.js";
import { checkedNetworkOf, idBounds } from "./job/load.js";
import type { Job } from "./job/schema.js";
import { fitOrigin } from "./run/fit.js";
import { type Reuse, RunFolder } from "./run/folder.js";
import { FRESH, initFrom, type Origin, resumeFrom } from "./run/origin.js";
import { sliceCapacity } from "./trainer.js";

/** What the user asked for. It is plain data, so that a launcher can hand it to its children. */
export interface RunRequest {
  readonly jobFile: string;
  readonly overrides: readonly Override[];
  readonly device: DeviceChoice;
  readonly threads?: number;
  /** Where a training run goes. Without it, steps are timed and nothing is saved. */
  readonly out?: { readonly path: string; readonly reuse: Reuse };
  readonly init?: string;
  /** Makes this process one trainer of several, with servers that are started elsewhere. */
  readonly join?: { readonly servers: readonly Address[]; readonly rank: number };
  /** The device of the servers that a launcher starts. */
  readonly serverDevice?: DeviceChoice;
}

export interface Preparation {
  readonly job: Job;
  readonly data: LoadedData;
  readonly network: Network;
  readonly slices: number;
  /** The caller closes its tensors. */
  readonly origin: Origin;
  readonly notes: readonly string[];
}

export async function prepare(request: RunRequest, document: JobDocument<Job>): Promise<Preparation> {
  const job = document.value;
  const origin = await findOrigin(request, document);
  try {
    const data = await loadData(job, { seed: job.train.seed, encoding: origin.encoding });
    if (origin.digest !== undefined && origin.digest !== data.digest) {
      throw new UsageError(
        "the training data has changed, so --resume cannot continue this run. To go on from it with new data, give its folder to --init",
      );
    }
    const slices = job.cluster.slices ?? origin.slices ?? job.cluster.trainers;
    const network = checkedNetworkOf(document, data.encoding, sliceCapacity(job, data.train, slices));
    await checkTestIds(job, data, idBounds(network));
    const fitted = await fitOrigin(origin, network, job);
    return { job, data, network, slices, origin: fitted, notes: [...data.notes, ...network.warnings, ...fitted.notes] };
  } catch (error) {
    await origin.tensors?.close();
    throw error;
  }
}

/** Tables are sized after the data is read. Only a reader can name a line, so a fault is found by reading again. */
async function checkTestIds(job: Job, { test, encoding }: LoadedData, bounds: Bounds): Promise<void> {
  const isOutside = Object.entries(bounds).some(([input, { below }]) => {
    const values = test?.values[input] ?? [];
    return ("starts" in values ? values.values : values).some((id) => id >= below);
  });
  if (isOutside) await loadData(job, { seed: job.train.seed, encoding, bounds });
}

async function findOrigin({ out, init, join }: RunRequest, document: JobDocument<Job>): Promise<Origin> {
  if (out?.reuse === "resume") {
    const folder = new RunFolder(out.path);
    // Only trainer 0 needs the folder. The others, perhaps on other machines, get their state through the servers.
    if (!join?.rank || existsSync(folder.fileOf("checkpoint"))) {
      const origin = await resumeFrom(folder, document);
      const ignored = init === undefined ? [] : ["--init is ignored, since --resume continues from the checkpoint"];
      return { ...origin, notes: [...ignored, ...origin.notes] };
    }
  }
  return init === undefined ? FRESH : initFrom(init, document);
}
