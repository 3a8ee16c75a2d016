// Compiles forward and backward for a machine's network.

import * as t from "../compute/index.js";
import { LossScale, type TableLookup, type Trainable } from "../optimizers/index.js";
import { type Batch, longestIn, type SlicePosition } from "./batch.js";
import type { NumberingThread } from "./numbering-thread.js";
import { GradientMachine } from "./machine.js";
import { Network } from "./network.js";

/** Forward and backward over one slice of a batch. */
export interface TrainingStep extends Trainable {
  readonly network: Network;
  /** The table lookups of the slice that ran last. */
  readonly lookups: readonly TableLookup[];
  /**
   * Leaves in `gradients` and in the lookups the slice's share of the global batch's mean gradient, times the loss scale.
   * If the step was compiled `inBuckets`, `finished` is called with each of the layout's buckets as soon as it can be read.
   * It uploads the slice, and then pulls the lookups' rows unless `isPulled` resolves to true.
   */
  run(
    slice: Batch,
    position: SlicePosition,
    finished?: (bucket: number) => void,
    isPulled?: Promise<boolean>,
  ): Promise<void>;
  /**
   * Numbers a later slice's ids, and returns its lookups. Once it is used, it must be called for every slice, in order.
   * Slice n + `MAX_PREPARED` may be prepared only when slice n has run and its gradient has been read.
   */
  prepare(slice: Batch, thread: NumberingThread, pulledEarly: boolean): Promise<TableLookup[]>;
  /** Compiles now what the first slice of this length would. */
  compileFor(length: number): Promise<void>;
  /** The summed loss of all slices since the last call. This waits for the device. */
  takeCost(): Promise<number>;
  /** The same, without starting the sum again. */
  peekCost(): Promise<number>;
}

/** `rows` and `longest` bound a slice. `isAlone` says that a step has no other slice and no server. */
export async function compileTraining(
  machine: GradientMachine,
  options: {
    rows: number;
    longest?: number;
    /** Whether later rows may be longer still. */
    mayGrow?: boolean;
    precision: t.Precision;
    seed: number;
    isAlone?: boolean;
    inBuckets?: boolean;
    shareOf?: SlicePosition["shareOf"];
  },
): Promise<TrainingStep> {
  const { network, device, weights } = machine;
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
  const onDeviceTables = layout.tables.filter(
    ({ admitAfter = 1 }, i) =>
      options.isAlone && !device.hostView && admitAfter === 1 && network.tables[i].inputs.length === 1,
  );
  const getProgram = machine.cacheBySize(rows, options.mayGrow ? Infinity : longest, onDeviceTables, async (feed) => {
    const views = new Map(layout.parameters.map((parameter) => [parameter.name, weights.view(parameter)]));
    const updates: t.Assignment[] = [];
    const graph = network.graph(feed, {
      training: true,
      precision,
      seed,
      find: (name) => views.get(name) ?? machine.buffers.get(name)!,
      update: (name, next) => {
        const old = machine.buffers.get(name)!;
        const value = next(old);
        // Only slice 0 counts, so the result does not depend on how many slices this trainer computes.
        updates.push(t.assign(old, t.where(t.mul(feed.isFirstSlice, t.isFinite(value)), value, old)));
      },
    });
    const cost = network.summedCost(graph);
    const trained = feed.tables.lookups.filter(({ gradient }) => gradient);
    const sources = [...views.values(), ...trained.map((lookup) => lookup.rows)];
    const derivatives = network.gradients(t.mul(cost, t.div(lossScale.scale, feed.batchRows)), sources);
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
    lookups: largest.tables.lookups,
    layout,
    weights,
    gradients,
    lossScale,
    run: async (
      slice: Batch,
      position: SlicePosition,
      finished?: (bucket: number) => void,
      isPulled?: Promise<boolean>,
    ) => {
      const [feed, program] = await getProgram(longestIn(slice), slice);
      feed.write(device, slice, { ...position, shareOf: options.shareOf }, machine.shards);
      step.lookups = feed.tables.lookups;
      if (!(await isPulled)) await Promise.all(feed.tables.lookups.map((lookup) => machine.pull(lookup, true)));
      await program.run(finished);
    },
    prepare: async (slice: Batch, thread: NumberingThread, pulledEarly: boolean) => {
      const [feed] = await getProgram(longestIn(slice), slice);
      const lookups: TableLookup[] = [];
      for (const selection of feed.tables.selections)
        lookups.push(...(await selection.prepare(slice, machine.shards, thread, pulledEarly)));
      return lookups;
    },
    async compileFor(length: number) {
      await getProgram(length);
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
