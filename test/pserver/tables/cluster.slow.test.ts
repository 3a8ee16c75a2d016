// Sparse tables on servers: the same bits on any number of them, and a model that needs none.
import { readFileSync, truncateSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { range } from "../../../dist/compute/index.js";
import { Workspace } from "../../support/cli.js";
import { areIdentical, metricsOf, trainHere } from "../../support/runs.js";
import { aucOf, clicks, csv, JOB, rowsOf } from "./support.js";

const held = clicks(500, 5000, "test");

const work = new Workspace({
  "clicks.csv": csv(clicks(9600, 5000)),
  "test.csv": csv(held),
  // There are over ten times as many keys as the first table has rows.
  "job.yaml": `data: { format: csv, train: clicks.csv, test: test.csv }
inputs:
  slots: { type: ids, columns: [user, item] }
  item: { type: ids, below: 5000 }
  click: { type: class, classes: 2 }
layers:
  embed: { type: embedding, input: slots, size: 4, capacity: 384, evict: lfu }
  gated: { type: embedding, input: slots, size: 1, capacity: 256, admitAfter: 2, expireAfter: 8, pool: sum }
  array: { type: embedding, input: item, size: 3, sparse: true }
  all: { type: concat, input: [embed, gated, array] }
  out: { type: fc, size: 1 }
parameters:
  gated: { optimizer: { type: ftrl, learningRate: 0.1, l1: 0.001 } }
  array: { initializer: { type: constant }, optimizer: { type: adagrad } }
cost: { type: logistic, label: click }
evaluators: [auc]
optimizer: { type: adam, learningRate: 0.03, weightDecay: 0.001, clipNorm: 0.05 }
train: { passes: 2, batchSize: 400 }
cluster: { slices: 2 }
`,
  "repeats.csv": csv(["7,7,0\n", "7,8,1\n"]),
  "repeats.yaml": JOB.replace("clicks.csv", "repeats.csv")
    .replace(/layers:.*cost/s, "layers: { embed: { type: embedding, size: 1, capacity: 1, pool: sum } }\ncost")
    .replace("passes: 2", "passes: 1")
    .concat("parameters: { embed: { initializer: { type: constant } } }\n"),
  "fours.csv": csv(range(2000).map((i) => `${8 * i},${8 * i + 4},${i % 2}\n`)),
});

describe("tables that evict", () => {
  test(
    "learn, and end with the same bits alone, on one server, and resumed on three",
    { timeout: 120_000 },
    async () => {
      const done = (await trainHere(work, "alone")).at(-1)!;
      expect(done.test.auc).toBeGreaterThan(0.75);
      expect((await rowsOf(work.path("alone"))).size).toBe(384);

      await work.scull("train job.yaml --out cluster --pservers 1 --set train.passes=1").succeeds();
      await work.scull("train job.yaml --out cluster --trainers 2 --pservers 3 --resume").succeeds();
      expect(await areIdentical(work.path("alone"), work.path("cluster"))).toBe(true);
      expect(metricsOf(work.path("cluster")).at(-1)).toMatchObject({ test: done.test, unknown: done.unknown });
    },
  );

  test("give a model that predicts as it tested, with no server, and only if it is whole", async () => {
    const predict = work.scull("predict cluster test.csv --json");
    const { stderr } = await predict.succeeds();
    const chances = predict.events.map(({ output }) => output[1]);
    const { test: scores, unknown } = metricsOf(work.path("cluster")).at(-1)!;
    expect(aucOf(chances, held)).toBeCloseTo(scores.auc, 4);
    expect(Object.keys(unknown)).toEqual(["user", "item"]);
    expect(stderr).toContain(`Unknown ids, by column: user ${(100 * unknown.user).toFixed(2)}%`);

    const model = work.path("cluster", "model.safetensors");
    truncateSync(model, readFileSync(model).length - 8);
    expect(await work.scull("predict cluster test.csv").fails(2)).toContain("cut short");
  });
});

test("an id's gradients from two slots and two trainers are summed, and the optimizer runs once", async () => {
  await work.scull("train repeats.yaml --out repeats --trainers 2").succeeds();
  // Each row's logit has the gradient (½ − click) / 2, and id 7 is twice in the first row and once in the second.
  const adagrad = (gradient: number) => [expect.closeTo((-0.1 * gradient) / Math.sqrt(0.01 + gradient ** 2), 6)];
  expect(await rowsOf(work.path("repeats"))).toEqual(
    new Map([
      [7n, adagrad(0.25 + 0.25 - 0.25)],
      [8n, adagrad(-0.25)],
    ]),
  );
});

test("ids that are all multiples of 4 spread evenly over four servers, which report on them", async () => {
  work.write(
    "fours.yaml",
    JOB.replace("clicks.csv", "fours.csv")
      .replace("size: 4", "size: 4, capacity: 8192")
      .replace("passes: 2, batchSize: 32", "batchSize: 1000"),
  );
  const command = work.scull("train fours.yaml --json --pservers 4");
  await command.succeeds();
  const { shards } = await command.event("table");
  expect(shards.reduce((sum, { rows }) => sum + rows, 0)).toBe(4000);
  for (const { rows, bytes, requests } of shards) {
    expect(Math.abs(rows - 1000)).toBeLessThan(100);
    expect([bytes, requests]).toEqual([2048 * (17 + 4 * 8), shards[0].requests]);
  }
});
