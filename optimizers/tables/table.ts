// One shard of a table in training. Reading never changes it. A step finds its keys' rows, puts them through the rule
// and inserts them again, so optimizer state lives beside its row, and a key that has no row starts with none.

import * as t from "../../compute/index.js";
import { createGrouper, type Grouper, type KeyBatch, pick } from "../../embedding/index.js";
import type { OptimizerOptions } from "../options.js";
import type { Clock } from "../schedules.js";
import { Admission } from "./admission.js";
import { RowFormulas } from "./formulas.js";
import type { SparseGradient } from "./gradient.js";
import { optimizerOf, storesOf, type TableLookup, type TableShape } from "./shape.js";
import type { ShardNumber } from "./sharding.js";
import { batchCapacity, type FoundRows, RowStore } from "./store.js";

/** What all the tables of a job have in common. */
export interface TableSettings {
  readonly optimizer: OptimizerOptions;
  readonly seed: number;
  /** The steps that the tables had taken before the job's step 0. */
  readonly earlierSteps: number;
  /** The clock at which the time of learning-rate schedules is 0. */
  readonly scheduleStart: Clock;
}

/** The scans for expired rows in each `expireAfter` steps. */
const SWEEPS = 4;

/** Calls must not overlap. */
export class SparseTable {
  readonly #formulas: RowFormulas;
  readonly #admission?: Admission;
  readonly #programs = new WeakMap<TableLookup, Map<string, t.Program>>();
  /** Lookups for keys that come from the host, by capacity. */
  readonly #lookups = new Map<number, TableLookup>();
  readonly #groupers = new WeakMap<TableLookup, Grouper | undefined>();
  #clock?: Clock;

  static async create(
    device: t.Device,
    shape: TableShape,
    settings: TableSettings,
    shard: ShardNumber,
  ): Promise<SparseTable> {
    const stores: RowStore[] = [];
    for (const store of storesOf(shape, settings.optimizer)) stores.push(await RowStore.create(device, store, shard));
    const table = new SparseTable(device, shape, settings, stores);
    await device.allocate([table.#formulas.scalars]);
    return table;
  }

  /** The first of the `stores` holds the rows, and any second the counts of keys that have yet to be admitted. */
  private constructor(
    private readonly device: t.Device,
    readonly shape: TableShape,
    private readonly settings: TableSettings,
    readonly stores: readonly RowStore[],
  ) {
    const { optimizer, seed, scheduleStart } = settings;
    this.#formulas = new RowFormulas(shape, optimizerOf(shape, optimizer), stores[0], seed, scheduleStart);
    if (stores.length > 1) this.#admission = new Admission(stores[0], stores[1], shape.admitAfter!);
  }

  /** Fills the lookup's rows. Outside training, it returns which keys have one. */
  async pull(lookup: TableLookup, clock: Clock, training: boolean): Promise<Uint8Array | undefined> {
    const batch = await this.#find(lookup, clock);
    const isNew = training && !this.#admission && !this.shape.frozen;
    await this.#run(lookup, `pull ${isNew}`, () => t.assign(lookup.rows, this.#formulas.weights(batch, isNew)));
    return training ? undefined : this.stores[0].readFound(batch);
  }

  /** Pulls rows to the host. */
  async read(keys: Uint32Array, clock: Clock, training: boolean): Promise<FoundRows> {
    const lookup = await this.#prepareLookup(keys, new Uint32Array());
    const found = (await this.pull(lookup, clock, training)) ?? new Uint8Array();
    return { found, values: await this.device.read(lookup.rows, 0, (keys.length / 2) * this.shape.size) };
  }

  /** Puts the squared norm of the lookup's gradient into element `at` of `squares`. */
  measure(lookup: TableLookup, squares: t.Variable, at: number): Promise<void> {
    return this.#run(lookup, "measure", () => t.assign(squares, t.sum(t.square(lookup.gradient!)), at));
  }

  /** Takes the step of `clock`, with a whole batch's gradient: one from the host, or that of the last `pull`. */
  async apply(gradient: TableLookup | SparseGradient, clock: Clock, clipAndSkip: t.Variable): Promise<void> {
    const age = this.settings.earlierSteps + clock.step + 1;
    const lookup =
      "rows" in gradient
        ? gradient
        : await this.#upload((await this.#admission?.admit(gradient, clock.pass, age)) ?? gradient);
    if (lookup.keys.length > 0) {
      const [store] = this.stores;
      const batch = await (lookup === gradient ? store.getBatch(lookup.rows.shape[0]) : this.#find(lookup, clock));
      await this.#run(lookup, "update", () =>
        t.assign(batch.values, this.#formulas.updated(batch, lookup.gradient!, clipAndSkip)),
      );
      const isCounted = this.shape.evict === "lfu";
      if (isCounted)
        this.device.write(batch.scores, widened(lookup.groups ? new Uint32Array(batch.count).fill(1) : lookup.counts));
      await store.insert(batch, isCounted ? "count" : "clock");
    }
    const { expireAfter } = this.shape;
    if (expireAfter && age % t.ceilDiv(expireAfter, SWEEPS) === 0) await this.#dropUnusedSince(age - expireAfter);
  }

  async #find(lookup: TableLookup, clock: Clock): Promise<KeyBatch> {
    const [store] = this.stores;
    const age = this.settings.earlierSteps + clock.step;
    if (clock.step !== this.#clock?.step || clock.pass !== this.#clock.pass) {
      const scalars = this.#formulas.scalarsAt(clock, age);
      this.device.write(this.#formulas.scalars, Float32Array.from(Object.values(scalars)));
      this.#clock = clock;
    }
    const { keys, groups } = lookup;
    const batch = await store.getBatch(lookup.rows.shape[0]);
    const isArray = this.shape.capacity === undefined;
    await (groups && isArray ? store.findIds(batch, keys) : store.find(batch, keys, BigInt(age + 1)));
    if (groups) {
      if (!this.#groupers.has(lookup)) this.#groupers.set(lookup, createGrouper(this.device, batch, groups, isArray));
      await this.#groupers.get(lookup)?.run();
    }
    return batch;
  }

  async #run(lookup: TableLookup, name: string, build: () => t.Assignment): Promise<void> {
    const programs = this.#programs.get(lookup) ?? new Map<string, t.Program>();
    this.#programs.set(lookup, programs);
    if (!programs.has(name))
      programs.set(name, await this.device.compile([t.labelled(`table ${this.shape.name}`, build)]));
    await programs.get(name)!.run();
  }

  async #prepareLookup(keys: Uint32Array, counts: Uint32Array): Promise<TableLookup> {
    const capacity = batchCapacity(keys.length / 2);
    const { name, size } = this.shape;
    if (!this.#lookups.has(capacity)) {
      const [rows, gradient] = t.labelled(`table ${name}`, () => [0, 1].map(() => new t.Variable([capacity, size])));
      await this.device.allocate([rows, gradient]);
      this.#lookups.set(capacity, { table: name, keys, counts, rows, gradient });
    }
    return Object.assign(this.#lookups.get(capacity)!, { keys, counts });
  }

  async #upload({ keys, counts, values }: SparseGradient): Promise<TableLookup> {
    const lookup = await this.#prepareLookup(keys, counts);
    this.device.write(lookup.gradient!, values);
    return lookup;
  }

  async #dropUnusedSince(age: number): Promise<void> {
    const [store] = this.stores;
    for await (const { keys } of store.entries()) {
      const { values: lastSteps } = await store.read("lastStep", keys);
      const expired = t.range(lastSteps.length).filter((i) => lastSteps[i] <= age);
      await store.erase(pick(keys, 2, expired));
    }
  }
}

function widened(counts: Uint32Array): Uint32Array {
  const scores = new Uint32Array(2 * counts.length);
  for (let i = 0; i < counts.length; i++) scores[2 * i] = counts[i];
  return scores;
}
