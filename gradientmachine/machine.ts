// A network's tensors on a device, and the programs compiled over them.

import * as t from "../compute/index.js";
import { BlockVector, LossScale, type PlacedParameter, type Trainable } from "../optimizers/index.js";
import { type Batch, longestIn, type SlicePosition } from "./batch.js";
import { Feed } from "./feed.js";
import type { Bindings, Network } from "./network.js";

/** Forward and backward over one slice of a batch. */
export interface TrainingStep extends Trainable {
  /** Leaves in `gradients` the slice's share of the global batch's mean gradient, times the loss scale. */
  run(slice: Batch, position: SlicePosition): Promise<void>;
  /** The summed cost of the rows since the last call. This waits for the device. */
  takeCost(): Promise<number>;
}

/** Runs a batch forward, and returns for each of some tensors the values of the batch's rows. */
export type ForwardStep = (batch: Batch) => Promise<Float32Array[]>;

const FEWEST_STEPS = 8;

export class GradientMachine {
  readonly #placed: ReadonlyMap<string, PlacedParameter>;

  static async create(network: Network, device: t.Device): Promise<GradientMachine> {
    const statistics = new Map(
      network.statistics.map(({ name, shape }) => [name, t.labelled(name, () => new t.Variable(shape))]),
    );
    await device.allocate([...statistics.values()]);
    return new GradientMachine(network, device, await BlockVector.allocate(device, network.layout), statistics);
  }

  private constructor(
    readonly network: Network,
    readonly device: t.Device,
    readonly weights: BlockVector,
    readonly statistics: ReadonlyMap<string, t.Variable>,
  ) {
    this.#placed = new Map(network.layout.parameters.map((parameter) => [parameter.name, parameter]));
  }

  /** `rows` is the most that a slice may have, and `longest` the most tokens in a sequence. */
  async compileTraining(options: {
    rows: number;
    longest?: number;
    precision: t.Precision;
    seed: number;
  }): Promise<TrainingStep> {
    const { network, device, weights } = this;
    const { layout } = network;
    const { rows, longest = 0, precision, seed } = options;
    const gradients = await weights.twin();
    const lossScale = await LossScale.allocate(device, precision);
    const costs = new t.Variable([1]);

    const programFor = this.#bySteps(rows, longest, async (feed) => {
      const views = new Map(layout.parameters.map((parameter) => [parameter.name, weights.view(parameter)]));
      const refreshed: t.Assignment[] = [];
      const output = network.output(feed, {
        training: true,
        seed,
        parameter: ({ name }) => views.get(name)!,
        statistic: ({ name }, next) => {
          const old = this.statistics.get(name)!;
          const value = next?.(old) ?? old;
          // Only slice 0 counts, so the result does not depend on how many slices this trainer computes.
          refreshed.push(t.assign(old, t.where(t.mul(feed.isFirstSlice, t.isFinite(value)), value, old)));
          return old;
        },
      });
      const cost = t.labelled("the cost", () => {
        const perRow = network.cost.perRow(output, network.label(feed));
        return t.sum(t.where(feed.rows.present, t.reshape(perRow, [rows]), 0));
      });
      const derivatives = t.gradients(t.mul(cost, t.div(lossScale.scale, feed.batchRows)), [...views.values()]);
      const stored = layout.parameters.map((parameter, i) => gradients.assign(parameter, derivatives[i]));
      return device.compile([...stored, ...refreshed, t.assign(costs, t.add(costs, cost))], precision);
    });
    // The largest comes first, so that too little memory shows at once, and the smaller ones can share its own.
    await programFor(longest);

    return {
      layout,
      weights,
      gradients,
      lossScale,
      async run(slice, position) {
        const [feed, program] = await programFor(longestIn(slice));
        feed.write(device, slice, position);
        await program.run();
      },
      async takeCost() {
        const [total] = await device.read(costs);
        device.write(costs, new Float32Array(1));
        return total;
      },
    };
  }

  /** `observe` derives what is wanted, each [rows, width], from the output. It runs in f32, whatever training did. */
  forward(rows: number, observe: (output: t.Tensor, feed: Feed) => t.Tensor[]): ForwardStep {
    const { device, network } = this;
    const bindings: Bindings = {
      training: false,
      seed: 0,
      parameter: ({ name }) => this.weights.view(this.#placed.get(name)!),
      statistic: ({ name }) => this.statistics.get(name)!,
    };
    const programFor = this.#bySteps(rows, Infinity, async (feed) => {
      const observed = observe(network.output(feed, bindings), feed);
      const results = observed.map(({ shape }) => new t.Variable(shape));
      return { results, program: await device.compile(observed.map((value, i) => t.assign(results[i], value))) };
    });
    return async (batch) => {
      const [feed, { program, results }] = await programFor(longestIn(batch));
      feed.write(device, batch);
      await program.run();
      return Promise.all(results.map((result) => device.read(result, 0, batch.rows * result.shape[1])));
    };
  }

  /** Compiles when first asked for a length. Lengths round up to a power of two or to `most`, so programs stay few. */
  #bySteps<Compiled>(
    rows: number,
    most: number,
    compile: (feed: Feed) => Promise<Compiled>,
  ): (length: number) => Promise<[Feed, Compiled]> {
    const compiled = new Map<number, [Feed, Compiled]>();
    return async (length) => {
      const steps = Math.min(Math.max(1, most), Math.max(FEWEST_STEPS, 2 ** Math.ceil(Math.log2(length))));
      if (!compiled.has(steps)) {
        const feed = new Feed(this.network.inputs, rows, steps);
        compiled.set(steps, [feed, await compile(feed)]);
        await this.device.allocate(feed.variables);
      }
      return compiled.get(steps)!;
    };
  }
}
