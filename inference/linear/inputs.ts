// The inputs that a linear model reads, as the columns of its weight.

import { product } from "../../compute/index.js";
import type { InputSpec, Network } from "../../gradientmachine/index.js";
import type { Job } from "../../job/index.js";

export const inputWidthOf = (spec: InputSpec): number =>
  spec.type === "sparse" ? spec.size : spec.type === "dense" ? product(spec.shape) : 1;

/** The inputs of the job's one layer, in the order of its weight's columns. */
export function inputsOf({ layers }: Job, network: Network): string[] {
  return [Object.values(layers)[0].input ?? network.featuresOf()].flat();
}
