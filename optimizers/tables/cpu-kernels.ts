// A table's reads and steps on the CPU. All threads work on the rows in place, in one pass, straight from and to the
// caller's arrays. A key's slot is found once for its pull and its gradient.

import * as t from "../../compute/index.js";
import { type CpuKeyIndex, NO_SLOT, NONE } from "../../embedding/index.js";
import { ArrayPool, asWords, gatherByIndex, joinArrays } from "../../util/index.js";
import type { RowFormulas, RowVectors } from "./formulas.js";
import type { SparseGradient } from "./gradient.js";
import { type RowRead, type TableKernels, type TableLookup, type TableTime, scoresOfCounts } from "./kernels.js";
import type { TableConfig } from "./config.js";
import { SlotCache } from "./slot-cache.js";
import type { RowStore } from "./store.js";

type ProgramName = "weights" | "initialWeights" | "zeros" | "initialize" | "update";

export class CpuTableKernels implements TableKernels {
  readonly #rows: t.PagedRows;
  readonly #index?: CpuKeyIndex;
  readonly #pool = new ArrayPool();
  readonly #slots: SlotCache;
  readonly #programs = new Map<ProgramName, (arrays: t.RowArrays) => Promise<void>>();
  readonly #scaleAndProceed = this.#pool.take(Float32Array, 2);

  constructor(
    private readonly device: t.HostDevice,
    private readonly shape: TableConfig,
    private readonly store: RowStore,
    private readonly formulas: RowFormulas,
  ) {
    ({ rows: this.#rows, index: this.#index } = store.onHost());
    this.#slots = new SlotCache(store, this.#index, this.#pool);
  }

  pull({ keys, rows }: TableLookup, read: RowRead): Promise<void> {
    return this.read(keys, read, this.device.hostView(rows));
  }

  async read(keys: Uint32Array, read: RowRead, into?: ArrayBufferView): Promise<void> {
    const located = await this.#slots.locate(keys, read.isTrained ? read.tableStep : undefined);
    const { slots } = located;
    if (read.found) markFound(slots, read.found);
    if (!into) return;
    const outputs = [asWords(into)];
    await this.#run("weights", { slots, outputs, uniforms: [asWords(read.scalars)] });
    if (!this.#index || !signed(slots).includes(NO_SLOT)) return;
    await this.#pool.lend(Uint32Array, slots.length, (missing) => {
      selectMissing(slots, missing);
      return this.#run(read.initializes ? "initialWeights" : "zeros", {
        slots: missing,
        inputs: [located.keys],
        outputs,
      });
    });
  }

  /** Stored rows are updated and scored before any new key is inserted, as that may evict them. */
  async update(parts: readonly SparseGradient[], time: TableTime, scaleAndProceed: t.Variable): Promise<void> {
    await this.device.readInto(scaleAndProceed, 0, this.#scaleAndProceed);
    const newKeys: Uint32Array[] = [];
    for (const { keys, counts, values } of parts) {
      const { slots } = await this.#slots.locate(keys);
      await this.#pool.lend(Uint32Array, slots.length, async (own) => {
        newKeys.push(selectCounted(slots, counts, own));
        const { beforeChange } = this.store;
        if (beforeChange) for (const slot of own) if (slot !== NONE) beforeChange(slot);
        await this.#step(own, values, time);
        if (this.shape.evict === "lfu") this.#index?.addCounts(own, counts);
        else await this.#index?.setScores(own, time.tableStep + 1);
      });
    }
    if (newKeys.some(({ length }) => length > 0)) await this.#insert(parts, newKeys, time);
    this.#slots.forgetUpTo(time.tableStep);
  }

  /** Gives rows to those of each part's `newKeys`, as indices, that the table takes, and then takes their first step. */
  async #insert(parts: readonly SparseGradient[], newKeys: readonly Uint32Array[], time: TableTime): Promise<void> {
    const keys = joinArrays(parts.map((part, i) => gatherByIndex(part.keys, 2, newKeys[i])));
    const scores = scoresOfCounts(joinArrays(parts.map((part, i) => gatherByIndex(part.counts, 1, newKeys[i]))));
    const batch = { keys, scores, slots: new Uint32Array(keys.length / 2), clock: BigInt(time.tableStep + 1) };
    await this.#index!.insert(batch, this.shape.evict === "lfu" ? "count" : "clock");
    let next = 0;
    for (const [i, part] of parts.entries()) {
      if (newKeys[i].length === 0) continue;
      const sharedKeys = this.#pool.copyOf(part.keys);
      await this.#pool.lend(Uint32Array, part.counts.length, async (slots) => {
        slots.fill(NONE);
        for (const at of newKeys[i]) slots[at] = batch.slots[next++];
        await this.#run("initialize", { slots, inputs: [sharedKeys], uniforms: [asWords(time.scalars)] });
        await this.#step(slots, part.values, time);
      });
      this.#pool.give(sharedKeys);
    }
  }

  #step(slots: Uint32Array, gradient: Float32Array, { scalars }: TableTime): Promise<void> {
    return this.#run("update", {
      slots,
      inputs: [asWords(gradient)],
      uniforms: [scalars, this.#scaleAndProceed].map(asWords),
    });
  }

  async #run(name: ProgramName, arrays: t.RowArrays): Promise<void> {
    if (!this.#programs.has(name))
      this.#programs.set(name, await this.#rows.compile(t.labelled(`table ${this.shape.name}`, () => this.#map(name))));
    await this.#programs.get(name)!(arrays);
  }

  #map(name: ProgramName): t.RowMap {
    const { store, formulas } = this;
    const { tileRows } = this.#rows;
    const stored = Object.fromEntries(
      Array.from(store.shape.vectors, ([vector, width]) => [vector, new t.Variable([tileRows, width])]),
    );
    const partsOf = (vectors: readonly string[]): Map<t.Variable, number> =>
      new Map(vectors.map((vector) => [stored[vector], store.spanOf(vector)[0]]));
    const all = partsOf(Object.keys(stored));
    const assignAll = (next: RowVectors): t.Assignment[] =>
      Object.entries(next).map(([vector, value]) => t.assign(stored[vector], value));
    const { weight } = stored;
    const keys = new t.Variable([tileRows, 2], "u32");

    switch (name) {
      case "weights":
        return {
          loads: partsOf(formulas.isLazy ? ["weight", "lastStep"] : ["weight"]),
          uniforms: [formulas.scalars],
          assignments: formulas.isLazy ? assignAll({ weight: formulas.weights(stored) }) : [],
          outputs: [weight],
        };
      case "initialWeights":
        return { inputs: [keys], assignments: assignAll(formulas.initial(keys, { weight })), outputs: [weight] };
      case "zeros":
        return { inputs: [keys], outputs: [weight] };
      case "initialize":
        return {
          inputs: [keys],
          uniforms: [formulas.scalars],
          assignments: assignAll(formulas.initial(keys, stored)),
          stores: all,
        };
      case "update": {
        const gradient = new t.Variable(weight.shape);
        const scaleAndProceed = new t.Variable([2]);
        const updated = formulas.updated({ ...stored, weight: formulas.weights(stored) }, gradient, scaleAndProceed);
        return {
          loads: all,
          inputs: [gradient],
          uniforms: [formulas.scalars, scaleAndProceed],
          assignments: assignAll(updated),
          stores: all,
        };
      }
    }
  }
}

// V8 compiles these loops far better as functions of their own than within async ones.

const signed = ({ buffer, byteOffset, length }: Uint32Array): Int32Array => new Int32Array(buffer, byteOffset, length);

function markFound(slots: Uint32Array, found: Uint8Array): void {
  for (let i = 0; i < slots.length; i++) found[i] = (slots[i] | 0) === NO_SLOT ? 0 : 1;
}

/** Writes a slot for the missing keys and NONE for the rest, so that the program runs only on the missing ones. */
function selectMissing(slots: Uint32Array, into: Uint32Array): void {
  for (let i = 0; i < slots.length; i++) into[i] = (slots[i] | 0) === NO_SLOT ? 0 : NO_SLOT;
}

/** Copies the slots of the keys that count, and returns the indices of those among them that have none. */
function selectCounted(slots: Uint32Array, counts: Uint32Array, into: Uint32Array): Uint32Array {
  const missing: number[] = [];
  for (let i = 0; i < slots.length; i++) {
    into[i] = counts[i] > 0 ? slots[i] | 0 : NO_SLOT;
    if (counts[i] > 0 && (slots[i] | 0) === NO_SLOT) missing.push(i);
  }
  return new Uint32Array(missing);
}
