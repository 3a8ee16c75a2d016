// `scull predict` on sequences: generating, labels for each token, several labels, and a layer's output.
import papa from "papaparse";
import { beforeAll, describe, expect, test } from "vitest";
import { openDevice } from "../../dist/compute/index.js";
import { Model } from "../../dist/inference/index.js";
import { Workspace } from "../support/cli.js";
import { eventsOf, outputOf, refusalOf } from "../support/here.js";
import { trainHere } from "../support/runs.js";

const lines = (...counted: [count: number, line: string][]): string =>
  counted.map(([count, line]) => `${line}\n`.repeat(count)).join("");

/** One batch holds all the rows, so that a model ends with their frequencies. */
const job = (data: object, inputs: object, layers: object, cost: string, more: object = {}): string =>
  JSON.stringify({
    data,
    inputs,
    layers,
    cost: { type: cost, label: Object.keys(inputs).at(-1) },
    optimizer: { type: "adam", learningRate: 0.2 },
    train: { passes: 100, batchSize: 10, checkpointEvery: 1000 },
    ...more,
  });

const embedding = (input: string, size: number) => ({ type: "embedding", input, size });
const fc = (size: number) => ({ type: "fc", size });
const delay = { type: "delay" };
const text = { type: "text" };
const tagged = { format: "conll", train: "tagged.txt" };
const tags = { type: "class", column: 1, sequence: true };

const work = new Workspace({
  // "a" starts 60% of the lines, but "b" alone is the likeliest line, at 40%.
  "lines.txt": lines([3, "a x"], [2, "a y"], [1, "az"], [4, "b"]),
  "letters.json": job(
    { format: "text", train: "lines.txt" },
    { text: { ...text, tokens: "characters", end: true } },
    { embed: embedding("text", 8), delay, out: fc(8) },
    "crossEntropy",
    { generate: { lengthPenalty: 0 } },
  ),
  "count.txt": "one two three one two three one\n",
  "count.json": job(
    { format: "text", train: "count.txt" },
    { text },
    { embed: embedding("text", 4), delay, out: fc(4) },
    "crossEntropy",
    { generate: { temperature: 100, maxLength: 4 } },
  ),
  "ids.txt": "0 1 2 0 1 2\n",
  "ids.json": job(
    { format: "text", train: "ids.txt" },
    { text: { type: "ids", sequence: true } },
    { embed: embedding("text", 3), delay, out: fc(3) },
    "crossEntropy",
  ),
  "pairs.csv": "from,to\ncat,le chat\ndog,le chien\nbye,=salut\n",
  "sources.csv": `id,from\n${Array.from({ length: 23 }, (_, i) => `${i},${["dog", "bye", "cat"][i % 3]}\n`).join("")}`,
  "pairs.json": job(
    { format: "csv", train: "pairs.csv" },
    { from: text, to: { ...text, tokens: "spaces", end: true } },
    {
      source: embedding("from", 4),
      summary: { type: "sequencePool", mode: "mean" },
      target: embedding("to", 4),
      delay,
      both: { type: "concat", input: ["delay", "summary"] },
      out: fc(6),
    },
    "crossEntropy",
  ),
  "tagged.txt": "dogs NOUN\nbark VERB\n\nbig ADJ\ndogs NOUN\nrun VERB\n",
  "untagged.txt": "Run\nbig\ndogs\n\nbark\n",
  "tags.json": job(
    tagged,
    { words: { ...text, column: 0 }, tags },
    { embed: embedding("words", 3), out: fc(3) },
    "crf",
  ),
  "chained.json": job(
    tagged,
    { words: { ...text, column: 0 }, tags: { ...text, column: 1 } },
    { embed: embedding("words", 4), own: embedding("tags", 4), delay, sum: { type: "add", input: ["embed", "delay"] } },
    "crossEntropy",
    { train: {} },
  ),
  "marks.csv": "a,b,marks\n0,0,\n1,0,red\n0,1,very big\n1,1,red|very big\n",
  "marks.json": job(
    { format: "csv", train: "marks.csv" },
    { x: { type: "dense", columns: ["a", "b"] }, marks: { type: "class", multiple: true, separator: "|" } },
    { out: { ...fc(2), input: "x" } },
    "multiLabel",
  ),
});

beforeAll(async () => {
  for (const name of ["letters", "count", "ids", "pairs", "tags", "chained", "marks"])
    await trainHere(work, name, { job: `${name}.json` });
});

async function csv(line: string): Promise<string[][]> {
  const stdout = await outputOf(work, `predict ${line}`);
  return papa.parse<string[]>(stdout.trimEnd(), { delimiter: "," }).data;
}

const json = (line: string) => eventsOf(work, `predict ${line}`);

/** All that a model predicts. */
async function here(name: string, use: (model: Model) => ReturnType<Model["predict"]>) {
  const device = await openDevice("cpu", { threads: 1 });
  try {
    const predictions = [];
    for await (const batch of use(await Model.load(work.path(name), device))) predictions.push(...batch);
    return predictions;
  } finally {
    await device.close();
  }
}

describe.concurrent("generating", () => {
  test("prints each prompt with what follows it, past the length of training, and a beam overrules the job's temperature", async () => {
    const { stdout } = await work.scull("predict count --prompt Two --prompt one --beam 2 --max-length 8").succeeds();
    expect(stdout).toBe("Two three one two three one two three one\none two three one two three one two three\n");
  });

  test("a beam finds the likeliest text, which a greedy search misses", async () => {
    const [[greedy], [searched]] = await Promise.all([1, 2].map((beam) => json(`letters --prompt= --beam ${beam}`)));
    expect(greedy).toMatchObject({ label: "a x", logProbability: expect.closeTo(Math.log(0.3), 1) });
    expect(searched).toEqual({
      event: "prediction",
      output: [expect.any(Number)],
      label: "b",
      logProbability: expect.closeTo(Math.log(0.4), 1),
      kept: { prompt: "" },
      unknown: [],
    });
  });

  test("the space that ends a prompt is part of it", async () => {
    const predictions = await here("letters", (model) => model.continue(["a", "a ", "az"]));
    expect(predictions.map(({ label }) => label)).toEqual([" x", "x", ""]);
  });

  test("continues ids, and refuses one that the model lacks", async () => {
    const after = (...prompts: string[]) => here("ids", (model) => model.continue(prompts, { maxLength: 3 }));
    expect((await after("0 1"))[0].label).toBe("2 0 1");
    await expect(after("0", "1 3")).rejects.toThrow("prompt 2: expected an id below 3");
    await expect(after("one")).rejects.toThrow("prompt 1: expected");
  });

  test("each row of a file is a prompt", async () => {
    work.write("starts.txt", "three\nthree one\n");
    const generate = { temperature: 0 };
    const predictions = await here("count", (model) => model.predict(work.path("starts.txt"), { generate }));
    expect(predictions.map(({ label }) => label)).toEqual(["one two three one", "two three one two"]);
  });

  test("a seed repeats its samples, and another gives others", async () => {
    const sample = async (seed: number) => (await json(`count --prompt one --max-length 20 --seed ${seed}`))[0].label;
    const [first, other] = await Promise.all([7, 8].map(sample));
    const [again] = await here("count", (model) => model.continue(["one", "two"], { seed: 7, maxLength: 20 }));
    expect(first.split(" ")).toHaveLength(20);
    expect(again.label).toBe(first);
    expect(other).not.toBe(first);
  });

  test("samples come as often as the model expects them", async () => {
    const samples = await here("letters", (model) => model.continue(Array(1000).fill(""), { temperature: 1 }));
    const shares = ["a x", "a y", "az", "b"].map((line) => samples.filter(({ label }) => label === line).length / 1000);
    expect(shares).toEqual([0.3, 0.2, 0.1, 0.4].map((share) => expect.closeTo(share, 1)));
  });

  test("translates each row of a file without its targets, in order, over several batches", async () => {
    const [header, ...rows] = await csv("pairs sources.csv --keep id");
    expect(header).toEqual(["id", "prediction", "logProbability"]);
    expect(rows.map(([id, target, logProbability]) => [id, target, Number(logProbability)])).toEqual(
      Array.from({ length: 23 }, (_, i) => [`${i}`, ["le chien", "'=salut", "le chat"][i % 3], expect.closeTo(0, 1)]),
    );
  });
});

describe.concurrent("labels", () => {
  test("one for each token, as CSV", async () => {
    expect(await csv("tags untagged.txt --keep 0")).toEqual([
      ["0", "prediction"],
      ["Run big dogs", "VERB ADJ NOUN"],
      ["bark", "VERB"],
    ]);
  });

  test("one for each token, as JSON, with the tokens and their probabilities", async () => {
    const sure = (place: number) => [0, 1, 2].map((i) => expect.closeTo(Number(i === place), 0));
    expect((await json("tags tagged.txt"))[1]).toEqual({
      event: "prediction",
      output: [sure(0), sure(1), sure(2)],
      label: ["ADJ", "NOUN", "VERB"],
      tokens: ["big", "dogs", "run"],
      unknown: [],
    });
  });

  test("any number for each row", async () => {
    const [[header, ...rows], events] = await Promise.all([csv("marks marks.csv"), json("marks marks.csv")]);
    expect(events.map(({ label }) => label)).toEqual([[], ["red"], ["very big"], ["red", "very big"]]);
    expect(header).toEqual(["prediction", "p_red", "p_very big"]);
    expect(rows.map(([labels]) => labels)).toEqual(["", "red", '["very big"]', '["red","very big"]']);
    expect(rows.map(([, ...shares]) => shares.map(Number))).toEqual(events.map(({ output }) => output));
  });
});

describe.concurrent("--layer", () => {
  test("gives a layer's output for each token or each row, and reads only the columns that the layer needs", async () => {
    work.write("phrases.csv", "from\nCat dog\nfish\n");
    const [[pair, unknown], [header, mean]] = await Promise.all([
      json("pairs phrases.csv --layer source"),
      csv("pairs phrases.csv --layer summary"),
    ]);
    expect([pair.tokens, unknown.tokens, pair.label]).toEqual([["cat", "dog"], ["<unknown>"], undefined]);
    expect(header).toEqual([0, 1, 2, 3].map((i) => `prediction_${i}`));
    const [cat, dog] = pair.output;
    expect(cat).not.toEqual(dog);
    expect(mean.map(Number)).toEqual([0, 1, 2, 3].map((i) => expect.closeTo((cat[i] + dog[i]) / 2, 5)));
  });
});

describe.concurrent("refusals", () => {
  test.for([
    ["count count.txt --prompt one", "expected either a file or --prompt"],
    ["count --prompt one --layer out", "--layer and --keep are for a file"],
    ["count --prompt one --temperature hot", '--temperature: expected a number from 0, found "hot"'],
    ["count --prompt one --beam 2 --temperature 1", "give one of them"],
  ])("%s", async ([line, message]) => {
    expect(await refusalOf(work, `predict ${line}`)).toContain(message);
  });

  test.for([
    ["pairs", "pairs.csv", { layer: "sumary" }, 'no layer "sumary"; did you mean "summary"?'],
    ["pairs", "pairs.csv", { layer: "summary", generate: { beam: 2 } }, "--beam is for generating, not for --layer"],
    ["pairs", "pairs.csv", { generate: { seed: 1 } }, "--seed is for sampling"],
    ["tags", "tagged.txt", { generate: { maxLength: 2 } }, "--max-length is for generating, which needs a model"],
    ["chained", "tagged.txt", {}, "tags cannot be generated, since tags must be as long as words"],
  ] as const)("%s %s %j", async ([name, file, options, message]) => {
    await expect(here(name, (model) => model.predict(work.path(file), options))).rejects.toThrow(message);
  });

  test("a prompt for a model that reads more", async () => {
    await expect(here("pairs", (model) => model.continue(["le"]))).rejects.toThrow("give this one a file");
  });
});
