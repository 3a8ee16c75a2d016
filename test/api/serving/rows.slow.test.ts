// A loaded model reads every kind of row, and gives what `scull predict --json` prints.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import sharp from "sharp";
import { expect, test } from "vitest";
import { type LoadOptions, UsageError } from "../../../dist/api/index.js";
import { Workspace } from "../../support/cli.js";
import { describeWithWebGpu } from "../../support/programs.js";
import { heartFiles, trainHere } from "../../support/runs.js";
import { embedding, fc, job, lettersFiles, load, people, peopleFiles } from "./support.js";

const fixture = (path: string): string => readFileSync(join(import.meta.dirname, "../../fixtures", path), "utf8");
const jsonl = (rows: object[]): string => rows.map((row) => `${JSON.stringify(row)}\n`).join("");
const pairsIn = (libsvm: string): string[] =>
  libsvm
    .trimEnd()
    .split("\n")
    .map((line) => line.replace(/^\S+ ?/, ""));

const grids = Array.from({ length: 21 }, (_, i) => [i, (7 * i) % 5, 3, (i * i) % 16]);
const visits = Array.from({ length: 5 }, (_, i) => ({
  frames: Array.from({ length: 1 + 3 * i }, (_, step) => [step / 4, i]),
  clicks: [i, 7, 3].slice(0, 1 + (i % 3)),
  spent: i,
}));
const photos = await Promise.all(
  ["red", "blue"].map((background) =>
    sharp({ create: { width: 9, height: 5, channels: 3, background } })
      .png()
      .toBuffer(),
  ),
);

const work = new Workspace({
  ...peopleFiles,
  ...lettersFiles,
  heart_scale: heartFiles.heart_scale,
  "heart.json": job(
    { format: "libsvm", train: "heart_scale" },
    { features: { type: "dense" }, label: { type: "class" } },
    { out: fc(1, "features") },
    "logistic",
  ),
  "booster.json": fixture("xgboost/classes.json"),
  "booster.libsvm": fixture("xgboost/classes.libsvm"),
  "grids.csv": grids.map((grid, i) => `${i % 2},${grid.join()}\n`).join(""),
  "grids.json": job(
    { format: "csv", header: false, train: "grids.csv" },
    {
      image: { type: "dense", columns: ["1..4"], shape: [1, 2, 2], divideBy: 0.5 },
      label: { type: "class", column: 0 },
    },
    { conv: { type: "conv", input: "image", filters: 3, size: 2 }, out: fc(2) },
  ),
  "visits.jsonl": jsonl(visits),
  "visits.json": job(
    { format: "jsonl", train: "visits.jsonl" },
    { frames: { type: "dense", sequence: true }, clicks: { type: "ids", sequence: true }, spent: { type: "dense" } },
    {
      memory: { type: "lstm", input: "frames", size: 3 },
      summary: { type: "sequencePool", mode: "mean" },
      bag: embedding("clicks", { rows: 8, sparse: true, pool: "mean" }),
      both: { type: "concat", input: ["summary", "bag"] },
      out: fc(1),
    },
    "squaredError",
  ),
  "tags.txt": "dogs NOUN\nbark VERB\n\nbig ADJ\ndogs NOUN\nrun VERB\n",
  "tags.json": job(
    { format: "conll", train: "tags.txt" },
    { words: { type: "text", column: 0 }, tags: { type: "class", column: 1, sequence: true } },
    { embed: embedding("words"), out: fc(3) },
    "crf",
  ),
  "pairs.csv": "from,to\ncat,le chat\nbig dog,le chien\n",
  "pairs.json": job(
    { format: "csv", train: "pairs.csv" },
    { from: { type: "text" }, to: { type: "text", end: true } },
    {
      source: embedding("from"),
      summary: { type: "sequencePool", mode: "mean" },
      target: embedding("to"),
      delay: { type: "delay" },
      both: { type: "concat", input: ["delay", "summary"] },
      out: fc(5),
    },
  ),
  "pictures/a/red.png": photos[0],
  "pictures/b/blue.png": photos[1],
  "photos.json": job(
    { format: "images", train: "pictures" },
    { image: { type: "image", size: 2 }, label: { type: "class" } },
    { out: fc(2, "image") },
  ),
  "random.json": job(
    { format: "random", rows: 8 },
    { x: { type: "dense", columns: ["0..2"], shape: [3] }, y: { type: "class", column: 3, classes: 2 } },
    { out: fc(2, "x") },
  ),
});

const runs = new Map<string, Promise<unknown>>();

async function served(name: string, options?: LoadOptions) {
  if (!runs.has(name)) runs.set(name, trainHere(work, name, { job: `${name}.json` }));
  await runs.get(name);
  return load(work.path(name), options);
}

async function printed(line: string): Promise<object[]> {
  const command = work.scull(`predict ${line} --json`);
  await command.succeeds();
  expect(command.events.length).toBeGreaterThan(0);
  return command.events.map(({ event: _event, kept: _kept, ...prediction }) => prediction);
}

async function refusal(call: Promise<unknown>): Promise<string> {
  const error = await call.catch((error: unknown) => error);
  expect(error).toBeInstanceOf(UsageError);
  return (error as Error).message;
}

test("named columns and a hash table, in any spelling that a program may use", async () => {
  const model = await served("people");
  const expected = await printed("people people.csv");
  expect(await model.predictMany(people)).toStrictEqual(expected);
  expect(await Promise.all(people.map((row) => model.predict(row)))).toStrictEqual(expected);
  expect(await model.predictMany([])).toEqual([]);
  expect([model.classes, model.device]).toEqual([["no", "yes"], "cpu"]);
  expect(model.columns).toEqual([
    { name: "age", type: "dense", sequence: false },
    { name: "hours", type: "dense", sequence: false },
    { name: "city", type: "ids", sequence: false },
    { name: "user", type: "ids", sequence: false },
  ]);

  class Person {
    hours = undefined;
    city = " Oslo ";
    user = 2n ** 63n;
    get age() {
      return "20";
    }
  }
  const { age, ...rest } = people[0];
  const spellings = [new Person(), { ...rest, AGE: 20n }, new Proxy({ ...rest, age, hours: NaN, save() {} }, {})];
  expect(await model.predictMany(spellings)).toEqual(spellings.map(() => expected[0]));

  expect(await refusal(model.predictMany([...people, { ...rest, age: "old" }]))).toBe(
    'row 41, column "age": expected a number, found "old"; if it stands for a missing number, list it in the input\'s `missing`',
  );
  expect(await refusal(model.predict({ ...rest, agee: age }))).toBe(
    'row 1: there is no column "age"; did you mean "agee"?',
  );
  expect(await refusal(model.predict({}))).toMatch(/no column "age"/);
  expect(await refusal(model.predict({ ...people[0], user: 2 ** 63 }))).toMatch(
    /column "user": expected an id with all its digits/,
  );
  expect(await refusal(model.predict(Object.values(people[0])))).toMatch(/"age" among them, found 4 with no names/);
  expect(await refusal(model.predict(people[0], { generate: { beam: 2 } }))).toMatch(/^"beam" is for generating/);
  expect(await refusal(model.predictMany(people[0] as never))).toMatch(/expected an array of rows/);
  expect(await refusal(model.predictMany(Array(65_537).fill(people[0])))).toMatch(/at most 65536 rows/);
});

test("a layer's output, from the columns that it needs", async () => {
  const model = await served("people", { layer: "embed" });
  expect([model.columns.map(({ name }) => name), model.classes]).toEqual([["city", "user"], undefined]);
  const rows = people.map(({ city, user }) => ({ city, user }));
  expect(await model.predictMany(rows)).toStrictEqual(await printed("people people.csv --layer embed"));
});

test("arrays for a file with no header, with the label's place or without", async () => {
  const model = await served("grids");
  const expected = await printed("grids grids.csv");
  const forms = [
    (grid: number[]) => grid,
    (grid: number[]) => [null, ...grid.map(String)],
    (grid: number[]) => Uint8Array.from(grid),
    (grid: number[]) => BigInt64Array.from(grid, BigInt),
    (grid: number[]) => Object.fromEntries(grid.map((value, i) => [i + 1, value])),
  ];
  for (const form of forms) expect(await model.predictMany(grids.map(form))).toEqual(expected);

  const reused = new Float32Array(4);
  expect(await Promise.all(grids.map((grid) => (reused.set(grid), model.predict(reused))))).toEqual(expected);

  expect(await refusal(model.predict([1, 2, 3]))).toMatch(/^row 1: expected 5 columns.*found 3/);
  expect(await refusal(model.predictMany(grids.with(12, [3e38, 3e38, 3e38, 3e38])))).toMatch(/row 13 is not finite/);
  expect(await model.predictMany(grids.slice(0, 9))).toEqual(expected.slice(0, 9));
  expect(await refusal(model.predict({ a: 1, b: 2, c: 3, d: 4, e: 5 }))).toMatch(/no column 1; give an array/);
});

test("sequences of frames and of ids", async () => {
  const model = await served("visits");
  const expected = await printed("visits visits.jsonl");
  expect(model.columns.map(({ sequence }) => sequence)).toEqual([true, true]);
  const typed = visits.map(({ frames, clicks }) => ({
    frames: frames.map((frame) => Float32Array.from(frame)),
    clicks: Uint32Array.from(clicks),
  }));
  expect(await model.predictMany(typed)).toStrictEqual(expected);
  expect(await Promise.all(visits.map((row) => model.predict(row)))).toEqual(expected);
  expect(await refusal(model.predict({ ...visits[0], clicks: [8] }))).toMatch(
    /column "clicks": expected an id below 8/,
  );
});

test("a tagger", async () => {
  const model = await served("tags");
  expect(await model.predictMany([["Dogs bark"], [["big", "dogs", "run"]]])).toStrictEqual(
    await printed("tags tags.txt"),
  );
  expect(model.classes).toEqual(["ADJ", "NOUN", "VERB"]);
});

test("a decoder", async () => {
  const model = await served("pairs");
  const generate = { beam: 3, maxLength: 5 };
  expect(await model.predictMany([{ from: "cat" }, { from: "big dog" }], { generate })).toStrictEqual(
    await printed("pairs pairs.csv --beam 3 --max-length 5"),
  );
  expect(await refusal(model.predict({ from: "cat" }, { generate: { beam: 0 } }))).toMatch(/generate\.beam/);
  expect(await refusal(model.predict({ from: "cat" }, { generate: { seed: 1 } }))).toMatch(/^"seed" is for sampling/);
});

test("sampling after a prompt does not depend on other calls, and the prompt's last space counts", async () => {
  const model = await served("letters");
  const options = { generate: { temperature: 1, seed: 5, maxLength: 12, beam: undefined } };
  const expected = await printed("letters --prompt ab --prompt ab --temperature 1 --seed 5 --max-length 12");
  expect(expected[0]).not.toEqual(expected[1]);
  const rows = [{ text: "ab" }, { text: "ab" }];
  const calls = [model.predict(rows[0], options), model.predictMany(rows, options), model.predict(rows[0], options)];
  expect(await Promise.all(calls)).toStrictEqual([expected[0], expected, expected[0]]);
  expect(await model.predict({ text: "ab " }, options)).not.toEqual(expected[0]);
});

test("photos as bytes, and never as a path", async () => {
  const model = await served("photos");
  const expected = await printed("photos pictures");
  expect(await model.predictMany(photos.map((image) => ({ image })))).toStrictEqual(expected);
  expect(await refusal(model.predict({ image: work.path("pictures/a/red.png") }))).toMatch(
    /column "image": expected the bytes/,
  );
  expect(await refusal(model.predict({ image: photos[0].subarray(0, 40) }))).toMatch(
    /column "image": expected an image/,
  );
});

test("a dense input that was trained on LIBSVM", async () => {
  const model = await served("heart");
  const rows = pairsIn(heartFiles.heart_scale).map((features) => ({ features }));
  expect(await model.predictMany(rows)).toStrictEqual(await printed("heart heart_scale"));
  expect(await model.predict({ features: Array(13).fill(0).with(1, 3) })).toEqual(
    await model.predict({ features: "2:3" }),
  );
});

test("an imported linear model, with sparse rows in each form", async () => {
  await work.scull("import booster.json --out booster").succeeds();
  const model = await load(work.path("booster"));
  const expected = await printed("booster booster.libsvm");
  const forms = [
    (text: string) => text,
    (text: string) => [...text.matchAll(/(\d+):(\S+)/g)].map(([, index, value]) => [+index, +value]),
    (text: string) => Object.fromEntries([...text.matchAll(/(\d+):(\S+)/g)].map(([, index, value]) => [index, +value])),
  ];
  const lines = pairsIn(fixture("xgboost/classes.libsvm"));
  for (const form of forms)
    expect(await model.predictMany(lines.map((line) => ({ features: form(line) })))).toEqual(expected);
  expect(await model.predict({ features: { 1: 2n, 2: undefined } })).toEqual(await model.predict({ features: "1:2" }));
  expect(await refusal(model.predict({ features: new Map([[1, 2]]) }))).toMatch(/column "features".*instance of Map/);
});

test("a model that has seen no file reads the columns that its job names", async () => {
  const model = await served("random");
  expect(model.columns.map(({ name }) => name)).toEqual([0, 1, 2]);
  expect(await model.predict([1, 2, 3])).toEqual(await model.predict([1, 2, 3, 0]));
});

describeWithWebGpu("on WebGPU", () => {
  test("it equals the command on that device, before a swap and after", async () => {
    const model = await served("people", { device: "webgpu" });
    const expected = await printed("people people.csv --device webgpu");
    expect([model.device, await model.predictMany(people.slice(0, 32))]).toEqual(["webgpu", expected.slice(0, 32)]);
    await model.swap();
    expect(await model.predictMany(people.slice(0, 32))).toEqual(expected.slice(0, 32));
  });
});
