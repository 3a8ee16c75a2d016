// The main thread's side of the pool. It works too, so nothing waits for a worker to start or to wake.

import { setImmediate } from "node:timers/promises";
import { Worker } from "node:worker_threads";
import { ceilDiv, range } from "../arithmetic.js";
import type { RowCopy } from "../device.js";
import { SCRATCH_BYTES } from "./matmul.js";
import { assembleMicrokernels } from "./microkernels.js";
import { ROWS_IN_TASK } from "./rows.js";
import { awaitChange, BOARD_BYTES, FAILED, LENGTH, Runner, STEP, UNCLAIMED, UNFINISHED } from "./runner.js";
import type { Executable, Kernels, RunnerSetup } from "./runner.js";

/** The longest that tasks follow one another before the event loop gets a turn, for pings and Ctrl-C. */
const TURN_MS = 25;

export class ThreadPool {
  readonly #board = new Int32Array(new SharedArrayBuffer(BOARD_BYTES));
  readonly #setup: RunnerSetup;
  readonly #runner: Runner;
  readonly #loaded: Executable[] = [];
  #workers: Worker[] = [];
  /** When the event loop is next due a turn. */
  #turnDue = 0;
  /** Resolves when no step is part-way through. */
  #sharing: Promise<void> = Promise.resolve();

  /** `scratch` is the address of SCRATCH_BYTES for each thread. */
  constructor(
    memory: WebAssembly.Memory,
    private readonly threads: number,
    scratch: number,
  ) {
    this.#setup = { memory, microkernels: assembleMicrokernels(), board: this.#board, scratch };
    this.#runner = new Runner(this.#setup);
    this.startWorkers();
  }

  /** Returns a function that runs some of the steps. Calls to such functions, and to those of copies, must not overlap. */
  load(kernels: Kernels): (start: number, end?: number) => Promise<void> {
    const first = this.#send(kernels);
    return async (start, end = kernels.steps.length) => {
      for (let i = start; i < end; i++) {
        if (!this.#start(first + i, kernels.steps[i].tasks)) await (this.#sharing = this.#finishInTurns());
      }
    };
  }

  loadCopy(copy: RowCopy): (length: number) => Promise<void> {
    const step = this.#send(copy);
    return async (length) => {
      Atomics.store(this.#board, LENGTH, length);
      if (!this.#start(step, ceilDiv(length, ROWS_IN_TASK))) await (this.#sharing = this.#finishInTurns());
    };
  }

  /** Gives the event loop a turn, if one is due. */
  async yieldIfDue(): Promise<void> {
    if (performance.now() < this.#turnDue) return;
    await setImmediate();
    this.#turnDue = performance.now() + TURN_MS;
  }

  startWorkers(): void {
    this.#workers = range(this.threads - 1).map((i) => {
      const workerData = { ...this.#setup, scratch: this.#setup.scratch + (i + 1) * SCRATCH_BYTES };
      const worker = new Worker(new URL("./worker.js", import.meta.url), { workerData, execArgv: [] });
      // A worker that fails inside a task marks the board; one that fails elsewhere only leaves more for the others.
      worker.on("error", () => {}).unref();
      for (const executable of this.#loaded) worker.postMessage(executable);
      return worker;
    });
  }

  /** No step may start until this resolves. */
  async stopWorkers(): Promise<void> {
    // A worker that is ended within a task would leave it unfinished for ever.
    for (let awaited; awaited !== this.#sharing;) await (awaited = this.#sharing).catch(() => {});
    await Promise.all(this.#workers.splice(0).map((worker) => worker.terminate()));
  }

  /** Returns the number of its first step. */
  #send(executable: Executable): number {
    const first = this.#runner.stepCount;
    this.#runner.load(executable);
    this.#loaded.push(executable);
    for (const worker of this.#workers) worker.postMessage(executable);
    return first;
  }

  /** Returns whether the step is finished, with the event loop not yet due a turn. */
  #start(step: number, tasks: number): boolean {
    if (tasks === 1) this.#runner.runTask(step, 0);
    if (tasks <= 1) return performance.now() < this.#turnDue;
    const board = this.#board;
    Atomics.store(board, STEP, step);
    Atomics.store(board, UNFINISHED, tasks);
    Atomics.store(board, UNCLAIMED, tasks);
    Atomics.notify(board, UNCLAIMED, tasks - 1);
    return this.#work();
  }

  /** The workers go on with the step during each turn. */
  async #finishInTurns(): Promise<void> {
    do await this.yieldIfDue();
    while (!this.#work());
  }

  /** As `#start`, for the step that is on the board. */
  #work(): boolean {
    const board = this.#board;
    if (!this.#runner.work({ until: this.#turnDue })) return false;
    for (let left = Atomics.load(board, UNFINISHED); left > 0; left = Atomics.load(board, UNFINISHED)) {
      awaitChange(board, UNFINISHED, left);
    }
    if (Atomics.load(board, FAILED)) throw new Error("a kernel failed on a worker thread");
    return true;
  }
}
