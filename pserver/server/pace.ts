// How fast a job goes on one server, and who holds it up. A step costs it a reading of the clock and a few additions.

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

export class Pace {
  /** By rank: the time spent waiting for other trainers, and the steps that had its gradient. */
  readonly waitsMs: Float64Array;
  readonly steps: Float64Array;
  readonly #samples: Sample[] = [];
  #step = 0;

  constructor(trainers: number) {
    this.waitsMs = new Float64Array(trainers);
    this.steps = new Float64Array(trainers);
  }

  /** Is told when training starts. */
  start(): void {
    this.#sample();
  }

  /** The steps were one trainer's own, or else everyone's. */
  stepped(count: number, trainer?: number): void {
    this.#step += count;
    if (trainer === undefined) this.steps.fill(this.#step);
    else this.steps[trainer] += count;
    this.#sample();
  }

  /** It runs up to now, so it falls while a job stands still. */
  get stepsPerSecond(): number {
    const first = this.#samples.at(0);
    return first && this.#step > first.step ? (1000 * (this.#step - first.step)) / (performance.now() - first.atMs) : 0;
  }

  /** Of trainers that step together: the one that has lately waited least, and how much longer the others have. */
  get latest(): Slowest | null {
    const first = this.#samples.at(0);
    const { length } = this.waitsMs;
    if (!first || this.#step === first.step || length < 2) return null;
    const waits = range(length).map((rank) => this.waitsMs[rank] - first.waitsMs[rank]);
    const least = Math.min(...waits);
    const behindMs = waits.reduce((sum, wait) => sum + wait - least, 0) / (length - 1);
    return {
      trainer: waits.indexOf(least),
      secondsPerStep: behindMs / 1000 / (this.#step - first.step),
      stepsBehind: 0,
    };
  }

  /** Of trainers that take their own steps: the one of `ranks` with the fewest, and how many more the fastest has. */
  hindmost(ranks: readonly number[]): Slowest | null {
    if (this.#step === 0 || ranks.length < 2) return null;
    const steps = ranks.map((rank) => this.steps[rank]);
    const least = Math.min(...steps);
    return { trainer: ranks[steps.indexOf(least)], secondsPerStep: 0, stepsBehind: Math.max(...steps) - least };
  }

  #sample(): void {
    const atMs = performance.now();
    if (atMs - (this.#samples.at(-1)?.atMs ?? -Infinity) < SAMPLE_MS) return;
    if (this.#samples.push({ atMs, step: this.#step, waitsMs: this.waitsMs.slice() }) > SAMPLES) this.#samples.shift();
  }
}
