// One thread's share of the work. The main thread posts a step on a shared board, and every thread, the main one too,
// claims its tasks until none is left. Which thread computes a task changes no bit of the result.

import type { RowCopy } from "../device.js";
import type { Spans } from "./elementwise.js";
import { multiplyBlock, type Product } from "./matmul.js";
import type { Microkernels } from "./microkernels.js";
import { copyRows } from "./rows.js";

/** One run of a kernel, cut into tasks: blocks of a product, or spans of `grain` elements. */
export type Step = { readonly kernel: number; readonly time: number; readonly tasks: number } & (
  { readonly product: Product } | { readonly size: number; readonly grain: number }
);

/** Each kernel's code is exported under its number, by one of the modules. */
export interface Kernels {
  readonly modules: readonly WebAssembly.Module[];
  readonly steps: readonly Step[];
}

/** A program as threads exchange it. A copy is one step, of as many slots as the board's `LENGTH` says. */
export type Executable = Kernels | RowCopy;

export interface RunnerSetup {
  readonly memory: WebAssembly.Memory;
  readonly microkernels: WebAssembly.Module;
  readonly board: Int32Array;
  readonly scratch: number;
}

// The board's fields. The two counters have a cache line each.
export const UNCLAIMED = 0;
export const UNFINISHED = 16;
export const STEP = 32;
export const FAILED = 33;
export const LENGTH = 34;
export const BOARD_BYTES = 192;

/** Polls before a thread sleeps: about 0.1 ms, longer than the gap between steps and shorter than waking takes. */
const SPINS = 50_000;

/** Returns once `board[field]` may no longer be `value`. */
export function awaitChange(board: Int32Array, field: number, value: number): void {
  for (let spin = 0; spin < SPINS; spin++) if (Atomics.load(board, field) !== value) return;
  Atomics.wait(board, field, value);
}

export class Runner {
  /** The steps of every program loaded so far, in order. */
  readonly #steps: ((task: number) => void)[] = [];
  readonly #micro: Microkernels;

  constructor(private readonly setup: RunnerSetup) {
    this.#micro = this.#instantiate(setup.microkernels) as unknown as Microkernels;
  }

  get stepCount(): number {
    return this.#steps.length;
  }

  load(executable: Executable): void {
    if ("pages" in executable) {
      this.#steps.push((task) => copyRows(executable, this.setup.board[LENGTH], task));
      return;
    }
    const exports = new Map(executable.modules.flatMap((module) => Object.entries(this.#instantiate(module))));
    for (const step of executable.steps) {
      const spans = exports.get(String(step.kernel)) as Spans;
      this.#steps.push(
        "product" in step
          ? (task) => multiplyBlock(step.product, step.time, task, this.setup.scratch, this.#micro, spans)
          : (task) =>
              spans(step.time, task * step.grain, Math.min(step.grain, step.size - task * step.grain), 1, 0, 0, 0),
      );
    }
  }

  runTask(step: number, task: number): void {
    this.#steps[step](task);
  }

  /**
   * Works until no task is unclaimed, or returns false at the time `until`. `fetch` must load the next program that this
   * runner lacks.
   */
  work({ fetch, until }: { fetch?: () => void; until?: number }): boolean {
    const { board } = this.setup;
    for (let left = Atomics.load(board, UNCLAIMED); left > 0; left = Atomics.load(board, UNCLAIMED)) {
      if (until !== undefined && performance.now() > until) return false;
      if (Atomics.compareExchange(board, UNCLAIMED, left, left - 1) !== left) continue;
      try {
        // Read only after the claim: the step cannot change while one of its tasks is unfinished.
        const step = Atomics.load(board, STEP);
        while (step >= this.#steps.length) fetch!();
        this.runTask(step, left - 1);
      } catch (error) {
        Atomics.store(board, FAILED, 1);
        throw error;
      } finally {
        if (Atomics.sub(board, UNFINISHED, 1) === 1) Atomics.notify(board, UNFINISHED);
      }
    }
    return true;
  }

  #instantiate(module: WebAssembly.Module): WebAssembly.Exports {
    return new WebAssembly.Instance(module, { device: { memory: this.setup.memory } }).exports;
  }
}
