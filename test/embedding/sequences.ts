// Seeded sequences of all public calls, against a model made of one or two plain ones.
import { deepStrictEqual } from "node:assert";
import { join } from "node:path";
import { expect } from "vitest";
import { Random, range } from "../../dist/compute/index.js";
import { HashTable, type HashTableOptions, type Overflow } from "../../dist/embedding/api/index.js";
import type { Scoring } from "../../dist/embedding/index.js";
import { scratchFolder } from "../support/scratch.js";
import { byKey, type Entry, Model } from "./model.js";
import { arraysOf, entriesOf, exported, open, untilTestEnds } from "./support.js";

const EDGES = [0n, 1n, 2n ** 32n - 1n, 2n ** 32n, 2n ** 63n, 2n ** 64n - 2n, 2n ** 64n - 1n];
const SCORINGS = { lru: "clock", lfu: "count", epochLru: "clock", epochLfu: "epochCount", custom: "given" } as const;

export const STRATEGIES = Object.keys(SCORINGS) as (keyof typeof SCORINGS)[];

export const SHAPES = {
  fixed: { dim: 3, capacity: 384 },
  growing: { dim: 4, capacity: 128, maxCapacity: 512 },
  tiered: { dim: 2, capacity: 128, maxCapacity: 256, maxLoadFactor: 0.9, hostCapacity: 384 },
};

class TableModel {
  readonly near: Model;
  readonly far?: Model;
  calls = 0n;
  epoch = 0;

  constructor(readonly options: HashTableOptions) {
    this.near = new Model(options.capacity / 128);
    if (options.hostCapacity) this.far = new Model(options.hostCapacity / 128);
  }

  get entries(): Entry[] {
    return byKey([...this.near.entries.values(), ...(this.far?.entries.values() ?? [])]);
  }

  get(key: bigint): Entry | undefined {
    return this.near.entries.get(key) ?? this.far?.entries.get(key);
  }

  erase(key: bigint): void {
    this.near.entries.delete(key);
    this.far?.entries.delete(key);
  }

  /** Returns the entries that are lost. */
  insert(batch: Entry[], scoring: Scoring = SCORINGS[this.options.evict!]): Entry[] {
    const { near, far } = this;
    const { capacity, maxCapacity = capacity, maxLoadFactor = 0.5, evict } = this.options;
    const keys = [...new Set(batch.map(({ key }) => key))];
    const size = new Set([...near.entries.keys(), ...keys]).size;
    while (size > maxLoadFactor * 128 * near.buckets && 256 * near.buckets <= maxCapacity) near.buckets *= 2;

    const returning = keys.flatMap((key) => far?.entries.get(key) ?? []);
    for (const { key } of returning) far!.entries.delete(key);
    const clock = (evict!.startsWith("epoch") ? BigInt(this.epoch) << 32n : 0n) + this.calls;
    const losers = near.insert([...returning, ...batch], scoring, clock);
    return far ? far.insert(losers, "given", 0n) : losers;
  }
}

export async function expectAgreement(options: HashTableOptions, turns: number): Promise<void> {
  const { dim, evict, device } = options;
  const [model, random] = [new TableModel(options), new Random("calls", evict!, dim)];
  const [takesScores, hasEpoch] = [SCORINGS[evict!] !== "clock", evict!.startsWith("epoch")];
  const choose = <T>(some: readonly T[]) => some[random.below(some.length)];
  const universe = [...EDGES, ...range(1500).map((i) => BigInt(i % 30) + (BigInt(Math.floor(i / 30)) << 32n))];
  const zeros = range(dim).fill(0);
  let table = await open(options);
  let [batch, lost]: [Entry[], number] = [[], 0];

  const given = () => {
    const { keys, values, scores } = arraysOf(batch);
    return [keys, values, takesScores ? scores : undefined] as const;
  };
  const flags = () => Uint8Array.from(batch, ({ key }) => Number(model.get(key) !== undefined));
  function write(entries: Entry[], scoring?: Scoring): Entry[] {
    if (batch.length > 0) model.calls++;
    const losers = model.insert(entries, scoring);
    lost += losers.length;
    return losers;
  }
  /** As `write`, and counts the losers that the table had before and those that it had not. */
  function overflowOf(entries: Entry[], scoring?: Scoring): Overflow {
    const held = new Set(model.entries.map(({ key }) => key));
    const losers = write(entries, scoring);
    const evicted = losers.filter(({ key }) => held.has(key)).length;
    return { evicted, refused: losers.length - evicted };
  }
  function someEntries(): (key: bigint, score: bigint) => boolean {
    const remainder = BigInt(random.below(5));
    return (key, score) => (key + score) % 5n === remainder;
  }

  const calls = {
    async find() {
      const { keys, scores, values } = arraysOf(
        batch.map(({ key }) => model.get(key) ?? { key, score: 0n, value: zeros }),
      );
      deepStrictEqual(await table.find(keys), { found: flags(), values, scores });
      deepStrictEqual(await table.contains(keys), flags());
    },
    async insertOrAssign() {
      deepStrictEqual(await table.insertOrAssign(...given()), overflowOf(batch));
    },
    async insertAndEvict() {
      deepStrictEqual(entriesOf(await table.insertAndEvict(...given())), write(batch));
    },
    async findOrInsert() {
      const last = new Map(batch.map((entry) => [entry.key, entry]));
      const rows = batch.map((entry) => ({ ...entry, value: (model.get(entry.key) ?? last.get(entry.key)!).value }));
      deepStrictEqual(await table.findOrInsert(...given()), {
        found: flags(),
        values: arraysOf(rows).values,
        ...overflowOf(rows),
      });
    },
    async assign() {
      const [keys, values, scores] = given();
      const changes: { values?: Float32Array; scores?: BigUint64Array } = choose([
        { values },
        { scores },
        { values, scores },
      ]);
      const overflow = await table.assign(keys, changes);
      const keeps = takesScores && !changes.scores;
      const changed = batch.flatMap(({ key, score, value }) => {
        const old = model.get(key);
        return old ? { key, score: keeps ? old.score : score, value: changes.values ? value : old.value } : [];
      });
      deepStrictEqual(overflow, overflowOf(changed, keeps ? "given" : undefined));
    },
    async accumOrAssign() {
      const [[keys, values, scores], truth] = [given(), flags()];
      const found = truth.map((flag) => (random.below(5) === 0 ? 1 - flag : flag));
      const overflow = await table.accumOrAssign(keys, values, found, scores);
      const sums = new Map(model.entries.map(({ key, value }) => [key, value]));
      const taken = batch.filter((_, i) => found[i] === truth[i]);
      for (const { key, value } of taken.filter(({ key }) => sums.has(key)))
        sums.set(
          key,
          sums.get(key)!.map((old, j) => Math.fround(old + value[j])),
        );
      const rows = taken.map((entry) => ({ ...entry, value: sums.get(entry.key) ?? entry.value }));
      deepStrictEqual(overflow, overflowOf(rows));
    },
    async erase() {
      await table.erase(given()[0]);
      for (const { key } of batch) model.erase(key);
    },
    async eraseIf() {
      const filter = someEntries();
      const doomed = model.entries.filter(({ key, score }) => filter(key, score));
      deepStrictEqual(await table.eraseIf(filter), doomed.length);
      for (const { key } of doomed) model.erase(key);
    },
    async export() {
      const filter = someEntries();
      deepStrictEqual(
        await exported(table, filter),
        model.entries.filter(({ key, score }) => filter(key, score)),
      );
    },
    async setEpoch() {
      if (hasEpoch) await table.setEpoch((model.epoch = choose([0, 1, 2, 3, 2 ** 32 - 1])));
    },
    async clear() {
      await table.clear();
      for (const { key } of model.entries) model.erase(key);
    },
    async saveAndLoad() {
      const file = join(scratchFolder(), "table.safetensors");
      await table.save(file);
      await table.close();
      table = await untilTestEnds(HashTable.load(file, { device }));
    },
  };

  // Each round makes every call once, and inserts thrice, in a random order.
  const round = [...Object.keys(calls), "insertOrAssign", "insertAndEvict", "insertAndEvict"].filter(
    (name) => name !== "clear" && name !== "saveAndLoad",
  );
  const names = range(Math.ceil(turns / round.length)).flatMap(() =>
    round
      .map((name) => ({ name, order: random.uniform() }))
      .sort((a, b) => a.order - b.order)
      .map(({ name }) => name),
  );
  names.splice(Math.floor(0.5 * turns), 0, "saveAndLoad");
  names.splice(Math.floor(0.8 * turns), 0, "clear");

  await calls.setEpoch();
  for (const [turn, name] of names.entries()) {
    // The first batches are small, so that a table grows in several steps.
    batch = range(turn < 8 ? 60 : choose([0, 1, 60, 300, 700, 1100])).map(() => ({
      key: choose(universe),
      score: random.below(40) === 0 ? choose(EDGES) : BigInt(random.below(4)),
      value: zeros.map(() => Math.fround(random.normal())),
    }));
    try {
      await calls[name as keyof typeof calls]();
      const { entries, near } = model;
      deepStrictEqual(await exported(table), entries);
      deepStrictEqual(
        [await table.size(), table.capacity, table.clock],
        [entries.length, 128 * near.buckets, model.calls],
      );
    } catch (cause) {
      throw new Error(`${name} differs from the model at turn ${turn}`, { cause });
    }
  }
  expect(lost).toBeGreaterThan(200);
}
