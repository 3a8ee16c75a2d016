// A model's process, restarted on demand: when a call finds that it has died, or when it asks to be replaced.

import { serialize } from "node:v8";
import { withTimeout } from "../../util/index.js";
import { UsageError } from "../errors.js";
import { type ModelInfo, type Notice, now, REPLACE_ME, timeoutError } from "./messages.js";
import { ModelFile } from "./model-file.js";
import { ModelProcess, ProcessEndedError } from "./model-process.js";
import type { StreamListener } from "./text-stream.js";
import type { LoadOptions, ModelEvent, Prediction } from "./types.js";

const LOAD_TIMEOUT_MS = 30 * 60_000;
/** The crashes during one request after which it fails. A single one may have another cause. */
const MAX_CRASHES = 2;
/** After this many starts in a row that answered no request, restarts back off. */
const MAX_FAILED_STARTS = 4;
const BACKOFF_MS = 10_000;

export class RestartableProcess {
  /** Set by `start`. */
  info!: ModelInfo;
  /** Absent if the model follows its folder, whose newest state every process then loads. */
  readonly #file?: ModelFile;
  /** The process that takes requests, and all that are running. */
  #current!: ModelProcess;
  readonly #processes = new Set<ModelProcess>();
  #starting?: Promise<void>;
  #failedStarts = 0;
  #lastFailure = { cause: "", atMs: -Infinity };
  #isClosed = false;

  constructor(
    readonly dir: string,
    private readonly options: LoadOptions,
    private readonly onEvent: (event: ModelEvent) => void,
  ) {
    if (!options.follow) this.#file = new ModelFile(dir);
  }

  /** Loads the model into a new process, which then takes over from any current one. */
  start(): Promise<void> {
    return (this.#starting ??= this.#replace().finally(() => (this.#starting = undefined)));
  }

  /** Fails the pending calls. */
  async close(): Promise<void> {
    this.#isClosed = true;
    await Promise.allSettled([this.#starting, ...Array.from(this.#processes, (child) => child.kill())]);
    this.#file?.close();
  }

  /** Sends a serialized `PredictRequest`, and again to a new process if the current one dies. */
  async predict(body: Uint8Array, deadline: number, listener?: StreamListener): Promise<Prediction[]> {
    for (let crashes = 0; ;) {
      if (this.#current.hasEnded) await this.#restart();
      try {
        const predictions = await this.#current.call<Prediction[]>(body, deadline, listener);
        this.#failedStarts = 0;
        return predictions;
      } catch (error) {
        if (this.#isClosed || !(error instanceof ProcessEndedError)) throw error;
        this.#lastFailure = { cause: error.message, atMs: now() };
        if (error.wasFirst && ++crashes === MAX_CRASHES)
          throw new Error(`${error.message} each time that it computed these rows, as it may if memory runs out`);
      }
    }
  }

  async #restart(): Promise<void> {
    if (!this.#starting && this.#isBackingOff)
      throw new Error(
        `the model keeps failing, so it is started at most every ${BACKOFF_MS / 1000} s: ${this.#lastFailure.cause}`,
      );
    try {
      await this.start();
    } catch (error) {
      throw new Error(`the model's process ended, and could not be started again: ${(error as Error).message}`);
    }
  }

  get #isBackingOff(): boolean {
    return this.#failedStarts >= MAX_FAILED_STARTS && now() < this.#lastFailure.atMs + BACKOFF_MS;
  }

  async #replace(): Promise<void> {
    const old: ModelProcess | undefined = this.#current;
    if (old?.hasEnded) this.#failedStarts++;
    try {
      [this.#current, this.info] = await this.#loadSameModel();
    } catch (error) {
      this.#lastFailure = { cause: (error as Error).message, atMs: now() };
      throw error;
    }
    void old?.drain();
    if (old && !this.#file) this.onEvent({ event: "updated", step: this.info.step });
  }

  #onNotice(notice: Notice): void {
    if (notice === REPLACE_ME) {
      // The process stays if its replacement cannot be loaded.
      this.start().catch(
        ({ message }: Error) =>
          this.#file ?? this.onEvent({ event: "note", message: `${message}. The last good model goes on serving` }),
      );
      return;
    }
    if (notice.event === "updated") this.info = { ...this.info, step: notice.step };
    this.onEvent(notice);
  }

  async #loadSameModel(): Promise<[ModelProcess, ModelInfo]> {
    if (!this.#file) return this.#load(this.dir);
    if (this.#file.isInPlace()) {
      const [child, info] = await this.#load(this.dir);
      if (this.#file.isInPlace()) return [child, info];
      await child.kill();
    }
    return this.#file.withCopy((copy) => this.#load(copy));
  }

  async #load(dir: string): Promise<[ModelProcess, ModelInfo]> {
    if (this.#isClosed) throw new UsageError("the model has been disposed of");
    const child: ModelProcess = new ModelProcess((notice) => child === this.#current && this.#onNotice(notice));
    this.#processes.add(child);
    void child.ended.then(() => this.#processes.delete(child));
    try {
      const upTo = this.#file && (this.info as ModelInfo | undefined)?.sequence;
      const loading = child.call<ModelInfo>(serialize({ dir, options: this.options, upTo }));
      const info = await withTimeout(loading, LOAD_TIMEOUT_MS, () => timeoutError(LOAD_TIMEOUT_MS));
      if (upTo !== undefined && info.sequence !== upTo)
        throw new Error(
          `${this.dir} no longer holds the deltas that were loaded; swap() loads the model that it holds now`,
        );
      return [child, info];
    } catch (error) {
      await child.kill();
      throw error;
    }
  }
}
