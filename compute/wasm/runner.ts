// One thread's share of the work. The main thread posts a step in a shared control block, and every thread, the main
// one too, claims its tasks until none is left. Which thread computes a task changes no bit of the result.

import type { Spans } from "./elementwise.js";
import { BlockMultiplier, type MatmulJob } from "./matmul.js";
import type { Microkernels } from "./microkernels.js";
import { copyRows, type RowCopy } from "./rows.js";

/** A kernel's work, cut into tasks: blocks of a matmul, or spans of `grain` elements. */
export type Tasks = { tasks: number } & ({ matmul: MatmulJob } | { size: number; grain: number });

/** One run of a kernel. */
type KernelRun = Readonly<Tasks & { kernel: number; time: number }>;

/** Each kernel's code is exported under its number, by one of the modules. */
export interface Kernels {
  readonly modules: readonly WebAssembly.Module[];
  readonly steps: readonly KernelRun[];
}

/** A program as threads exchange it. A copy is one step, of as many slots as the `LENGTH` field says. */
export type Executable = Kernels | RowCopy;

export interface RunnerSetup {
  readonly memory: WebAssembly.Memory;
  readonly microkernels: WebAssembly.Module;
  readonly control: Int32Array;
  readonly scratch: number;
}

// The control block's fields. The two counters have a cache line each.
export const UNCLAIMED = 0;
export const UNFINISHED = 16;
export const STEP = 32;
export const FAILED = 33;
export const LENGTH = 34;
export const CONTROL_BYTES = 192;

/** Polls before a thread sleeps: about 0.1 ms, longer than the gap between steps and shorter than waking takes. */
const SPINS = 50_000;

/** Returns once `control[field]` may no longer be `value`. */
export function awaitChange(control: Int32Array, field: number, value: number): void {
  for (let spin = 0; spin < SPINS; spin++) if (Atomics.load(control, field) !== value) return;
  Atomics.wait(control, field, value);
}

export class Runner {
  /** The steps of every program loaded so far, in order. */
  readonly steps: ((task: number) => void)[] = [];
  readonly #multiplier: BlockMultiplier;

  constructor(private readonly setup: RunnerSetup) {
    const micro = this.#instantiate(setup.microkernels) as unknown as Microkernels;
    this.#multiplier = new BlockMultiplier(micro, setup.scratch);
  }

  load(executable: Executable): void {
    if ("pages" in executable) {
      this.steps.push((task) => copyRows(executable, this.setup.control[LENGTH], task));
      return;
    }
    const exports = new Map(executable.modules.flatMap((module) => Object.entries(this.#instantiate(module))));
    for (const step of executable.steps) {
      const spans = exports.get(String(step.kernel)) as Spans;
      this.steps.push(
        "matmul" in step
          ? (task) => this.#multiplier.run(step.matmul, step.time, task, spans)
          : (task) =>
              spans(step.time, task * step.grain, Math.min(step.grain, step.size - task * step.grain), 1, 0, 0, 0),
      );
    }
  }

  /**
   * Works until no task is unclaimed, or returns false at the time `until`. `fetch` must load the next program that this
   * runner lacks.
   */
  work({ fetch, until }: { fetch?: () => void; until?: number }): boolean {
    const { control } = this.setup;
    for (let left = Atomics.load(control, UNCLAIMED); left > 0; left = Atomics.load(control, UNCLAIMED)) {
      if (until !== undefined && performance.now() > until) return false;
      if (Atomics.compareExchange(control, UNCLAIMED, left, left - 1) !== left) continue;
      try {
        // Read only after the claim: the step cannot change while one of its tasks is unfinished.
        const step = Atomics.load(control, STEP);
        while (step >= this.steps.length) fetch!();
        this.steps[step](left - 1);
      } catch (error) {
        Atomics.store(control, FAILED, 1);
        throw error;
      } finally {
        if (Atomics.sub(control, UNFINISHED, 1) === 1) Atomics.notify(control, UNFINISHED);
      }
    }
    return true;
  }

  #instantiate(module: WebAssembly.Module): WebAssembly.Exports {
    return new WebAssembly.Instance(module, { device: { memory: this.setup.memory } }).exports;
  }
}
