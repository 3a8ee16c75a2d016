// Several files as one dataset, the rows held out of it, and what a model may demand of rows.
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { describe, expect, test } from "vitest";
import type { Constraint } from "../../dist/gradientmachine/index.js";
import { folder, load, plain, refusal, reread, write } from "./support.js";

const inputs = { x: { type: "dense" }, label: { type: "class" } };
const dir = join(folder, "data [old]");
for (const [name, text] of Object.entries({
  "B.csv": "x,label\n1,a\n",
  "a.csv": "Label;more;x\nb;0;2\n",
  "empty.csv": "x,label\n",
  "[a].csv": "x,label\n3,c\n",
  "day=1/c.csv": "label,x\nc,4\n",
  "bad/late.txt": "label,x\nb,5\nb,six\n",
})) {
  mkdirSync(dirname(join(dir, name)), { recursive: true });
  writeFileSync(join(dir, name), text);
}
const loadFrom = (train: unknown, options = {}) => load({ format: "csv", dir, train }, inputs, options);

describe("several files", () => {
  test.each([
    ["*.csv", [1, 3, 2]],
    ["**/*.csv", [1, 3, 2, 4]],
    [
      ["day=1/**", "B.csv"],
      [4, 1],
    ],
    [
      ["day=*/*.csv", "empty.csv", "a.csv"],
      [4, 2],
    ],
    [
      ["[a].csv", join(dir, "{B,a}.csv")],
      [3, 1, 2],
    ],
  ])("%j are read in order, by the first one's names", async (train, x) => {
    expect(plain((await loadFrom(train)).train).x).toEqual(x);
  });

  test("are read so for prediction too", async () => {
    const { values, kept } = await reread(await loadFrom("*.csv"), join(dir, "?.csv"), ["x"], ["label"]);
    expect([values.x, kept]).toEqual([
      [1, 2],
      [["a"], ["b"]],
    ]);
  });

  test.each([
    [["a.csv", "*.tsv"], "*.tsv: no file has this name or matches it"],
    [["B.csv", "bad/late.txt"], 'late.txt, line 3, column "x": expected a number'],
    [["bad/late.txt", "absent.csv"], "absent.csv: no such file"],
    ["bad", `give the pattern ${join(dir, "bad", "*")}`],
    [["empty.csv", "empty.csv"], "empty.csv and 1 more: the files have no rows"],
    [[write("x,label\n1.5,a\n"), write("x;label\n0,5;b\n")], "which data.decimal changes"],
  ])("%j are refused", async (train, message) => {
    expect(await refusal(loadFrom(train))).toContain(message);
  });

  test("are dealt to trainers, who share one encoding", async () => {
    const parts = await Promise.all(
      [0, 1, 2].map((rank) => loadFrom(["B.csv", "a.csv"], { shard: { rank, trainers: 3 } })),
    );
    expect(parts.map(({ train }) => plain(train).label)).toEqual([[0], [1], undefined]);
    expect(new Set(parts.map(({ encoding, digest }) => JSON.stringify([encoding, digest]))).size).toBe(1);
  });

  test("of other trainers are left unread if nothing is to be learned from them", async () => {
    const data = { format: "csv", dir, train: ["B.csv", "absent.csv", "a.csv"] };
    const { train } = await load(data, { x: inputs.x }, { shard: { rank: 0, trainers: 2 } });
    expect(plain(train).x).toEqual([1, 2]);
  });
});

describe("classes that are guessed from the first rows", () => {
  // Each file is a stretch, and 32 of those make the guess.
  const first = Array.from({ length: 40 }, (_, x) => write(`x,label\n${x},${x % 2 ? "b" : "c"}\n`));
  const withLast = (row: string, options = {}, label = {}) =>
    load(
      { format: "csv", train: [...first, write(`x,label\n${row}\n`)], ...options },
      { ...inputs, label: { type: "class", ...label } },
    );

  test.each([
    ["9,b", {}, ["b", "c"], 0],
    ["9,a", {}, ["a", "b", "c"], 0],
    ["9,a", { positive: "b" }, ["not b", "b"], 0],
  ])("end as those of all the rows, if the last is %s and the input %j", async (row, label, classes, last) => {
    const { encoding, train, badRows } = await withLast(row, { maxBadRows: 1 }, label);
    expect([encoding.label, train.count, plain(train).label.at(-1), badRows]).toMatchObject([
      { classes },
      41,
      last,
      [],
    ]);
  });

  test("hide no bad row", async () => {
    expect(await refusal(withLast("no,a"))).toContain('line 2, column "x"');
    expect((await withLast("no,a", { maxBadRows: 1 })).encoding.label).toMatchObject({ classes: ["b", "c"] });
  });

  test("spare the later files a second reading", async () => {
    const opened: string[] = [];
    function* reader(file: string) {
      yield { x: opened.push(file), label: first.indexOf(file) % 2 };
    }
    await load({ format: "reader", reader, train: first }, inputs);
    expect(opened).toEqual([...first.slice(0, 32), ...first]);
  });
});

describe("a validation fraction", () => {
  const numbers = Array.from({ length: 100 }, (_, row) => row);
  const file = (some: number[]): string => write(`x,label\n${some.map((x) => `${x},w${x}\n`).join("")}`);
  const data = { format: "csv", train: [file(numbers.slice(0, 50)), file(numbers.slice(50))], validation: 0.2 };

  test("is held out by the seed, whoever holds the files", async () => {
    const options = [{}, { seed: 2 }, { shard: { rank: 1, trainers: 2 } }];
    const [first, reseeded, part] = await Promise.all(options.map((option) => load(data, inputs, option)));
    const held = plain(first.validation!).x;
    expect(held).toHaveLength(20);
    expect(plain(first.train).x).toEqual(numbers.filter((x) => !held.includes(x)));
    expect(plain(reseeded.validation!).x).not.toEqual(held);
    expect(plain(part.validation!).x).toEqual(held);
  });

  test("shapes no scaler or vocabulary, but keeps its classes", async () => {
    const kept = plain((await load(data, inputs)).train).x;
    const learning = { ...inputs, x: { type: "dense", standardize: true }, words: { type: "text", column: "label" } };
    const { encoding } = await load(data, learning);
    const alone = await load({ format: "csv", train: file(kept) }, learning);
    expect([encoding.x, encoding.words]).toEqual([alone.encoding.x, alone.encoding.words]);
    expect(encoding.label).toHaveProperty("classes.length", 100);
  });

  test("must hold a row out", async () => {
    expect(await refusal(load({ ...data, validation: 1e-9 }, inputs))).toContain("too few rows");
  });
});

test.each<[object, string]>([
  [{ input: "pair", below: 9 }, 'line 3, column "q": expected an id below 9 (why), found 9'],
  [{ input: "weight", atLeast: 0 }, 'line 3, column "weight": expected at least 0 (why), found -0.1'],
  [
    { input: "tags", sameLengthAs: "words" },
    'line 3, column "tags": expected a length of 3, as words has (why), found 2',
  ],
  [{ input: "words", alignsWithin: "tags" }, 'line 2, column "words": expected tokens and adjacent repeats that fit'],
])("a row that breaks %j is refused", async (rule, message) => {
  const train = write("p,q,weight,words,tags\n1,8,0,5 5,1 2\n2,9,-0.1,1 2 3,1 1\n");
  const sequence = { type: "ids", sequence: true };
  const all = {
    pair: { type: "ids", columns: ["p", "q"] },
    weight: { type: "dense" },
    words: sequence,
    tags: sequence,
  };
  const constrain = () => [{ ...rule, why: "why" } as Constraint];
  expect(await refusal(load({ format: "csv", train }, all, { constrain }))).toContain(message);
});
