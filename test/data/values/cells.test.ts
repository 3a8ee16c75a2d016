// Missing values, lists, labels and tokens, as text and as typed values.
import Papa from "papaparse";
import { describe, expect, test } from "vitest";
import { type Inputs, load, plain, refusal, reread, sequences, write } from "../support.js";

const csv = (cells: string[]) => write(Papa.unparse({ fields: ["x", "y"], data: cells.map((x) => [x, 0]) }), ".csv");
const jsonl = (cells: unknown[]) => write(cells.map((x) => JSON.stringify({ x, y: 0 })).join("\n"), ".jsonl");
const learn = (cells: string[], x: Inputs[string], data = {}) =>
  load({ format: "csv", train: csv(cells), ...data }, { x });
const later = async (loaded: Awaited<ReturnType<typeof learn>>, file: string) =>
  (await reread(loaded, file, ["x"])).values.x;

describe("a missing value", () => {
  const spellings = ["", "NA", "N/A", "NaN", "None", "null", "\\N", "?", "#N/A", "#DIV/0!"];

  test.for([
    [{ type: "dense", fill: -1 }, ["1", "2"]],
    [{ type: "ids", keys: true }, ["red", "blue"]],
    [{ type: "text" }, ["none null na", "no nan"]],
  ] as [object, string[]][])("is one value however it is spelt, in %j", async ([input, cells]) => {
    const loaded = await learn(cells, input);
    const missing = await later(loaded, jsonl([null]));
    for (const file of [csv(spellings), jsonl(spellings)])
      expect(await later(loaded, file)).toEqual(spellings.flatMap(() => missing));
    expect(await later(loaded, csv([cells[1]]))).not.toEqual(missing);
  });

  test("has the spellings that its input gives", async () => {
    const numbers = await learn(["1", "-", "-999", "NA"], { type: "dense", fill: 5, missing: ["-", -999] });
    expect(plain(numbers.train).x).toEqual([1, 5, 5, 5]);
    expect(await later(numbers, jsonl([-999, "-"]))).toEqual([5, 5]);
    const countries = await learn(["NA", "NO"], { type: "ids", keys: true, missing: [] });
    expect(await later(countries, csv(["NA"]))).not.toEqual(await later(countries, jsonl([null])));
  });
});

describe("a list in a cell", () => {
  const ids = { type: "ids", sequence: true };

  test.for(["[1, 2, 3]", "[1,2,3]", "[1 2 3]", "(1, 2, 3)", "['1', '2', '3']", '["1", "2", "3"]', "1 2 3"])(
    "%s is the list",
    async (cell) => expect(sequences((await learn([cell], ids)).train, "x")).toEqual([[1, 2, 3]]),
  );

  test("may hold numbers, and items with spaces and quotes", async () => {
    expect(plain((await learn(["[[1. 2.]\n [3. 4.5]]"], { type: "dense" })).train).x).toEqual([1, 2, 3, 4.5]);
    const keys = await learn(["['New York', \"it's\"]"], { ...ids, keys: true });
    expect(await later(keys, jsonl([["New York", "it's"]]))).toEqual(plain(keys.train).x);
  });

  test("with another separator is refused until the input names it", async () => {
    expect(await refusal(learn(["a|b", "b|c|d"], { ...ids, keys: true }))).toContain("separator");
    const loaded = await learn(["1|2", "3"], { ...ids, separator: "|" });
    expect(await later(loaded, jsonl(["1|2", [1, 2]]))).toEqual([1, 2, 1, 2]);
  });
});

describe("a later label", () => {
  test.for([{}, { positive: "yes" }])(
    "is a training label in another case or with a full stop: %j",
    async (options) => {
      const loaded = await learn(["no", "yes"], { type: "class", ...options });
      expect(await later(loaded, csv(["Yes", "NO", "yes.", "No."]))).toEqual([1, 0, 1, 0]);
      expect(await later(loaded, jsonl([true, false]))).toEqual([1, 0]);
      expect(await refusal(later(loaded, csv(["yes", "maybe"])))).toMatch(/line 3.*"maybe"/);
    },
  );

  test("is negative if the job names it", async () => {
    const loaded = await learn(["no", "yes"], { type: "class", positive: "yes", negative: ["maybe"] });
    expect(await later(loaded, csv(["maybe", "yes"]))).toEqual([0, 1]);
  });

  test("is refused if it could be either of two", async () => {
    expect(await refusal(later(await learn(["US", "us"], { type: "class" }), csv(["Us"])))).toContain('"Us"');
  });
});

test("the labels 001 and 01 are refused until the input says whether they are one", async () => {
  const cells = ["001", "01", "2"];
  expect(await refusal(learn(cells, { type: "class" }))).toContain("lookalikes");
  const classes = async (lookalikes: string) => plain((await learn(cells, { type: "class", lookalikes })).train).x;
  expect([await classes("merge"), new Set(await classes("separate")).size]).toEqual([[0, 0, 1], 3]);
});

test("a fraction is one id however many zeros end it, unless training has it in two spellings", async () => {
  const keys = { type: "ids", keys: true };
  const loaded = await learn(["0.50", "-2.250", "7.0"], keys);
  expect(await later(loaded, jsonl([0.5, -2.25, 7]))).toEqual(plain(loaded.train).x);
  expect(await refusal(learn(["1.1", "1.10"], keys))).toContain("inputs.x.lookalikes");
  const count = async (lookalikes: string) =>
    new Set(plain((await learn(["1.1", "1.10"], { ...keys, lookalikes })).train).x).size;
  expect([await count("merge"), await count("separate")]).toEqual([2, 4]);
});

test("each emoji is a token, with its skin tone or its joined parts", async () => {
  const { encoding, train } = await learn(["late😡😡", "👍🏽 👨‍👩‍👧 🇳🇴🇵🇪"], { type: "text" });
  const { vocabulary } = encoding.x as { vocabulary: string[] };
  expect(sequences(train, "x").map((ids) => ids.map((id) => vocabulary[id]))).toEqual([
    ["late", "😡", "😡"],
    ["👍🏽", "👨‍👩‍👧", "🇳🇴", "🇵🇪"],
  ]);
});

test("rows that `skip` names are left out, and are not bad", async () => {
  const { train } = await learn(
    ["kg", "1", "2", "Total"],
    { type: "dense" },
    { skip: [{ x: "kg" }, { x: "Total", y: 0 }] },
  );
  expect(plain(train).x).toEqual([1, 2]);
});

test("a group's key that returns is refused", async () => {
  const data = { format: "csv", train: write("query,x\na,1\nb,2\na,3\n"), groupBy: "query" };
  expect(await refusal(load(data, { x: { type: "dense", sequence: true } }))).toMatch(/line 4.*"a".*sort/s);
});

test.for([1, 3, 4, 8])("windows of 8 words, %i apart, share no word with those held out", async (stride) => {
  const train = write(Array.from({ length: 900 }, (_, i) => i).join(" "));
  const data = { format: "text", train, window: 8, stride, tokens: "spaces", validation: 0.1 };
  const loaded = await load(data, { text: { type: "ids", sequence: true } });
  const [trained, held] = [loaded.train, loaded.validation!].map((rows) => new Set(plain(rows).text));
  expect([...held].filter((word) => trained.has(word))).toEqual([]);
  expect(held.size).toBeGreaterThan(60);
  expect(trained.size).toBeGreaterThan(700);
});
