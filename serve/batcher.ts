// Joins concurrent requests into batches, and refuses those that would wait too long. No request waits for others to
// come: a batch is whatever arrived while the model was busy.

import { BusyError, type LoadedModel, type Prediction, type PredictOptions } from "../api/index.js";
import { formatBytes, formatCount } from "../util/index.js";
import { MAX_WAITING_BYTES } from "./limits.js";

/** With two, the model computes one batch while this process reads the next and answers the last. */
const CONCURRENT_BATCHES = 2;

export interface BatchingOptions {
  /** The most rows in a batch of several requests. With 1, each request is computed alone. */
  readonly batchRows: number;
  /** The unanswered rows at which a request is refused. */
  readonly maxWaitingRows: number;
  readonly timeoutMs: number;
  /** Whether requests may share a batch now. */
  readonly mayJoin: () => boolean;
  readonly onBatch: (rows: number) => void;
}

export interface Query {
  readonly rows: readonly object[];
  readonly options: PredictOptions;
  /** The size of the request that it came in. */
  readonly bytes: number;
  /** Whether its caller has left. */
  readonly isCancelled: () => boolean;
}

interface Waiting {
  readonly query: Query;
  readonly deadlineMs: number;
  readonly resolve: (predictions: Prediction[]) => void;
  readonly reject: (error: unknown) => void;
}

export class Batcher {
  /** Of the requests that are queued or being computed, even if they have timed out. */
  waitingRows = 0;
  #waitingBytes = 0;
  readonly #queue = new Set<Waiting>();
  /** In the order of their deadlines. */
  readonly #unanswered = new Set<Waiting>();
  #timer?: NodeJS.Timeout;
  #running = 0;
  #isScheduled = false;

  constructor(
    private readonly model: Pick<LoadedModel, "predictMany">,
    private readonly options: BatchingOptions,
  ) {}

  /** Throws a `BusyError` if too much is waiting. */
  checkRoom(): void {
    if (this.waitingRows >= this.options.maxWaitingRows)
      throw new BusyError(`the server is overloaded: ${formatCount(this.waitingRows)} rows are waiting`);
    if (this.#waitingBytes >= MAX_WAITING_BYTES)
      throw new BusyError(`the server is overloaded: ${formatBytes(this.#waitingBytes)} of requests are waiting`);
  }

  predict(query: Query): Promise<Prediction[]> {
    return new Promise((resolve, reject) => {
      this.checkRoom();
      const waiting = { query, deadlineMs: performance.now() + this.options.timeoutMs, resolve, reject };
      this.waitingRows += query.rows.length;
      this.#waitingBytes += query.bytes;
      this.#unanswered.add(waiting);
      if (!this.#timer) this.#timer = setTimeout(() => this.#expire(), this.options.timeoutMs).unref();
      this.#queue.add(waiting);
      this.#schedule();
    });
  }

  /** One timer serves all requests. */
  #expire(): void {
    this.#timer = undefined;
    for (const waiting of this.#unanswered) {
      const leftMs = waiting.deadlineMs - performance.now();
      if (leftMs > 0) return void (this.#timer = setTimeout(() => this.#expire(), leftMs).unref());
      waiting.reject(new BusyError(`the model gave no answer within ${this.options.timeoutMs / 1000} s`));
      this.#unanswered.delete(waiting);
      if (this.#queue.delete(waiting)) this.#release(waiting);
    }
  }

  /** Lets the event loop first read every request that has arrived. */
  #schedule(): void {
    if (this.#isScheduled) return;
    this.#isScheduled = true;
    setImmediate(() => {
      this.#isScheduled = false;
      while (this.#queue.size > 0 && this.#running < CONCURRENT_BATCHES) this.#start(this.#takeBatch());
    });
  }

  #takeBatch(): Waiting[] {
    const batch: Waiting[] = [];
    const maxRows = this.options.mayJoin() ? this.options.batchRows : 1;
    let rows = 0;
    for (const waiting of this.#queue) {
      const { query } = waiting;
      if (batch.length > 0 && rows + query.rows.length > maxRows) break;
      if (batch.length > 0 && !canShare(batch[0].query.options, query.options)) continue;
      this.#queue.delete(waiting);
      batch.push(waiting);
      rows += query.rows.length;
    }
    return batch;
  }

  #start(batch: readonly Waiting[]): void {
    // A long request is sent a part at a time, and takes turns with the batches without holding up their start.
    const slots = batch[0].query.rows.length > this.options.batchRows ? 0 : 1;
    this.#running += slots;
    void this.#compute(batch).then(() => {
      this.#running -= slots;
      for (const waiting of batch) this.#release(waiting);
      this.#schedule();
    });
  }

  /** A batch that fails is halved until each error is one request's, and has that request's row numbers. */
  async #compute(all: readonly Waiting[]): Promise<void> {
    for (const waiting of all) {
      if (!waiting.query.isCancelled()) continue;
      waiting.reject(new BusyError("the caller left before the answer"));
      this.#unanswered.delete(waiting);
    }
    const batch = all.filter((waiting) => this.#unanswered.has(waiting));
    if (batch.length === 0) return;
    const rows = batch.flatMap(({ query }) => query.rows);
    this.options.onBatch(rows.length);
    try {
      const predictions = await this.model.predictMany(rows, batch[0].query.options);
      let end = 0;
      for (const { query, resolve } of batch) resolve(predictions.slice(end, (end += query.rows.length)));
    } catch (error) {
      if (batch.length === 1 || error instanceof BusyError) return batch.forEach(({ reject }) => reject(error));
      const half = batch.length >> 1;
      await Promise.all([this.#compute(batch.slice(0, half)), this.#compute(batch.slice(half))]);
    }
  }

  #release(waiting: Waiting): void {
    this.#unanswered.delete(waiting);
    this.waitingRows -= waiting.query.rows.length;
    this.#waitingBytes -= waiting.query.bytes;
  }
}

const canShare = (a: PredictOptions, b: PredictOptions): boolean => a.top === b.top && !a.generate && !b.generate;
