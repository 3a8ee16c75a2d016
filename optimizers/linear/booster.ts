// Rounds of coordinate descent. Every trainer holds all the weights, gets the same sums, and so takes the same steps.

import { setImmediate } from "node:timers/promises";
import { byBackend, type Device, range } from "../../compute/index.js";
import { addUp, type SliceGroup, sumOverSlices } from "../slices.js";
import type { PassObjective } from "../method.js";
import { WorkerPool } from "./cpu/worker-pool.js";
import type { LinearOptions } from "./options.js";
import { planRounds, type RoundPlan } from "./plan.js";
import { type Examples, GRAM_BLOCK, gramRow, newtonStep, type Partition, type Problem } from "./problem.js";
import { generateOrders } from "./selectors.js";
import { GpuPartition } from "./webgpu/partition.js";

/** A round of shotgun that raises the objective is halved at most this often, and then undone. */
const MAX_HALVINGS = 8;

/** A round on the CPU waits for nothing, so it pauses this often for the process to answer pings and Ctrl-C. */
const PAUSE_EVERY_MS = 20;

/** Puts a slice's rows on a device, as one partition or several. */
interface Loader {
  load(slice: Examples, problem: Problem, plan: RoundPlan): Promise<Partition[]>;
  close?(): void;
}

const createLoader = byBackend<[], Loader>({
  cpu: ({ threads }) => new WorkerPool(threads),
  webgpu: (device) => ({ load: async (...args) => [await GpuPartition.open(device, ...args)] }),
});

export interface BoosterSetup {
  readonly options: LinearOptions;
  readonly problem: Problem;
  readonly hasBias: boolean;
  /** The weight of all trainers' rows. */
  readonly totalWeight: number;
  /** This trainer's slices, in order. */
  readonly slices: readonly Examples[];
  readonly sliceGroup: SliceGroup;
  readonly seed: number;
  /** The rounds already done. */
  readonly rounds: number;
}

export class Booster {
  /** Whether the last round has ended the training. */
  isConverged = false;
  readonly #orders?: Generator<Uint32Array, never>;
  /** The result of `computeGradients` for the present weights. */
  #sums!: Float64Array;
  #lastPause = performance.now();

  /** Rounds change `weights` in place. */
  static async open(device: Device, setup: BoosterSetup, weights: Float32Array): Promise<Booster> {
    const { options, problem, slices, sliceGroup } = setup;
    const plan = await planRounds(options, slices, sliceGroup, problem.features);
    const loader = createLoader(device);
    const parts = slices.map(async (slice) => (slice.rowWeights.length > 0 ? loader.load(slice, problem, plan) : []));
    const booster = new Booster(setup, plan, await Promise.all(parts), weights, loader);
    booster.#sums = await booster.#computeGradients();
    return booster;
  }

  private constructor(
    private readonly setup: BoosterSetup,
    private readonly plan: RoundPlan,
    /** The partitions of each of this trainer's slices. */
    private readonly parts: readonly (readonly Partition[])[],
    private readonly weights: Float32Array,
    private readonly loader: Loader,
  ) {
    const { options, problem, seed, rounds } = setup;
    const { selector } = options;
    if (selector === "greedy" || selector === "thrifty") return;
    this.#orders =
      plan.kind === "shotgun"
        ? generateOrders(selector, plan.edges.length - 1, 1, seed)
        : generateOrders(selector, problem.features, problem.groups, seed);
    for (let round = 0; round < rounds; round++) this.#orders.next();
  }

  get losses(): PassObjective {
    const { loss, features, groups, l1, l2 } = this.setup.problem;
    const { totalWeight } = this.setup;
    const { weights } = this;
    let penalty = 0;
    for (let i = 0; i < features * groups; i++)
      penalty += l1 * Math.abs(weights[i]) + (l2 * weights[i] * weights[i]) / 2;
    // The job's costs are means over the outputs, and its squared error is not halved.
    const factor = { squared: 2 / groups, logistic: 1 / groups, softmax: 1 }[loss];
    return { cost: (factor * this.#sums[0]) / totalWeight, objective: (this.#sums[0] + penalty) / totalWeight };
  }

  async round(): Promise<void> {
    const { weights } = this;
    const before = weights.slice();
    const { objective } = this.losses;
    this.#sums = await this.#descend();

    let isUndone = false;
    // Each block lowers a quadratic model of the loss, which far from its centre can be wrong.
    for (let halvings = 0; this.plan.kind === "shotgun" && !isUndone; halvings++) {
      if (this.losses.objective <= objective) break;
      isUndone = halvings === MAX_HALVINGS;
      weights.set(isUndone ? before : weights.map((weight, i) => (weight + before[i]) / 2));
      this.#sums = await this.#computeGradients();
    }
    const { tolerance } = this.setup.options;
    this.isConverged =
      isUndone || (tolerance > 0 && weights.every((weight, i) => Math.abs(weight - before[i]) <= tolerance));
  }

  close(): void {
    this.loader.close?.();
  }

  /** The partition that has all the rows, if one does, and so needs no exchange. */
  get #only(): Partition | undefined {
    const { trainers, slices } = this.setup.sliceGroup;
    return trainers === 1 && slices === 1 && this.parts[0].length === 1 ? this.parts[0][0] : undefined;
  }

  async #descend(): Promise<Float64Array> {
    const { features, groups, rate } = this.setup.problem;
    const { plan, weights } = this;
    const [shifts, totals] = [0, 1].map(() => new Float32Array(2 * groups));
    for (const group of this.setup.hasBias ? range(groups) : []) {
      const [gradient, curvature] = this.#sums.subarray(1 + 2 * group);
      const shift = Number.isFinite(gradient / curvature) ? (-rate * gradient) / curvature : 0;
      shifts[2 * group + 1] = shift;
      weights[features * groups + group] += shifts[2 * group + 1];
      totals.set([gradient + shift * curvature, curvature], 2 * group);
    }
    const order = this.#orders?.next().value;
    if (this.#only?.round) return this.#only.round(weights, { shifts, totals, order });

    await this.#forEachPart((part) => part.advance(shifts));
    if (plan.kind === "ordered") await this.#sweep(order!);
    else if (plan.kind === "shotgun")
      for (const block of order!) await this.#stepBlock(plan.edges[block], plan.edges[block + 1], totals);
    else if (plan.kind === "thrifty") await this.#sweep(await this.#largestSteps(plan.picks));
    else for (let pick = 0; pick < plan.picks; pick++) await this.#sweep(await this.#largestSteps(1));
    return this.#computeGradients();
  }

  /** Steps each of `order` in turn. Since h is fixed, a block's cross terms tell exactly what each step does to the rest. */
  async #sweep(order: Uint32Array): Promise<void> {
    const { problem } = this.setup;
    const { weights } = this;
    if (this.#only?.sweep) return this.#only.sweep(weights, order);
    const { groups, features, rate } = problem;
    const picks = order.length / groups;
    for (let first = 0; first < picks; first += GRAM_BLOCK) {
      const count = Math.min(GRAM_BLOCK, picks - first);
      const block = new Uint32Array(groups * count).map(
        (_, i) => order[Math.floor(i / count) * picks + first + (i % count)],
      );
      const gram = await this.#sum(groups * gramRow(count), (part) => part.gram(block));
      const changes = new Float32Array(block.length);
      block.forEach((feature, i) => {
        const group = Math.floor(i / count);
        const j = i % count;
        const row = group * gramRow(count) + gramRow(j);
        const at = group * features + feature;
        let gradient = gram[row + j + 1];
        for (let k = 0; k < j; k++) gradient += gram[row + k] * changes[i - j + k];
        changes[i] = rate * newtonStep(problem, gradient, gram[row + j], weights[at]);
        weights[at] += changes[i];
      });
      await this.#forEachPart((part) => part.update(block, changes));
    }
  }

  /**
   * Moves a block's features together: each by its own Newton step, all shortened to where their quadratic model is least.
   * The bias takes back the mean of what that does to the margins, which is most of what the features have in common.
   */
  async #stepBlock(first: number, end: number, totals: Float32Array): Promise<void> {
    const { groups, features, l1, l2, rate } = this.setup.problem;
    const { weights } = this;
    const count = end - first;
    const { featureGradHess, steps } = await this.#newtonSteps(first, end);
    const marginDeltas = await this.#sum(2 * groups, (part) => part.project(first, steps));
    const lengths = new Float32Array(2 * groups);
    for (const group of range(groups)) {
      const offset = totals[2 * group + 1] > 0 ? -marginDeltas[2 * group + 1] / totals[2 * group + 1] : 0;
      let curvature = marginDeltas[2 * group] + offset * marginDeltas[2 * group + 1];
      // The L1 penalty is convex, so on the way it falls by at least its share of the whole fall.
      let fall = -offset * totals[2 * group];
      for (let j = 0; j < count; j++) {
        const step = steps[group * count + j];
        const weight = weights[group * features + first + j];
        fall -=
          (featureGradHess[2 * (group * count + j)] + l2 * weight) * step +
          l1 * (Math.abs(weight + step) - Math.abs(weight));
        curvature += l2 * step * step;
      }
      const length = Math.fround(fall > 0 ? (fall < rate * curvature ? fall / curvature : rate) : 0);
      for (let j = 0; j < count; j++) weights[group * features + first + j] += length * steps[group * count + j];
      lengths.set([length, length * offset], 2 * group);
      weights[groups * features + group] += lengths[2 * group + 1];
    }
    await this.#forEachPart((part) => part.advance(lengths));
  }

  /** For each group, its `count` features with the largest steps. Of equals, the lowest comes first. */
  async #largestSteps(count: number): Promise<Uint32Array> {
    const { groups, features } = this.setup.problem;
    const { steps } = await this.#newtonSteps(0, features);
    const chosen = new Uint32Array(groups * count);
    for (const group of range(groups)) {
      const sizes = steps.subarray(group * features, (group + 1) * features).map(Math.abs);
      const ranked =
        count === 1
          ? [sizes.reduce((best, size, j) => (size > sizes[best] ? j : best), 0)]
          : range(features).sort((a, b) => sizes[b] - sizes[a]);
      chosen.set(ranked.slice(0, count), group * count);
    }
    return chosen;
  }

  async #newtonSteps(first: number, end: number): Promise<{ featureGradHess: Float64Array; steps: Float32Array }> {
    const { problem } = this.setup;
    const count = end - first;
    const featureGradHess = await this.#sum(2 * problem.groups * count, (part) => part.featureGradHess(first, end));
    const steps = new Float32Array(problem.groups * count);
    for (let i = 0; i < steps.length; i++) {
      const weight = this.weights[Math.floor(i / count) * problem.features + first + (i % count)];
      steps[i] = newtonStep(problem, featureGradHess[2 * i], featureGradHess[2 * i + 1], weight);
    }
    return { featureGradHess, steps };
  }

  #computeGradients(): Promise<Float64Array> {
    return this.#sum(1 + 2 * this.setup.problem.groups, (part) => part.computeGradients(this.weights));
  }

  async #sum(length: number, compute: (part: Partition) => Promise<Float64Array>): Promise<Float64Array> {
    if (performance.now() - this.#lastPause > PAUSE_EVERY_MS) {
      await setImmediate();
      this.#lastPause = performance.now();
    }
    const own = this.parts.map(async (parts) => addUp(await Promise.all(parts.map(compute)), length));
    return sumOverSlices(this.setup.sliceGroup, await Promise.all(own), length);
  }

  #forEachPart(update: (part: Partition) => Promise<void>): Promise<unknown> {
    return Promise.all(this.parts.flat().map(update));
  }
}
