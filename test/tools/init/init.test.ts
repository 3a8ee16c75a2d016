// What `scull init` makes of a file, and what `scull compare` makes of the runs.
import { readFileSync, rmSync } from "node:fs";
import Papa from "papaparse";
import { describe, expect, test } from "vitest";
import { parse } from "yaml";
import { range } from "../../../dist/compute/index.js";
import { mean, normals } from "../../gradientmachine/support.js";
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

const day = (i: number) => new Date(Date.UTC(2020, 0, 1 + i)).toJSON().slice(0, 10);

describe("scull init", () => {
  test("drafts a forecast of dates and values, which beats repeating the last value", async () => {
    const values = Array.from(
      normals(400, "sales"),
      (noise, i) => 100 + i / 20 + [0, 2, 3, 5, 12, 25, -15][i % 7] + 2 * noise,
    );
    const fileOf = (from: number, to: number) =>
      `day,sales\n${range(to - from)
        .map((i) => `${day(from + i)},${values[from + i]}\n`)
        .join("")}`;
    work.write("later.csv", fileOf(300 - 56, 400));
    const { job } = await init("sales.csv", fileOf(0, 300), "--test later.csv");
    expect(job.data).toMatchObject({ window: { past: 56, horizon: 6, by: "day" }, validation: { last: 0.15 } });
    const { test: scores } = (await trainHere(work, "sales", { job: "sales.csv.yaml", set: ["train.passes=30"] })).at(
      -1,
    )!;
    const repeated = range(95).flatMap((i) =>
      range(6).map((ahead) => Math.abs(values[300 + i + ahead] - values[299 + i])),
    );
    expect(scores.mae).toBeLessThan(mean(repeated) / 3);
  });

  test("learns the logarithms of series whose sizes are far apart", async () => {
    const transformFor = async (sizes: number[]) => {
      const lines = range(160).map((i) => `${day(i >> 1)},s${i % 2},${sizes[i % 2] * (3 + ((i * i) % 7))}\n`);
      const { job } = await init(
        `sizes-${sizes[1]}.csv`,
        `day,shop,units\n${lines.join("")}`,
        "--label units --horizon 2",
      );
      return [job.inputs.past.transform, job.inputs.label.transform];
    };
    expect(await transformFor([1, 1000])).toEqual(["log1p", "log1p"]);
    expect(await transformFor([1, 3])).toEqual([undefined, undefined]);
  });

  test("takes a few whole numbers for classes, says so, and follows the label's type if that is set", async () => {
    const fileOf = (values: number) =>
      `x,visits\n${range(90)
        .map((i) => `${Math.sin(i)},${(7 * i) % values}`)
        .join("\n")}`;
    const guessed = await init("visits.csv", fileOf(5));
    expect(guessed.job.cost.type).toBe("crossEntropy");
    const written = readFileSync(work.path("visits.csv.yaml"), "utf8").replaceAll(/\n\s*#/g, "");
    for (const text of [guessed.stdout, written]) expect(text).toMatch(/5 classes.*--set inputs.label.type=dense/);
    const counts = await init("counts.csv", fileOf(5), "--set inputs.label.type=dense");
    expect([counts.job.inputs.label.type, counts.job.cost.type]).toEqual(["dense", "squaredError"]);
    const codes = await init("codes.csv", fileOf(30), "--set inputs.label.type=class");
    expect(codes.stdout).toMatch(/30 classes(?!.*type=dense)/);
  });

  test("leaves out row labels and a label's -9999, and ranks the numbers of a small table that are uneven", async () => {
    const [even, income, coded, y] = ["even", "income", "coded", "y"].map((name) => normals(200, name));
    const lines = range(200).map((i) => [
      (i * 37) % 1009,
      even[i],
      Math.exp(2 * income[i]),
      i % 3 ? coded[i] : -999,
      i % 50 ? y[i] : -9999,
    ]);
    const { job, stdout } = await init("small.csv", `Unnamed: 0,even,income,coded,y\n${lines.join("\n")}`, "--label y");
    expect(job.inputs).toMatchObject({
      numbers: { columns: ["even", "income", "coded"] },
      levels: { columns: ["income", "coded"], transform: "quantile" },
      label: { missing: [-9999] },
    });
    expect(stdout).toContain("-9999");
  });

  test("drafts retrieval from a log, by its columns' names or by flags", async () => {
    const log = range(200)
      .map((i) => `u${i % 20},${(i * i) % 31},${day(i)}`)
      .join("\n");
    const { job } = await init("log.csv", `User ID,sku,at\n${log}`);
    expect(job).toMatchObject({
      data: { validation: { last: 1, per: "User ID", by: "at" } },
      cost: { type: "inBatchSoftmax" },
    });
    const { job: named } = await init("other.csv", `who,what,at\n${log}`, "--user who --item what");
    expect(named.inputs).toEqual({ user: { type: "ids", column: "who" }, item: { type: "ids", column: "what" } });
  });

  test("a log whose times are incomplete is refused, and the advice works", async () => {
    work.write(
      "holed.csv",
      `user,item,time\n${range(200)
        .map((i) => `u${i % 20},${(i * i) % 31},${i === 9 ? "" : day(200 - i)}\n`)
        .join("")}`,
    );
    const { refusal } = await scull("init holed.csv --out holed.yaml");
    const [, setting] = /"time" is missing in 1 row; --set '(.*)'/.exec(refusal!)!;
    const { job } = await init("mended.csv", readFileSync(work.path("holed.csv"), "utf8"), `--set ${setting}`);
    expect(job.data).toMatchObject({ skip: [{ time: "" }], validation: { by: "time" } });
  });

  test("finds series that numbers or two columns tell apart, and each forecast says which it is", async () => {
    const lines = range(240).map((i) => `${day(i >> 2)},${1 + (i % 2)},${i % 4 < 2 ? "tea" : "jam"},${(i * i) % 97}\n`);
    const fileOf = (some: string[]) => `day,shop,product,units\n${some.join("")}`;
    const { job } = await init("shops.csv", fileOf(lines), "--label units --horizon 2");
    expect(job.data.window.series).toEqual(["shop", "product"]);
    await trainHere(work, "shops", { job: "shops.csv.yaml", set: ["train.passes=1"] });
    work.write("opened.csv", fileOf([...lines, `${day(59)},3,tea,5\n`]));
    const { stdout, stderr } = await scull("predict shops opened.csv --device cpu");
    expect(stdout).toMatch(/^shop,product,day,prediction_0,prediction_1\r?\n1,tea,2020-02-29,/);
    expect(stderr).toMatch(/leaves out "3 tea"/);

    work.write("twice.csv", fileOf([...lines, lines[7]]));
    expect((await scull("init twice.csv --out twice.yaml --label units --horizon 2")).refusal).toMatch(
      /several rows are for "2020-01-02, 2, jam"/,
    );
  });

  test.for([
    ["stream.csv", Papa.unparse(rows)],
    [
      "stream-log.csv",
      `user,item\n${range(200)
        .map((i) => `u${i % 20},${(i * i) % 31}\n`)
        .join("")}`,
    ],
  ])("with data.follow, drafts a job for a stream from %s", async ([name, content]) => {
    const { job } = await init(name, content, "--set data.follow=true --set data.settleSeconds=0");
    expect([job.data.validation, Object.keys(job.train)]).toEqual([undefined, ["batchSize"]]);
  });

  test("learns the logarithm of a label with a long tail, unless it is often 0", async () => {
    const fileOf = (label: (x: number) => number) =>
      `x,y\n${Array.from(normals(500, "tail"), (x, i) => `${x + (i % 3)},${label(x)}\n`).join("")}`;
    const transforms = [];
    for (const [i, label] of [(x) => Math.exp(2 * x), (x) => 9 + x, (x) => (x > 1 ? Math.exp(2 * x) : 0)].entries())
      transforms.push((await init(`tail${i}.csv`, fileOf(label))).job.inputs.label.transform);
    expect(transforms).toEqual(["log", undefined, undefined]);
  });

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
    expect(Object.values(job.inputs)).toContainEqual({ type: "date", column: "joined" });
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
