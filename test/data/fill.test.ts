import { expect, test } from "vitest";
import { inputSchema } from "../../dist/data/index.js";
import { load, plain, refusal, reread, write, type Loaded } from "./support.js";

const table = (options: object, rows: string): Promise<Loaded> =>
  load({ format: "csv", train: write(`a,b\n${rows}`) }, { x: { type: "dense", columns: ["a", "b"], ...options } });

test.each(["", "NA", " n/a ", "#N/A", "NaN", "null", "None", "?"])("%j is a missing number", async (cell) => {
  const loaded = await table({ fill: -1 }, `1,2\n3,${cell}`);
  expect(plain(loaded.train).x).toEqual([1, 2, 3, -1]);
  expect(loaded.notes).toEqual(["x in the training data: filled 1 missing number with -1"]);
  expect(await refusal(table({}, `1,2\n3,${cell}`))).toMatch(/line 3, column "b": expected a number.*`fill`/);
});

test("other text is refused in spite of `fill`", async () => {
  expect(await refusal(table({ fill: 0 }, "1,2\n3,many"))).toMatch(/expected a number, found "many"; .*`missing`$/);
});

test("the mean is the training data's, in later files too", async () => {
  const loaded = await table({ fill: "mean" }, "1,?\n?,10\n5,20");
  expect(plain(loaded.train).x).toEqual([1, 15, 3, 10, 5, 20]);
  expect(loaded.notes).toEqual(["x in the training data: filled 2 missing numbers with the training mean"]);
  expect((await reread(loaded, write("a,b\n?,0\n100,?"), ["x"])).values.x).toEqual([3, 0, 100, 15]);
  expect(await refusal(table({ fill: "mean" }, "1,?\n2,?"))).toMatch(/feature 1 .* is missing in every row/);
});

test.each([
  ["mean", "1,15\n3,10\n5,20"],
  [7, "1,7\n7,10\n5,20"],
])("with fill: %j, numbers are standardized as if the file had been filled", async (fill, filled) => {
  const expected = plain((await table({ standardize: true }, filled)).train).x;
  const found = plain((await table({ standardize: true, fill }, "1,?\n?,10\n5,20")).train).x;
  expect(found).toEqual(expected.map((value) => expect.closeTo(value, 6) as unknown));
});

test("a list may lack some numbers or all", async () => {
  const train = write('{"x": [1, null]}\n{"x": null}\n{}\n{"x": [3, 8]}');
  const loaded = await load({ format: "jsonl", train }, { x: { type: "dense", fill: "mean" } });
  expect(plain(loaded.train).x).toEqual([1, 8, 2, 8, 2, 8, 3, 8]);
  expect(loaded.notes[0]).toContain("filled 5 missing numbers");
});

test.each(["mean", -1, 0.5])("uint8 cannot be filled with %j", (fill) => {
  expect(inputSchema.safeParse({ type: "dense", dtype: "uint8", fill }).success).toBe(false);
});

test.each([{ fill: "mean" }, { fill: "mean", standardize: true }, { fill: 7, standardize: true }])(
  "LIBSVM's missing numbers are read as a CSV's are, with %j",
  async (options) => {
    const dense = { type: "dense", missing: [-999], ...options };
    const libsvm = write("0 1:2 2:-999\n1 1:-999 2:6\n0 2:3\n1 1:4\n");
    const csv = write("a,b\n2,-999\n-999,6\n0,3\n4,0\n");
    const found = await load({ format: "libsvm", train: libsvm }, { features: dense });
    const expected = await load({ format: "csv", train: csv }, { features: { ...dense, columns: ["a", "b"] } });
    expect(plain(found.train).features).toEqual(
      plain(expected.train).features.map((value) => expect.closeTo(value, 6)),
    );
  },
);
