// One version of a served model: limits the calls that wait for it, and sends their rows to its process in batches.

import { serialize } from "node:v8";
import { withTimeout } from "../../util/index.js";
import { BusyError } from "../errors.js";
import { copyBatch } from "./batch.js";
import { now, type PredictRequest, timeoutError } from "./messages.js";
import type { RestartableProcess } from "./restartable-process.js";
import type { Prediction } from "./types.js";

const MAX_WAITING_BYTES = 2 ** 28;

export class ModelVersion {
  readonly #calls = new Set<Promise<unknown>>();
  /** The requests that have had no reply, even if their callers have timed out. */
  #waitingRequests = 0;
  #waitingBytes = 0;

  constructor(readonly process: RestartableProcess) {}

  async predict(rows: readonly unknown[], options: unknown): Promise<Prediction[]> {
    if (this.#waitingRequests >= this.process.info.maxWaitingCalls)
      throw new BusyError(
        `the model has ${this.#waitingRequests} calls waiting, which is all that maxWaitingCalls allows`,
      );
    if (this.#waitingBytes >= MAX_WAITING_BYTES)
      throw new BusyError(`the model has ${MAX_WAITING_BYTES / 2 ** 20} MiB of rows waiting, which is the limit`);
    const call = this.#predictInBatches(rows, options);
    this.#calls.add(call);
    return call.finally(() => this.#calls.delete(call));
  }

  /** Finishes the calls under way, and ends the process. There must be no further calls. */
  async drain(): Promise<void> {
    await Promise.allSettled(this.#calls);
    await this.process.close();
  }

  /** A call has one batch waiting at a time, so a long call takes turns with the others. */
  async #predictInBatches(all: readonly unknown[], options: unknown): Promise<Prediction[]> {
    const { columns, joinedColumns, batchRows } = this.process.info;
    const names = [...columns.map(({ name }) => String(name)), ...joinedColumns];
    const predictions: Prediction[] = [];
    while (predictions.length < all.length) {
      const first = predictions.length;
      const { rows, bytes } = copyBatch(all, first, batchRows, names);
      predictions.push(...(await this.#send({ rows, first, options }, bytes)));
    }
    return predictions;
  }

  /** The request is copied before this returns. */
  #send(request: PredictRequest, bytes: number): Promise<Prediction[]> {
    const { timeoutMs } = this.process.info;
    const body = serialize(request);
    this.#waitingRequests++;
    this.#waitingBytes += bytes;
    const reply = this.process.predict(body, now() + timeoutMs).finally(() => {
      this.#waitingRequests--;
      this.#waitingBytes -= bytes;
    });
    return withTimeout(reply, timeoutMs, () => timeoutError(timeoutMs));
  }
}
