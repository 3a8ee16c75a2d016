// Weights bring their encodings to a new run, and a model that is passed on holds nothing private.
import { readFileSync, rmSync } from "node:fs";
import Papa from "papaparse";
import { afterAll, beforeAll, expect, test } from "vitest";
import { Random, range } from "../../../dist/compute/index.js";
import { readSnapshot } from "../../../dist/report/snapshot.js";
import { Workspace } from "../../support/cli.js";
import { eventsOf, runHere } from "../../support/here.js";
import { root } from "../../support/manual.js";
import { factsOf, tensorsOf, trainHere } from "../../support/runs.js";

const random = new Random("going on");
const visits = (count: number, words: string[], moods = ["sad", "glad"]) =>
  Papa.unparse(
    range(count).map((row) => ({
      user: `u${random.below(9)}@example.org`,
      item: random.below(9),
      seen: `${random.below(9)} ${random.below(9)}`,
      age: random.below(50) + count,
      review: words[row % words.length],
      mood: moods[row % moods.length],
    })),
  );
const table = { type: "embedding", size: 2, capacity: 128 };
const job = {
  data: { format: "csv", train: "first.csv" },
  inputs: {
    slots: { type: "ids", columns: ["user", "item"] },
    age: { type: "dense", standardize: true },
    review: { type: "text" },
    mood: { type: "class" },
  },
  layers: {
    slot: { ...table, input: "slots" },
    words: { type: "embedding", input: "review", size: 2 },
    text: { type: "sequencePool", mode: "mean" },
    hidden: { type: "fc", input: ["slot", "age", "text"], size: 4 },
    out: { type: "fc", size: 2 },
  },
  cost: { type: "crossEntropy", label: "mood" },
  optimizer: { type: "adam", learningRate: 0.05 },
  train: { passes: 4, batchSize: 20 },
};
const work = new Workspace({
  "job.yaml": JSON.stringify(job),
  "first.csv": visits(60, ["poor poor", "fine"]),
  "second.csv": visits(40, ["poor", "fine fine new"]),
  "third.csv": visits(42, ["poor", "fine"], ["sad", "tired"]),
  "unlabelled.csv": "user,item,seen,age,review,mood\nann,1,1,20,fine,glad\nbob,2,1,30,poor,NaN\ncy,2,1,30,poor,sad\n",
});
// A path in --set starts at the working folder.
process.chdir(work.path());
afterAll(() => process.chdir(root));

const STILL = ["data.train=second.csv", "optimizer.learningRate=1e-12"];
const outputsOf = async (run: string, flags = "") =>
  (await eventsOf(work, `predict ${run} first.csv ${flags}`)).flatMap(({ output = [] }) => output);
const closeTo = (values: number[]) => values.map((value) => expect.closeTo(value, 5));
const scull = (line: string) => runHere(work.path(), line.split(" "));

beforeAll(() => trainHere(work, "first"));

test.for(["first", "first/model.safetensors", "first/checkpoint.safetensors"])(
  "--init %s keeps the vocabulary, the scaler and the key spaces",
  async (init) => {
    const set = [...STILL, "inputs.slots.columns=[seen, item, user]"];
    await trainHere(work, "second", { init, set, reuse: "overwrite" });
    expect(await outputsOf("second")).toEqual(closeTo(await outputsOf("first")));
  },
);

test("so does scull import", async () => {
  const line = "import first/model.safetensors --job job.yaml --out imported --set data.train=second.csv";
  expect((await scull(line)).refusal).toBeUndefined();
  expect(await outputsOf("imported")).toEqual(await outputsOf("first"));
});

const fc = (input: string) => ({ type: "fc", input, size: 2 });

test.for(
  Object.entries({
    "one layer": { out: fc("age") },
    "a sum of two": {
      wide: fc("age"),
      slot: job.layers.slot,
      deep: fc("slot"),
      out: { type: "add", input: ["wide", "deep"] },
    },
    "batch norm": { last: fc("age"), out: { type: "batchNorm" } },
  }),
)("a known label keeps its weights in a new place, under a head of %s", async ([, layers]) => {
  const set = [`layers=${JSON.stringify(layers)}`, "inputs.slots.keys=true"];
  await trainHere(work, "moods", { set, reuse: "overwrite" });
  // The classes were glad and sad, and are now sad and tired.
  const flags = [...set, "data.train=third.csv"].flatMap((setting) => ["--set", setting]);
  const args = ["import", "moods/model.safetensors", "--job", "job.yaml", "--out", "moved", "--overwrite", ...flags];
  expect((await runHere(work.path(), args)).refusal).toBeUndefined();
  const [before, after] = [await outputsOf("moods", "--layer out"), await outputsOf("moved", "--layer out")];
  expect(after.filter((_, i) => i % 2 === 0)).toEqual(closeTo(before.filter((_, i) => i % 2 === 1)));
});

test("a third class leaves the lone logit of two to the second", async () => {
  await trainHere(work, "binary", { set: ["layers.out.size=1", "cost.type=logistic"] });
  await trainHere(work, "ternary", { init: "binary", set: [STILL[1], "data.train=third.csv", "layers.out.size=3"] });
  // The classes are glad, sad and tired.
  const logits = (await outputsOf("ternary", "--layer out")).filter((_, i) => i % 3 === 1);
  expect(logits).toEqual(closeTo(await outputsOf("binary", "--layer out")));
});

test("layers whose input now reads another's column are refused", async () => {
  const swapped = trainHere(work, "swapped", { init: "first", set: ["inputs.age.column=item"] });
  await expect(swapped).rejects.toThrow(/inputs\.age: .* read this column as inputs\.slots/);
});

test("a head that knows the classes only by their places is refused", async () => {
  const set = [`layers=${JSON.stringify({ out: { ...job.layers.slot, pool: "sum" } })}`];
  await trainHere(work, "pooled", { set });
  const moved = trainHere(work, "refused", { init: "pooled", set: [...set, "data.train=third.csv"] });
  await expect(moved).rejects.toThrow("layer out knows them by their places");
});

test("a renamed column keeps its scaler, unless its numbers are on another scale", async () => {
  const scalerAfter = async (text: string) => {
    work.write("renamed.csv", text.replace("age", "years"));
    const set = ["data.train=renamed.csv", "inputs.age.column=years"];
    await trainHere(work, "renamed", { init: "first", set, reuse: "overwrite" });
    return (await factsOf(work.path("renamed"), "model")).encoding.age.mean[0];
  };
  expect(await scalerAfter(visits(50, ["fine"]))).toBe(
    (await factsOf(work.path("first"), "model")).encoding.age.mean[0],
  );
  expect(await scalerAfter(visits(400, ["fine"]))).toBeGreaterThan(400);
});

test("a fresh head for another label keeps the layers below it", async () => {
  const set = [...STILL, "inputs.mood.column=item", "layers.out.size=9", "init.fresh=[out]"];
  await trainHere(work, "head", { init: "first/model.safetensors", set });
  expect(await outputsOf("head", "--layer hidden")).toEqual(closeTo(await outputsOf("first", "--layer hidden")));
});

test("a run goes on from the best pass, which is the model that was saved", async () => {
  work.write("contrary.csv", visits(20, ["fine", "poor"]));
  const done = (await trainHere(work, "best", { set: ["data.validation=contrary.csv", "train.best=cost"] })).at(-1)!;
  expect(done.bestPass).toBe(1);
  await trainHere(work, "after-best", { init: "best", set: STILL });
  expect(await outputsOf("after-best")).toEqual(closeTo(await outputsOf("best")));
});

test("a schedule starts anew, unless the job says to continue it", async () => {
  const set = ["optimizer.schedule={ type: cosine, unit: step, over: 12 }"];
  await trainHere(work, "cooled", { set });
  const moves = async (run: string, more: string[]) => {
    await trainHere(work, run, { init: "cooled", set: [...set, ...more] });
    const [before, after] = await Promise.all(["cooled", run].map((name) => tensorsOf(work.path(name))));
    return String(before["out.weight"]) !== String(after["out.weight"]);
  };
  expect([await moves("anew", []), await moves("continued", ["init.schedule=continue"])]).toEqual([true, false]);
  const ratesOf = async (run: string) =>
    (await readSnapshot(work.path(run, "report.html")))!.curves["train/learningRate"].map(([, rate]) => rate);
  expect(await ratesOf("anew")).toEqual(await ratesOf("cooled"));
});

test("inputs that share a table must say which ids are the same", async () => {
  const set = [
    "inputs.seen={ type: ids, sequence: true }",
    `layers=${JSON.stringify({ history: { ...table, input: "seen", pool: "sum" }, slot: { ...table, input: "slots" }, out: { type: "fc", input: ["slot", "history"], size: 2 } })}`,
    "parameters.history.sameAs=slot",
  ];
  await expect(trainHere(work, "shared", { set })).rejects.toThrow("keySpace");
  await trainHere(work, "shared", { set: [...set, "inputs.seen.keySpace=item"] });
  work.write("one.csv", "user,item,seen\nann,7,7\n");
  const vectorOf = async (layer: string) =>
    (await eventsOf(work, `predict shared one.csv --layer ${layer}`)).find(({ output }) => output)!.output;
  const item = await vectorOf("history");
  expect(item).not.toEqual([0, 0]);
  expect(await vectorOf("slot")).toEqual([0, 0, ...item]);
});

test("a missing label is a bad row", async () => {
  const set = ["data.train=unlabelled.csv"];
  await expect(trainHere(work, "bad", { set })).rejects.toThrow(/line 3, column "mood".*missing/);
  await trainHere(work, "bad", { set: [...set, "data.maxBadRows=1"] });
  expect(readFileSync(work.path("bad/bad-rows.txt"), "utf8")).toContain("line 3");
});

test("a prediction names the inputs whose values training never saw", async () => {
  work.write(
    "new.csv",
    "user,item,age,review\nu1@example.org,1,70,fine\nzed,1,70,fine\nu1@example.org,1,70,fine news\n",
  );
  const results = (await eventsOf(work, "predict first new.csv")).filter(({ output }) => output);
  expect(results.map(({ unknown }) => unknown)).toEqual([[], ["slots"], ["review"]]);
});

test("the model holds no id and no path, and an ONNX export needs the file that has the ids", async () => {
  await trainHere(work, "private");
  const [model, ids] = ["model", "model.ids"].map((name) => readFileSync(work.path(`private/${name}.safetensors`)));
  const folder = JSON.stringify(work.path()).slice(1, -1);
  expect([model.includes("@example.org"), model.includes(folder), ids.includes("@example.org")]).toEqual([
    false,
    false,
    true,
  ]);
  rmSync(work.path("private/model.ids.safetensors"));
  expect(await outputsOf("private")).toEqual(await outputsOf("first"));
  expect((await scull("export private --format onnx --out a.onnx")).refusal).toContain("model.ids.safetensors");
});
