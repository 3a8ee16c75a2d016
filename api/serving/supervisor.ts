// Keeps a process running with one model. It starts another when that one has died, or asks to be replaced.

import { serialize } from "node:v8";
import { withTimeout } from "../../util/index.js";
import { BusyError, UsageError } from "../errors.js";
import { type Loaded, noAnswerWithin, now, type PredictRequest } from "./messages.js";
import { ModelFile } from "./model-file.js";
import { ModelProcess, ProcessEndedError } from "./model-process.js";
import type { Prediction } from "./types.js";

const LOAD_TIMEOUT_MS = 30 * 60_000;
/** A request may merely have been unlucky when a process died, so it is blamed only for this many deaths. */
const MAX_DEATHS = 2;
/** After this many starts in a row that gave no answer, each further one waits for the pause. */
const MAX_FRUITLESS_STARTS = 4;
const PAUSE_MS = 10_000;

export class Supervisor {
  /** These count the requests that have had no reply, even if their callers have given up. */
  waitingRequests = 0;
  waitingBytes = 0;
  /** Is set by `start`. */
  loaded!: Loaded;
  readonly #file: ModelFile;
  /** The one that takes requests, and all that are running. */
  #present!: ModelProcess;
  readonly #processes = new Set<ModelProcess>();
  #starting?: Promise<void>;
  #fruitlessStarts = 0;
  #lastFailure = { cause: "", atMs: -Infinity };
  #hasEnded = false;

  constructor(
    readonly dir: string,
    private readonly options: unknown,
  ) {
    this.#file = new ModelFile(dir);
  }

  /** Loads the model into a new process, which then takes over from any present one. */
  start(): Promise<void> {
    return (this.#starting ??= this.#replace().finally(() => (this.#starting = undefined)));
  }

  /** The request is copied before this returns. */
  predict(request: PredictRequest, bytes: number): Promise<Prediction[]> {
    const { timeoutMs } = this.loaded;
    const body = serialize(request);
    this.waitingRequests++;
    this.waitingBytes += bytes;
    const answer = this.#answer(body, now() + timeoutMs).finally(() => {
      this.waitingRequests--;
      this.waitingBytes -= bytes;
    });
    return answerWithin(timeoutMs, answer);
  }

  /** Fails whatever still waits. */
  async end(): Promise<void> {
    this.#hasEnded = true;
    await Promise.allSettled([this.#starting, ...Array.from(this.#processes, (child) => child.end())]);
    this.#file.close();
  }

  async #answer(body: Uint8Array, deadline: number): Promise<Prediction[]> {
    for (let deaths = 0; ;) {
      if (this.#present.hasEnded) await this.#restart();
      try {
        const predictions = await this.#present.predict(body, deadline);
        this.#fruitlessStarts = 0;
        return predictions;
      } catch (error) {
        if (!(error instanceof ProcessEndedError)) throw error;
        this.#lastFailure = { cause: error.message, atMs: now() };
        if (error.wasFirst && ++deaths === MAX_DEATHS)
          throw new Error(`${error.message} each time that it computed these rows, as it may if memory runs out`);
      }
    }
  }

  async #restart(): Promise<void> {
    if (!this.#starting && this.#isPaused)
      throw new Error(
        `the model keeps failing, so it is started at most every ${PAUSE_MS / 1000} s: ${this.#lastFailure.cause}`,
      );
    try {
      await this.start();
    } catch (error) {
      throw new Error(`the model's process ended, and could not be started again: ${(error as Error).message}`);
    }
  }

  get #isPaused(): boolean {
    return this.#fruitlessStarts >= MAX_FRUITLESS_STARTS && now() < this.#lastFailure.atMs + PAUSE_MS;
  }

  async #replace(): Promise<void> {
    const old: ModelProcess | undefined = this.#present;
    if (old?.hasEnded) this.#fruitlessStarts++;
    try {
      [this.#present, this.loaded] = await this.#loadSameModel();
    } catch (error) {
      this.#lastFailure = { cause: (error as Error).message, atMs: now() };
      throw error;
    }
    void old?.retire();
  }

  async #loadSameModel(): Promise<[ModelProcess, Loaded]> {
    if (this.#file.isInPlace()) {
      const [child, loaded] = await this.#load(this.dir);
      if (this.#file.isInPlace()) return [child, loaded];
      await child.end();
    }
    return this.#file.withCopy((copy) => this.#load(copy));
  }

  async #load(dir: string): Promise<[ModelProcess, Loaded]> {
    if (this.#hasEnded) throw new UsageError("the model has been disposed of");
    const child: ModelProcess = new ModelProcess(() => {
      // If its replacement cannot be loaded, it stays.
      if (child === this.#present) this.start().catch(() => {});
    });
    this.#processes.add(child);
    void child.ended.then(() => this.#processes.delete(child));
    try {
      return [child, await answerWithin(LOAD_TIMEOUT_MS, child.load({ dir, options: this.options }))];
    } catch (error) {
      await child.end();
      throw error;
    }
  }
}

const answerWithin = <T>(timeoutMs: number, answer: Promise<T>): Promise<T> =>
  withTimeout(answer, timeoutMs, () => new BusyError(noAnswerWithin(timeoutMs)));
