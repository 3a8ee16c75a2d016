// What `scull init` makes of files as people save them. Each job is trained, and judged by what its model predicts.
import { existsSync, readFileSync } from "node:fs";
import { parquetWriteBuffer } from "hyparquet-writer";
import Papa from "papaparse";
import { beforeAll, describe, expect, test } from "vitest";
import { parse } from "yaml";
import { range } from "../../../dist/compute/index.js";
import { type Event, Workspace } from "../../support/cli.js";
import { eventsOf, runHere } from "../../support/here.js";
import { areIdentical, trainHere } from "../../support/runs.js";

const work = new Workspace();
const QUICKLY = ["train.passes=12", "optimizer.learningRate=0.02"];

function init(file: string, content: string | Uint8Array, flags = "") {
  work.write(file, content);
  return runHere(work.path(), `init ${file} --out ${file}.yaml ${flags}`.trim().split(" "));
}

async function trained(file: string, content: string | Uint8Array, flags = "") {
  const { stdout, refusal } = await init(file, content, flags);
  expect(refusal).toBeUndefined();
  const run = `${file}-run`;
  const events = await trainHere(work, run, { job: `${file}.yaml`, set: QUICKLY });
  const job = parse(readFileSync(work.path(`${file}.yaml`), "utf8"));
  return { stdout, job, events, run };
}

async function predictions(run: string, rows: object[]): Promise<Event[]> {
  work.write(`${run}.csv`, Papa.unparse(rows));
  return eventsOf(work, `predict ${run} ${run}.csv`);
}

const labelsOf = async (run: string, rows: object[]) => (await predictions(run, rows)).map(({ label }) => label);

/** 120 parcels of 1.5 to 120.5 kg, in no order. Only the weight tells the rate. */
const parcels = range(120).map((row) => {
  const weight = 1.5 + ((row * 49) % 120);
  return { depot: ["north", "south", "west"][(row >> 1) % 3], weight, rate: weight > 61 ? "freight" : "post" };
});
const lightAndHeavy = [20, 45, 77, 100].map((weight) => ({ depot: "north", weight }));
const RATES = ["post", "post", "freight", "freight"];

describe("a column of numbers", () => {
  test.for([
    ["#DIV/0!", 120],
    ["-", 3],
    ["unknown", 10],
  ] as const)("stays one with %s in one row of %i, which counts as missing", async ([odd, period]) => {
    const rows = parcels.map((row, i) => (i % period === period - 1 ? { ...row, weight: odd } : row));
    const { job, run } = await trained(`odd-${period}.csv`, Papa.unparse(rows));
    expect(job.data.maxBadRows).toBeUndefined();
    // Training saw none of these weights, so as categories they would all be alike.
    expect(await labelsOf(run, lightAndHeavy)).toEqual(RATES);
    const [marked, empty] = await predictions(
      run,
      [odd, ""].map((weight) => ({ depot: "north", weight })),
    );
    expect(marked.output).toEqual(empty.output);
  });

  test("has no cell that may be an amount, or private, among its missing values", async () => {
    const odd: Record<number, string> = { 7: "$1030", 9: "ann@example.org", 11: "<5" };
    const { job } = await trained(
      "strays.csv",
      Papa.unparse(parcels.map((row, i) => ({ ...row, weight: odd[i] ?? row.weight }))),
    );
    expect([job.inputs.numbers.missing, job.data.maxBadRows]).toEqual([["<5"], 2]);
  });

  test.for(["1.881,22 €", "23.4 kg", "EUR 512.00", "$7.50"])(
    "of amounts such as %s is not taken for text",
    async (amount) => {
      const rows = parcels.map((row, i) => ({ price: amount.replace(/\d/, String(i + 1)), ...row }));
      const { stdout } = await init("prices.csv", Papa.unparse(rows), "--overwrite");
      expect(stdout).toContain('Left out "price": it looks like numbers');
    },
  );

  test.for(["0,1,2", "depot,2019,2020"])("under the header %s is no row longer", async (header) => {
    const lines = parcels.map(({ depot, weight }) => [depot, weight, weight > 61 ? 7 : 8].join());
    await init(`${header}.csv`, [header, ...lines].join("\n"));
    expect(parse(readFileSync(work.path(`${header}.csv.yaml`), "utf8")).data.header).toBe(true);
  });

  test("is found under a JSON key that starts late in the file, in any letter case", async () => {
    const early = range(60).map((row) => ({ depot: "north", note: "-".repeat(2000), rate: parcels[row].rate }));
    const lines = [...early, ...parcels].map((row) => JSON.stringify(row));
    const { run } = await trained("late.jsonl", lines.join("\n"), "--label rate");
    work.write("cases.jsonl", '{"depot": "north", "note": "", "weight": 20}\n{"Depot": "north", "Weight": 110}\n');
    expect(await eventsOf(work, `predict ${run} cases.jsonl`)).toMatchObject([{ label: "post" }, { label: "freight" }]);
  });

  test("is refused with 1.313 beside 587, until --set says what the point means", async () => {
    const grouped = (weight: number) => (20 * weight + 3).toLocaleString("de-DE");
    const content = Papa.unparse(parcels.map((row) => ({ ...row, weight: grouped(row.weight) })));
    const { refusal } = await init("grams.csv", content);
    expect(refusal).toMatch(/line 3, column "weight": "1\.013".*data\.decimal.*--set/s);
    expect(existsSync(work.path("grams.csv.yaml"))).toBe(false);

    const later = ["403", "903", "1.543", "2.003"].map((weight) => ({ depot: "north", weight }));
    const { run } = await trained("grams.csv", content, "--set data.decimal=,");
    expect(await labelsOf(run, later)).toEqual(RATES);
    const plain = [{ depot: "north", weight: "1543" }];
    expect(await predictions(run, [later[2]])).toEqual(await predictions(run, plain));
  });
});

describe("rows that are not data", () => {
  const chargeFor = ({ depot, weight }: { depot: string; weight: number }) =>
    4 * weight + (depot === "north" ? 400 : 300);
  const charges = parcels.map(({ depot, weight }) => ({ depot, weight, charge: chargeFor({ depot, weight }) }));
  const [header, ...lines] = Papa.unparse(charges, { newline: "\n" }).split("\n");
  const total = (column: "weight" | "charge") => charges.reduce((sum, row) => sum + row[column], 0);
  const sums = `${total("weight")},${total("charge")}`;
  let tidy: string;

  beforeAll(async () => {
    tidy = (await trained("tidy.csv", [header, ...lines].join("\n"))).run;
  });

  test("the tidy file's model gives the charges", async () => {
    const found = await predictions(tidy, lightAndHeavy);
    const errors = lightAndHeavy.map((parcel, row) => Math.abs(found[row].output[0] - chargeFor(parcel)));
    expect(Math.max(...errors)).toBeLessThan(20);
  });

  test.for([
    ["units", [",kg,EUR", ...lines], "units"],
    ["joined", [...lines.slice(0, 70), header, ...lines.slice(70)], undefined],
    ["totals", [...lines, `Total,${sums}`], "totals"],
    ["unnamed-totals", [...lines, `,${sums}`], "totals"],
    ["foreign-totals", [...lines, `Yhteensä,${sums}`], "totals"],
    ["subtotals", [...lines.slice(0, 60), "north Total,2440,21760", ...lines.slice(60), `Grand Total,${sums}`], "a"],
  ] as const)("%s.csv trains to the same bits as the tidy file", async ([name, rows, warning]) => {
    const { stdout, job, run } = await trained(`${name}.csv`, [header, ...rows].join("\n"));
    expect(/it looks like (\w+)/.exec(stdout)?.[1]).toBe(warning);
    expect(job.data.maxBadRows).toBeUndefined();
    // The next file's totals will be other numbers.
    expect(JSON.stringify(job.data.skip ?? [])).not.toMatch(/\d/);
    expect(await areIdentical(work.path(run), work.path(tidy))).toBe(true);
  });
});

test("the best pass is saved, and not the last", async () => {
  // The label follows nothing, so the longer the model learns each shelf by heart, the worse it validates.
  const rows = range(120).map((row) => ({
    shelf: `s${row % 60}`,
    sold: (row * row * 7 + row) % 11 < 5 ? "yes" : "no",
  }));
  const { events, run } = await trained("shelves.csv", Papa.unparse(rows));
  const costs = events.filter(({ event }) => event === "pass").map(({ validation }) => validation.cost);
  const best = costs.indexOf(Math.min(...costs)) + 1;
  expect(best).toBeLessThan(costs.length);
  await trainHere(work, "stopped", { job: "shelves.csv.yaml", set: [...QUICKLY, `train.passes=${best}`] });
  expect(await predictions(run, rows)).toEqual(await predictions("stopped", rows));
});

describe("lists in cells", () => {
  test.for([
    ["JSON", (items: string[]) => JSON.stringify(items)],
    ["bars", (items: string[]) => items.join("|")],
    ["commas", (items: string[]) => items.join(", ")],
    ["Python", (items: string[]) => `['${items.join("', '")}']`],
  ] as const)("are read item by item, in the form of %s", async ([form, write]) => {
    const others = ["boxed", "gift wrap", "insured", "urgent", "signed"];
    const rows = range(120).map((row) => {
      const marks = [others[row % 5], others[(row >> 2) % 5], ...(row % 3 === 0 ? ["thin glass"] : [])];
      return { marks: write(marks), padded: row % 3 === 0 ? "yes" : "no" };
    });
    const { run } = await trained(`${form}.csv`, Papa.unparse(rows));
    // No training cell has one item, or "thin glass" anywhere but last.
    const later = [["thin glass"], ["gift wrap"], ["thin glass", "urgent"]].map((marks) => ({ marks: write(marks) }));
    expect(await predictions(run, later)).toMatchObject(["yes", "no", "yes"].map((label) => ({ label })));
  });

  test("of numbers are a vector", async () => {
    const rows = parcels.map(({ weight, rate }, row) => ({ readings: `[${(row % 7) / 2}, ${weight}]`, rate }));
    const { run } = await trained("vectors.csv", Papa.unparse(rows));
    const later = lightAndHeavy.map(({ weight }) => ({ readings: `[1.25, ${weight}]` }));
    expect(await labelsOf(run, later)).toEqual(RATES);
  });
});

describe("categories", () => {
  /** A label that followed `kind` alone would make that column a copy of it, so closed rows all have the last label. */
  const rowsOf = (kinds: readonly unknown[], labels: readonly string[]) =>
    range(120).map((row) => {
      const [at, isOpen] = [row % kinds.length, row % 5 < 4];
      return { kind: kinds[at], state: isOpen ? "open" : "closed", label: isOpen ? labels[at] : labels.at(-1)! };
    });

  async function expectLearned(file: string, rows: { label: string }[], content: string | Uint8Array, flags = "") {
    const { stdout, job, run } = await trained(file, content, flags);
    expect(job.data.maxBadRows).toBeUndefined();
    const predicted = await eventsOf(work, `predict ${run} ${file}`);
    expect(predicted.map(({ label }) => label)).toEqual(rows.map(({ label }) => label));
    return stdout;
  }

  test.for([
    ["None", "", "Partial", "Full"],
    ["NA", "", "DE", "FR"],
  ])("%s is one, apart from an empty cell", async (kinds) => {
    const rows = rowsOf(kinds, ["yes", "no", "yes", "no"]);
    await expectLearned(`kind-${kinds[0]}.csv`, rows, Papa.unparse(rows));
  });

  test.for([
    ["None", "Mild", "Severe"],
    ["NA", "EU", "AS"],
  ])("%s is a class of the label", async (labels) => {
    const rows = rowsOf(["a", "b", "c"], labels);
    await expectLearned(`label-${labels[0]}.csv`, rows, Papa.unparse(rows));
  });

  test("True and 1 are one class of the label", async () => {
    const rows = rowsOf(["a", "b", "c", "d"], ["True", "1", "False", "0"]);
    await init("truths.csv", Papa.unparse(rows));
    expect(parse(readFileSync(work.path("truths.csv.yaml"), "utf8")).cost.type).toBe("logistic");
  });

  test("the labels 001 and 01 are refused, until --set says that they differ", async () => {
    const rows = rowsOf(["a", "b", "c"], ["001", "01", "02"]);
    expect((await init("codes.csv", Papa.unparse(rows))).refusal).toMatch(/"001".*inputs\.label\.lookalikes.*--set/s);
    expect(existsSync(work.path("codes.csv.yaml"))).toBe(false);
    await expectLearned("codes.csv", rows, Papa.unparse(rows), "--set inputs.label.lookalikes=separate");
  });

  test("may be Parquet's bytes that are not UTF-8, and a column of such ids is left out", async () => {
    const makers = [0xfc, 0xfd, 0xfe].map((byte) => Uint8Array.of(byte, 0xab));
    const rows = rowsOf(makers, ["no", "yes", "no"]);
    const columnData = [
      { name: "digest", type: "BYTE_ARRAY" as const, data: rows.map((_, row) => Uint8Array.of(0xff, row, 0xab)) },
      { name: "kind", type: "BYTE_ARRAY" as const, data: rows.map(({ kind }) => kind) },
      { name: "state", type: "STRING" as const, data: rows.map(({ state }) => state) },
      { name: "label", type: "STRING" as const, data: rows.map(({ label }) => label) },
    ];
    const stdout = await expectLearned("bytes.parquet", rows, new Uint8Array(parquetWriteBuffer({ columnData })));
    expect(stdout).toContain('Left out "digest": it looks like an id');
  });
});

test("a job that is drafted anew goes on from the last, with its lists moved and its columns added or gone", async () => {
  const day = range(120).map((row) => ({
    likes: JSON.stringify([`a${row % 4}`, `b${row % 3}`]),
    skips: JSON.stringify([`a${(row >> 2) % 4}`, `b${row % 5}`]),
    age: (row * 7) % 50,
    stays: row % 4 < 2 ? "yes" : "no",
  }));
  const { run } = await trained("day-1.csv", Papa.unparse(day));
  const next = day.map(({ likes, skips, age, stays }, row) => ({ skips, plan: `p${row % 7}`, age, likes, stays }));
  await init("day-2.csv", Papa.unparse(next));
  const set = ["train.passes=1", "optimizer.learningRate=1e-12"];
  await trainHere(work, "day-2", { job: "day-2.csv.yaml", init: run, set });
  await trainHere(work, "day-3", { job: "day-1.csv.yaml", init: "day-2", set });
  const expected = (await predictions(run, day)).map(({ output }) => ({
    output: output.map((p: number) => expect.closeTo(p, 5)),
  }));
  expect(await predictions("day-2", next)).toMatchObject(expected);
  expect(await predictions("day-3", day)).toMatchObject(expected);
});
