// What a warm start makes of the earlier model's LoRA adapters. They go on training if the job has the same ones.
// Otherwise they are added to their weights, so that the run still starts from what they learned.

import { UsageError } from "../../files/index.js";
import { adapterTensorsOf, isAdapterTensor, isWithin, type Network } from "../../gradientmachine/index.js";
import type { RunMetadata } from "../saved.js";
import { mergedTensor } from "../weights/merged.js";
import type { NameMap } from "../weights/name-map.js";
import { LazyStateDict, lazyTensors, type StateDict } from "../weights/state-dict.js";

type Pretrained = NonNullable<RunMetadata<"model">["pretrained"]>;

const earlierName = (names: NameMap, tensor: string): string => names.get(tensor) ?? tensor;

/** Whether `network` has each of the `earlier` one's adapters, with the same rank and scale. */
export function keepsAdapters(earlier: Network, network: Network, names: NameMap): boolean {
  const idsIn = ({ adapters }: Network, rename: (tensor: string) => string): string[] =>
    adapters.map(({ name, rank, scale }) => `${rename(adapterTensorsOf(name)[1])} ${rank} ${scale}`);
  const own = new Set(idsIn(network, (tensor) => earlierName(names, tensor)));
  return idsIn(earlier, (tensor) => tensor).every((id) => own.has(id));
}

/** Closing the result closes `weights`. */
export function withAdaptersMerged(file: string, weights: StateDict, earlier: Network): StateDict {
  const tensors = lazyTensors(weights);
  for (const { weight } of earlier.adapters) {
    const owner = earlier.ownerOf(weight);
    const other = earlier.usesOf(owner).find((use) => earlier.identityOf(use) !== earlier.identityOf(weight));
    if (other)
      throw new UsageError(
        `${file}: the job's lora must keep its adapters. Those of ${weight} cannot be merged, since ${other} shares that weight but not them`,
      );
    tensors.set(owner, mergedTensor(weights, earlier, weight));
  }
  const adapterTensors = earlier.adapters.flatMap(({ name }) => adapterTensorsOf(name));
  for (const name of tensors.keys()) if (adapterTensors.some((one) => isWithin(name, one))) tensors.delete(name);
  return new LazyStateDict(file, tensors, weights);
}

/** Whether the weights that `network` freezes are still those of the `earlier` model's base, if no adapters are merged. */
export function keepsBase({ isImported }: Pretrained, earlier: Network, network: Network, names: NameMap): boolean {
  const tables = earlier.layout.tables.filter(({ frozen }) => !frozen);
  const trained = new Set(isImported ? [] : [...earlier.parameters, ...tables].map(({ name }) => name));
  return network.frozenNames.every((name) => isAdapterTensor(name) || !trained.has(earlierName(names, name)));
}
