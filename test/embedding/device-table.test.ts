// Seeded sequences of calls, on a table so small that most of them evict, against the plain model.
import { expect, test } from "vitest";
import { Random, range } from "../../dist/compute/index.js";
import { DeviceTable, KeyBatch, longsOf, NONE, readWords, wordsOf } from "../../dist/embedding/index.js";
import { describeOnDevices } from "../support/devices.js";
import { byKey, type Entry, Model } from "./model.js";

const EDGES = [0n, 1n, 2n ** 32n - 1n, 2n ** 32n, 2n ** 63n, 2n ** 64n - 2n, 2n ** 64n - 1n];
const [BUCKETS, ROOM] = [3, 600];

describeOnDevices("a table", (device) => {
  test.for([3, 4])("of width %i agrees with the model", async (width) => {
    const table = await DeviceTable.create(device(), { first: 0, count: BUCKETS, total: BUCKETS }, width, "table");
    const [model, random] = [new Model(BUCKETS), new Random("table", width)];
    const batch = await KeyBatch.allocate(device(), ROOM, width, "batch");
    const choose = <T>(options: readonly T[]) => options[random.below(options.length)];
    const keys = [...EDGES, ...range(900).map((i) => BigInt(i % 30) + (BigInt(Math.floor(i / 30)) << 32n))];

    function load(entries: Entry[], clock = 0n): void {
      batch.begin(entries.length, clock);
      device().write(batch.keys, wordsOf(BigUint64Array.from(entries, ({ key }) => key)));
      device().write(batch.scores, wordsOf(BigUint64Array.from(entries, ({ score }) => score)));
      device().write(batch.values, Float32Array.from(entries.flatMap(({ value }) => value)));
    }
    async function unload(from: KeyBatch, count: number): Promise<Entry[]> {
      const found = longsOf(await readWords(device(), from.keys, 0, 2 * count));
      const scores = longsOf(await readWords(device(), from.scores, 0, 2 * count));
      const values = await device().read(from.values);
      return range(count).map((i) => ({
        key: found[i],
        score: scores[i],
        value: [...values.subarray(i * width, (i + 1) * width)],
      }));
    }

    let evictions = 0;
    for (let turn = 0; turn < 80; turn++) {
      const score = () => (random.below(40) === 0 ? choose(EDGES) : BigInt(random.below(4)));
      const entries = range(choose([0, 1, 5, 60, ROOM])).map(() => ({
        key: choose(keys),
        score: score(),
        value: range(width).map(() => random.below(1e6)),
      }));
      const [clock, scoring] = [score(), choose(["clock", "given", "count", "epochCount"] as const)];
      const call = choose(["insertOrAssign", "insertAndEvict", "insertAndEvict", "assign", "erase"] as const);
      load(entries, clock);
      if (call === "erase") {
        await table.erase(batch);
        for (const { key } of entries) model.entries.delete(key);
      } else if (call === "assign") {
        const [how, withValues] = [choose([scoring, "keep"] as const), choose([true, false])];
        await table.assign(batch, how, withValues);
        model.assign(entries, how, clock, withValues);
      } else {
        const [evicted, losers] = [await table[call](batch, scoring), model.insert(entries, scoring, clock)];
        if (evicted) expect(byKey(await unload(evicted, await table.evictedCount()))).toEqual(losers);
        evictions += losers.length;
      }

      const held = [...longsOf((await table.entries(0, BUCKETS)).keys)];
      const asked = [...held, ...keys.filter((key) => !model.entries.has(key)).slice(0, 100)];
      load(asked.map((key) => ({ key, score: 0n, value: range(width) })));
      await table.find(batch, true);
      const slots = await readWords(device(), batch.slots, 0, asked.length);
      const found = (await unload(batch, asked.length)).filter((_, i) => slots[i] !== NONE);
      expect(byKey(found), `${call} by ${scoring} at turn ${turn}`).toEqual(byKey(model.entries.values()));
      expect([held.length, await table.size()]).toEqual([found.length, found.length]);
    }
    expect(evictions).toBeGreaterThan(500);
    const { evicted, refused } = await table.overflow();
    expect(evicted + refused).toBe(evictions);
    table.release();
  });
});
