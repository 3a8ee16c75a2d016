// Decides which adapter each trainer computes on.

import { type Adapter, chooseAdapters, defaultAdapters, describeAdapters, listAdapters } from "../compute/index.js";
import { UsageError } from "../files/index.js";
import { isClusterMember, type RunRequest, type TrainerRequest } from "../trainer/index.js";

export class Placement {
  /** Trainers take `adapters` in turn. With none, each opens `device` as it would alone. */
  private constructor(
    private readonly device: RunRequest["device"],
    private readonly adapters: readonly Adapter[] = [],
    readonly notes: readonly string[] = [],
  ) {}

  static async choose(request: RunRequest, trainers: number): Promise<Placement> {
    const { device, adapters: named } = request;
    if (named && named.length > trainers)
      throw new UsageError(`--adapter: expected at most one for each trainer (${trainers}), found ${named.length}`);
    if (named) return new Placement(device, await chooseAdapters(device, named));
    if (device === "cpu") return new Placement(device);
    if (isClusterMember(request) || trainers === 1) {
      // Starts listing the adapters now, while the data is read.
      void listAdapters();
      return new Placement(device);
    }

    const offer = await defaultAdapters(device);
    if ("reason" in offer)
      return device === "auto" ? new Placement("cpu", [], [`No GPU is used: ${offer.reason}`]) : new Placement(device);
    const hardware = offer.adapters;
    const { adapters: present } = await listAdapters();
    const usable = hardware.filter(({ selectable }) => selectable);
    const isCrowded = usable.length < Math.min(trainers, hardware.length);
    const note = `The ${trainers} trainers can use only ${usable.length} of the ${hardware.length} GPUs`;
    return new Placement(device, usable, isCrowded ? [`${note}\n${describeAdapters(present)}`] : []);
  }

  /** What to change in the request of one trainer. */
  forRank(rank: number): Pick<TrainerRequest, "device" | "adapter"> {
    return { device: this.device, adapter: this.adapters[rank % this.adapters.length] };
  }
}
