// `scull predict` gives one result for each row of a file, in order, or refuses the file.
import fc from "fast-check";
import { beforeAll, expect, test } from "vitest";
import { optionsForEvalFile } from "../../../dist/data/formats/eval-files.js";
import { fixture } from "../support.js";
import { Workspace } from "../../support/cli.js";
import { eventsOf, refusalOf, runHere } from "../../support/here.js";
import { trainHere } from "../../support/runs.js";
import { fileOf, type Row, spelling, spelt } from "./spellings.js";

const job = {
  data: { format: "csv", train: "train.csv" },
  inputs: {
    colour: { type: "ids" },
    numbers: { type: "dense", columns: ["a", "b"], fill: "mean" },
    y: { type: "class" },
  },
  layers: {
    embed: { type: "embedding", input: "colour", size: 2, capacity: 128 },
    out: { type: "fc", input: ["embed", "numbers"], size: 2 },
  },
  cost: { type: "crossEntropy", label: "y" },
  optimizer: { type: "sgd", learningRate: 0.1 },
};
const body = "red,0.5,1,no\nblue,1.5,2,yes\n,3,0.25,yes\n";
const work = new Workspace({ "job.yaml": JSON.stringify(job), "train.csv": `colour,a,b,y\n${body}`, "bare.csv": body });

beforeAll(async () => {
  await trainHere(work, "named");
  const columns = ["inputs.colour.column=0", "inputs.numbers.columns=[1, 2]", "inputs.y.column=3"];
  await trainHere(work, "numbered", { set: [`data.train=${work.path("bare.csv")}`, "data.header=false", ...columns] });
});

/** Each result's output, or nothing if the file is refused. */
async function outputsOf(run: string, name: string, content: string | Uint8Array): Promise<number[][] | undefined> {
  work.write(name, content);
  const { stdout, refusal } = await runHere(work.path(), [
    "predict",
    run,
    name,
    "--json",
    "--device=cpu",
    "--threads=1",
  ]);
  if (refusal !== undefined) return undefined;
  return stdout.split("\n").flatMap((line) => (line && JSON.parse(line).output ? [JSON.parse(line).output] : []));
}

const alone = new Map<string, number[] | undefined>();
/** The outputs for files of one row each. */
async function outputsAlone(run: string, some: Row[]) {
  const outputs = [];
  for (const row of some) {
    const [name, content] =
      run === "named" ? ["one.jsonl", JSON.stringify(row)] : ["one.csv", Object.values(row).join()];
    if (!alone.has(content)) alone.set(content, (await outputsOf(run, name, content))?.[0]);
    outputs.push(alone.get(content));
  }
  return outputs;
}

// Rows that a reader might take for a title, a header, a blank or a comment.
const ROWS: Row[] = [
  { colour: "red", a: 0.5, b: 1 },
  { colour: "blue", a: null, b: 2.5 },
  { colour: null, a: null, b: null },
  { colour: "Sales in 2024", a: null, b: null },
  { colour: "# Total", a: 7, b: 3.5 },
  { colour: "colour", a: "a", b: "b" },
];
const rows = fc.array(fc.constantFrom(...ROWS, ...ROWS.slice(0, 5)), { minLength: 1, maxLength: 6 });

test("in a table of any format", async () => {
  let predicted = 0;
  const property = fc.asyncProperty(rows, spelling, async (some, drawn) => {
    const how = { ...drawn, isText: drawn.isText || some.some(({ a }) => typeof a === "string") };
    const [extension, bytes] = await fileOf(some, how, [".", ""]);
    const outputs = await outputsOf("named", `new.${extension}`, bytes);
    if (!outputs) return;
    predicted++;
    // A sheet ends with its last filled row.
    const isEmpty = (row: Row) => Object.values(row).every((cell) => !cell);
    const count =
      how.format === "xlsx" ? spelt(some, how, [".", ""]).findLastIndex((row) => !isEmpty(row)) + 1 : Infinity;
    expect(outputs).toEqual(await outputsAlone("named", some.slice(0, count)));
  });
  await fc.assert(property, { seed: 1, numRuns: 80 });
  expect(predicted).toBeGreaterThan(50);
});

test("in a table with no header", async () => {
  let predicted = 0;
  const property = fc.asyncProperty(rows, fc.constantFrom("", "\n", "\r\n\r\n"), async (some, end) => {
    const outputs = await outputsOf(
      "numbered",
      "new.csv",
      some.map((row) => Object.values(row).join()).join("\n") + end,
    );
    if (!outputs) return;
    predicted++;
    expect(outputs).toEqual(await outputsAlone("numbered", some));
  });
  await fc.assert(property, { seed: 2, numRuns: 30 });
  expect(predicted).toBeGreaterThan(15);
});

test("a file that is written otherwise is read as --set says", async () => {
  const [expected] = (await outputsOf("named", "points.csv", "colour,a,b\nred,1.5,2\n"))!;
  work.write("commas.csv", Buffer.from("colour;a;b;größe\nred;1,5;2;0\n", "latin1"));
  expect(await refusalOf(work, "predict named commas.csv")).toContain("data.encoding");
  const flags = "--set data.encoding=windows-1252";
  expect(await refusalOf(work, `predict named commas.csv ${flags}`)).toContain("decimal");
  expect(await eventsOf(work, `predict named commas.csv ${flags} --set data.decimal=","`)).toMatchObject([
    { output: expected },
  ]);
});

test("the job's delimiter is named where a file has another, and its lack of a header holds in any format", async () => {
  await trainHere(work, "commas", { set: ['data.delimiter=","'] });
  work.write("semicolons.csv", "colour;a;b\nred;1;2\n");
  expect(await refusalOf(work, "predict commas semicolons.csv")).toContain("data.delimiter");
  work.write("tabs.txt", "red\t1\t2\nblue\t3\t4\n");
  expect(await eventsOf(work, "predict numbered tabs.txt --set data.format=tsv")).toHaveLength(2);
});

test("a zip archive's format is that of the file in it", async () => {
  const data = { format: "jsonl", train: "any.jsonl" } as const;
  expect(await optionsForEvalFile(fixture("saved/archives/table.zip"), data)).toMatchObject({ format: "csv" });
});
