// The main thread's side of the pool. It works too, so nothing waits for a worker to start or to wake.

import { setImmediate } from "node:timers/promises";
import { Worker } from "node:worker_threads";
import { SCRATCH_BYTES } from "./matmul.js";
import { assembleMicrokernels } from "./microkernels.js";
import { awaitChange, BOARD_BYTES, type Executable, FAILED, Runner, STEP, UNCLAIMED, UNFINISHED } from "./runner.js";

/** The longest that steps follow one another before the event loop gets a turn, for pings and Ctrl-C. */
const TURN_MS = 25;

export class ThreadPool {
  readonly #board = new Int32Array(new SharedArrayBuffer(BOARD_BYTES));
  readonly #runner: Runner;
  readonly #workers: Worker[];
  #lastTurn = 0;

  /** `scratch` is the address of SCRATCH_BYTES for each thread. */
  constructor(memory: WebAssembly.Memory, threads: number, scratch: number) {
    const setup = { memory, microkernels: assembleMicrokernels(), board: this.#board };
    this.#runner = new Runner({ ...setup, scratch });
    this.#workers = Array.from({ length: threads - 1 }, (_, i) => {
      const workerData = { ...setup, scratch: scratch + (i + 1) * SCRATCH_BYTES };
      const worker = new Worker(new URL("./worker.js", import.meta.url), { workerData, execArgv: [] });
      // A worker that fails inside a task marks the board; one that fails elsewhere only leaves more for the others.
      worker.on("error", () => {}).unref();
      return worker;
    });
  }

  /** Returns a function that runs some of the steps. Calls to such functions must not overlap. */
  load(executable: Executable): (start: number, end?: number) => Promise<void> {
    const first = this.#runner.stepCount;
    this.#runner.load(executable);
    for (const worker of this.#workers) worker.postMessage(executable);
    return async (start, end = executable.steps.length) => {
      for (let i = start; i < end; i++) {
        const { tasks } = executable.steps[i];
        if (tasks === 1) this.#runner.runTask(first + i, 0);
        else this.#share(first + i, tasks);
        if (performance.now() - this.#lastTurn < TURN_MS) continue;
        await setImmediate();
        this.#lastTurn = performance.now();
      }
    };
  }

  async close(): Promise<void> {
    await Promise.all(this.#workers.map((worker) => worker.terminate()));
  }

  #share(step: number, tasks: number): void {
    const board = this.#board;
    Atomics.store(board, STEP, step);
    Atomics.store(board, UNFINISHED, tasks);
    Atomics.store(board, UNCLAIMED, tasks);
    Atomics.notify(board, UNCLAIMED, tasks - 1);
    this.#runner.work();
    for (let left = Atomics.load(board, UNFINISHED); left > 0; left = Atomics.load(board, UNFINISHED)) {
      awaitChange(board, UNFINISHED, left);
    }
    if (Atomics.load(board, FAILED)) throw new Error("a kernel failed on a worker thread");
  }
}
