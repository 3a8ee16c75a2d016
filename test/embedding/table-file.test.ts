// Saved tables: old ones load, into other sizes too, and bad ones are refused.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { HashTable, type LoadOptions } from "../../dist/embedding/api/index.js";
import { TensorFile, writeTensors } from "../../dist/files/index.js";
import { describeWithWebGpu } from "../support/programs.js";
import { scratchFolder } from "../support/scratch.js";
import { entriesOf, exported, keysFrom, longs, open, rowsOf, untilTestEnds } from "./support.js";

/** A table that evicts by `epochLfu`, and had these entries in 128 slots and a host tier of 128, after one call in epoch 7. */
const FIXTURE = join(import.meta.dirname, "../fixtures/hash-table/version-1.safetensors");
const keys = longs(...keysFrom(0, 139), 2n ** 64n - 1n);
const entries = entriesOf({ keys, scores: keys.map((key) => 7n * 2n ** 32n + (key % 10n)), values: rowsOf(keys, 2) });

const load = (file: string, options?: LoadOptions) =>
  untilTestEnds(HashTable.load(file, { device: "cpu", ...options }));
const scratchFile = (bytes: Uint8Array | string = "") => join(scratchFolder({ table: bytes }), "table");

test("a table in format version 1 loads, and goes on counting", async () => {
  const table = await load(FIXTURE);
  expect([table.dim, table.capacity, table.clock, table.epoch]).toEqual([2, 128, 1n, 7]);
  expect(await exported(table)).toEqual(entries);
  await table.assign(longs(0, 9), { scores: longs(5, 5) });
  expect((await table.find(longs(0, 9))).scores).toEqual(longs(7 * 2 ** 32 + 5, 7 * 2 ** 32 + 14));
});

describeWithWebGpu("between devices", () => {
  test("a table keeps every byte", async () => {
    const [first, second] = [scratchFile(), scratchFile()];
    await (await load(FIXTURE, { device: "webgpu" })).save(first);
    await (await load(first)).save(second);
    expect(readFileSync(second)).toEqual(readFileSync(first));
    expect(await exported(await load(second))).toEqual(entries);
  });
});

test.for<[LoadOptions, number]>([
  [{ capacity: 1000, hostCapacity: 0 }, 1024],
  [{ maxCapacity: 4096, hostCapacity: 0 }, 512],
  [{ hostCapacity: 1024 }, 128],
])("with %o, all entries load", async ([options, capacity]) => {
  const table = await load(FIXTURE, options);
  expect([await exported(table), table.capacity]).toEqual([entries, capacity]);
});

test("a table loads into fewer slots if its entries fit, in either tier", async () => {
  const [table, file] = [await open({ dim: 2, capacity: 4096, device: "cpu" }), scratchFile()];
  await table.insertOrAssign(keys, rowsOf(keys, 2));
  await table.save(file);
  for (const options of [{ capacity: 256 }, { maxCapacity: 256 }, { capacity: 128, hostCapacity: 128 }])
    expect(await exported(await load(file, options))).toEqual(await exported(table));
  await expect(load(file, { capacity: 128 })).rejects.toThrow("a capacity of 128 would lose some of its 140 entries");
  await expect(load(FIXTURE, { hostCapacity: 0 })).rejects.toThrow("would lose some of its 140 entries");
});

test("an empty table saves and loads, with no epoch yet", async () => {
  const file = scratchFile();
  await (await open({ dim: 3, capacity: 128, evict: "epochLru", device: "cpu" })).save(file);
  const table = await load(file);
  expect([await table.size(), table.dim, table.epoch]).toEqual([0, 3, undefined]);
});

test("a damaged file is refused", async () => {
  const bytes = readFileSync(FIXTURE);
  for (let at = 0; at < bytes.length; at += 23) {
    const file = scratchFile(bytes.map((byte, i) => (i === at ? byte ^ 1 : byte)));
    await expect(load(file), `at byte ${at}`).rejects.toMatchObject({
      name: "UsageError",
      message: expect.stringContaining(file),
    });
  }
  await expect(load(scratchFile(bytes.subarray(0, -1)))).rejects.toThrow("cut short");
});

test("a newer version, another kind of file and a change of meaning are refused", async () => {
  const saved = await TensorFile.open(FIXTURE);
  await saved.close();
  const loadWith = async (metadata: Record<string, string>) => {
    const file = scratchFile();
    await writeTensors(file, [], metadata);
    return load(file);
  };
  await expect(loadWith({ ...saved.metadata, "scull.version": "2" })).rejects.toThrow("needs a newer scull");
  await expect(loadWith({ "scull.version": "1" })).rejects.toThrow("is not a saved hash table");
  await expect(loadWith(saved.metadata)).rejects.toThrow('expected a tensor "keys" of U64');
  await expect(load(join(scratchFolder(), "absent"))).rejects.toThrow("no such file");
  await expect(load(FIXTURE, { dim: 4 } as LoadOptions)).rejects.toThrow('"dim"');
});

test("a save that fails leaves the table in use", async () => {
  const table = await load(FIXTURE);
  await expect(table.save(join(scratchFolder(), "absent", "table"))).rejects.toThrow("no such file");
  expect(await table.size()).toBe(140);
});
