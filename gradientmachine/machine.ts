// A network's tensors on a device, and the programs compiled over them.

import * as t from "../compute/index.js";
import { BlockVector } from "../optimizers/index.js";
import type { PlacedParameter, TableConfig, TableLookup } from "../optimizers/index.js";
import { fromBf16, type Span, toBf16 } from "../util/index.js";
import { type Batch, longestIn, maxEntriesIn, paddedLength, type SlicePosition } from "./batch.js";
import type { UnknownCounts } from "./distinct-ids.js";
import type { Column } from "./evaluators/index.js";
import { Feed } from "./feed.js";
import type { Graph } from "./graph.js";
import type { Network } from "./network.js";
import { flattenRows, type Value } from "./rows.js";

/**
 * Runs a batch forward, and returns some values of its rows. Noise depends on `firstRow`, its index in the file.
 * `onUnknown` gets the ids that a hash table lacks, as indices among all the ids of the input.
 */
export type ForwardStep = (
  batch: Batch,
  firstRow?: number,
  options?: Pick<SlicePosition, "shareOf"> & { onUnknown?: (input: string, indices: readonly number[]) => void },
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
      network.buffers.map(({ name, shape, isBf16 }) => [
        name,
        t.labelled(name, () => new t.Variable(shape, isBf16 ? "bf16" : "f32")),
      ]),
    );
    await device.allocate([...statistics.values()]);
    return new GradientMachine(network, device, await BlockVector.allocate(device, network.layout), statistics);
  }

  private constructor(
    readonly network: Network,
    readonly device: t.Device,
    readonly weights: BlockVector,
    readonly buffers: ReadonlyMap<string, t.Variable>,
  ) {
    this.#placed = new Map(network.layout.parameters.map((parameter) => [parameter.name, parameter]));
  }

  /** The variables of `network.runningStatistics`, in its order. */
  get runningStatistics(): t.Variable[] {
    return this.network.runningStatistics.map(({ name }) => this.buffers.get(name)!);
  }

  readRunningStatistics(): Promise<Float32Array[]> {
    return Promise.all(this.runningStatistics.map((variable) => this.device.read(variable)));
  }

  writeRunningStatistics(values: readonly Float32Array[]): void {
    this.runningStatistics.forEach((variable, i) => this.device.write(variable, values[i]));
  }

  /** A parameter or a statistic, for a graph. */
  tensor(name: string): t.Tensor {
    return this.buffers.get(name) ?? this.weights.view(this.#placed.get(name)!);
  }

  /** Sets a parameter or a buffer, from element `first` on. Parts of one in bf16 must be of even lengths. */
  write(name: string, values: Float32Array, first = 0): void {
    const buffer = this.buffers.get(name);
    if (!buffer) return this.weights.write(this.#placed.get(name)!.offset + first, values);
    if (buffer.storage !== "bf16") return this.device.write(buffer, values, first);
    if (values.length % 2 !== 0) throw new Error(`a part of ${name} ends within a word`);
    this.device.write(buffer, toBf16(values, new Uint16Array(values.length)), first);
  }

  /** A part of one of the `buffers`. */
  async readBuffer(name: string, { offset, size }: Span): Promise<Float32Array> {
    const buffer = this.buffers.get(name)!;
    if (buffer.storage !== "bf16") return this.device.read(buffer, offset, size);
    const words = await this.device.read(buffer, offset / 2, size / 2);
    return fromBf16(new Uint16Array(words.buffer), new Float32Array(size));
  }

  /** Runs `work`, and leaves the ids that it reads out of `takeUnknown`. */
  withoutCountingUnknown<T>(work: () => Promise<T>): Promise<T> {
    const counted = this.unknown;
    this.unknown = new Map();
    return work().finally(() => (this.unknown = counted));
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
        sequence: items.sequence,
      }));
      return { results, program: await device.compile(flat.map((value, i) => t.assign(results[i].variable, value))) };
    });
    return async (batch, firstRow = 0, { shareOf, onUnknown } = {}) => {
      const [feed, { program, results }] = await getProgram(longestIn(batch), batch);
      feed.write(device, batch, { step: 0, firstRow, batchRows: batch.rows, shareOf }, this.shards);
      // Tables on servers then cost one round trip in all.
      const pulled = await Promise.all(
        feed.tables.selections.map(({ lookups }) => Promise.all(lookups.map((lookup) => this.pull(lookup, false)))),
      );
      for (const [i, selection] of feed.tables.selections.entries()) {
        for (const [j, lookup] of selection.lookups.entries()) {
          const found = pulled[i][j]!;
          if (!network.layout.tables.some(({ name, capacity }) => name === lookup.table && capacity)) continue;
          selection.tally(found, this.unknown);
          onUnknown?.(selection.input, selection.unknownIndices(found));
        }
      }
      await program.run();
      return Promise.all(results.map(({ variable, sequence }) => feed.read(device, variable, batch, sequence)));
    };
  }

  /**
   * Returns a function that compiles and caches a program for each sequence length and count of sparse entries. Both
   * round up to a power of two, or a length to `maxSteps`.
   */
  cacheBySize<Compiled>(
    rows: number,
    maxSteps: number,
    onDeviceTables: readonly TableConfig[],
    compile: (feed: Feed) => Promise<Compiled>,
  ): (length: number, batch?: Batch) => Promise<[Feed, Compiled]> {
    const compiled = new Map<string, [Feed, Compiled]>();
    const { inputs } = this.network;
    return async (length, batch) => {
      const steps = Math.min(Math.max(1, maxSteps), paddedLength(length));
      const entries = Math.max(MIN_ENTRIES, t.nextPowerOfTwo(batch ? maxEntriesIn(batch, inputs) : 0));
      const key = `${steps} ${entries}`;
      if (!compiled.has(key)) {
        const feed = new Feed(inputs, rows, steps, onDeviceTables, entries);
        compiled.set(key, [feed, await compile(feed)]);
        await this.device.allocate(feed.variables);
      }
      return compiled.get(key)!;
    };
  }
}
