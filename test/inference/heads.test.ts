// A model of several tasks: each head's predictions and scores, on every way out of a run.
import { readFileSync } from "node:fs";
import { beforeAll, expect, test } from "vitest";
import { Random, range } from "../../dist/compute/index.js";
import { readSnapshot } from "../../dist/report/index.js";
import { chunks, mean } from "../gradientmachine/support.js";
import { Workspace } from "../support/cli.js";
import { eventsOf, outputOf, refusalOf } from "../support/here.js";
import { trainHere } from "../support/runs.js";

const random = new Random("heads");
const rows = range(240).map((i) => {
  const [a, noise] = [random.normal(), random.normal()];
  return {
    shop: `shop ${i % 4}`,
    a,
    noise,
    click: +(a > 0),
    price: i % 3 ? Math.exp(3 + a) : "",
    area: i % 3 ? 50 - 9 * a : "",
  };
});
const labelled = rows.filter(({ price }) => price !== "");
const csvOf = (some: object[]) => [Object.keys(some[0]), ...some.map(Object.values)].join("\n");

const work = new Workspace({
  "rows.csv": csvOf(rows),
  "new.csv": csvOf(rows.map(({ a, noise }) => ({ a, noise }))),
  "job.yaml": `data: { format: csv, train: rows.csv, validation: { last: 0.25 }, test: rows.csv }
inputs:
  x: { type: dense, columns: [a, noise] }
  click: { type: class }
  sizes: { type: dense, columns: [price, area], transform: log, standardize: true, optional: true }
layers:
  logit: { type: fc, input: x, size: 1 }
  estimates: { type: fc, input: x, size: 2 }
cost:
  - { name: clicks, type: logistic, input: logit, label: click }
  - { name: sizes, type: squaredError, input: estimates, label: sizes, weight: 2 }
evaluators: [{ type: groupAuc, group: shop }, { type: mae, cost: sizes }, { type: r2, cost: sizes }]
optimizer: { type: adam, learningRate: 0.1 }
train: { passes: 6, batchSize: 20, best: sizes.cost }
`,
});

let events;
beforeAll(async () => void (events = await trainHere(work, "run")));

test("each head is predicted by its name, and scored on the rows that have its label", async () => {
  const predictions = await eventsOf(work, "predict run new.csv");
  expect(predictions[0]).toMatchObject(predictions[0].heads.clicks);
  const errors = (column: string, at: number) =>
    rows.flatMap((row, i) => (row[column] === "" ? [] : predictions[i].heads.sizes.output[at] - row[column]));
  const r2 = (column: string, at: number) => {
    const centre = mean(labelled.map((row) => row[column]));
    return 1 - mean(errors(column, at).map((e) => e * e)) / mean(labelled.map((row) => (row[column] - centre) ** 2));
  };
  const [price, area] = ["price", "area"].map((column, at) => mean(errors(column, at).map(Math.abs)));
  const { test: scores, validation, bestPass } = events.at(-1);
  const expected = {
    mae: (price + area) / 2,
    "mae.price": price,
    "mae.area": area,
    "r2.price": r2("price", 0),
    "r2.area": r2("area", 1),
    groupAuc: 1,
  };
  for (const [name, value] of Object.entries(expected)) expect(scores[name], name).toBeCloseTo(value, 3);
  expect(scores["r2.price"]).toBeGreaterThan(0.95);
  expect(scores.cost).toBeCloseTo(scores["clicks.cost"] + 2 * scores["sizes.cost"], 6);
  expect(validation).toEqual(events.find(({ event, pass }) => event === "pass" && pass === bestPass).validation);

  const [header, first] = (await outputOf(work, "predict run new.csv")).split("\n");
  expect(header).toBe("clicks,clicks_p_0,clicks_p_1,sizes_0,sizes_1");
  expect(first).toBe([predictions[0].label, predictions[0].output, predictions[0].heads.sizes.output].join());
});

test("the report draws each head, and a regression's points are in the label's units", async () => {
  const [clicks, sizes] = (await readSnapshot(work.path("run/report.html")))!.heads!;
  expect(clicks.classification.source).toBe("clicks, test data");
  expect(chunks(sizes.regression.points, 2)[0].map(([actual]) => actual)).toEqual(
    [labelled[0].price, labelled[0].area].map((x) => expect.closeTo(x, 3)),
  );
  expect(readFileSync(work.path("run/report.html"), "utf8").match(/class="dot/g)).toHaveLength(2 * labelled.length);
});

test("--cost gives the cost that a test of that row alone would, and needs the labels", async () => {
  const predictions = await eventsOf(work, "predict run rows.csv --cost");
  for (const row of [0, 1]) {
    work.write("one.csv", csvOf([rows[row]]));
    expect(predictions[row].cost).toBeCloseTo((await eventsOf(work, "test run one.csv"))[0].test.cost, 5);
  }
  expect(await refusalOf(work, "predict run new.csv --cost")).toContain('there is no column "click"');
});

test("--importance finds the column that matters", async () => {
  const [{ importance }] = await eventsOf(work, "test run --importance");
  expect(importance.map(({ column }) => column)).toEqual(["a", "noise"]);
  expect(importance[0].change.groupAuc).toBeLessThan(-0.35);
  expect(Math.abs(importance[1].change.groupAuc)).toBeLessThan(0.02);
  expect(await outputOf(work, "test run --importance")).toMatch(/^shuffled +cost +groupAuc.*\na +\+\d/m);
});

test("rows that are held out of sampled training files stand for all the rows", async () => {
  const set = [
    "cost={ type: logistic, input: logit, label: click, negativesKept: 0.1 }",
    "layers.estimates=null",
    "inputs.sizes=null",
  ];
  const fixed = [
    "layers.logit.bias=false",
    "parameters.logit={ initializer: { type: constant, value: 0 }, learningRateScale: 0 }",
  ];
  const { validation } = (
    await trainHere(work, "sampled", { set: [...set, ...fixed, "evaluators=[calibration]", "train={ passes: 1 }"] })
  ).at(-1)!;
  const positives = rows.slice(180).filter(({ click }) => click).length;
  const all = positives + 10 * (60 - positives);
  expect(validation.calibration).toBeCloseTo(all / 11 / positives, 5);
  expect(validation.cost).toBeCloseTo(-(positives * Math.log(1 / 11) + (all - positives) * Math.log(10 / 11)) / all, 5);
});

test("a cost with `head: false` is trained, and not predicted", async () => {
  await trainHere(work, "one", { set: ["cost.1.head=false", "train={passes: 1}"] });
  expect(await outputOf(work, "predict one new.csv")).toMatch(/^prediction,p_0,p_1\r?\n/);
});

test("shuffling the column of a score's groups leaves the groups as they are", async () => {
  const inputs = ["inputs.sizes=null", "inputs.shop={type: class}", "inputs.same={type: class, column: shop}"];
  const model = [
    "layers={shops: {type: embedding, input: shop, size: 2}, logit: {type: fc, input: [x, shops], size: 1}}",
    "cost={type: logistic, label: click}",
    "train={passes: 1}",
  ];
  const changes = [];
  for (const group of ["shop", "same"]) {
    await trainHere(work, group, { set: [...inputs, ...model, `evaluators=[{type: groupAuc, group: ${group}}]`] });
    const [{ importance }] = await eventsOf(work, `test ${group} --importance`);
    changes.push(importance.find(({ column }) => column === "shop").change.groupAuc);
  }
  expect(changes[0]).toBe(changes[1]);
});

test("rows that all lack their label have no cost", async () => {
  work.write("none.csv", csvOf(rows.filter(({ price }) => price === "")));
  const set = [
    "cost={type: squaredError, input: estimates, label: sizes}",
    "layers.logit=null",
    "evaluators=[]",
    "train={passes: 1}",
  ];
  const unscored = trainHere(work, "unscored", { set: [...set, `data.validation=${work.path("none.csv")}`] });
  await expect(unscored).rejects.toThrow("data.validation: no row of it has a label");
  await trainHere(work, "sizes", { set: [...set, "data.validation={last: 0.5, by: a}"] });
  expect(await refusalOf(work, "test sizes none.csv")).toMatch("no row has a label");
  expect((await eventsOf(work, "predict sizes rows.csv --cost")).slice(0, 2).map(({ cost }) => cost)).toEqual([
    null,
    expect.any(Number),
  ]);
});

test.for([
  ["cost.0.negativesKept=0.5", "would leave the other heads uncalibrated"],
  ["cost.2={name: clicks, type: logistic, input: logit, label: click}", "named clicks too"],
])("%s is refused", async ([set, message]) => {
  await expect(trainHere(work, "refused", { set: [set] })).rejects.toThrow(message);
});
