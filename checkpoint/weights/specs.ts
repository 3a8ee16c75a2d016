// What a model expects of a file's tensors.

import type { Shape } from "../../compute/index.js";
import type { TensorReader } from "../../files/index.js";
import type { TableSpec, TensorSpec } from "../../gradientmachine/index.js";

/** The name under which a checkpoint keeps one of a tensor's vectors: a slot of the optimizer, or "best". */
export const tensorName = (parameter: string, vector: string): string =>
  vector === "weight" ? parameter : `${parameter}.${vector}`;

export const isHashed = (spec: TensorSpec | TableSpec): boolean =>
  "storage" in spec && spec.storage.capacity !== undefined;

/** The shape that a tensor must have in a file. A hash table has a row for each key. */
export function expectedShape({ tensors }: TensorReader, spec: TensorSpec): Shape {
  const rows = (tensors.get(tensorName(spec.name, "keys")) ?? tensors.get(spec.name))?.shape[0];
  return isHashed(spec) ? spec.shape.with(0, rows ?? 0) : spec.shape;
}
