// The public table: agreement with the model, the order of calls, and what it refuses.
import { describe, expect, test } from "vitest";
import { range } from "../../dist/compute/index.js";
import { HashTable } from "../../dist/embedding/api/index.js";
import { describeWithWebGpu } from "../support/programs.js";
import { expectAgreement, SHAPES, STRATEGIES } from "./sequences.js";
import { exported, keysFrom, longs, open, rowsOf } from "./support.js";

const device = "cpu";

describe.for(["fixed", "growing", "tiered"] as const)("a %s table on cpu", (shape) => {
  test.for(STRATEGIES)("agrees with the model under %s", (evict) =>
    expectAgreement({ ...SHAPES[shape], evict, device }, 39),
  );
});

describeWithWebGpu("a tiered table on webgpu", () => {
  test("agrees with the model", () => expectAgreement({ ...SHAPES.tiered, evict: "lfu", device: "webgpu" }, 39));
});

test("calls that nobody awaits run in order, on their arguments as they were", async () => {
  const table = await open({ dim: 1, capacity: 128, maxCapacity: 4096, evict: "lfu", device });
  const [keys, values, scores, found] = [longs(0, 0), Float32Array.of(0, 0), longs(1, 1), Uint8Array.of(0, 0)];
  const calls = range(300).flatMap((i) => {
    keys[1] = BigInt(i + 1);
    values.set([1, i]);
    found[0] = Number(i > 0);
    return [table.accumOrAssign(keys, values, found, scores), table.find(keys).then((result) => [...result.values])];
  });
  for (const array of [keys, scores]) array.fill(9n);
  for (const array of [values, found]) array.fill(9);
  const [entries, closed] = [table.find(longs(0, 300)), table.close()];
  expect(await Promise.all(calls)).toEqual(range(300).flatMap((i) => [{ evicted: 0, refused: 0 }, [i + 1, i]]));
  expect((await entries).scores).toEqual(longs(300, 1));
  await closed;
  await expect(table.size()).rejects.toThrow("the table is closed");
});

test("a view of part of a shared buffer is read as any array is", async () => {
  const table = await open({ dim: 1, capacity: 128, device });
  const keys = new BigUint64Array(new SharedArrayBuffer(24));
  keys.set([1n, 2n, 3n]);
  await table.insertOrAssign(keys.subarray(1), Float32Array.of(10, 20, 30).subarray(1));
  expect((await table.find(keys)).values).toEqual(Float32Array.of(0, 20, 30));
});

test("an export gives each entry once, though the table grows and rows change tiers between its pages", async () => {
  const table = await open({ dim: 1, capacity: 256, maxCapacity: 512, maxLoadFactor: 1, hostCapacity: 8192, device });
  const keys = keysFrom(0, 256);
  await table.insertOrAssign(keys, rowsOf(keys, 1));
  const pages = [];
  for await (const page of table.export()) {
    pages.push([...page.keys]);
    const [others, all] = [
      keysFrom(1000 * pages.length, 900),
      longs(...keys.filter((key) => !page.keys.includes(key))),
    ];
    await table.insertOrAssign(others, rowsOf(others, 1));
    await table.assign(all, {});
  }
  expect([pages.length, table.capacity]).toEqual([2, 512]);
  expect(longs(...pages.flat()).sort()).toEqual(keys);
});

test("an export passes over what is erased between its pages", async () => {
  const table = await open({ dim: 1, capacity: 128, hostCapacity: 128, device });
  await table.insertOrAssign(keysFrom(0, 200), new Float32Array(200));
  const lengths = [];
  for await (const { keys } of table.export()) {
    lengths.push(keys.length);
    await table.clear();
  }
  expect(lengths).toEqual([128]);
});

test("a write brings a row back from the host tier, and a read does not", async () => {
  const table = await open({ dim: 1, capacity: 128, hostCapacity: 128, device });
  const insert = (keys: BigUint64Array) => table.insertOrAssign(keys, rowsOf(keys, 1));
  const onDevice = async () => (await table.export().next()).value!.keys;
  await insert(longs(7));
  await insert(keysFrom(100, 128));
  expect((await table.find(longs(7))).values).toEqual(Float32Array.of(7));
  expect(await onDevice()).not.toContain(7n);
  expect((await table.findOrInsert(longs(7), Float32Array.of(0))).values).toEqual(Float32Array.of(7));
  expect(await onDevice()).toContain(7n);
  expect(await table.size()).toBe(129);
});

test.for<[object, string]>([
  [{ dim: undefined }, "options.dim: Invalid input: expected number, received undefined"],
  [{ dim: 0 }, "options.dim"],
  [{ dim: 65_537 }, "options.dim"],
  [{ capacity: 1.5 }, "options.capacity"],
  [{ capacity: 2 ** 30 + 1 }, "options.capacity"],
  [{ maxCapacity: 128 }, "options.maxCapacity: expected at least the capacity, 256, found 128"],
  [{ maxLoadFactor: 50 }, "options.maxLoadFactor"],
  [{ hostCapacity: -1 }, "options.hostCapacity"],
  [{ evict: "LRU" }, '"epochLfu"'],
  [{ device: "cuda" }, '"webgpu"'],
  [{ maxcapacity: 512 }, '"maxcapacity"'],
  [{ dim: 65_536, capacity: 2 ** 24 }, "a table of 16777216 slots needs 4 TiB"],
  [{ dim: 65_536, hostCapacity: 2 ** 24 }, "a table of 16777216 slots needs 4 TiB"],
])("the options %o are refused", ([options, message]) =>
  expect(HashTable.create({ dim: 2, capacity: 256, device, ...options })).rejects.toThrow(message),
);

const [keys, values, scores] = [longs(1, 2), new Float32Array(4), longs(5, 6)];

test.for<[(typeof STRATEGIES)[number], string, (table: any) => Promise<unknown>]>([
  ["lru", "keys: expected a BigUint64Array, found Array", (table) => table.find([1n])],
  ["lru", "keys: expected a BigUint64Array, found BigInt64Array", (table) => table.erase(BigInt64Array.of(1n))],
  [
    "lru",
    "keys: expected at most 1048576 in a call, found 1048577",
    (table) => table.contains(new BigUint64Array(2 ** 20 + 1)),
  ],
  ["lru", "values: expected a Float32Array, found Undefined", (table) => table.insertOrAssign(keys)],
  ["lru", "values: expected 2 for each of 2 keys, found 3", (table) => table.findOrInsert(keys, values.subarray(1))],
  ["lru", "scores: a table that evicts by lru takes none", (table) => table.insertAndEvict(keys, values, scores)],
  ["lru", "scores: a table that evicts by lru takes none", (table) => table.assign(keys, { scores })],
  ["lfu", "scores: a table that evicts by lfu needs one", (table) => table.insertOrAssign(keys, values)],
  ["custom", "scores: expected 1 for each of 2 keys, found 1", (table) => table.insertOrAssign(keys, values, longs(1))],
  [
    "lru",
    "found: expected 1 for each of 2 keys, found 1",
    (table) => table.accumOrAssign(keys, values, Uint8Array.of(1)),
  ],
  ["lru", "assign: expected { values }", (table) => table.assign(keys, values)],
  ["lru", "assign: expected { values }", (table) => table.assign(keys, { value: values })],
  ["custom", "assign: expected { values }", (table) => table.assign(keys, {})],
  ["lru", "a table that evicts by lru has no epoch", (table) => table.setEpoch(1)],
  ["epochLru", "epoch: Too big", (table) => table.setEpoch(2 ** 32)],
  ["lru", "filter: expected a Function, found Undefined", (table) => table.eraseIf()],
  ["lru", "filter: expected a Function, found Object", (table) => table.export({}).next()],
  ["lru", "filter: expected a Function, found AsyncFunction", (table) => table.eraseIf(async () => false)],
  [
    "lru",
    "the filter's result: expected a Boolean, found BigInt",
    (table) => table.eraseIf((key: bigint) => key === 1n || key),
  ],
  ["lru", "file: expected a String, found Undefined", (table) => table.save()],
])("under %s, a call fails with “%s” and changes nothing", async ([evict, message, call]) => {
  const table = await open({ dim: 2, capacity: 128, hostCapacity: 128, evict, device });
  if (evict === "epochLru") await table.setEpoch(1);
  await table.insertOrAssign(keys, rowsOf(keys, 2), evict === "lfu" || evict === "custom" ? scores : undefined);
  const before = await exported(table);
  await expect(call(table)).rejects.toThrow(message);
  expect([await exported(table), table.clock]).toEqual([before, 1n]);
});

test("a strategy with epochs writes nothing until it has one", async () => {
  const table = await open({ dim: 2, capacity: 128, evict: "epochLru", device });
  await expect(table.insertOrAssign(keys, values)).rejects.toThrow("needs setEpoch before its first write");
  await Promise.all([table.setEpoch(3), table.insertOrAssign(keys, values), table.setEpoch(4)]);
  expect([(await table.find(keys)).scores[0], table.epoch]).toEqual([3n * 2n ** 32n + 1n, 4]);
});

test("wide rows lower the limit on a call, and a capacity is whole buckets", async () => {
  const table = await open({ dim: 1000, capacity: 1000, device });
  expect([table.maxKeysPerCall, table.capacity, table.device]).toEqual([2 ** 15, 1024, "cpu"]);
});
