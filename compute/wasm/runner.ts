// One thread's share of the work. The main thread posts a step in a shared control block, and every thread, the main
// one too, claims its tasks until none is left. Which thread computes a task changes no bit of the result.

import { type AttentionJob, runAttention, type Weigh } from "./attention.js";
import type { Spans } from "./elementwise.js";
import { BlockMultiplier, type MatmulJob } from "./matmul.js";
import type { Microkernels } from "./microkernels.js";

/** A kernel's work, cut into tasks: blocks of a matmul or of attention, or spans of `grain` elements. */
export type Tasks = { tasks: number } & (
  { matmul: MatmulJob } | { attention: AttentionJob } | { size: number; grain: number }
);

/** One run of a kernel. */
type KernelRun = Readonly<Tasks & { kernel: number; time: number }>;

/** Each kernel's code is exported under its number, by one of the modules. */
export interface Kernels {
  readonly modules: readonly WebAssembly.Module[];
  readonly steps: readonly KernelRun[];
}

/** Work written in JavaScript. Each thread calls `create` once, which the module at `url` must export under its own name. */
export interface ThreadWork<Setup, Args> {
  readonly url: string;
  readonly create: (setup: Setup, thread: number) => (args: Args, task: number) => void;
}

/** What workers are sent: the steps from `step` on, the end of one, or the arguments of the `ThreadWork` that runs next. */
export type Message =
  | { readonly kind: "kernels"; readonly step: number; readonly kernels: Kernels }
  | {
      readonly kind: "work";
      readonly step: number;
      readonly url: string;
      readonly name: string;
      readonly setup: unknown;
    }
  | { readonly kind: "drop"; readonly step: number }
  | { readonly kind: "args"; readonly args: unknown };

export interface RunnerSetup {
  readonly memory: WebAssembly.Memory;
  readonly microkernels: WebAssembly.Module;
  readonly control: Int32Array;
  readonly scratch: number;
  /** 0 for the main thread. */
  readonly thread: number;
}

// The control block's fields. The two counters of tasks have a cache line each.
export const UNCLAIMED = 0;
export const UNFINISHED = 16;
export const STEP = 32;
export const FAILED = 33;
/** Changes with each `Message`. */
export const POSTED = 34;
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
  readonly steps: (((task: number) => void) | undefined)[] = [];
  args: unknown;
  readonly #multiplier: BlockMultiplier;

  constructor(private readonly setup: RunnerSetup) {
    const micro = this.#instantiate(setup.microkernels) as unknown as Microkernels;
    this.#multiplier = new BlockMultiplier(micro, setup.scratch);
  }

  loadKernels(first: number, { modules, steps }: Kernels): void {
    const exports = new Map(modules.flatMap((module) => Object.entries(this.#instantiate(module))));
    for (const [i, step] of steps.entries()) {
      const spans = exports.get(String(step.kernel)) as Spans;
      const weigh = exports.get(`weigh ${step.kernel}`) as Weigh;
      const multiplier = this.#multiplier;
      if ("matmul" in step) this.steps[first + i] = (task) => multiplier.run(step.matmul, step.time, task, spans);
      else if ("attention" in step)
        this.steps[first + i] = (task) => runAttention(step.attention, task, multiplier, weigh, spans);
      else
        this.steps[first + i] = (task) =>
          spans(step.time, task * step.grain, Math.min(step.grain, step.size - task * step.grain), 1, 0, 0, 0);
    }
  }

  loadWork<Setup, Args>(step: number, create: ThreadWork<Setup, Args>["create"], setup: Setup): void {
    const run = create(setup, this.setup.thread);
    this.steps[step] = (task) => run(this.args as Args, task);
  }

  /** Returns a task of the posted step, or −1 if all are taken. The step cannot change until the task is finished. */
  claim(): number {
    const { control } = this.setup;
    for (let left = Atomics.load(control, UNCLAIMED); left > 0; left = Atomics.load(control, UNCLAIMED))
      if (Atomics.compareExchange(control, UNCLAIMED, left, left - 1) === left) return left - 1;
    return -1;
  }

  /** Runs a task that has been claimed. It counts as finished even if it fails. */
  run(task: number): void {
    const { control } = this.setup;
    try {
      this.steps[Atomics.load(control, STEP)]!(task);
    } catch (error) {
      Atomics.store(control, FAILED, 1);
      throw error;
    } finally {
      if (Atomics.sub(control, UNFINISHED, 1) === 1) Atomics.notify(control, UNFINISHED);
    }
  }

  #instantiate(module: WebAssembly.Module): WebAssembly.Exports {
    return new WebAssembly.Instance(module, { device: { memory: this.setup.memory } }).exports;
  }
}
