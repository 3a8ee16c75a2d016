// What HierarchicalKV's own tests hold, and tables under strain.
import { join } from "node:path";
import { expect, test } from "vitest";
import { range } from "../../dist/compute/index.js";
import { type Entries, HashTable } from "../../dist/embedding/api/index.js";
import { describeWithWebGpu } from "../support/programs.js";
import { scratchFolder } from "../support/scratch.js";
import { bucketOf, byKey } from "./model.js";
import { expectAgreement, SHAPES, STRATEGIES } from "./sequences.js";
import {
  describeOnKinds,
  entriesOf,
  exported,
  keysFrom,
  limitGpu,
  longs,
  open,
  rowsOf,
  untilTestEnds,
} from "./support.js";

/** For arrays too long to print. */
function expectSame(found: ArrayLike<number | bigint>, expected: ArrayLike<number | bigint>): void {
  const firstDifference = range(expected.length).findIndex((i) => found[i] !== expected[i]);
  expect({ length: found.length, firstDifference }).toEqual({ length: expected.length, firstDifference: -1 });
}

async function expectRows(table: HashTable, keys: BigUint64Array): Promise<void> {
  expectSame((await table.find(keys)).values, rowsOf(keys, table.dim));
}

async function pagesOf(table: HashTable): Promise<Entries[]> {
  const pages = [];
  for await (const page of table.export()) pages.push(page);
  return pages;
}

const all = (keys: BigUint64Array, score: number) => keys.map(() => BigInt(score));

describeWithWebGpu("on webgpu", () => {
  const shapes = Object.keys(SHAPES) as (keyof typeof SHAPES)[];
  test.for(shapes.flatMap((shape) => STRATEGIES.map((evict) => [shape, evict] as const)))(
    "a %s table agrees with the model under %s",
    ([shape, evict]) => expectAgreement({ ...SHAPES[shape], evict, device: "webgpu" }, 52),
  );

  test.for([16, 15])("rows of %i lie in more buffers than a dispatch binds", async (dim) => {
    limitGpu({ maxBufferBytes: 2 ** 16, maxStorageBuffers: 8 });
    const options = { dim, capacity: 2048, maxCapacity: 8192 };
    const [gpu, cpu] = [await open({ ...options, device: "webgpu" }), await open({ ...options, device: "cpu" })];
    expect(gpu.maxKeysPerCall).toBe(1024);
    for (const round of range(12)) {
      const keys = keysFrom(900 * round, 1024);
      const [found, expected] = await Promise.all(
        [gpu, cpu].map((table) => table.insertAndEvict(keys, rowsOf(keys, dim))),
      );
      expect(found).toEqual(expected);
    }
    expect([await gpu.size(), await exported(gpu)]).toEqual([8192, await exported(cpu)]);
  });

  test.for([0, 1024])("growth that does not fit loses nothing, with a host tier of %i", async (hostCapacity) => {
    limitGpu({ maxBufferBytes: 2 ** 15 });
    const table = await open({ dim: 2, capacity: 4096, maxCapacity: 2 ** 20, hostCapacity, device: "webgpu" });
    const insert = (keys: BigUint64Array) => table.insertOrAssign(keys, rowsOf(keys, 2));
    for (const first of [0, 1024]) await insert(keysFrom(first, 1024));
    const before = await exported(table);
    await expect(insert(longs(0, 5000))).rejects.toThrow("a table of 8192 slots needs");
    expect([await exported(table), table.capacity, table.clock]).toEqual([before, 4096, 2n]);
    await table.erase(longs(1));
    await insert(longs(5000));
    await expectRows(table, longs(2, 5000));
  });
});

describeOnKinds("a table", (device) => {
  test("keeps or reports every entry, with its value, and invents none", async () => {
    const table = await open({ dim: 4, capacity: 4096, device });
    const evicted = [];
    for (const round of range(5)) {
      const keys = keysFrom(1 + 3000 * round, 3000);
      evicted.push(...entriesOf(await table.insertAndEvict(keys, rowsOf(keys, 4))));
    }
    const [keys, held] = [keysFrom(1, 15_000), await exported(table)];
    const scores = keys.map((key) => 1n + (key - 1n) / 3000n);
    expect(byKey([...held, ...evicted])).toEqual(entriesOf({ keys, scores, values: rowsOf(keys, 4) }));
    const { found } = await table.find(keys);
    expectSame(await table.contains(keys), found);
    expect([await table.size(), held.length, found.filter(Boolean).length]).toEqual([4096, 4096, 4096]);
  });

  const aimed = keysFrom(0, 8000).filter((key) => bucketOf(key, 8) === 3);
  const [residents, others] = [aimed.subarray(0, 128), aimed.subarray(128, 192)];

  test("admits to a full bucket by score", async () => {
    const table = await open({ dim: 1, capacity: 1024, evict: "custom", device });
    const insert = async (keys: BigUint64Array, scores: BigUint64Array) =>
      (await table.insertAndEvict(keys, rowsOf(keys, 1), scores)).keys;
    expect(await insert(residents, keysFrom(1000, 128))).toEqual(longs());
    expect(await insert(others, all(others, 999))).toEqual(others);
    expect(await insert(others, all(others, 5000))).toEqual(residents.slice(0, 64));
    expect(await insert(others, all(others, 1))).toEqual(longs());
    expect([(await table.find(others)).scores, await table.size()]).toEqual([all(others, 1), 128]);
  });

  test("adds the counts of a full bucket", async () => {
    const table = await open({ dim: 1, capacity: 1024, evict: "lfu", device });
    for (const count of [3, 4]) await table.insertOrAssign(residents, rowsOf(residents, 1), all(residents, count));
    expect([(await table.find(residents)).scores, await table.size()]).toEqual([all(residents, 7), 128]);
  });

  test("keeps the best 128 of 800 new keys for one bucket", async () => {
    const table = await open({ dim: 3, capacity: 1024, evict: "custom", device });
    const keys = aimed.slice(0, 800);
    const given = { keys, scores: keys.map((_, i) => BigInt((i * 37) % 800)), values: rowsOf(keys, 3) };
    const evicted = await table.insertAndEvict(keys, given.values, given.scores);
    expect(entriesOf(evicted)).toEqual(entriesOf(given).filter(({ score }) => score < 672n));
    expect(await exported(table)).toEqual(entriesOf(given).filter(({ score }) => score >= 672n));
  });

  test("holds the newest round of keys in 96.4% of its slots", async () => {
    const capacity = 2 ** 20;
    const table = await open({ dim: 1, capacity, evict: "custom", device });
    for (const round of range(2)) {
      const keys = keysFrom(round * capacity, capacity);
      await table.insertOrAssign(keys, new Float32Array(capacity), keys);
      expect((await table.contains(keys)).filter(Boolean).length / capacity).toBeGreaterThanOrEqual(0.964);
    }
  });

  test("takes as many entries after all are erased", async () => {
    const [table, keys] = [await open({ dim: 1, capacity: 4096, device }), keysFrom(0, 4096)];
    await table.insertOrAssign(keys, rowsOf(keys, 1));
    const size = await table.size();
    await table.erase(keys);
    expect(await table.size()).toBe(0);
    await table.insertOrAssign(keys, rowsOf(keys, 1));
    expect([await table.size(), size > 3800]).toEqual([size, true]);
  });

  test("grows, saves and loads over many pages, with finds alongside", async () => {
    const table = await open({ dim: 3, capacity: 128, maxCapacity: 2 ** 20, evict: "custom", device });
    const keys = keysFrom(0, 100_000);
    let inserted = 0;
    const writing = (async () => {
      for (const end of [50, 1000, 40_000, 70_000, 100_000]) {
        const some = keys.subarray(inserted, end);
        await table.insertOrAssign(some, rowsOf(some, 3), some);
        inserted = end;
      }
    })();
    const reading = async () => {
      for (const _ of range(4)) await expectRows(table, keys.subarray(0, inserted));
    };
    await Promise.all([writing, reading(), reading()]);
    expect(table.capacity).toBe(2 ** 18);

    const file = join(scratchFolder(), "table.safetensors");
    await table.save(file);
    const loaded = await untilTestEnds(HashTable.load(file, { device, capacity: 128, maxCapacity: 2 ** 20 }));
    await expectRows(loaded, keys);
    expectSame((await loaded.find(keys)).scores, keys);
    const pages = await pagesOf(loaded);
    expect(pages.length).toBe(4);
    expectSame(BigUint64Array.from(pages.flatMap((page) => [...page.keys])).sort(), keys);
  });

  test("takes one key a million times", async () => {
    const table = await open({ dim: 1, capacity: 128, maxCapacity: 2 ** 22, evict: "lfu", device });
    const count = 10 ** 6;
    const [keys, ones] = [new BigUint64Array(count).fill(2n ** 64n - 1n), new BigUint64Array(count).fill(1n)];
    const rising = new Float32Array(count).map((_, i) => i);
    expectSame((await table.findOrInsert(keys, rising, ones)).values, new Float32Array(count).fill(count - 1));
    await table.accumOrAssign(keys, new Float32Array(count).fill(2), new Uint8Array(count).fill(1), ones);
    expect(await exported(table)).toEqual([{ key: keys[0], score: 2_000_000n, value: [3 * count - 1] }]);
    await table.erase(keys);
    expect([await table.size(), table.capacity]).toEqual([0, 128]);
  });
});
