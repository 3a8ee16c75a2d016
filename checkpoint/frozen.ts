// The file of a run's frozen tensors. It is written once, and every checkpoint of the run names it by its id.

import { randomBytes } from "node:crypto";
import { dirname, join } from "node:path";
import { TensorFile, type TensorReader, UsageError } from "../files/index.js";
import { LazyStateDict, lazyTensors } from "./weights/state-dict.js";

/** Both the file and its checkpoints have the id under this key. */
export const FROZEN_KEY = "scull.frozen";

export const newFrozenId = (): string => randomBytes(8).toString("hex");

export const frozenFileName = (id: string): string => `frozen-${id}.safetensors`;

export const isFrozenFileName = (name: string): boolean => /^frozen-[\da-f]{16}\.safetensors$/.test(name);

/** The id of the frozen tensors that go with a checkpoint, if it has any. */
export const frozenIdOf = ({ metadata }: TensorReader): string | undefined =>
  "scull.checkpoint" in metadata ? metadata[FROZEN_KEY] : undefined;

/** Adds any frozen tensors to those of the checkpoint at `path`. If this resolves, closing the result closes both. */
export async function withFrozen(path: string, checkpoint: TensorReader, maxEagerBytes: number): Promise<TensorReader> {
  const id = frozenIdOf(checkpoint);
  if (id === undefined) return checkpoint;
  if (!isFrozenFileName(frozenFileName(id)))
    throw new UsageError(`${path}: is damaged: the id of its frozen weights cannot be read`);
  let frozen: TensorFile | undefined;
  try {
    frozen = await TensorFile.open(join(dirname(path), frozenFileName(id)));
    if (frozen.metadata[FROZEN_KEY] !== id || "scull.checkpoint" in frozen.metadata)
      throw new UsageError(`${frozen.path}: is not the file that was written under this name`);
    await frozen.verify(maxEagerBytes);
  } catch (error) {
    await frozen?.close();
    if (!(error instanceof UsageError)) throw error;
    throw new UsageError(`${error.message}. It holds the frozen weights of ${path}, and must be kept beside it`, {
      cause: error,
    });
  }
  const close = (): Promise<void> => frozen.close().finally(() => checkpoint.close());
  const tensors = new Map([...lazyTensors(checkpoint), ...lazyTensors(frozen)]);
  return new LazyStateDict(path, tensors, { metadata: checkpoint.metadata, close });
}
