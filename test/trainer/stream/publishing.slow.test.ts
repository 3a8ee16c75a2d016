// A base and its deltas are the trainer's whole model, wherever its tables are, for every command.
import { cpSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { range } from "../../../dist/compute/index.js";
import { TensorFile } from "../../../dist/files/index.js";
import { loadOnnx } from "../../../examples/serving/onnx.mjs";
import { trainTogether } from "../../pserver/support.js";
import { type Event, Workspace } from "../../support/cli.js";
import { eventsOf, refusalOf, runHere } from "../../support/here.js";
import { describeWithWebGpu } from "../../support/programs.js";
import { type Options, trainHere } from "../../support/runs.js";
import { checkpointsIn, copyPublications, followUntil, JOB, logOf, publishedIn } from "./support.js";

const work = new Workspace({
  "job.yaml": JOB,
  ...Object.fromEntries(range(4).map((hour) => [`logs/${hour}.csv`, logOf(hour)])),
});
const ARRAY = "layers.embed={type: embedding, size: 4, rows: 20000, sparse: true}";
const publications = (events: Event[]): Event[] => events.filter(({ event }) => event === "published");
const deltasIn = (out: string): string[] =>
  readdirSync(work.path(out)).filter((name) => /^delta-\w+-\d+\.safe/.test(name));

async function expectWholeModels(out: string, options: Options, cluster?: Parameters<typeof trainTogether>[2]) {
  const { copies, watch } = copyPublications(work, out);
  const train = cluster && ((_work, folder: string, all: Options) => trainTogether(work, folder, cluster, all));
  const set = [...(options.set ?? []), "train.checkpointEvery=1"];
  const events = await followUntil(work, out, 4, { ...options, set, watch }, train);
  const whole = await checkpointsIn(work.path(out));
  for (const copy of copies) {
    const { step, weights } = await publishedIn(copy);
    expect(weights, `step ${step}`).toEqual(whole.get(step));
  }
  expect(
    publications(events)
      .filter(({ isBase }) => !isBase)
      .map(({ step }) => step),
  ).toEqual(range(19).map((i) => i + 2));
}

test("alone, with evictions and expiry", async () => {
  await expectWholeModels("alone", {});
  let removed = 0;
  for (const name of deltasIn("alone")) {
    const file = await TensorFile.open(work.path("alone", name));
    removed += file.tensors.get("embed.weight.removed")!.shape[0];
    await file.close();
  }
  expect(removed).toBeGreaterThan(100);
});

test.for([
  ["sync", 2, []],
  ["sync", 2, [ARRAY]],
  ["sync", 1, ["layers.embed.admitAfter=2", "layers.hidden={type: batchNorm}"]],
  ["allReduce", 0, []],
] as const)("under %s with %i servers and %j", ([mode, servers, set]) =>
  expectWholeModels(`${mode}-${servers}-${set.length}`, { set: [...set] }, { mode, trainers: 2, servers }),
);

describeWithWebGpu("on WebGPU", () => {
  test.for([[[]], [[ARRAY]]])("%j", ([set]) =>
    expectWholeModels(`gpu-${set.length}`, { set: [...set, "cluster.slices=1"], device: "webgpu" }),
  );
});

test.for([
  ["decay", ["optimizer={type: sgd, learningRate: 0.1, weightDecay: 0.1}"]],
  ["an average", ["optimizer.average={window: 0.5}"]],
] as const)("a job that ends publishes too, and with %s that is the model that it would save", async ([name, set]) => {
  const finite = [...set, "data.follow=null", "train.batchSize=1200"];
  const { copies, watch } = copyPublications(work, name);
  await trainHere(work, name, { set: [...finite, "train.passes=4"], watch });
  await trainHere(work, `${name}-3`, { set: [...finite, "train.passes=3", "train.publishSeconds=null"] });
  const predictionsOf = (folder: string) => runHere(work.path(), ["predict", folder, "logs/0.csv", "--device", "cpu"]);
  expect((await publishedIn(copies.at(-1)!)).step).toBe(3);
  expect((await predictionsOf(copies.at(-1)!)).stdout).toBe((await predictionsOf(`${name}-3`)).stdout);
  expect(deltasIn(name)).toEqual([]);
});

test("under async", async () => {
  const { copies, watch } = copyPublications(work, "async");
  const stop = new AbortController();
  const set = ["data.follow=null", "train.passes=9", "cluster.slices=null"];
  function stopLater(event: Event): void {
    watch(event);
    if (copies.length > 3) stop.abort();
  }
  await trainTogether(work, "async", { mode: "async", trainers: 2 }, { set, watch: stopLater, signal: stop.signal });
  const { step, weights } = await publishedIn(work.path("async"));
  expect(weights).toEqual((await checkpointsIn(work.path("async"))).get(step));
});

test("deltas are folded and pruned, and a clean resume goes on with their chain", async () => {
  const events = await followUntil(work, "long", 3, { set: ["train.batchSize=8"] });
  expect(publications(events).filter(({ isBase }) => isBase).length).toBeGreaterThan(3);
  expect(deltasIn("long").length).toBeLessThanOrEqual(16);
  const resumed = await followUntil(work, "long", 4, { set: ["train.batchSize=8"], reuse: "resume" });
  expect(publications(resumed)[0].isBase).toBe(false);
  const { step, weights } = await publishedIn(work.path("long"));
  expect(weights).toEqual((await checkpointsIn(work.path("long"))).get(step));
});

test("every command sees the newest state, with the texts of ids that came in deltas", async () => {
  const named = (hour: number): string => logOf(hour, 40).replaceAll(/^(\d+),/gm, `u${hour}-$1,`);
  for (const hour of range(3)) work.write(`named/${hour}.csv`, named(hour));
  const set = [`data.train=${work.path("named/*.csv")}`, "layers.embed={type: embedding, size: 4, capacity: 1024}"];
  await followUntil(work, "named-run", 3, { set });
  expect(deltasIn("named-run").length).toBe(2);
  const predictions = await eventsOf(work, "predict named-run named/2.csv");
  expect(predictions.flatMap(({ unknown }) => unknown)).toEqual([]);

  expect(
    (await runHere(work.path(), "export named-run --format onnx --out named.onnx".split(" "))).refusal,
  ).toBeUndefined();
  const exported = await loadOnnx(work.path("named.onnx"));
  const rows = named(2)
    .trim()
    .split("\n")
    .slice(1)
    .map((line) => ({ user: line.split(",")[0], item: line.split(",")[1] }));
  expect(await exported.predict(rows)).toEqual(
    predictions.map(({ output }) => output.map((x) => expect.closeTo(x, 5))),
  );
  await exported.release();
  for (const name of ["model.safetensors", ...deltasIn("named-run")])
    expect(readFileSync(work.path("named-run", name), "latin1")).not.toContain("u2-");

  // As if the run had been killed: its checkpoint is older than what it has published.
  cpSync(work.path("named-run/checkpoint-0.safetensors"), work.path("named-run/checkpoint.safetensors"));
  const still = [...set, "data.follow=null", "train.publishSeconds=null", "optimizer={type: sgd, learningRate: 0}"];
  await trainHere(work, "next", { set: still, init: "named-run" });
  expect(await eventsOf(work, "predict next named/2.csv")).toEqual(predictions);
});

// The number of keys moves them within their message, to where they may not be aligned for 64 bits.
test("ids that are texts are published from a server, however many a delta has", async () => {
  for (const hour of range(6)) work.write(`texts/${hour}.csv`, logOf(hour, 4 ** hour).replaceAll(/^(\d+),/gm, "u$1,"));
  const set = [`data.train=${work.path("texts/*.csv")}`, "layers.embed={type: embedding, size: 4, capacity: 20224}"];
  const train = (_work, folder: string, all: Options) =>
    trainTogether(work, folder, { mode: "sync", trainers: 1, servers: 1 }, all);
  await followUntil(work, "texts-run", 6, { set }, train);
  expect((await eventsOf(work, "predict texts-run texts/5.csv")).flatMap(({ unknown }) => unknown)).toEqual([]);
});

test("a damaged or missing delta is refused by name, until a resume writes a new base", async () => {
  await followUntil(work, "broken", 1);
  const [, second] = deltasIn("broken").sort();
  const bytes = readFileSync(work.path("broken", second));
  writeFileSync(work.path("broken", second), bytes.fill(1, bytes.length - 4));
  expect(await refusalOf(work, "predict broken logs/0.csv")).toMatch(`${second}: is damaged`);
  rmSync(work.path("broken", second));
  expect(await refusalOf(work, "predict broken logs/0.csv")).toMatch(second);
  await followUntil(work, "broken", 1, { reuse: "resume" });
  const { step, weights } = await publishedIn(work.path("broken"));
  expect(weights).toEqual((await checkpointsIn(work.path("broken"))).get(step));
});
