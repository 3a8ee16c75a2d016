// What import makes of XGBoost's files, good and bad, and export of the result.
import { existsSync, readFileSync, truncateSync } from "node:fs";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { importXgboost, toXgboost } from "../../../dist/convert/index.js";
import { loadLinearModel } from "../../../dist/inference/index.js";
import { parseOverride } from "../../../dist/job/index.js";
import { UsageError } from "../../../dist/files/index.js";
import { Workspace } from "../../support/cli.js";
import { factsOf, tensorsOf } from "../../support/runs.js";
import { CASES, expectAnswers, fixtures, jsonIn } from "./support.js";

const workspace = new Workspace(fixtures);
let made = 0;

async function imported(file: string, { set = [] as string[], config = "", ending = "" } = {}) {
  const out = workspace.path(`out${made++}${ending}`);
  const request = { file: workspace.path(file), out, overrides: set.map(parseOverride), overwrite: false };
  return { out, ...(await importXgboost({ ...request, config: config ? workspace.path(config) : undefined })) };
}

function edited(file: string, from: string | RegExp, to: string): string {
  const text = fixtures[file].toString();
  expect(text).toMatch(from);
  workspace.write(`edited${++made}.json`, text.replace(from, to));
  return `edited${made}.json`;
}

test("an imported model predicts as XGBoost did, with the same contributions", async () => {
  await workspace.scull("import classes.json --out classes").succeeds();
  await expectAnswers(workspace, "classes", "classes.libsvm", jsonIn(workspace, "classes.answers.json"));
});

test.for(CASES)("%s: importing and exporting keeps every weight, the base and the objective", async (name) => {
  const { text } = toXgboost(await loadLinearModel((await imported(`${name}.json`)).out), true);
  const essence = ({ learner }) => ({
    names: learner.feature_names,
    objective: learner.objective,
    rounds: learner.gradient_booster.model.boosted_rounds,
    weights: learner.gradient_booster.model.weights.map((weight) => Math.fround(weight) + 0),
    shape: ["num_class", "num_feature", "num_target"].map((key) => learner.learner_model_param[key]),
    base: expect.closeTo(JSON.parse(learner.learner_model_param.base_score)[0], 6),
  });
  const found = JSON.parse([...text].join(""));
  const base = JSON.parse(found.learner.learner_model_param.base_score)[0];
  expect({ ...essence(found), base }).toEqual(essence(jsonIn(workspace, `${name}.json`)));
});

test("base_score may be one number, and the file may start with a byte order mark", async () => {
  const expected = await tensorsOf((await imported("regression.json")).out);
  expect([...expected["out.base_margin"]]).toEqual([0.25]);
  for (const file of [edited("regression.json", "[2.5E-1]", "2.5E-1"), edited("regression.json", /^/, "\uFEFF")])
    expect(await tensorsOf((await imported(file)).out)).toEqual(expected);
});

test.for<[string, () => string, RegExp]>([
  ["trees", () => "trees.json", /expected the booster gblinear, found "gbtree"/],
  ["UBJSON", () => "model.ubj", /UBJSON.*save_model\(\)/],
  ["no file", () => "absent.json", /no such file/],
  ["a folder", () => ".", /found a folder/],
  ["other JSON", () => "binary.answers.json", /has no "learner"/],
  ["a cut file", () => edited("binary.json", /"learner_model_param.*/, ""), /expected JSON/],
  ["deep nesting", () => edited("binary.json", /.*/, "[".repeat(1e5) + "]".repeat(1e5)), /has no "learner"/],
  ["an objective", () => edited("binary.json", "binary:logistic", "count:poisson"), /objective.name.*"count:poisson"/],
  ["a length", () => edited("classes.json", '"weights":[', '"weights":[1,'), /× 3 = 15 weights, found 16/],
  [
    "a null weight",
    () => edited("binary.json", /"weights":\[[^,]*/, '"weights":[null'),
    /weight 0: expected a float32/,
  ],
  [
    "a huge weight",
    () => edited("binary.json", /"weights":\[[^,]*/, '"weights":[1e39'),
    /weight 0: expected a float32/,
  ],
  [
    "a huge size",
    () => edited("binary.json", '"num_feature":"4"', '"num_feature":"4000000000"'),
    /num_feature: .* up to/,
  ],
  ["an empty base", () => edited("regression.json", "[2.5E-1]", "[]"), /base_score: expected a number/],
  ["a decimal comma", () => edited("regression.json", "[2.5E-1]", "0,25"), /base_score: expected a number/],
  ["a base past 1", () => edited("fraction.json", "[9.99E-1]", "[2E0]"), /base_score: expected a probability/],
  ["a repeated name", () => edited("binary.json", '"dose"', '"age"'), /3 of them distinct/],
  ["a config", () => "binary.config.json", /makes a job/],
])("refuses %s, and writes nothing", async ([, file, message]) => {
  const error = await imported(file()).catch((error) => error);
  expect(error).toBeInstanceOf(UsageError);
  expect(error.message).toMatch(message);
  expect(existsSync(workspace.path(`out${made - 1}`))).toBe(false);
});

test("refuses a huge file by its size", async () => {
  workspace.write("huge.json", "");
  truncateSync(workspace.path("huge.json"), 2 ** 28 + 1);
  await expect(imported("huge.json")).rejects.toThrow(/at most 256 MiB/);
});

test.for([
  ["inputs.features.size=5", /expected the model's 4 features/],
  ["inputs.features.size=null", /expected the model's 4 features/],
  ["inputs.label.shape=[2]", /since label has 2 values/],
  ["layers.out.size=2", /the layer and the cost are those of/],
  ["optimizer.l2=-1", /--set optimizer.l2=-1: optimizer.l2: expected at least 0/],
  ["data.format=csv", /inputs.features.columns/],
] as const)("refuses --set %s", async ([set, message]) => {
  await expect(imported("regression.json", { set: [set] })).rejects.toThrow(message);
});

test("a config's settings become the job's, and the rest are named", async () => {
  const regression = await imported("regression.config.json", { ending: ".yaml" });
  expect(parse(regression.job!).optimizer).toEqual({
    type: "coordinateDescent",
    learningRate: 0.3,
    l1: 0.01,
    l2: 0.1,
    selector: "greedy",
    topK: 2,
    tolerance: 0,
    baseScore: 0.25,
  });
  expect(regression.notes.join("\n")).not.toContain("lambda 0");

  const file = edited("binary.config.json", '"seed_per_iteration": "0"', '"seed_per_iteration": "1", "novel": "3"');
  const { out, notes } = await imported("binary.json", { config: file });
  const { job } = await factsOf(out, "model");
  expect(job.optimizer).toMatchObject({ type: "coordinateDescent", l2: 0.1, positiveWeight: 2 });
  expect(job.optimizer).not.toHaveProperty("baseScore");
  expect(JSON.parse(readFileSync(`${out}/resolved-job.json`, "utf8")).evaluators).toEqual(["auc"]);
  expect(notes.join("\n")).toMatch(/seed_per_iteration "1", novel "3".*"aucpr"/s);
});

test("a config with no penalty gets a warning, and one that contradicts itself or its model is refused", async () => {
  const bare = edited("binary.config.json", /(lambda|alpha)": "[^"]*"/g, '$1": "0"');
  expect((await imported(bare, { ending: ".yaml" })).notes[0]).toMatch(/lambda 0 and alpha 0. XGBoost 3.4.2/);
  expect((await imported(bare, { ending: ".yaml", set: ["optimizer.l2=0"] })).notes.join()).not.toContain("lambda 0");
  expect((await imported("binary.json", { config: bare })).notes[0]).toContain("lambda 0");
  const torn = edited("binary.config.json", '"eta": "0.5"', '"eta": "0.2"');
  await expect(imported(torn, { ending: ".yaml" })).rejects.toThrow(/eta and learning_rate are one parameter/);
  await expect(imported("binary.json", { config: "classes.config.json" })).rejects.toThrow(/cost is crossEntropy/);
});
