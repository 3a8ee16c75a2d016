// `scull predict` and `scull test`, on models whose right answers are plain from their data.
import { readFileSync } from "node:fs";
import papa from "papaparse";
import { beforeAll, describe, expect, test } from "vitest";
import { Workspace } from "../support/cli.js";
import { eventsOf, outputOf, refusalOf, runHere } from "../support/here.js";
import { trainHere } from "../support/runs.js";

const CLASSES = ["=cmd", "high", "low, very"];

/** Row i is of class i² + ⌊i / 7⌋ mod 3, and has a 1 in that class's feature alone. */
const classOf = (i: number): number => (i * i + Math.floor(i / 7)) % 3;
const featuresOf = (i: number): number[] => [0, 1, 2].map((feature) => Number(feature === classOf(i)));
const rows = Array.from({ length: 101 }, (_, i) => i);

const idx = (shape: number[], values: number[]): Uint8Array =>
  Uint8Array.from([0, 0, 8, shape.length, ...shape.flatMap((size) => [0, 0, 0, size]), ...values]);

const job = (data: string, inputs: string, size: number, cost: string): string => `
data: ${data}
inputs: ${inputs}
layers:
  out: { type: fc, input: x, size: ${size} }
cost: { type: ${cost}, label: y }
evaluators: ${size > 1 ? "[accuracy]" : "[]"}
optimizer: { type: sgd, learningRate: 0.5 }
train: { passes: 10, batchSize: 16 }
`;

const CSV = "{ format: csv, train: rows.csv, test: rows.csv }";
const X = "x: { type: dense, columns: [a, b, c] }";

const work = new Workspace({
  "rows.csv": papa.unparse([
    ["a", "b", "c", "y", "amount"],
    ...rows.map((i) => [...featuresOf(i), CLASSES[classOf(i)], 10 * classOf(i)]),
  ]),
  "unlabelled.csv": papa.unparse([
    ["c", "id", "b", "a"],
    ...rows.map((i) => [featuresOf(i)[2], `00${i}`, featuresOf(i)[1], featuresOf(i)[0]]),
  ]),
  "images.idx": idx([rows.length, 3], rows.flatMap(featuresOf)),
  "labels.idx": idx([rows.length], rows.map(classOf)),
  "classes.yaml": job(CSV, `{ ${X}, y: { type: class } }`, 3, "crossEntropy"),
  "amounts.yaml": job(CSV, `{ ${X}, y: { type: dense, column: amount } }`, 1, "squaredError"),
  "idx.yaml": job(
    "{ format: idx, train: { x: images.idx, y: labels.idx } }",
    "{ x: { type: dense }, y: { type: class, classes: 3 } }",
    3,
    "crossEntropy",
  ),
});

let trained: object;

beforeAll(async () => {
  trained = (await trainHere(work, "classes", { job: "classes.yaml" })).at(-1)!.test;
  await trainHere(work, "amounts", { job: "amounts.yaml" });
  await trainHere(work, "idx", { job: "idx.yaml" });
});

async function predict(line: string): Promise<string[][]> {
  const stdout = await outputOf(work, `predict ${line}`);
  return papa.parse<string[]>(stdout.trimEnd(), { delimiter: "," }).data;
}

describe.concurrent("predict", () => {
  test("gives each row's class and probabilities in order, with the kept columns, and needs no label", async () => {
    const [header, ...lines] = await predict("classes unlabelled.csv --keep id,a");
    expect(header).toEqual(["id", "a", "prediction", "p_=cmd", "p_high", "p_low, very"]);
    const written = ["'=cmd", "high", "low, very"];
    expect(lines.map((line) => line.slice(0, 3))).toEqual(
      rows.map((i) => [`00${i}`, String(featuresOf(i)[0]), written[classOf(i)]]),
    );
    for (const [i, line] of lines.entries()) {
      const probabilities = line.slice(3).map(Number);
      expect(probabilities[classOf(i)]).toBeGreaterThan(0.8);
      expect(probabilities.reduce((a, b) => a + b)).toBeCloseTo(1, 6);
    }
  });

  test("writes no cell that a spreadsheet would run unless told to, counts those, and leaves numbers alone", async () => {
    const notes = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "=1\n+1", "-1.5e3", "+7"];
    work.write("notes.csv", papa.unparse([["a", "b", "c", "@note"], ...notes.map((note) => [0, 1, 0, note])]));
    const run = async (...flags: string[]) => {
      const args = ["predict", "classes", "notes.csv", "--device", "cpu", "--keep", "@note", ...flags];
      const { stdout, stderr } = await runHere(work.path(), args);
      return { cells: papa.parse<string[]>(stdout.trimEnd()).data.map(([cell]) => cell), stderr };
    };
    expect(await run()).toEqual({
      cells: ["'@note", "'=1+1", "'+A1", "'-2+3", "'@SUM(A1)", "'=1\n+1", "-1.5e3", "+7"],
      stderr: expect.stringMatching(/Put a ' before 6 cells .*--no-escape/),
    });
    expect(await run("--no-escape")).toEqual({
      cells: ["@note", ...notes],
      stderr: expect.not.stringContaining("spreadsheet"),
    });
  });

  test("with --json gives names and kept cells as they are", async () => {
    expect(await eventsOf(work, "predict classes unlabelled.csv --keep id")).toEqual(
      rows.map((i) => ({
        event: "prediction",
        output: featuresOf(i).map((share) => expect.closeTo(share, 0)),
        label: CLASSES[classOf(i)],
        kept: { id: `00${i}` },
        unknown: [],
      })),
    );
  });

  test("gives the values of a model that is no classifier", async () => {
    const [header, ...lines] = await predict("amounts unlabelled.csv");
    expect(header).toEqual(["prediction"]);
    expect(lines.map(Number)).toEqual(rows.map((i) => expect.closeTo(10 * classOf(i), 2)));
  });

  test("reads one IDX file, without the labels'", async () => {
    const lines = await predict("idx images.idx");
    expect(lines.slice(1).map(([label]) => Number(label))).toEqual(rows.map(classOf));
  });

  test("replaces a file only with --overwrite, and only with a whole result", async () => {
    work.write("scores.csv", "precious");
    work.write("overflow.csv", `a,b,c\n${"0,1,0\n".repeat(40)}3e38,0,-3e38\n`);
    const into = (line: string) => `predict amounts ${line} --out scores.csv`;
    expect(await refusalOf(work, into("rows.csv"))).toContain("scores.csv exists. Give --overwrite");
    expect(await refusalOf(work, into("overflow.csv --overwrite"))).toContain(
      "the prediction for row 41 is not finite",
    );
    expect(readFileSync(work.path("scores.csv"), "utf8")).toBe("precious");
    await work.scull(into("rows.csv --overwrite")).succeeds();
    expect(readFileSync(work.path("scores.csv"), "utf8").match(/\n/g)).toHaveLength(1 + rows.length);
  });

  test("names the nearest column to one that is misspelt", async () => {
    expect(await refusalOf(work, "predict classes rows.csv --keep amuont")).toContain('did you mean "amount"');
  });

  test("ends quietly when its reader has had enough", async () => {
    const command = work.scull("predict classes rows.csv");
    command.stopReading();
    expect((await command.succeeds()).stderr).toMatch(/^Using the CPU.*\n$/);
  });
});

describe.concurrent("test", () => {
  test("repeats the run's own scores", async () => {
    expect(await eventsOf(work, "test classes")).toEqual([{ event: "done", test: trained }]);
  });

  test("scores other files, one for each IDX input", async () => {
    const aQuarterWrong = rows.map((i) => (classOf(i) + Number(i < 25)) % 3);
    work.write("other.idx", idx([rows.length], aQuarterWrong));
    const { stdout } = await work.scull("test idx x=images.idx y=other.idx").succeeds();
    expect(stdout).toMatch(/^test: cost [\d.]+, accuracy 0\.7525\n$/);
  });
});
