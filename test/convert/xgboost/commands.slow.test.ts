// import, export and predict --contributions as real processes, against XGBoost's stored answers.
import { existsSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { Workspace } from "../../support/cli.js";
import { eventsOf } from "../../support/here.js";
import { heartFiles, tensorsOf, trainHere } from "../../support/runs.js";
import { CASES, expectAnswers, expectClose, fixtures, jsonIn } from "./support.js";

const workspace = new Workspace({ ...fixtures, ...heartFiles });
const run = async (line: string) => (await workspace.scull(line).succeeds()).stdout;
const flat = async (folder: string) =>
  Object.entries(await tensorsOf(workspace.path(folder)))
    .sort(([a], [b]) => a.localeCompare(b))
    .flatMap(([, values]) => [...values]);

test.for(CASES)("%s: an imported model answers as XGBoost did", async (name) => {
  await run(`import ${name}.json --out ${name}`);
  await expectAnswers(workspace, name, `${name}.libsvm`, jsonIn(workspace, `${name}.answers.json`));
});

test.for(["binary", "regression", "classes"])("%s: a config's job trains XGBoost's weights", async (name) => {
  const set = `--set data.train=${name}.libsvm --set train.passes=4`;
  workspace.write("jobs/.keep", "");
  await run(`import ${name}.config.json --out jobs/${name}.yaml ${set}`);
  await run(`train jobs/${name}.yaml --out ${name}-trained`);
  await run(`import ${name}.json --out ${name}-theirs`);
  expectClose(await flat(`${name}-trained`), await flat(`${name}-theirs`));
});

test("training goes on from an imported model as if it had never stopped", async () => {
  const data = "--set data.train=binary.libsvm";
  await run(`import binary.json --config binary.config.json --out four ${data}`);
  await run("train four/resolved-job.json --init four --out six --set train.passes=2");
  await run("train four/resolved-job.json --out unbroken --set train.passes=6");
  expectClose(await flat("six"), await flat("unbroken"));

  expect(await workspace.scull("import binary.json --out six").fails(2)).toContain("Give --overwrite");
  await run("import binary.json --out six --overwrite");
  expect(existsSync(workspace.path("six/checkpoint.safetensors"))).toBe(false);
  expect(await flat("six")).toEqual(await flat("four"));
});

test("test gives XGBoost's log loss, and takes -1 and +1 when told to", async () => {
  const text = fixtures["binary.libsvm"].toString();
  workspace.write("signed.libsvm", text.replaceAll(/^0/gm, "-1").replaceAll(/^1/gm, "+1"));
  const { predictions } = jsonIn(workspace, "binary.answers.json");
  const losses = text
    .match(/^\d/gm)!
    .map((y, row) => -Math.log(y === "1" ? predictions[row][0] : 1 - predictions[row][0]));
  const expected = losses.reduce((a, b) => a + b) / losses.length;
  await run("import binary.json --out plain");
  await run("import binary.json --out signed --set inputs.label.positive=1");
  for (const line of ["plain binary.libsvm", "signed signed.libsvm"])
    expectClose([(await eventsOf(workspace, `test ${line}`))[0].test.logLoss], [expected]);
  expect(await workspace.scull("test plain signed.libsvm").fails(2)).toMatch(/from 0 to 1, found "-1"/);
});

test("weights and contributions go by name, which stays text", async () => {
  const model = jsonIn(workspace, "binary.json");
  model.learner.gradient_booster.model.weights = [0.5, -2, 0, 4, 0.25];
  model.learner.learner_model_param.base_score = "[5E-1]";
  workspace.write("round.json", JSON.stringify(model));
  workspace.write("new.csv", 'id,dose,"größe, cm",=1+1,age\n@a,1,3,,0\nb,0,0,0.5,2\n');
  await run("import round.json --out round --set data.format=csv");
  expect(await run("export round --format weights")).toBe(
    `feature,class,weight\nage,1,0.5\n"'=1+1",1,-2\n"größe, cm",1,0\ndose,1,4\n(bias),1,0.25\n(base),1,0\n`,
  );
  expect((await run("predict round new.csv --contributions --keep id")).split("\n")).toEqual([
    "id,row,feature,class,contribution",
    `"'@a",1,"größe, cm",1,0`,
    `"'@a",1,dose,1,4`,
    `"'@a",1,(bias),1,0.25`,
    "b,2,age,1,1",
    `b,2,"'=1+1",1,-1`,
    "b,2,(bias),1,0.25",
    "",
  ]);
  expect(await workspace.scull("export round --format xgboost --out new.csv").fails(2)).toContain("Give --overwrite");
  expect(readFileSync(workspace.path("new.csv"), "utf8")).toMatch(/^id,/);
});

const TABLE = ["data.format=csv", "data.test=null", "inputs.features.columns=[a,b]"];

test.for<[string, string, string[], RegExp]>([
  ["depth", "job.yaml", [], /it has 3 layers/],
  ["activation", "linear.yaml", ["layers.out.activation=tanh"], /the activation tanh/],
  ["cost", "linear.yaml", ["cost.type=modifiedHuber"], /this model's is modifiedHuber/],
  [
    "fill",
    "linear.yaml",
    [...TABLE, "inputs.features.fill=mean"],
    /`fill: mean`, but XGBoost takes a missing number as 0/,
  ],
  ["centring", "linear.yaml", [...TABLE, "inputs.features.standardize=true"], /mean is so much larger/],
])("export refuses a model for its %s", async ([name, job, set, message]) => {
  workspace.write("times.csv", "label,a,b\n0,1700000001,1\n1,1700000002,2\n0,1700000000,4\n");
  const data = set.includes(TABLE[0]) ? [`data.train=${workspace.path("times.csv")}`] : [];
  await trainHere(workspace, name, { job, set: [...set, ...data, "train.passes=1"] });
  expect(await workspace.scull(`export ${name} --format xgboost --out ${name}-export.json`).fails(2)).toMatch(message);
  expect(existsSync(workspace.path(`${name}-export.json`))).toBe(false);
});
