// A network's tensors on a device, and the programs compiled over them.

import * as t from "../compute/index.js";
import { BlockVector, LossScale } from "../optimizers/index.js";
import type { PlacedParameter, TableLookup, TableShape, Trainable } from "../optimizers/index.js";
import { type Batch, longestIn, maxEntriesIn, paddedLength, type SlicePosition } from "./batch.js";
import type { NumberingThread, UnknownCounts } from "./distinct-ids.js";
import type { Column } from "./evaluators/index.js";
import { Feed } from "./feed.js";
import type { Graph } from "./graph.js";
import type { Network } from "./network.js";
import { flattenRows, type Value } from "./rows.js";

/** Forward and backward over one slice of a batch. */
export interface TrainingStep extends Trainable {
  readonly network: Network;
  /** The table lookups of the slice that ran last. */
  readonly lookups: readonly TableLookup[];
  /**
   * Leaves in `gradients` and in the lookups the slice's share of the global batch's mean gradient, times the loss scale.
   * If the step was compiled `inBuckets`, `finished` is called with each of the layout's buckets as soon as it can be read.
   * It pulls the lookups' rows, unless it `isPulled`.
   */
  run(slice: Batch, position: SlicePosition, finished?: (bucket: number) => void, isPulled?: boolean): Promise<void>;
  /**
   * Numbers a later slice's ids, and returns the lookups that it will have. Then every slice must be prepared, in order,
   * and none before the last but one has run and given up its gradient.
   */
  prepare(slice: Batch, thread: NumberingThread): Promise<TableLookup[]>;
  /** The summed loss of all slices since the last call. This waits for the device. */
  takeCost(): Promise<number>;
  /** The same, without starting the sum again. */
  peekCost(): Promise<number>;
}

/**
 * Runs a batch forward, and returns some values of its rows. Noise depends on `firstRow`, its index in the file.
 * `onUnknown` gets the ids that a hash table lacks, as indices among all the ids of the input.
 */
export type ForwardStep = (
  batch: Batch,
  firstRow?: number,
  onUnknown?: (input: string, indices: readonly number[]) => void,
) => Promise<Column[]>;

/** Fills a lookup's rows. Outside training, it returns which keys have one. */
export type Pull = (lookup: TableLookup, training: boolean) => Promise<Uint8Array | undefined>;

const MIN_ENTRIES = 1024;

export class GradientMachine {
  /** Reads the network's sparse tables, wherever they are. It must be set before a network that has any runs. */
  pull!: Pull;
  /** The number of shards that those tables are cut into. */
  shards = 1;
  /** What hash tables have been asked for outside training, since `takeUnknown`. */
  unknown: UnknownCounts = new Map();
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

  /** The variables of `network.running`, in its order. */
  get runningStatistics(): t.Variable[] {
    return this.network.running.map(({ name }) => this.statistics.get(name)!);
  }

  /** A parameter or a statistic, for a graph. */
  tensor(name: string): t.Tensor {
    return this.statistics.get(name) ?? this.weights.view(this.#placed.get(name)!);
  }

  /** Sets a parameter or a statistic, from element `first` on. */
  write(name: string, values: Float32Array, first = 0): void {
    const statistic = this.statistics.get(name);
    if (statistic) this.device.write(statistic, values, first);
    else this.weights.write(this.#placed.get(name)!.offset + first, values);
  }

  /** `rows` and `longest` bound a slice. `isAlone` says that a step has no other slice and no server. */
  async compileTraining(options: {
    rows: number;
    longest?: number;
    precision: t.Precision;
    seed: number;
    isAlone?: boolean;
    inBuckets?: boolean;
  }): Promise<TrainingStep> {
    const { network, device, weights } = this;
    const { layout } = network;
    const { rows, longest = 0, precision, seed } = options;
    const gradients = await weights.zerosLike();
    const lossScale = await LossScale.allocate(device, precision);
    const costs = new t.Variable([1]);

    const bucketRanges = (options.inBuckets ? layout.buckets : []).map((bucket) =>
      gradients
        .partsOf(bucket)
        .map(([{ variable, offset }, part]) => ({ buffer: variable, offset: part.offset - offset, size: part.size })),
    );

    // The host must see the keys of a table that has `admitAfter`, or that several layers share.
    const whole = layout.tables.filter(
      ({ admitAfter = 1 }, i) =>
        options.isAlone && !device.hostView && admitAfter === 1 && network.tables[i].inputs.length === 1,
    );
    const getProgram = this.cacheBySize(rows, longest, whole, async (feed) => {
      const views = new Map(layout.parameters.map((parameter) => [parameter.name, weights.view(parameter)]));
      const updates: t.Assignment[] = [];
      const graph = network.graph(feed, {
        training: true,
        seed,
        find: (name) => views.get(name) ?? this.statistics.get(name)!,
        update: (name, next) => {
          const old = this.statistics.get(name)!;
          const value = next(old);
          // Only slice 0 counts, so the result does not depend on how many slices this trainer computes.
          updates.push(t.assign(old, t.where(t.mul(feed.isFirstSlice, t.isFinite(value)), value, old)));
        },
      });
      const cost = network.summedCost(graph);
      const trained = feed.lookups.filter(({ gradient }) => gradient);
      const sources = [...views.values(), ...trained.map((lookup) => lookup.rows)];
      const derivatives = t.gradients(t.mul(cost, t.div(lossScale.scale, feed.batchRows)), sources);
      const dense = layout.parameters.map((parameter, i) => gradients.assign(parameter, derivatives[i]));
      const program = [
        // Values are computed in the order in which they are assigned, and this one frees each layer's memory soonest.
        ...dense.toReversed(),
        ...trained.map(({ gradient }, i) => t.assign(gradient!, derivatives[views.size + i])),
        ...updates,
        t.assign(costs, t.add(costs, cost)),
      ];
      feed.skipUnreadUploads(program);
      return device.compile(program, precision, bucketRanges);
    });
    // The largest is compiled first, so that too little memory shows at once and the others reuse its buffers.
    const [largest] = await getProgram(longest);

    const step = {
      network,
      lookups: largest.lookups,
      layout,
      weights,
      gradients,
      lossScale,
      run: async (slice: Batch, position: SlicePosition, finished?: (bucket: number) => void, isPulled = false) => {
        const [feed, program] = await getProgram(longestIn(slice), slice);
        feed.write(device, slice, position, this.shards);
        step.lookups = feed.lookups;
        if (!isPulled) await Promise.all(feed.lookups.map((lookup) => this.pull(lookup, true)));
        await program.run(finished);
      },
      prepare: async (slice: Batch, thread: NumberingThread) => {
        const [feed] = await getProgram(longestIn(slice), slice);
        const lookups: TableLookup[] = [];
        for (const selection of feed.selections) lookups.push(...(await selection.prepare(slice, this.shards, thread)));
        return lookups;
      },
      peekCost: async () => (await device.read(costs))[0],
      async takeCost() {
        const [total] = await device.read(costs);
        device.write(costs, new Float32Array(1));
        return total;
      },
    };
    return step;
  }

  /** For each column that a hash table has read outside training since the last call, the share of ids that it lacked. */
  takeUnknown(): Record<string, number> | undefined {
    const shares = Array.from(this.unknown, ([column, { seen, unknown }]) => [column, unknown / (seen || 1)] as const);
    this.unknown = new Map();
    return shares.length > 0 ? Object.fromEntries(shares) : undefined;
  }

  /** `observe` picks the values to return from a graph of `layers`. The step runs in f32, whatever training did. */
  forward(rows: number, layers: readonly string[] | undefined, observe: (graph: Graph) => Value[]): ForwardStep {
    const { device, network } = this;
    const find = (name: string): t.Tensor => this.tensor(name);
    const getProgram = this.cacheBySize(rows, Infinity, [], async (feed) => {
      const observed = observe(network.graph(feed, { training: false, seed: 0, find }, layers));
      const flat = observed.map(({ tensor }) => flattenRows(tensor));
      const results = observed.map(({ items }, i) => ({
        variable: new t.Variable(flat[i].shape),
        input: items.sequence?.input,
      }));
      return { results, program: await device.compile(flat.map((value, i) => t.assign(results[i].variable, value))) };
    });
    return async (batch, firstRow = 0, onUnknown) => {
      const [feed, { program, results }] = await getProgram(longestIn(batch), batch);
      feed.write(device, batch, { step: 0, firstRow, batchRows: batch.rows }, this.shards);
      for (const selection of feed.selections) {
        for (const lookup of selection.lookups) {
          const found = (await this.pull(lookup, false))!;
          if (!network.layout.tables.some(({ name, capacity }) => name === lookup.table && capacity)) continue;
          selection.tally(found, this.unknown);
          onUnknown?.(selection.input, selection.unknownIndices(found));
        }
      }
      await program.run();
      return Promise.all(results.map(({ variable, input }) => feed.read(device, variable, batch, input)));
    };
  }

  /**
   * Returns a function that compiles and caches a program for each sequence length and count of sparse entries. Both
   * round up to a power of two, or a length to `maxSteps`.
   */
  cacheBySize<Compiled>(
    rows: number,
    maxSteps: number,
    whole: readonly TableShape[],
    compile: (feed: Feed) => Promise<Compiled>,
  ): (length: number, batch?: Batch) => Promise<[Feed, Compiled]> {
    const compiled = new Map<string, [Feed, Compiled]>();
    const { inputs } = this.network;
    return async (length, batch) => {
      const steps = Math.min(Math.max(1, maxSteps), paddedLength(length));
      const entries = Math.max(MIN_ENTRIES, t.nextPowerOfTwo(batch ? maxEntriesIn(batch, inputs) : 0));
      const key = `${steps} ${entries}`;
      if (!compiled.has(key)) {
        const feed = new Feed(inputs, rows, steps, whole, entries);
        compiled.set(key, [feed, await compile(feed)]);
        await this.device.allocate(feed.variables);
      }
      return compiled.get(key)!;
    };
  }
}
