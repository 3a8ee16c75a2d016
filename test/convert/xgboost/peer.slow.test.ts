// Models pass between scull and a real XGBoost, in both directions.
import { execFileSync } from "node:child_process";
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { Workspace } from "../../support/cli.js";
import { describeWithXgboost } from "../../support/programs.js";
import { heartFiles, trainHere } from "../../support/runs.js";
import { type Answers, CASES, expectAnswers, fixtures, jsonIn } from "./support.js";

describeWithXgboost("XGBoost itself", () => {
  // Each fifth row lacks a number.
  const table = Array.from(
    { length: 40 },
    (_, i) => `${i % 3 ? "no" : "yes"},${i % 7},${i % 5 ? (i * 3) % 11 : ""},${i % 3}\n`,
  );
  const workspace = new Workspace({
    ...fixtures,
    heart_scale: heartFiles.heart_scale,
    "table.csv": `label,a,b,c\n${table.join("")}`,
    "odd.csv": `label,a,b<1,c\n${table.join("")}`,
  });
  const peer = (...args: string[]) =>
    execFileSync(process.env.SCULL_TEST_XGBOOST!, [join(import.meta.dirname, "peer.py"), ...args], {
      cwd: workspace.path(),
      encoding: "utf8",
      timeout: 50_000,
    });
  async function exported(run: string, file: string, flags = ""): Promise<Answers> {
    await workspace.scull(`export ${run} --format xgboost --out ${run}.export.json --overwrite ${flags}`).succeeds();
    return JSON.parse(peer("predict", `${run}.export.json`, file))[0];
  }
  beforeAll(() => {
    mkdirSync(workspace.path("fresh"));
    peer("write", "fresh");
  }, 60_000);

  test.for(CASES)("%s: its model answers alike in scull, and back in XGBoost", async (name) => {
    const [run, file] = [`fresh/${name}`, `fresh/${name}.libsvm`];
    const config = ["targets", "labels"].includes(name) ? "" : `--config ${run}.config.json`;
    await workspace.scull(`import ${run}.json --out ${run} ${config}`).succeeds();
    const answers = jsonIn(workspace, `${run}.answers.json`);
    await expectAnswers(workspace, run, file, answers);
    expect(await exported(run, file)).toEqual(answers);
  });

  const [sgd, descent] = [
    { type: "sgd", learningRate: 0.05 },
    { type: "coordinateDescent", l2: 0.1, l1: 0.01 },
  ];
  const [sparse, dense] = [{ type: "sparse" }, { type: "dense" }];
  const scaled = { ...dense, columns: "1..3", standardize: true, fill: 0 };
  const heartNames = Array.from({ length: 13 }, (_, i) => `x${i + 1}`);

  async function train(run: string, file: string, cost: string, optimizer: object, features: object, layer = {}) {
    const job = {
      data: { format: file.endsWith(".csv") ? "csv" : "libsvm", train: file },
      inputs: { ...features, label: { type: cost === "logistic" || cost === "crossEntropy" ? "class" : "dense" } },
      layers: {
        out: { type: "fc", input: Object.keys(features).reverse(), size: cost === "crossEntropy" ? 3 : 1, ...layer },
      },
      cost: { type: cost, label: "label" },
      optimizer,
      train: { passes: 3 },
    };
    workspace.write(`${run}.job.json`, JSON.stringify(job));
    await trainHere(workspace, run, { job: `${run}.job.json` });
  }

  test.for<[string, string, string, object, object, string[]?, object?]>([
    ["regression", "regression.libsvm", "squaredError", descent, { features: sparse }],
    ["classes", "classes.libsvm", "crossEntropy", descent, { features: sparse }],
    [
      "fractions",
      "fraction.libsvm",
      "multiLabel",
      { ...descent, baseScore: 0.999, learningRate: 0.001 },
      { features: sparse },
    ],
    [
      "no-bias",
      "regression.libsvm",
      "squaredError",
      { type: "lbfgs" },
      { features: sparse },
      undefined,
      { bias: false },
    ],
    ["subnormal", "binary.libsvm", "logistic", { ...descent, learningRate: 1e-40 }, { features: sparse }],
    [
      "from-1",
      "heart_scale",
      "logistic",
      descent,
      { features: { ...sparse, indexFrom: 1, names: heartNames } },
      ["(unused features.0)", ...heartNames],
    ],
    ["standardized", "heart_scale", "logistic", sgd, { features: { ...dense, standardize: true } }],
    ["divided", "classes.libsvm", "crossEntropy", sgd, { features: { ...dense, divideBy: 4 } }],
    ["missing", "table.csv", "logistic", descent, { features: scaled }, ["a", "b", "c"]],
    [
      "two-inputs",
      "table.csv",
      "logistic",
      sgd,
      { rest: { ...sparse, columns: "b..c" }, a: { ...dense, divideBy: 7 } },
      ["a", "b", "c"],
    ],
  ])("%s: scull's model answers alike in XGBoost", async ([run, file, cost, optimizer, features, names, layer]) => {
    await train(run, file, cost, optimizer, features, layer);
    const answers = await exported(run, file);
    expect(answers.names).toEqual(names ?? null);
    await expectAnswers(workspace, run, file, answers);
    if (names) expect(await exported(run, file, "--no-names")).toEqual({ ...answers, names: null });
  });

  test("names that XGBoost would refuse are left out", async () => {
    await train("odd", "odd.csv", "logistic", sgd, { features: scaled });
    const answers = await exported("odd", "odd.csv");
    expect(answers.names).toBeNull();
    await expectAnswers(workspace, "odd", "odd.csv", answers, ["a", "b<1", "c"]);
  });
});
