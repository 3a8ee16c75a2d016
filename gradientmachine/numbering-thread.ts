// Runs `numberIds` on a worker, so that it overlaps with the training step.

import { asBytes, copyInto, sharedArray, WorkerClient } from "../util/index.js";
import { type KeyCounts, type NumberingTask, numberIds } from "./numbering.js";

/** The fewest ids that repay waking another thread. */
export const MIN_THREADED_IDS = 1 << 13;

/** The worker starts with the first task of `MIN_THREADED_IDS`. Smaller tasks run on the calling thread. */
export class NumberingThread {
  #worker?: WorkerClient<NumberingTask, KeyCounts>;
  #ids = sharedArray(Uint32Array, 0);

  /** Calls must not overlap. */
  async number(task: NumberingTask): Promise<KeyCounts> {
    const { length } = task.ids;
    if (length < MIN_THREADED_IDS) return numberIds(task);
    if (length > this.#ids.length) this.#ids = sharedArray(Uint32Array, 2 * length);
    copyInto(asBytes(this.#ids), asBytes(task.ids));
    this.#worker ??= new WorkerClient(new URL("./numbering-worker.js", import.meta.url), "the thread that numbers ids");
    return this.#worker.call({ ...task, ids: this.#ids.subarray(0, length) });
  }

  async close(): Promise<void> {
    await this.#worker?.close();
  }
}
