// What `scull init` makes of a file, and what `scull compare` makes of the runs.
import { readFileSync, rmSync } from "node:fs";
import Papa from "papaparse";
import { describe, expect, test } from "vitest";
import { parse } from "yaml";
import { Workspace } from "../../support/cli.js";
import { runHere } from "../../support/here.js";
import { heartFiles, trainHere } from "../../support/runs.js";
import { customers } from "./support.js";

const rows = customers(600, "first");
const work = new Workspace({ ...heartFiles, "customers.csv": Papa.unparse(rows) });
const scull = (line: string) => runHere(work.path(), line.split(" "));

async function init(name: string, content: string, flags = "") {
  work.write(name, content);
  const { stdout, refusal } = await scull(`init ${name} --out ${name}.yaml ${flags}`.trim());
  expect(refusal).toBeUndefined();
  return { stdout, job: parse(readFileSync(work.path(`${name}.yaml`), "utf8")) };
}

describe("scull init", () => {
  test.for([
    ["plain.csv", Papa.unparse(rows)],
    ["saved.csv", `\uFEFF${Papa.unparse(rows, { delimiter: ";", quotes: true })}\r\n\r\n`],
    ["tabs.tsv", Papa.unparse(rows, { delimiter: "\t" })],
    ["lines.jsonl", rows.map((row) => JSON.stringify(row)).join("\n")],
  ])("finds the label and each column's kind in %s", async ([name, content]) => {
    const { stdout, job } = await init(name, content);
    expect(job.inputs).toMatchObject({
      numbers: { columns: ["months", "bill"] },
      categories: { columns: ["plan"] },
      label: { type: "class", column: "churn" },
    });
    expect(stdout).toContain('Left out "customerID": it looks like an id');
    expect(stdout).toContain('Left out "joined": it looks like a date');
  });

  test("leaves out a recoded copy of the label, and warns of a rare class", async () => {
    const rare = rows.map((row, i) => ({ ...row, left: +(i % 20 === 0), churn: i % 20 === 0 ? "yes" : "no" }));
    const { stdout, job } = await init("rare.csv", Papa.unparse(rare));
    expect(stdout).toContain('Left out "left": it looks like a copy of the label');
    expect(stdout).toMatch(/Warning: .*"yes"/);
    expect(job.evaluators).toContain("f1");
  });

  test("keeps a column's name as text, whatever it holds", async () => {
    const name = "a: [b]\n# c";
    const { job } = await init("odd.csv", Papa.unparse(rows.map(({ bill, churn }) => ({ [name]: bill, churn }))));
    expect(job.inputs.numbers.columns).toEqual([name]);
    expect(Object.keys(job.inputs)).toEqual(["numbers", "label"]);
  });

  test("reads keys that the first object lacks, and names one that few have", async () => {
    const objects = rows.map(({ plan, churn, ...row }, i) => ({
      ...row,
      ...(i > 0 && { plan, churn }),
      ...(i === 5 && { coupon: 10 }),
    }));
    const { stdout, job } = await init("gaps.jsonl", objects.map((row) => JSON.stringify(row)).join("\n"));
    expect(job.inputs).toMatchObject({
      numbers: { columns: ["months", "bill"] },
      categories: { columns: ["plan"] },
      label: { column: "churn" },
    });
    expect(stdout).toContain('Left out "coupon": it is in only 1 of the 600 rows');
    const events = await trainHere(work, "gaps", { job: "gaps.jsonl.yaml", set: ["train.passes=8"] });
    expect(events.findLast(({ event }) => event === "pass")!.validation.accuracy).toBeGreaterThan(0.9);
  });

  test.for([0, 2])("reads a JSON array, indented by %i", async (indent) => {
    const { job } = await init(`array-${indent}.json`, JSON.stringify(rows, null, indent));
    expect(job.data).toMatchObject({ format: "json" });
  });

  test("lets --set remove a key whose parent the job lacks", async () => {
    const { job } = await init("unset.json", JSON.stringify(rows), "--set cluster.trainers=null");
    expect(job.cluster).toBeUndefined();
  });

  test("solves a linear model of LIBSVM's pairs", async () => {
    await init("heart", heartFiles.heart_scale, "--test heart");
    expect((await trainHere(work, "solved", { job: "heart.yaml" })).at(-1)!.test.accuracy).toBeGreaterThan(0.8);
  });

  test.for([
    ["init customers.csv --label chrun --out a.yaml", 'did you mean "churn"'],
    ["init customers.csv --label customerID --out a.yaml", "cannot be the label"],
    ["init customers.csv", "--overwrite"],
    ["init absent.csv --out a.yaml", "absent.csv"],
  ])("refuses %s", async ([line, cause]) => {
    expect((await scull(line)).refusal).toContain(cause);
  });
});

describe("scull compare", () => {
  const compare = async (runs: string) =>
    (await scull(`compare ${runs} --json`)).stdout
      .trim()
      .split("\n")
      .map((line) => JSON.parse(line));

  test("gives the keys that differ, the scores, and the majority's accuracy", async () => {
    await init("churn.csv", Papa.unparse(rows), "--test customers.csv");
    const [job, set] = ["churn.csv.yaml", ["train.passes=8"]];
    const done = (await trainHere(work, "narrow", { job, set })).at(-1)!;
    await trainHere(work, "wide", { job, set: [...set, "layers.hidden.size=80", "optimizer.clipNorm=2"] });
    const [narrow, wide] = await compare("narrow wide");
    expect(narrow.settings).toEqual({ "layers.hidden.size": 64, "optimizer.clipNorm": null });
    expect(wide.settings).toEqual({ "layers.hidden.size": 80, "optimizer.clipNorm": 2 });
    expect(narrow.test).toEqual(done.test);
    const score = rows.filter(({ churn }) => churn === "no").length / rows.length;
    expect(narrow.baseline).toEqual({ answer: "majority", evaluator: "accuracy", rows: "test", score });
    expect(narrow.test.accuracy).toBeGreaterThan(0.95);
    expect((await scull("compare narrow wide")).stdout).toMatch(/^layers.hidden.size +64 +80$/m);
  });

  test("gives the mean's error for a regression, and a note once the data has gone", async () => {
    await init("bills.csv", Papa.unparse(rows), "--label bill");
    await trainHere(work, "bills", { job: "bills.csv.yaml", set: ["train.passes=8"] });
    const mean = rows.reduce((sum, { bill }) => sum + +bill, 0) / rows.length;
    const deviation = Math.sqrt(rows.reduce((sum, { bill }) => sum + (+bill - mean) ** 2, 0) / rows.length);
    const [{ baseline, validation }] = await compare("bills");
    expect(baseline).toEqual({ answer: "mean", evaluator: "rmse", rows: "train", score: expect.closeTo(deviation, 4) });
    expect(validation.rmse).toBeLessThan(0.7 * deviation);

    rmSync(work.path("bills.csv"));
    const { stdout, stderr } = await scull("compare bills");
    expect(stdout).toContain("Validation rmse");
    expect(stderr).toContain("bills has no baseline");
  });

  test("refuses a folder that holds no run", async () => {
    expect((await scull("compare .")).refusal).toContain("expected a run's folder");
  });
});
