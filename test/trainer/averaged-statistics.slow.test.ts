// Averaged weights get batch-norm statistics of their own, and training does not notice.
import { expect, test } from "vitest";
import { Random, range } from "../../dist/compute/index.js";
import { expectClose, mean } from "../gradientmachine/support.js";
import { Workspace } from "../support/cli.js";
import { eventsOf } from "../support/here.js";
import { areIdentical, tensorsOf, trainHere } from "../support/runs.js";

const random = new Random("averaged");
const xs = range(60).map(() => Math.fround(5 + 2 * random.normal()));
const job = {
  data: { format: "csv", train: "rows.csv", validation: "rows.csv", test: "rows.csv" },
  inputs: { x: { type: "dense" }, id: { type: "ids" }, y: { type: "dense" } },
  layers: {
    hidden: { type: "fc", input: "x", size: 3 },
    norm: { type: "batchNorm" },
    embed: { type: "embedding", input: "id", size: 3, capacity: 256 },
    own: { type: "batchNorm" },
    out: { type: "fc", input: ["norm", "own"], size: 1 },
  },
  cost: { type: "squaredError", label: "y" },
  optimizer: { type: "adam", learningRate: 0.2, average: { decay: 0.9 } },
  train: { passes: 4, batchSize: 20 },
};
const work = new Workspace({
  "job.yaml": JSON.stringify(job),
  "rows.csv": ["x,id,y", ...xs.map((x, i) => `${x},${i % 7},${x * x}`)].join("\n"),
});
const events = await trainHere(work, "run");

test("the saved statistics are those of the saved weights on the training rows", async () => {
  await trainHere(work, "whole", { set: ["train.batchSize=60", "train.passes=12"] });
  const [sliced, whole] = await Promise.all(["run", "whole"].map((out) => tensorsOf(work.path(out))));
  const variance = (mean(xs.map((x) => (x - mean(xs)) ** 2)) * 60) / 59;
  for (const model of [sliced, whole]) {
    const means = model["hidden.weight"].map((weight, i) => weight * mean(xs) + model["hidden.bias"][i]);
    expectClose(model["norm.running_mean"], means);
  }
  expectClose(
    whole["norm.running_var"],
    whole["hidden.weight"].map((weight) => weight * weight * variance),
  );
});

test("validation, the final test and the saved model give one score", async () => {
  const { cost } = events.findLast(({ event }) => event === "pass")!.validation;
  expect(events.at(-1)!.test.cost).toBe(cost);
  expect((await eventsOf(work, "test run")).at(-1)!.test.cost).toBe(cost);
});

test("training's own weights, tables and statistics are those of a run with no average", async () => {
  await trainHere(work, "plain", { set: ["optimizer.average=null"] });
  const [averaged, plain] = await Promise.all(["run", "plain"].map((out) => tensorsOf(work.path(out), "checkpoint")));
  expect(averaged).toMatchObject(plain);
});

test("a resumed run has the same bits", async () => {
  await trainHere(work, "resumed", { set: ["train.passes=2"] });
  await trainHere(work, "resumed", { reuse: "resume" });
  expect(await tensorsOf(work.path("resumed"))).toEqual(await tensorsOf(work.path("run")));
});

test("a cluster has the bits of a lone trainer with its slices", async () => {
  const set = ["layers.embed.capacity=null"];
  await trainHere(work, "lone", { set: [...set, "cluster.slices=2"] });
  await trainHere(work, "served", { set: [...set, "cluster.trainers=2", "cluster.pservers=2"] });
  expect(await areIdentical(work.path("served"), work.path("lone"))).toBe(true);
});
