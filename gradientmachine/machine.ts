// A network's tensors on a device, and the programs compiled over them.

import * as t from "../compute/index.js";
import { BlockVector, LossScale, type PlacedParameter, type Trainable } from "../optimizers/index.js";
import { type Batch, Feed, type SlicePosition } from "./feed.js";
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

  /** `rows` is the most that a slice may have. */
  async compileTraining(options: { rows: number; precision: t.Precision; seed: number }): Promise<TrainingStep> {
    const { network, device, weights } = this;
    const { layout } = network;
    const feed = new Feed(network.inputs, options.rows);
    const gradients = await weights.twin();
    const lossScale = await LossScale.allocate(device, options.precision);

    const views = new Map(layout.parameters.map((parameter) => [parameter.name, weights.view(parameter)]));
    const refreshed: t.Assignment[] = [];
    const output = network.output(feed, {
      training: true,
      seed: options.seed,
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
      return t.sum(t.where(feed.present, t.reshape(perRow, [options.rows]), 0));
    });
    const derivatives = t.gradients(t.mul(cost, t.div(lossScale.scale, feed.batchRows)), [...views.values()]);
    const costs = new t.Variable([1]);
    const program = await device.compile(
      [
        ...layout.parameters.map((parameter, i) => gradients.assign(parameter, derivatives[i])),
        ...refreshed,
        t.assign(costs, t.add(costs, cost)),
      ],
      options.precision,
    );
    await device.allocate(feed.variables);

    return {
      layout,
      weights,
      gradients,
      lossScale,
      run(slice, position) {
        feed.write(device, slice, position);
        return program.run();
      },
      async takeCost() {
        const [total] = await device.read(costs);
        device.write(costs, new Float32Array(1));
        return total;
      },
    };
  }

  /** `observe` derives what is wanted, each [rows, width], from the output. It runs in f32, whatever training did. */
  async compileForward(rows: number, observe: (output: t.Tensor, feed: Feed) => t.Tensor[]): Promise<ForwardStep> {
    const { device, network } = this;
    const feed = new Feed(network.inputs, rows);
    const bindings: Bindings = {
      training: false,
      seed: 0,
      parameter: ({ name }) => this.weights.view(this.#placed.get(name)!),
      statistic: ({ name }) => this.statistics.get(name)!,
    };
    const observed = observe(network.output(feed, bindings), feed);
    const results = observed.map(({ shape }) => new t.Variable(shape));
    const program = await device.compile(observed.map((value, i) => t.assign(results[i], value)));
    await device.allocate(feed.variables);
    return async (batch) => {
      feed.write(device, batch);
      await program.run();
      return Promise.all(results.map((result) => device.read(result, 0, batch.rows * result.shape[1])));
    };
  }
}
