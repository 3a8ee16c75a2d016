// A table's reads and steps on a GPU. Each finds all its keys' rows, and a step puts them through the rule and inserts
// them again.

import * as t from "../../compute/index.js";
import { Grouper, type KeyBatch } from "../../embedding/index.js";
import { mapVectors, type RowFormulas, type RowVectors } from "./formulas.js";
import { joinParts, type SparseGradient } from "./gradient.js";
import { type RowRead, type TableKernels, type TableLookup, type TableTime, scoresOfCounts } from "./kernels.js";
import type { TableConfig } from "./config.js";
import { batchCapacity, type RowStore } from "./store.js";

export class GpuTableKernels implements TableKernels {
  readonly #programs = new WeakMap<TableLookup, Map<string, t.Program>>();
  /** Lookups for keys that come from the host, by capacity. */
  readonly #lookups = new Map<number, TableLookup>();
  readonly #groupers = new WeakMap<TableLookup, Grouper>();
  #scalars?: Float32Array;

  constructor(
    private readonly device: t.ShaderDevice,
    private readonly shape: TableConfig,
    private readonly store: RowStore,
    private readonly formulas: RowFormulas,
  ) {}

  async pull(lookup: TableLookup, read: RowRead): Promise<void> {
    const { initializes, found } = read;
    const batch = await this.#find(lookup, read);
    await this.#run(lookup, `pull ${initializes}`, () =>
      t.assign(lookup.rows, this.#current(batch, initializes).weight),
    );
    found?.set(await this.store.readFound(batch));
  }

  async read(keys: Uint32Array, read: RowRead, into?: Float32Array): Promise<void> {
    const lookup = await this.#prepareLookup(keys, new Uint32Array());
    await this.pull(lookup, read);
    if (into) await this.device.readInto(lookup.rows, 0, into);
  }

  async update(
    gradient: readonly SparseGradient[] | TableLookup,
    time: TableTime,
    scaleAndProceed: t.Variable,
  ): Promise<void> {
    const { store, formulas } = this;
    const lookup = "rows" in gradient ? gradient : await this.#upload(joinParts(gradient, this.shape.size));
    if (lookup.keys.length === 0) return;
    const batch = await (lookup === gradient ? store.getBatch(lookup.rows.shape[0]) : this.#find(lookup, time));
    await this.#run(lookup, "update", () => {
      const updated = formulas.updated(this.#current(batch, true), lookup.gradient!, scaleAndProceed);
      return t.assign(batch.values, t.concatenate(Object.values(updated), 1));
    });
    const isCounted = this.shape.evict === "lfu";
    if (isCounted)
      this.device.write(
        batch.scores,
        scoresOfCounts(lookup.groups ? new Uint32Array(batch.count).fill(1) : lookup.counts),
      );
    await store.insert(batch, isCounted ? "count" : "clock");
  }

  /** The vectors of the rows that a batch has found, with the weights as they are now. */
  #current({ values, keys, slots, capacity }: KeyBatch, initializes: boolean): RowVectors {
    const { store, formulas } = this;
    const stored = Object.fromEntries(
      Array.from(store.shape.vectors.keys(), (name) => [name, t.slice(values, 1, ...store.spanOf(name))]),
    );
    const current = { ...stored, weight: formulas.weights(stored) };
    if (this.shape.capacity === undefined) return current;
    const isFound = t.less(t.reshape(t.toFloat(slots), [capacity, 1]), 2 ** 31);
    const initial = formulas.initial(keys, stored);
    return mapVectors(current, (name, value) => t.where(isFound, value, initializes ? initial[name] : 0));
  }

  async #find(lookup: TableLookup, { tableStep, scalars }: TableTime): Promise<KeyBatch> {
    const { device, store, formulas } = this;
    if (!this.#scalars) await device.allocate([formulas.scalars]);
    if (scalars !== this.#scalars) device.write(formulas.scalars, (this.#scalars = scalars));
    const { keys, groups } = lookup;
    const batch = await store.getBatch(lookup.rows.shape[0]);
    const isArray = this.shape.capacity === undefined;
    await (groups && isArray ? store.findIds(batch, keys) : store.find(batch, keys, BigInt(tableStep + 1)));
    if (groups) {
      if (!this.#groupers.has(lookup)) this.#groupers.set(lookup, new Grouper(device, batch, groups, isArray));
      await this.#groupers.get(lookup)!.run();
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
}
