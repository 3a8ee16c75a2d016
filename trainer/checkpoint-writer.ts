// Writes a run's checkpoints in the background, one at a time.

import type { RunFolder, RunMetadata } from "../checkpoint/index.js";
import { byteCount, copyTensors, type TensorSource } from "../files/index.js";
import type { RunEvents } from "../job/index.js";
import type { PendingShards } from "./model-state.js";

/** State of up to this size is copied, so that training need not wait for the disk. More is written from where it lies. */
const COPIED_BYTES = 1 << 28;

export class CheckpointWriter {
  #writing: Promise<void> = Promise.resolve();
  #failure?: Error;

  /** `step` is that of the checkpoint which the folder has, if it is intact and this run's. */
  constructor(
    private readonly folder: RunFolder,
    private readonly events: RunEvents,
    private step?: number,
  ) {}

  /** Resolves when the tensors have been read. The last checkpoint must have been flushed. */
  async write(
    metadata: RunMetadata<"checkpoint">,
    tensors: readonly TensorSource[],
    shards?: PendingShards,
    frozenId?: string,
  ): Promise<void> {
    const isCopied = tensors.reduce((bytes, tensor) => bytes + byteCount(tensor), 0) <= COPIED_BYTES;
    const sources = isCopied ? await copyTensors(tensors) : tensors;
    this.#writing = this.#save(metadata, sources, shards, frozenId).catch(
      (error: Error) => void (this.#failure = error),
    );
    if (!isCopied) await this.flush();
  }

  /** Resolves when the last checkpoint is on disk. */
  async flush(): Promise<void> {
    await this.#writing;
    this.check();
  }

  /** Throws if a checkpoint could not be written. */
  check(): void {
    if (this.#failure) throw this.#failure;
  }

  async #save(
    metadata: RunMetadata<"checkpoint">,
    tensors: readonly TensorSource[],
    shards?: PendingShards,
    frozenId?: string,
  ): Promise<void> {
    await shards?.written;
    await this.folder.saveCheckpoint(metadata, tensors, this.step, { shards: shards?.manifest, frozenId });
    this.step = metadata.position.step;
    this.events.emit({ event: "checkpoint", step: this.step });
  }
}
