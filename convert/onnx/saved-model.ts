// The model that is being exported, and its tensors as initializers.

import { concatChunks, type ModelTensors, type RunMetadata } from "../../checkpoint/index.js";
import type { Network } from "../../gradientmachine/index.js";
import type { Builder } from "./builder.js";
import type { HashedRows } from "./hashed-rows.js";

export interface SavedModel {
  readonly metadata: RunMetadata<"model">;
  readonly network: Network;
  /** The layer that is exported in place of the predictions, if any, and the inputs that the graph then reads. */
  readonly layer?: string;
  readonly features: readonly string[];
  readonly file: ModelTensors;
  readonly hashed: HashedRows;
}

/** Adds a saved tensor to the graph, under its own name. */
export function addWeight(g: Builder, file: ModelTensors, name: string): string {
  const { shape } = file.tensors.get(name)!;
  return g.initializer({ name, type: "float32", shape, values: () => concatChunks(file.chunks(name)) });
}
