// What a sparse model learns, and how it is scored, must not depend on the cluster.
import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { Random, range } from "../../../dist/compute/index.js";
import { Workspace } from "../../support/cli.js";
import { distance, metricsOf, trainHere } from "../../support/runs.js";
import { aucOf, csv, embed, JOB, ratings } from "./support.js";

const random = new Random("rare clicks");
/** About one row in 200 is a click, so most batches of 100 have none. */
const impressions = (count: number) =>
  range(count).map(() => {
    const [user, item] = [50, 20].map((ids) => Math.floor(ids * random.uniform()));
    return `${user},${item},${Number(random.uniform() < (item % 2 ? 0.008 : 0.002))}\n`;
  });
const held = impressions(4000);

const work = new Workspace({
  "towers.yaml": readFileSync(new URL("../../../examples/recommender/job.yaml", import.meta.url)),
  "train.csv": ratings(8000, "train"),
  "test.csv": ratings(1000, "test"),
  "job.yaml": JOB,
  "clicks.csv": csv(impressions(8000)),
  "held.csv": csv(held),
  "no-clicks.csv": csv(held.filter((row) => row.endsWith(",0\n"))),
});

const flags = (set: string[]) => set.map((change) => `--set ${change.replaceAll(/(?<=[:,]) /g, "\t")}`).join(" ");

test.for([
  ["adagrad", "{type: adagrad, learningRate: 0.1, initialAccumulator: 0.001}"],
  ["adam", "{type: adam, learningRate: 0.01, epsilon: 0.000001}"],
  ["decay", "{type: adagrad, learningRate: 0.1, initialAccumulator: 0.001, weightDecay: 0.01}"],
])("with %s, two towers learn on 2 trainers and 2 servers what they learn alone", async ([name, optimizer]) => {
  const set = [`optimizer=${optimizer}`, "train.passes=3"];
  const alone = (await trainHere(work, name, { job: "towers.yaml", set })).at(-1)!;
  const cluster = work.path(`${name}-cluster`);
  await work.scull(`train towers.yaml --out ${name}-cluster --trainers 2 --pservers 2 ${flags(set)}`).succeeds();
  expect(await distance(work.path(name), cluster)).toBeLessThan(1e-4);
  expect(metricsOf(cluster).at(-1)!.test.rmse).toBeCloseTo(alone.test.rmse, 5);
  expect(alone.test.rmse, "the mean rating gets 0.87").toBeLessThan(0.7);
});

test("three trainers give one AUC over all rows, though clicks are rare, and none for one class", async () => {
  const set = [
    embed("capacity: 1024"),
    "parameters={out.bias: {initializer: {type: constant, value: -5.3}}}",
    "data.test=held.csv",
    "train.batchSize=100",
  ];
  await work.scull(`train job.yaml --out rare --trainers 3 ${flags(set)}`).succeeds();
  const predict = work.scull("predict rare held.csv --json");
  await predict.succeeds();
  const chances = predict.events.map(({ output }) => output[1]);
  expect(Math.max(...chances)).toBeLessThan(0.02);
  expect(metricsOf(work.path("rare")).at(-1)!.test.auc).toBeCloseTo(aucOf(chances, held), 6);
  expect((await work.scull("test rare no-clicks.csv").succeeds()).stdout).toContain("auc undefined");
});
