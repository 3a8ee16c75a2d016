// The main thread's side of the pool. That thread runs tasks too, so nothing waits for a worker to start or wake.

import { setImmediate } from "node:timers/promises";
import { Worker } from "node:worker_threads";
import { ceilDiv, range } from "../arithmetic.js";
import { SCRATCH_BYTES } from "./matmul.js";
import { assembleMicrokernels } from "./microkernels.js";
import { type RowCopy, ROWS_IN_TASK } from "./rows.js";
import { awaitChange, CONTROL_BYTES, FAILED, LENGTH, Runner, STEP, UNCLAIMED, UNFINISHED } from "./runner.js";
import type { Executable, Kernels, RunnerSetup } from "./runner.js";

/** The longest that tasks follow one another before the event loop gets a turn, for pings and Ctrl-C. */
const YIELD_MS = 25;

export class ThreadPool {
  readonly #control = new Int32Array(new SharedArrayBuffer(CONTROL_BYTES));
  readonly #setup: RunnerSetup;
  readonly #runner: Runner;
  readonly #loaded: Executable[] = [];
  #workers: Worker[] = [];
  /** When the event loop is next due a turn. */
  #yieldAt = 0;
  /** Resolves when no step is part-way through. */
  #activeStep: Promise<void> = Promise.resolve();

  /** `scratch` is the address of SCRATCH_BYTES for each thread. */
  constructor(
    memory: WebAssembly.Memory,
    private readonly threads: number,
    scratch: number,
  ) {
    this.#setup = { memory, microkernels: assembleMicrokernels(), control: this.#control, scratch };
    this.#runner = new Runner(this.#setup);
    this.startWorkers();
  }

  /** Returns a function that runs some of the steps. Calls to such functions, and to those of copies, must not overlap. */
  load(kernels: Kernels): (start: number, end?: number) => Promise<void> {
    const first = this.#send(kernels);
    return async (start, end = kernels.steps.length) => {
      for (let i = start; i < end; i++) {
        if (!this.#start(first + i, kernels.steps[i].tasks)) await (this.#activeStep = this.#finishStep());
      }
    };
  }

  loadCopy(copy: RowCopy): (length: number) => Promise<void> {
    const step = this.#send(copy);
    return async (length) => {
      Atomics.store(this.#control, LENGTH, length);
      if (!this.#start(step, ceilDiv(length, ROWS_IN_TASK))) await (this.#activeStep = this.#finishStep());
    };
  }

  /** Gives the event loop a turn, if one is due. */
  async yieldIfDue(): Promise<void> {
    if (performance.now() < this.#yieldAt) return;
    await setImmediate();
    this.#yieldAt = performance.now() + YIELD_MS;
  }

  startWorkers(): void {
    this.#workers = range(this.threads - 1).map((i) => {
      const workerData = { ...this.#setup, scratch: this.#setup.scratch + (i + 1) * SCRATCH_BYTES };
      const worker = new Worker(new URL("./worker.js", import.meta.url), { workerData, execArgv: [] });
      // A worker that fails inside a task sets `FAILED`; one that fails elsewhere only leaves more for the others.
      worker.on("error", () => {}).unref();
      for (const executable of this.#loaded) worker.postMessage(executable);
      return worker;
    });
  }

  /** No step may start until this resolves. */
  async stopWorkers(): Promise<void> {
    // A worker that is ended within a task would leave it unfinished for ever.
    for (let awaited; awaited !== this.#activeStep;) await (awaited = this.#activeStep).catch(() => {});
    await Promise.all(this.#workers.splice(0).map((worker) => worker.terminate()));
  }

  /** Loads a program on every thread, and returns the number of its first step. */
  #send(executable: Executable): number {
    const first = this.#runner.steps.length;
    this.#runner.load(executable);
    this.#loaded.push(executable);
    for (const worker of this.#workers) worker.postMessage(executable);
    return first;
  }

  /** Returns whether the step is finished, with the event loop not yet due a turn. */
  #start(step: number, tasks: number): boolean {
    if (tasks === 1) this.#runner.steps[step](0);
    if (tasks <= 1) return performance.now() < this.#yieldAt;
    const control = this.#control;
    Atomics.store(control, STEP, step);
    Atomics.store(control, UNFINISHED, tasks);
    Atomics.store(control, UNCLAIMED, tasks);
    Atomics.notify(control, UNCLAIMED, tasks - 1);
    return this.#work();
  }

  /** The workers go on with the step while the event loop has its turn. */
  async #finishStep(): Promise<void> {
    do await this.yieldIfDue();
    while (!this.#work());
  }

  /** Works on the posted step. Returns false if the event loop is due a turn first. */
  #work(): boolean {
    const control = this.#control;
    if (!this.#runner.work({ until: this.#yieldAt })) return false;
    for (let left = Atomics.load(control, UNFINISHED); left > 0; left = Atomics.load(control, UNFINISHED)) {
      awaitChange(control, UNFINISHED, left);
    }
    if (Atomics.load(control, FAILED)) throw new Error("a kernel failed on a worker thread");
    return true;
  }
}
