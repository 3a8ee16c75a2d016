import { describe, expect, test } from "vitest";
import { inputSchema } from "../../dist/data/index.js";
import { load, plain, refusal, write, type Loaded } from "./support.js";

/** Loads an input `x` from lines of a file, separated here by spaces. */
function column(input: object, train: string, later?: string): Promise<Loaded> {
  const file = (rows: string): string => write(rows.replaceAll(" ", "\n"));
  return load({ format: "csv", header: false, train: file(train), test: later && file(later) }, { x: input });
}

describe("dense", () => {
  const dense = { type: "dense", column: 0 };

  test("standardizes every file by the training data, before rounding", async () => {
    const input = { type: "dense", columns: [0, 1], standardize: true };
    const loaded = await column(input, "1700000001,0.1 1700000005,0.1", "1700000009,2.1");
    expect(loaded.encoding.x).toMatchObject({ shape: [2], mean: [1700000003, 0.1], deviation: [2, 1] });
    expect(plain(loaded.train).x).toEqual([-1, 0, 1, 0]);
    expect(plain(loaded.test!).x).toEqual([3, 2]);
  });

  test("reads every decimal notation, and truth values", async () => {
    const { train } = await column(dense, "+1 .5 2. 1E3 007 TRUE false 12345678901");
    expect(plain(train).x).toEqual([1, 0.5, 2, 1000, 7, 1, 0, Math.fround(12345678901)]);
  });

  test("holds bytes as uint8", async () => {
    expect((await column({ ...dense, dtype: "uint8" }, "0 255")).train.values.x).toEqual(Uint8Array.of(0, 255));
  });

  test.each(["256", "-1", "0.5"])("refuses %s as uint8", async (cell) => {
    expect(await refusal(column({ ...dense, dtype: "uint8" }, cell))).toContain(`from 0 to 255, found ${cell}`);
  });

  test("refuses a shape that its columns do not fill", async () => {
    const message = await refusal(column({ type: "dense", columns: "0..2", shape: [2, 2] }, "1,2,3"));
    expect(message).toBe("inputs.x: expected 4 columns for shape [2, 2], found 3");
  });
});

describe("class", () => {
  const label = { type: "class", column: 0 };

  test.each([
    ["10 9 -1 9", ["-1", "9", "10"], [2, 1, 0, 1]],
    ["10 9 b B", ["10", "9", "B", "b"], [0, 1, 3, 2]],
    ["+1 0 1.0 1", ["0", "+1"], [1, 0, 1, 1]],
    ["\u00e9 e\u0301 a", ["a", "\u00e9"], [1, 1, 0]],
  ])("sorts the labels %s", async (rows, classes, numbers) => {
    const { encoding, train } = await column(label, rows);
    expect(encoding.x).toMatchObject({ classes });
    expect(train.values.x).toEqual(Uint32Array.from(numbers));
  });

  test("points out labels that look alike", async () => {
    const { notes } = await column(label, "cat Cat dog dog. bird");
    expect(notes).toEqual([
      'x: these are separate classes, unless you give it `lookalikes: merge`: "Cat" and "cat", "dog" and "dog."',
    ]);
  });

  test("with `classes`, holds the numbers as written", async () => {
    const { encoding, train } = await column({ ...label, classes: 4 }, "3 1.0");
    expect(encoding.x).toMatchObject({ classes: ["0", "1", "2", "3"] });
    expect(plain(train).x).toEqual([3, 1]);
  });

  test("with `positive`, counts each value in each file", async () => {
    const loaded = await column({ ...label, positive: "yes", negative: "maybe" }, "no yes no", "Yes. maybe");
    expect(loaded.encoding.x).toMatchObject({ classes: ["no", "yes"] });
    expect([plain(loaded.train).x, plain(loaded.test!).x]).toEqual([
      [0, 1, 0],
      [1, 0],
    ]);
    expect(loaded.notes).toEqual([
      'x in the training data: "no" × 2 (negative), "yes" × 1 (positive)',
      'x in the test data: "Yes." × 1 (positive), "maybe" × 1 (negative)',
    ]);
  });

  test("with `positive`, names a mixed negative class", async () => {
    expect((await column({ ...label, positive: 7 }, "7 8 9")).encoding.x).toMatchObject({ classes: ["not 7", "7"] });
  });

  test.each([
    [{}, "a b", "a c", 'line 2, column 0: expected a class of the training data ("a", "b"), found "c"'],
    [{ classes: 2 }, "0 2", undefined, 'line 2, column 0: expected a class number from 0 to 1, found "2"'],
    [{ classes: 2 }, "1 -1", undefined, 'found "-1"'],
    [{}, "a a", undefined, 'expected two classes or more in input "x", found only "a" × 2'],
    [{ classes: 3 }, "1 1", undefined, "expected two classes or more"],
    [{ positive: "ja" }, "nein doch", undefined, '"nein" × 1 (negative); positive is "ja"'],
    [{ positive: "yes" }, "no yes", "yse", 'or a negative one ("no"), found "yse"; name it'],
    [{}, "001 01 2", undefined, 'the labels "001" and "01" may be one class or two; set inputs.x.lookalikes'],
    [{}, "a b NaN", undefined, 'line 3, column 0: expected a label, found "NaN", which means that it is missing'],
  ])("with %j refuses %j then %j", async (options, train, later, message) => {
    expect(await refusal(column({ ...label, ...options }, train, later))).toContain(message);
  });
});

test.each([
  [{ type: "dense", standardize: true, divideBy: 2 }, "divideBy"],
  [{ type: "dense", standardize: true, dtype: "uint8" }, "dtype"],
  [{ type: "dense", column: 0, columns: [1] }, "columns"],
  [{ type: "dense", shape: [65536, 65536] }, "shape"],
  [{ type: "class", classes: 3, positive: "a" }, "classes"],
  [{ type: "ids", sequence: true, columns: [0, 1] }, "columns"],
  [{ type: "ids", sequence: true, shape: [2] }, "shape"],
  [{ type: "ids", maxLength: 2 }, "maxLength"],
  [{ type: "ids", below: 2 ** 32 + 1 }, "below"],
])("the options %j are refused", (options, field) => {
  expect(inputSchema.safeParse(options).error?.issues.map(({ path }) => path)).toEqual([[field]]);
});
