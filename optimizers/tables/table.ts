// One shard of a table in training. Reading never changes it. Optimizer state lives beside its row, and a key that has
// no row starts with none.

import * as t from "../../compute/index.js";
import { gatherByIndex } from "../../util/index.js";
import type { OptimizerOptions } from "../options.js";
import type { Clock } from "../schedules.js";
import { Admission } from "./admission.js";
import { type ChangeTracker, trackChanges } from "./changes.js";
import { CpuTableKernels } from "./cpu-kernels.js";
import { RowFormulas } from "./formulas.js";
import { GpuTableKernels } from "./gpu-kernels.js";
import { joinParts, type SparseGradient } from "./gradient.js";
import type { RowRead, TableKernels, TableLookup, TableTime } from "./kernels.js";
import { KeyFilter } from "./key-filter.js";
import { optimizerOf, storesOf, type TableConfig } from "./config.js";
import type { ShardNumber } from "./sharding.js";
import { RowStore } from "./store.js";

/** What all the tables of a job have in common. */
export interface TableSettings {
  readonly optimizer: OptimizerOptions;
  readonly seed: number;
  /** The steps that the tables had taken before the job's step 0. */
  readonly earlierSteps: number;
  /** The clock at which the time of learning-rate schedules is 0. */
  readonly scheduleStart: Clock;
  /** Whether each pass has new rows, rather than those of the first again. */
  readonly isStream?: boolean;
}

/** The scans for expired rows in each `expireAfter` steps. */
const SWEEPS = 4;

const createKernels = t.byBackend<[TableConfig, RowStore, RowFormulas], TableKernels>({
  cpu: (...args) => new CpuTableKernels(...args),
  webgpu: (...args) => new GpuTableKernels(...args),
});

/** Calls must not overlap. */
export class SparseTable {
  readonly #formulas: RowFormulas;
  readonly #kernels: TableKernels;
  readonly #admission?: Admission;
  readonly #normPrograms = new WeakMap<TableLookup, t.Program>();
  #time?: TableTime & Omit<Clock, "step">;
  #steps = 0;
  /** Whether `readAhead` has run since the last step. If so, `apply` records its keys in `#updated`. */
  #isReadAhead = false;
  readonly #updated = new KeyFilter();
  #tracker?: ChangeTracker;

  static async create(
    device: t.Device,
    shape: TableConfig,
    settings: TableSettings,
    shard: ShardNumber,
  ): Promise<SparseTable> {
    const stores: RowStore[] = [];
    for (const store of storesOf(shape, settings.optimizer)) stores.push(await RowStore.create(device, store, shard));
    return new SparseTable(device, shape, settings, stores);
  }

  /** The first of the `stores` holds the rows, and any second the counts of keys that have yet to be admitted. */
  private constructor(
    private readonly device: t.Device,
    readonly shape: TableConfig,
    private readonly settings: TableSettings,
    readonly stores: readonly RowStore[],
  ) {
    const { optimizer, seed, scheduleStart } = settings;
    this.#formulas = new RowFormulas(shape, optimizerOf(shape, optimizer), seed, scheduleStart);
    this.#kernels = createKernels(device, shape, stores[0], this.#formulas);
    if (stores.length > 1) this.#admission = new Admission(stores[0], stores[1], shape.admitAfter!);
  }

  /** Fills the lookup's rows. Outside training, it returns which keys have one. */
  async pull(lookup: TableLookup, clock: Clock, training: boolean): Promise<Uint8Array | undefined> {
    const found = training ? undefined : new Uint8Array(lookup.keys.length / 2);
    await this.#kernels.pull(lookup, this.#readAt(clock, training, found));
    return found;
  }

  /** Pulls rows to the host. `found` gets a 1 for each key that has one. */
  read(keys: Uint32Array, clock: Clock, training: boolean, into: Float32Array, found?: Uint8Array): Promise<void> {
    return this.#kernels.read(keys, this.#readAt(clock, training, found), into);
  }

  /**
   * Reads rows for training at `clock`, though the step before it may be yet to come. It returns a function to call
   * between those two steps, with `keys` unchanged, which lists the indices of all rows that now read differently,
   * and of a few others.
   */
  async readAhead(keys: Uint32Array, clock: Clock, into: Float32Array): Promise<() => Promise<Uint32Array>> {
    const count = keys.length / 2;
    const hadRow = this.shape.capacity === undefined ? undefined : new Uint8Array(count);
    const steps = this.#steps;
    await this.read(keys, clock, true, into, hadRow);
    this.#isReadAhead = true;
    return async () => {
      if (this.#steps === steps) return new Uint32Array();
      // A row changes by being evicted or expiring, or by a gradient.
      const marks = new Uint8Array(count);
      if (hadRow) {
        await this.#kernels.read(keys, this.#readAt(clock, true, marks));
        for (let i = 0; i < count; i++) marks[i] ^= hadRow[i];
      }
      this.#updated.mark(keys, marks);
      return indicesOf(marks);
    };
  }

  /** Changes are tracked from the first use of this on. */
  get changes(): ChangeTracker {
    return (this.#tracker ??= trackChanges(this.stores[0], this.#formulas.isLazy));
  }

  /** Puts the squared norm of the lookup's gradient into element `at` of `squaredNorms`. */
  async computeSquaredNorm(lookup: TableLookup, squaredNorms: t.Variable, at: number): Promise<void> {
    const build = (): t.Assignment => t.assign(squaredNorms, t.sum(t.square(lookup.gradient!)), at);
    if (!this.#normPrograms.has(lookup))
      this.#normPrograms.set(lookup, await this.device.compile([t.labelled(`table ${this.shape.name}`, build)]));
    await this.#normPrograms.get(lookup)!.run();
  }

  /** Takes the step of `clock`, with a whole batch's gradient: merged parts from the host, or that of the last `pull`. */
  async apply(
    gradient: TableLookup | readonly SparseGradient[],
    clock: Clock,
    scaleAndProceed: t.Variable,
  ): Promise<void> {
    const time = this.#timeAt(clock);
    const tableStep = time.tableStep + 1;
    if (!("rows" in gradient)) {
      if (this.#isReadAhead) this.#updated.reset(gradient.map(({ keys }) => keys));
      const pass = this.settings.isStream ? 0 : clock.pass;
      if (this.#admission)
        gradient = [await this.#admission.admit(joinParts(gradient, this.shape.size), pass, tableStep)];
      for (const { keys } of gradient) this.#tracker?.mark(keys, 2);
    } else this.#tracker?.mark(gradient.keys, gradient.groups && !this.shape.capacity ? 1 : 2);
    await this.#kernels.update(gradient, time, scaleAndProceed);
    const { expireAfter } = this.shape;
    if (expireAfter && tableStep % t.ceilDiv(expireAfter, SWEEPS) === 0)
      await this.#dropUnusedSince(tableStep - expireAfter);
    this.#steps++;
    this.#isReadAhead = false;
  }

  #readAt(clock: Clock, training: boolean, found?: Uint8Array): RowRead {
    const isTrained = training && !this.shape.frozen;
    return { ...this.#timeAt(clock), initializes: isTrained && !this.#admission, isTrained, found };
  }

  #timeAt(clock: Clock): TableTime {
    const tableStep = this.settings.earlierSteps + clock.step;
    const { pass, plateaus } = clock;
    const cached = this.#time;
    if (cached?.tableStep === tableStep && cached.pass === pass && cached.plateaus === plateaus) return cached;
    const scalars = Float32Array.from(Object.values(this.#formulas.scalarsAt(clock, tableStep)));
    this.#time = { tableStep, pass, plateaus, scalars };
    return this.#time;
  }

  async #dropUnusedSince(tableStep: number): Promise<void> {
    const [store] = this.stores;
    for await (const { keys } of store.entries()) {
      const { values: lastSteps } = await store.read("lastStep", keys);
      const expired = t.range(lastSteps.length).filter((i) => lastSteps[i] <= tableStep);
      await store.erase(gatherByIndex(keys, 2, expired));
    }
  }
}

function indicesOf(marks: Uint8Array): Uint32Array {
  const indices = new Uint32Array(marks.length);
  let count = 0;
  for (let i = 0; i < marks.length; i++) {
    indices[count] = i;
    count += marks[i];
  }
  return indices.subarray(0, count);
}
