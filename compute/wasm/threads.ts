// The main thread's side of the pool. That thread runs tasks too, so nothing waits for a worker to start or wake.

import { setImmediate } from "node:timers/promises";
import { Worker } from "node:worker_threads";
import { range } from "../arithmetic.js";
import { SCRATCH_BYTES } from "./matmul.js";
import { assembleMicrokernels } from "./microkernels.js";
import { awaitChange, CONTROL_BYTES, FAILED, POSTED, Runner, STEP, UNCLAIMED, UNFINISHED } from "./runner.js";
import type { Kernels, Message, RunnerSetup, ThreadWork } from "./runner.js";

/** A `ThreadWork` that has been set up. */
export interface LoadedWork<Args> {
  /** Runs tasks 0 to `tasks` − 1. Other threads take part only if `isShared`. They get a copy of all but shared memory. */
  run(args: Args, tasks: number, isShared: boolean): Promise<void>;
  release(): void;
}

/** The longest that tasks follow one another before the event loop gets a turn, for pings and Ctrl-C. */
const YIELD_MS = 25;

export class ThreadPool {
  readonly #control = new Int32Array(new SharedArrayBuffer(CONTROL_BYTES));
  readonly #setup: RunnerSetup;
  readonly #runner: Runner;
  /** What a new worker must be sent, by first step. */
  readonly #loaded = new Map<number, Message>();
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
    this.#setup = { memory, microkernels: assembleMicrokernels(), control: this.#control, scratch, thread: 0 };
    this.#runner = new Runner(this.#setup);
    this.startWorkers();
  }

  /** Returns a function that runs some of the steps. Calls to such functions, and to `LoadedWork`, must not overlap. */
  load(kernels: Kernels): (start: number, end?: number) => Promise<void> {
    const first = this.#runner.steps.length;
    this.#runner.loadKernels(first, kernels);
    if (kernels.steps.length > 0) this.#send({ kind: "kernels", step: first, kernels });
    return async (start, end = kernels.steps.length) => {
      for (let i = start; i < end; i++) {
        if (!this.#start(first + i, kernels.steps[i].tasks)) await (this.#activeStep = this.#finishStep());
      }
    };
  }

  loadWork<Setup, Args>({ url, create }: ThreadWork<Setup, Args>, setup: Setup | undefined): LoadedWork<Args> {
    const runner = this.#runner;
    const step = runner.steps.length;
    runner.loadWork(step, create, setup!);
    const run = async (args: Args, tasks: number, isShared: boolean): Promise<void> => {
      runner.args = args;
      if (tasks > 1 && this.threads > 1 && isShared) {
        // Workers import the module only once there is enough for them to do.
        if (!this.#loaded.has(step)) this.#send({ kind: "work", step, url, name: create.name, setup });
        this.#send({ kind: "args", args });
        if (!this.#start(step, tasks)) await (this.#activeStep = this.#finishStep());
        return;
      }
      for (let task = 0; task < tasks; task++) {
        runner.steps[step]!(task);
        if (performance.now() >= this.#yieldAt) await this.yieldIfDue();
      }
    };
    const release = (): void => {
      runner.steps[step] = setup = undefined;
      if (this.#loaded.delete(step)) this.#send({ kind: "drop", step });
    };
    return { run, release };
  }

  /** Gives the event loop a turn, if one is due. */
  async yieldIfDue(): Promise<void> {
    if (performance.now() < this.#yieldAt) return;
    await setImmediate();
    this.#yieldAt = performance.now() + YIELD_MS;
  }

  startWorkers(): void {
    this.#workers = range(this.threads - 1).map((i) => {
      const scratch = this.#setup.scratch + (i + 1) * SCRATCH_BYTES;
      const workerData: RunnerSetup = { ...this.#setup, scratch, thread: i + 1 };
      const worker = new Worker(new URL("./worker.js", import.meta.url), { workerData, execArgv: [] });
      // A worker that fails inside a task sets `FAILED`; one that fails elsewhere only leaves more for the others.
      worker.on("error", () => {}).unref();
      for (const message of this.#loaded.values()) worker.postMessage(message);
      return worker;
    });
  }

  /** No step may start until this resolves. */
  async stopWorkers(): Promise<void> {
    // A worker that is ended within a task would leave it unfinished for ever.
    for (let awaited; awaited !== this.#activeStep;) await (awaited = this.#activeStep).catch(() => {});
    await Promise.all(this.#workers.splice(0).map((worker) => worker.terminate()));
  }

  #send(message: Message): void {
    if (message.kind === "kernels" || message.kind === "work") this.#loaded.set(message.step, message);
    for (const worker of this.#workers) worker.postMessage(message);
    Atomics.add(this.#control, POSTED, 1);
  }

  /** Returns whether the step is finished, with the event loop not yet due a turn. */
  #start(step: number, tasks: number): boolean {
    if (tasks === 1) this.#runner.steps[step]!(0);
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
    while (Atomics.load(control, UNCLAIMED) > 0) {
      if (performance.now() > this.#yieldAt) return false;
      const task = this.#runner.claim();
      if (task >= 0) this.#runner.run(task);
    }
    for (let left = Atomics.load(control, UNFINISHED); left > 0; left = Atomics.load(control, UNFINISHED)) {
      awaitChange(control, UNFINISHED, left);
    }
    if (Atomics.load(control, FAILED)) throw new Error("a kernel failed on a worker thread");
    return true;
  }
}
