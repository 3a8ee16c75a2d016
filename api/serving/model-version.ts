// One version of a served model: limits the calls that wait for it, and sends their rows to its process in batches.

import { serialize } from "node:v8";
import { Deferred, withTimeout } from "../../util/index.js";
import { BusyError } from "../errors.js";
import { copyBatch } from "./batch.js";
import { now, type PredictRequest, type TextPiece, timeoutError } from "./messages.js";
import type { RestartableProcess } from "./restartable-process.js";
import type { StreamListener } from "./text-stream.js";
import type { Prediction } from "./types.js";

const MAX_WAITING_BYTES = 2 ** 28;

export class ModelVersion {
  readonly #calls = new Set<Promise<unknown>>();
  /** The requests that have had no reply, even if their callers have timed out. */
  #waitingRequests = 0;
  #waitingBytes = 0;

  constructor(readonly process: RestartableProcess) {}

  predict(rows: readonly unknown[], options: unknown): Promise<Prediction[]> {
    return this.#admit(() => this.#predictInBatches(rows, options));
  }

  /** The time limit starts again with each piece. */
  stream(row: unknown, options: unknown, listener: StreamListener): Promise<Prediction> {
    return this.#admit(async () => {
      const { timeoutMs } = this.process.info;
      const { rows, bytes } = copyBatch([row], 0, 1, this.#columnNames);
      const expiry = new Deferred<never>();
      const timer = setTimeout(() => expiry.reject(timeoutError(timeoutMs)), timeoutMs);
      const onPiece = (piece: TextPiece): void => {
        timer.refresh();
        listener.onPiece(piece);
      };
      const work = new AbortController();
      const cancel = (): void => work.abort();
      listener.signal.addEventListener("abort", cancel);
      try {
        const request = { rows, first: 0, options, isStreamed: true };
        const reply = this.#send(request, bytes, Infinity, { signal: work.signal, onPiece });
        return (await Promise.race([reply, expiry.promise]))[0];
      } finally {
        clearTimeout(timer);
        cancel();
      }
    });
  }

  async #admit<Result>(start: () => Promise<Result>): Promise<Result> {
    if (this.#waitingRequests >= this.process.info.maxWaitingCalls)
      throw new BusyError(
        `the model has ${this.#waitingRequests} calls waiting, which is all that maxWaitingCalls allows`,
      );
    if (this.#waitingBytes >= MAX_WAITING_BYTES)
      throw new BusyError(`the model has ${MAX_WAITING_BYTES / 2 ** 20} MiB of rows waiting, which is the limit`);
    const call = start();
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
    const { batchRows, timeoutMs } = this.process.info;
    const names = this.#columnNames;
    const predictions: Prediction[] = [];
    while (predictions.length < all.length) {
      const first = predictions.length;
      const { rows, bytes } = copyBatch(all, first, batchRows, names);
      const reply = this.#send({ rows, first, options }, bytes, now() + timeoutMs);
      predictions.push(...(await withTimeout(reply, timeoutMs, () => timeoutError(timeoutMs))));
    }
    return predictions;
  }

  get #columnNames(): string[] {
    const { columns, joinedColumns } = this.process.info;
    return [...columns.map(({ name }) => String(name)), ...joinedColumns];
  }

  /** The request is copied before this returns. */
  #send(request: PredictRequest, bytes: number, deadline: number, listener?: StreamListener): Promise<Prediction[]> {
    const body = serialize(request);
    this.#waitingRequests++;
    this.#waitingBytes += bytes;
    return this.process.predict(body, deadline, listener).finally(() => {
      this.#waitingRequests--;
      this.#waitingBytes -= bytes;
    });
  }
}
