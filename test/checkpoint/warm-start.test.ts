// --init pairs a job's inputs with those of the earlier model.
import { expect, test } from "vitest";
import { Workspace } from "../support/cli.js";
import { metricsOf, trainHere } from "../support/runs.js";

const jobReading = (columns: unknown): string =>
  JSON.stringify({
    data: { format: "csv", train: "rows.csv", header: false },
    inputs: { x: { type: "dense", columns }, y: { type: "dense", columns: [2] } },
    layers: { out: { type: "fc", input: "x", size: 1 } },
    cost: { type: "squaredError", label: "y" },
    optimizer: { type: "sgd", learningRate: 0.1 },
  });

const work = new Workspace({
  "rows.csv": "1,0,1\n0,1,2\n1,1,3\n",
  "list.json": jobReading(["0..1"]),
  "lone.json": jobReading("0..1"),
});

test("`columns` may be one range in place of a list", async () => {
  const costs: number[] = [];
  for (const name of ["list", "lone"]) {
    await trainHere(work, name, { job: `${name}.json` });
    await trainHere(work, `${name}-next`, { job: `${name}.json`, init: name });
    costs.push(metricsOf(work.path(`${name}-next`))[0].cost);
  }
  expect(costs[1]).toBe(costs[0]);
  expect(costs[1]).toBeLessThan(metricsOf(work.path("lone"))[0].cost);
});
