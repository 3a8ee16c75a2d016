// One version of a served model: its supervisor, and the calls that it has taken.

import { BusyError } from "../errors.js";
import { batchOf } from "./batch.js";
import type { Supervisor } from "./supervisor.js";
import type { Prediction } from "./types.js";

const MAX_WAITING_BYTES = 2 ** 28;

export class Version {
  readonly #calls = new Set<Promise<unknown>>();
  readonly #columns: readonly string[];

  constructor(readonly supervisor: Supervisor) {
    this.#columns = supervisor.loaded.columns.map(({ name }) => String(name));
  }

  async predict(rows: readonly unknown[], options: unknown): Promise<Prediction[]> {
    const { waitingRequests, waitingBytes, loaded } = this.supervisor;
    if (waitingRequests >= loaded.maxWaitingCalls)
      throw new BusyError(`the model has ${waitingRequests} calls waiting, which is all that maxWaitingCalls allows`);
    if (waitingBytes >= MAX_WAITING_BYTES)
      throw new BusyError(`the model has ${MAX_WAITING_BYTES / 2 ** 20} MiB of rows waiting, which is the limit`);
    const call = this.#inBatches(rows, options);
    this.#calls.add(call);
    try {
      return await call;
    } finally {
      this.#calls.delete(call);
    }
  }

  /** It must be given no more calls. */
  async retire(): Promise<void> {
    await Promise.allSettled(this.#calls);
    await this.supervisor.end();
  }

  /** A call has one batch waiting at a time, so a long call takes turns with the others. */
  async #inBatches(all: readonly unknown[], options: unknown): Promise<Prediction[]> {
    const predictions: Prediction[] = [];
    while (predictions.length < all.length) {
      const first = predictions.length;
      const { rows, bytes } = batchOf(all, first, this.supervisor.loaded.batchRows, this.#columns);
      predictions.push(...(await this.supervisor.predict({ rows, first, options }, bytes)));
    }
    return predictions;
  }
}
