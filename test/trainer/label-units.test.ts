// A scaled label's own units, wherever a trained model is read on the host.
import { expect, test } from "vitest";
import { Random, range } from "../../dist/compute/index.js";
import { compareRuns } from "../../dist/tools/index.js";
import { computeContributions } from "../../dist/inference/linear/contributions.js";
import { loadLinearModel } from "../../dist/inference/linear/model.js";
import { toXgboost } from "../../dist/convert/xgboost/export.js";
import { expectClose, mean, sum } from "../gradientmachine/support.js";
import { Workspace } from "../support/cli.js";
import { eventsOf } from "../support/here.js";
import { trainHere } from "../support/runs.js";

const random = new Random("units");
const rows = range(40).map(() => {
  const x = random.below(100);
  return { x, low: 5000 + 30 * x, high: -200 + 2 * x, w: random.below(4), kind: Number(x < 15) };
});
const job = {
  data: { format: "csv", train: "rows.csv", test: "rows.csv" },
  inputs: {
    x: { type: "dense", standardize: true },
    w: { type: "dense" },
    y: { type: "dense", columns: ["low", "high"] },
  },
  layers: { out: { type: "fc", input: "x", size: 2 } },
  cost: { type: "squaredError", label: "y", rowWeight: "w" },
  optimizer: { type: "coordinateDescent", learningRate: 1 },
  train: { passes: 30 },
};
const work = new Workspace({
  "job.yaml": JSON.stringify(job),
  "rows.csv": ["x,low,high,w,kind", ...rows.map((row) => Object.values(row).join())].join("\n"),
});
const copies = rows.flatMap((row) => range(row.w).map(() => row));
const labels = rows.flatMap(({ low, high }) => [low, high]);

test.for(["standardize=true", "divideBy=1000"])("a linear model of a label with %s", async (scaling) => {
  const run = work.path(scaling);
  await trainHere(work, scaling, { set: [`inputs.y.${scaling}`] });
  const predictions = await eventsOf(work, `predict ${scaling} rows.csv`);
  expectClose(
    predictions.flatMap(({ output = [] }) => output),
    labels,
  );

  const model = await loadLinearModel(run);
  const totals: number[] = [];
  for await (const { values } of computeContributions(model, work.path("rows.csv"), {}))
    totals.push(...values.map((parts) => sum([...parts])));
  expectClose(totals, labels);

  const { learner } = JSON.parse([...toXgboost(model, false).text].join(""));
  const { weights } = learner.gradient_booster.model;
  const bases = JSON.parse(learner.learner_model_param.base_score);
  expectClose(
    rows.flatMap(({ x }) => [0, 1].map((k) => bases[k] + weights[2 + k] + x * weights[k])),
    labels,
  );

  const variances = (["low", "high"] as const).map((column) => {
    const values = copies.map((row) => row[column]);
    return mean(values.map((value) => (value - mean(values)) ** 2));
  });
  expectClose([(await compareRuns([run])).runs[0].baseline!.score], [Math.sqrt(mean(variances))]);
});

test("the majority's accuracy counts rows by their weights", async () => {
  const set = ["inputs.y={ type: class, column: kind }", "cost.type=crossEntropy", "train.passes=1"];
  await trainHere(work, "classes", { set });
  const { baseline } = (await compareRuns([work.path("classes")])).runs[0];
  expect(baseline!.score).toBeCloseTo(mean(copies.map(({ kind }) => 1 - kind)), 12);
});
