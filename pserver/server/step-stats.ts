// A job's rate of steps on one server, and its straggler. A step costs a reading of the clock and a few additions.

import { range } from "../../compute/index.js";
import type { Slowest } from "../../proto/index.js";

/** Rates are taken over this many samples, which are at least a second apart. */
const SAMPLES = 10;
const SAMPLE_MS = 1000;

interface Sample {
  readonly atMs: number;
  readonly step: number;
  readonly waitsMs: Float64Array;
}

export class StepStats {
  /** By rank: the time spent waiting for other trainers, and the steps that had its gradient. */
  readonly waitsMs: Float64Array;
  readonly steps: Float64Array;
  readonly #samples: Sample[] = [];
  #step = 0;

  constructor(trainers: number) {
    this.waitsMs = new Float64Array(trainers);
    this.steps = new Float64Array(trainers);
  }

  /** Called when training starts. */
  start(): void {
    this.#sample();
  }

  /** Counts steps of one `trainer`, or else of all. */
  stepped(count: number, trainer?: number): void {
    this.#step += count;
    if (trainer === undefined) this.steps.fill(this.#step);
    else this.steps[trainer] += count;
    this.#sample();
  }

  /** The window ends now, so the rate falls while a job stands still. */
  get stepsPerSecond(): number {
    const first = this.#samples.at(0);
    return first && this.#step > first.step ? (1000 * (this.#step - first.step)) / (performance.now() - first.atMs) : 0;
  }

  /** The straggler of a synchronous job: the trainer that has lately waited least, and how much longer the others have. */
  get syncStraggler(): Slowest | null {
    const first = this.#samples.at(0);
    const { length } = this.waitsMs;
    if (!first || this.#step === first.step || length < 2) return null;
    const waits = range(length).map((rank) => this.waitsMs[rank] - first.waitsMs[rank]);
    const min = Math.min(...waits);
    const behindMs = waits.reduce((sum, wait) => sum + wait - min, 0) / (length - 1);
    return {
      trainer: waits.indexOf(min),
      secondsPerStep: behindMs / 1000 / (this.#step - first.step),
      stepsBehind: 0,
    };
  }

  /** The straggler of an asynchronous job: the one of `ranks` with the fewest steps, and how many more the fastest has. */
  asyncStraggler(ranks: readonly number[]): Slowest | null {
    if (this.#step === 0 || ranks.length < 2) return null;
    const steps = ranks.map((rank) => this.steps[rank]);
    const min = Math.min(...steps);
    return { trainer: ranks[steps.indexOf(min)], secondsPerStep: 0, stepsBehind: Math.max(...steps) - min };
  }

  #sample(): void {
    const atMs = performance.now();
    if (atMs - (this.#samples.at(-1)?.atMs ?? -Infinity) < SAMPLE_MS) return;
    if (this.#samples.push({ atMs, step: this.#step, waitsMs: this.waitsMs.slice() }) > SAMPLES) this.#samples.shift();
  }
}
