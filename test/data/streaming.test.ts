// Data that is larger than `data.memoryMiB`, and so streams from a scratch file.
import { mkdirSync, readdirSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { afterAll, describe, expect, test } from "vitest";
import { type Dataset, loadData, type Order } from "../../dist/data/index.js";
import { gatherRows } from "../../dist/data/rows.js";
import { folder, load, plain, refusal, sequences, specOf, write } from "./support.js";

const COUNT = 20_000;
const numbers = Array.from({ length: COUNT }, (_, row) => row);
const listOf = (row: number): number[] => Array.from({ length: 1 + (row % 5) }, (_, at) => row + at);
/** Sorted by class. */
const text = `x,byte,list,label\n${numbers.map((row) => `${row},${row % 256},${listOf(row).join(" ")},${Math.floor((4 * row) / COUNT)}\n`).join("")}`;
const train = write(text);
const inputs = {
  x: { type: "dense" },
  byte: { type: "dense", dtype: "uint8" },
  list: { type: "ids", sequence: true },
  label: { type: "class" },
};
const scratch = join(folder, "scratch");
mkdirSync(scratch);
const streaming = { format: "csv", train, memoryMiB: 0.25, scratch };

const data = await loadData(specOf(streaming, inputs), { seed: 1 });
afterAll(() => data.close());

async function pick(dataset: Dataset, order: Order, first = 0, end = dataset.count) {
  const { source, rows } = await dataset.pick(order, first, end);
  return gatherRows(source, rows);
}

test("the rows are those that memory would hold, and the file has no name", async () => {
  const more = { validation: 0.3, test: train };
  const [streamed, held] = await Promise.all([
    load({ ...streaming, ...more, memoryMiB: 0.1 }, inputs),
    load({ format: "csv", train, ...more }, inputs),
  ]);
  expect(streamed.notes.filter((note) => note.includes(`of scratch space in ${scratch}`))).toHaveLength(3);
  expect(held.notes).toEqual([]);
  for (const key of ["train", "validation", "test"] as const)
    expect(JSON.stringify(plain(streamed[key]!), Object.keys(inputs))).toBe(JSON.stringify(plain(held[key]!)));
  expect([data.train.count, data.train.longest, readdirSync(scratch)]).toEqual([COUNT, 5, []]);
  expect(plain(await pick(data.train, undefined)).x.join()).toBe(numbers.join());
});

describe("a shuffled pass", async () => {
  const order = { seed: 1, pass: 0 };
  const pass = await pick(data.train, order);
  const { x, byte, label } = plain(pass);

  test("has every row once, and whole", () => {
    expect(x.toSorted((a, b) => a - b).join()).toBe(numbers.join());
    expect(JSON.stringify([byte, sequences(pass, "list")])).toBe(
      JSON.stringify([x.map((row) => row % 256), x.map(listOf)]),
    );
  });

  test("mixes a sorted file as evenly as a full shuffle", () => {
    // Pearson's χ² of the classes in 200 batches has a mean of 597 and a deviation of 35.
    let chiSquared = 0;
    for (let first = 0; first < COUNT; first += 100) {
      const batch = label.slice(first, first + 100);
      for (const kind of [0, 1, 2, 3]) chiSquared += (batch.filter((found) => found === kind).length - 25) ** 2 / 25;
    }
    expect(Math.abs(chiSquared - 597)).toBeLessThan(3 * 35);
    expect(x.filter((row, place) => x[place + 1] === row + 1).length).toBeLessThan(COUNT / 1000);
  });

  test("is the same from any place, whatever was picked before", async () => {
    const pickAt = fc.tuple(fc.nat(COUNT - 1), fc.nat(4000), fc.boolean());
    const property = fc.asyncProperty(pickAt, async ([first, length, strays]) => {
      if (strays) await data.train.pick({ seed: 1, pass: 1 }, first, first + 1);
      const end = Math.min(COUNT, first + length);
      expect(plain(await pick(data.train, order, first, end)).x.join()).toBe(x.slice(first, end).join());
    });
    await fc.assert(property, { seed: 1, numRuns: 12 });
  });

  test("depends on the seed and the pass, but not on how the rows were saved", async () => {
    for (const other of [
      { seed: 2, pass: 0 },
      { seed: 1, pass: 1 },
    ])
      expect(
        plain(await pick(data.train, other, 0, 100)).x.filter((row) => x.slice(0, 100).includes(row)).length,
      ).toBeLessThan(5);
    const cut = text.indexOf("\n777,");
    const parts = [text.slice(0, cut), `x,byte,list,label${text.slice(cut)}`.replaceAll(",", " ; ")].map((part) =>
      write(part),
    );
    const resaved = await loadData(specOf({ ...streaming, train: parts }, inputs), { seed: 1 });
    expect([resaved.digest, plain(await pick(resaved.train, order)).x.join()]).toEqual([data.digest, x.join()]);
    await resaved.close();
  });
});

test("data that is only scored streams from a quarter of the size", async () => {
  const { notes } = await load({ ...streaming, test: train, memoryMiB: 1 }, inputs);
  expect(notes).toEqual([expect.stringContaining("The test data streams")]);
});

test("a scratch folder that cannot be used is named, but only if it is needed", async () => {
  const absent = { ...streaming, scratch: join(folder, "absent") };
  expect(await refusal(load(absent, inputs))).toContain(
    `data.scratch: cannot write to ${absent.scratch}: no such file`,
  );
  expect((await load({ ...absent, memoryMiB: 1 }, inputs)).train.count).toBe(COUNT);
});
