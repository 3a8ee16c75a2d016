// The table that users see. A call checks and copies its arguments at once, and then waits for its turn.

import { type DeviceChoice, openDevice, sumOf } from "../../compute/index.js";
import { UsageError } from "../../files/index.js";
import { gatherByIndex, SerialQueue, undoOnFailure } from "../../util/index.js";
import { longsOf, wordsOf } from "../keys.js";
import { checkArray, checkType } from "./arguments.js";
import { GrowingTable } from "./growing-table.js";
import { check, epochSchema, loadOptionsSchema, type Options, resolveOptions, STRATEGIES } from "./options.js";
import { countOf, GIVEN_SCORES, indicesWhere, lastCopies, pickItems } from "./store.js";
import type { FullItems, Items, KeyValueStore, ScoreRule } from "./store.js";
import { TableFile, writeTable } from "./table-file.js";
import { TieredTable } from "./tiered-table.js";
import type { Entries, EntryFilter, Found, HashTableOptions, LoadOptions, Overflow } from "./types.js";

/** A map from 64-bit keys to rows of floats, which evicts its lowest-scored entries when it is full. */
export class HashTable {
  readonly #options: Options;
  /** The device's table, and the host's if there is one. */
  readonly #tiers: readonly GrowingTable[];
  readonly #store: KeyValueStore;
  readonly #calls = new SerialQueue();
  #clock = 0n;
  #epoch?: number;
  #closed?: Promise<void>;

  static async create(options: HashTableOptions): Promise<HashTable> {
    const resolved = resolveOptions(options);
    const { device, hostCapacity } = resolved;
    const tiers = [await openTier(device, resolved)];
    if (hostCapacity > 0) {
      const sizes = { ...resolved, capacity: hostCapacity, maxCapacity: hostCapacity };
      tiers.push(await undoOnFailure(openTier("cpu", sizes), () => closeTier(tiers[0])));
    }
    return new HashTable(resolved, tiers);
  }

  /** Opens a table that `save` wrote. It fails, rather than leave out entries that do not fit. */
  static async load(file: string, options: LoadOptions = {}): Promise<HashTable> {
    const given = check(loadOptionsSchema, "options", options);
    checkType("file", file, "String");
    return TableFile.read(file, async (saved) => {
      const { clock, epoch, ...old } = saved.state;
      const table = await HashTable.create({
        ...old,
        capacity: given.capacity ?? Math.min(old.capacity, given.maxCapacity ?? Infinity),
        maxCapacity: given.maxCapacity ?? given.capacity ?? old.maxCapacity,
        maxLoadFactor: given.maxLoadFactor ?? old.maxLoadFactor,
        hostCapacity: given.hostCapacity ?? old.hostCapacity,
        device: given.device,
      });
      table.#clock = clock;
      table.#epoch = epoch;
      await undoOnFailure(table.#restore(file, saved), () => table.close());
      return table;
    });
  }

  private constructor(options: Options, tiers: readonly GrowingTable[]) {
    this.#options = options;
    this.#tiers = tiers;
    this.#store = tiers.length > 1 ? new TieredTable(tiers[0], tiers[1], options.dim) : tiers[0];
  }

  get dim(): number {
    return this.#options.dim;
  }

  get device(): "webgpu" | "cpu" {
    return this.#tiers[0].device.kind;
  }

  /** The slots that the device has now. */
  get capacity(): number {
    return this.#tiers[0].capacity;
  }

  get maxKeysPerCall(): number {
    return this.#tiers[0].maxKeys;
  }

  /** The number of calls that have written to the table, which is the latest score under `lru`. */
  get clock(): bigint {
    return this.#clock;
  }

  get epoch(): number | undefined {
    return this.#epoch;
  }

  /** `epochLru` and `epochLfu` need this before their first write. */
  async setEpoch(epoch: number): Promise<void> {
    const { evict } = this.#options;
    if (!STRATEGIES[evict].hasEpoch) throw new UsageError(`a table that evicts by ${evict} has no epoch`);
    check(epochSchema, "epoch", epoch);
    await this.#enqueue(() => (this.#epoch = epoch));
  }

  /** The number of entries, in both tiers. */
  size(): Promise<number> {
    return this.#enqueue(async () => sumOf(await Promise.all(this.#tiers.map((tier) => tier.size()))));
  }

  /** For each key, 1 if it is present, and else 0. */
  async contains(keys: BigUint64Array): Promise<Uint8Array> {
    const words = this.#copyKeys(keys);
    return this.#enqueue(() => this.#store.contains(words));
  }

  /** A key that is absent gets zeros. No score changes. */
  async find(keys: BigUint64Array): Promise<Found & { readonly scores: BigUint64Array }> {
    const words = this.#copyKeys(keys);
    const { found, values, scores } = await this.#enqueue(() => this.#store.find(words));
    return { found, values, scores: longsOf(scores) };
  }

  async insertOrAssign(keys: BigUint64Array, values: Float32Array, scores?: BigUint64Array): Promise<Overflow> {
    const items = this.#copyItems(keys, values, scores);
    return this.#write(items, (rule) => this.#store.insertOrAssign(items, rule));
  }

  /** Inserts as `insertOrAssign` does, and returns the entries that were evicted or refused, sorted by key. */
  async insertAndEvict(keys: BigUint64Array, values: Float32Array, scores?: BigUint64Array): Promise<Entries> {
    const items = this.#copyItems(keys, values, scores);
    const lost = await this.#write(items, (rule) => this.#store.insertAndEvict(items, rule));
    const words = lost.keys;
    const order = new Uint32Array(countOf(lost))
      .map((_, i) => i)
      .sort((a, b) => words[2 * a + 1] - words[2 * b + 1] || words[2 * a] - words[2 * b]);
    return entriesOf(pickItems(lost, this.dim, order));
  }

  /** Returns each key's stored row. One that is absent starts with its row of `values`. */
  async findOrInsert(keys: BigUint64Array, values: Float32Array, scores?: BigUint64Array): Promise<Found & Overflow> {
    const items = this.#copyItems(keys, values, scores);
    const { dim } = this;
    return this.#write(items, async (rule) => {
      const { found, values: rows } = await this.#store.find(items.keys);
      for (const [i, last] of lastCopies(items.keys).entries())
        if (!found[i]) rows.set(items.values.subarray(last * dim, (last + 1) * dim), i * dim);
      const overflow = await this.#store.insertOrAssign({ ...items, values: rows }, rule);
      return { found, values: rows, ...overflow };
    });
  }

  /** Changes the keys that are present. What is left out stays, except that `lru` and `epochLru` always renew the score. */
  async assign(keys: BigUint64Array, changes: Partial<Omit<Entries, "keys">>): Promise<Overflow> {
    const { values, scores, ...others } = changes ?? {};
    const keeps = this.#takesScores && scores === undefined;
    if (ArrayBuffer.isView(changes) || Object.keys(others).length > 0 || (keeps && values === undefined))
      throw new UsageError("assign: expected { values }, { scores } or { values, scores }");
    const items = {
      keys: this.#copyKeys(keys),
      values: values === undefined ? undefined : this.#copyValues(values, keys),
      scores: keeps ? undefined : this.#copyScores(scores, keys),
    };
    return this.#write(items, (rule) => this.#store.assign(items, keeps ? { ...rule, scoring: "keep" } : rule));
  }

  /**
   * Adds to the rows of the keys that `found` says are present, and inserts the others. A key that is no longer as
   * `found` says is skipped, since its row would be a delta taken for a value, or a value taken for a delta.
   */
  async accumOrAssign(
    keys: BigUint64Array,
    values: Float32Array,
    found: Uint8Array,
    scores?: BigUint64Array,
  ): Promise<Overflow> {
    const given = this.#copyItems(keys, values, scores);
    const { dim } = this;
    checkArray("found", found, "Uint8Array", keys.length);
    const flags = new Uint8Array(found);
    return this.#write(given, async (rule) => {
      const old = await this.#store.find(given.keys);
      const agreeing = indicesWhere(flags.length, (i) => Math.sign(flags[i]) === old.found[i]);
      const items = pickItems(given, dim, agreeing);
      const rows = gatherByIndex(old.values, dim, agreeing);
      for (const [i, last] of lastCopies(items.keys).entries()) {
        const from = agreeing[i] * dim;
        const adds = old.found[agreeing[i]];
        for (let j = 0; j < dim; j++)
          rows[last * dim + j] = adds ? rows[last * dim + j] + given.values[from + j] : given.values[from + j];
      }
      return this.#store.insertOrAssign({ ...items, values: rows }, rule);
    });
  }

  async erase(keys: BigUint64Array): Promise<void> {
    const words = this.#copyKeys(keys);
    return this.#enqueue(() => this.#store.erase(words));
  }

  /** Returns the number of entries erased. If `filter` throws, none is. */
  async eraseIf(filter: EntryFilter): Promise<number> {
    checkType("filter", filter, "Function");
    return this.#enqueue(async () => {
      const pages = await this.#keysWhere(filter);
      for (const keys of pages) await this.#store.erase(keys);
      return sumOf(pages.map((keys) => countOf({ keys })));
    });
  }

  /**
   * The entries that `filter` takes, in pages. They are chosen when the first page is asked for, and other calls may
   * come between pages: each entry that still exists then comes once, as it is by then.
   */
  async *export(filter?: EntryFilter): AsyncGenerator<Entries, void, undefined> {
    if (filter !== undefined) checkType("filter", filter, "Function");
    const pages = await this.#enqueue(() => this.#keysWhere(filter));
    for (const keys of pages) {
      const lookup = await this.#enqueue(() => this.#store.find(keys));
      const present = indicesWhere(countOf(lookup), (i) => lookup.found[i] === 1);
      if (present.length > 0) yield entriesOf(pickItems(lookup, this.dim, present));
    }
  }

  /** Erases every entry. The capacity, the clock and the epoch stay. */
  clear(): Promise<void> {
    return this.#enqueue(() => this.#tiers.forEach((tier) => tier.clear()));
  }

  /** Writes a safetensors file, which is replaced whole or not at all. */
  async save(file: string): Promise<void> {
    checkType("file", file, "String");
    const { device: _, ...options } = this.#options;
    return this.#enqueue(() =>
      writeTable(file, { ...options, capacity: this.capacity, clock: this.#clock, epoch: this.#epoch }, this.#tiers),
    );
  }

  /** Frees the device once earlier calls are done. Later ones fail. */
  close(): Promise<void> {
    return (this.#closed ??= this.#enqueue(async () => {
      await Promise.all(this.#tiers.map(closeTier));
    }));
  }

  get #takesScores(): boolean {
    return STRATEGIES[this.#options.evict].scoring !== "clock";
  }

  #enqueue<T>(call: () => T | Promise<T>): Promise<T> {
    if (this.#closed) return Promise.reject(new UsageError("the table is closed"));
    return this.#calls.run(async () => call());
  }

  /** Runs a call that scores its keys. The clock counts it only if it has any, and succeeds. */
  #write<T>(items: Items, call: (rule: ScoreRule) => Promise<T>): Promise<T> {
    const { evict } = this.#options;
    const { scoring, hasEpoch } = STRATEGIES[evict];
    return this.#enqueue(async () => {
      if (hasEpoch && this.#epoch === undefined)
        throw new UsageError(`a table that evicts by ${evict} needs setEpoch before its first write`);
      const time = this.#clock + (countOf(items) > 0 ? 1n : 0n);
      const clock = hasEpoch ? (BigInt(this.#epoch!) << 32n) + BigInt.asUintN(32, time) : time;
      const result = await call({ scoring, clock });
      this.#clock = time;
      return result;
    });
  }

  async #keysWhere(filter?: EntryFilter): Promise<Uint32Array[]> {
    const pages: Uint32Array[] = [];
    for (const tier of this.#tiers) {
      for await (const page of tier.scan()) {
        const keys = longsOf(page.keys);
        const scores = longsOf(page.scores);
        const isKept = (key: bigint, i: number): boolean => {
          const result = filter!(key, scores[i]);
          // A promise, for one, would pass for true.
          checkType("the filter's result", result, "Boolean");
          return result;
        };
        pages.push(filter ? wordsOf(keys.filter(isKept)) : page.keys);
      }
    }
    return pages.filter(({ length }) => length > 0);
  }

  /** Entries go back to their own tier, and to the other if they do not fit. */
  async #restore(file: string, saved: TableFile): Promise<void> {
    const [hot, cold] = this.#tiers;
    await hot.reserve(cold ? saved.counts[0] : sumOf(saved.counts));
    for (const tier of saved.counts.keys()) {
      for await (const page of saved.pages(tier, hot.pageKeys)) {
        const rest = tier > 0 && cold ? await cold.insertAndEvict(page, GIVEN_SCORES) : page;
        if (countOf(await this.#store.insertAndEvict(rest, GIVEN_SCORES)) === 0) continue;
        const limits = `a capacity of ${hot.capacity}${cold ? ` and a hostCapacity of ${cold.capacity}` : ""}`;
        throw new UsageError(`${file}: ${limits} would lose some of its ${sumOf(saved.counts)} entries`);
      }
    }
  }

  #copyItems(keys: BigUint64Array, values: Float32Array, scores?: BigUint64Array): Items & Pick<FullItems, "values"> {
    return {
      keys: this.#copyKeys(keys),
      values: this.#copyValues(values, keys),
      scores: this.#copyScores(scores, keys),
    };
  }

  #copyKeys(keys: BigUint64Array): Uint32Array {
    checkArray("keys", keys, "BigUint64Array");
    if (keys.length > this.maxKeysPerCall)
      throw new UsageError(`keys: expected at most ${this.maxKeysPerCall} in a call, found ${keys.length}`);
    return wordsOf(keys).slice();
  }

  #copyValues(values: Float32Array, keys: BigUint64Array): Float32Array {
    checkArray("values", values, "Float32Array", keys.length, this.dim);
    return values.slice();
  }

  #copyScores(scores: BigUint64Array | undefined, keys: BigUint64Array): Uint32Array | undefined {
    if (this.#takesScores !== (scores !== undefined)) {
      const needs = this.#takesScores ? "needs one for each key" : "takes none";
      throw new UsageError(`scores: a table that evicts by ${this.#options.evict} ${needs}`);
    }
    if (scores === undefined) return undefined;
    checkArray("scores", scores, "BigUint64Array", keys.length);
    return wordsOf(scores).slice();
  }
}

const entriesOf = ({ keys, scores, values }: FullItems): Entries => ({
  keys: longsOf(keys),
  scores: longsOf(scores),
  values,
});

async function openTier(choice: DeviceChoice, options: Options): Promise<GrowingTable> {
  // A table runs no programs, so the CPU device needs no workers.
  const device = await openDevice(choice, { threads: 1 });
  return undoOnFailure(GrowingTable.create(device, options), () => device.close());
}

function closeTier(tier: GrowingTable): Promise<void> {
  tier.release();
  return tier.device.close();
}
