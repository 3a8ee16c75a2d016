// What scull 0.2.1 stored must predict and resume as it did, and predict rightly where it was wrong.
import { cpSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import Papa from "papaparse";
import { describe, expect, test } from "vitest";
import { loadModel } from "../../dist/api/index.js";
import { range } from "../../dist/compute/index.js";
import { HashTable } from "../../dist/embedding/api/index.js";
import { TensorFile } from "../../dist/files/index.js";
import { expectPredictions } from "../convert/onnx/support.js";
import { type Event, Workspace } from "../support/cli.js";
import { eventsOf, refusalOf, runHere } from "../support/here.js";
import { factsOf, trainHere } from "../support/runs.js";

const FIXTURES = join(import.meta.dirname, "../fixtures/0.2.1");
const work = new Workspace();
let copies = 0;

const textOf = (name: string, file: string) => readFileSync(join(FIXTURES, name, file), "utf8");
const rowsOf = (name: string, file: string) =>
  Papa.parse<Record<string, string>>(textOf(name, file), { header: true, skipEmptyLines: true }).data;
const average = (values: number[]) => values.reduce((sum, value) => sum + value) / values.length;

function recorded(name: string, passes: 2 | 4): Event[] {
  const lines = textOf(name, `after-${passes}-passes.jsonl`).trimEnd().split("\n");
  return lines.map((line) => JSON.parse(line));
}

/** A copy of a fixture, which its test may change. */
function stored(name: string) {
  const folder = `${name}-${copies++}`;
  cpSync(join(FIXTURES, name), work.path(folder), { recursive: true });
  const later = readdirSync(work.path(folder)).find((file) => file.startsWith("later."));
  const [run, job] = [`${folder}/run`, `${folder}/job.yaml`];
  function write(file: string, lines: string[]): string {
    work.write(`${folder}/${file}`, lines.join("\n"));
    return `${folder}/${file}`;
  }
  return {
    folder,
    run,
    job,
    write,
    predict: (file = `${folder}/${later}`, from = run) => eventsOf(work, `predict ${from} ${file}`),
    resume: () => trainHere(work, run, { job, reuse: "resume", set: ["train.passes=4"] }),
  };
}

const near = (value: any): unknown => (Array.isArray(value) ? value.map(near) : expect.closeTo(value, 5));

function expectSame(found: Record<string, any>[], expected: Event[]): void {
  expect(found.map(({ label, output, logProbability = 0 }) => ({ label, output, logProbability }))).toEqual(
    expected.map(({ label, output, logProbability = 0 }) => ({
      label,
      output: near(output),
      logProbability: near(logProbability),
    })),
  );
}

const passesIn = (events: Event[]) => events.filter(({ event }) => event === "pass");

test.for([
  "ids",
  "list-cells",
  "json-lists",
  "emoji",
  "decimal-commas",
  "one-negative",
  "many-negatives",
  "rounding",
  "windows",
])("%s predicts as it did, and resumes as it would have", async (name) => {
  const { predict, resume } = stored(name);
  expectSame(await predict(), recorded(name, 2));
  expect(passesIn(await resume()).map(({ pass }) => pass)).toEqual([3, 4]);
  expectSame(await predict(), recorded(name, 4));
});

describe("a standardized label", () => {
  const pricesIn = (file: string) => rowsOf("scaled-label", file).map(({ price }) => Number(price));
  const mean = average(pricesIn("rows.csv"));
  const deviation = Math.sqrt(average(pricesIn("rows.csv").map((price) => (price - mean) ** 2)));
  const unscaled = (passes: 2 | 4) =>
    recorded("scaled-label", passes).map(({ output }) => mean + deviation * output[0]);
  const rmseAfter = (passes: 2 | 4) =>
    Math.sqrt(average(pricesIn("later.csv").map((price, row) => (price - unscaled(passes)[row]) ** 2)));
  /** The prices are near 300,000, where float32 has steps of 0.03. */
  const nearPrice = (price: number) => expect.closeTo(price, 0);
  const outputsAfter = (passes: 2 | 4) => unscaled(passes).map((price) => ({ output: [nearPrice(price)] }));

  test("is predicted in its own units, and so is the best score", async () => {
    const { run, predict } = stored("scaled-label");
    expect(await predict()).toMatchObject(outputsAfter(2));
    const { best } = await factsOf(work.path(run), "checkpoint");
    expect(best).toMatchObject({ pass: 2, score: nearPrice(rmseAfter(2)) });
  });

  test("resumes to a better pass, which takes the place of the stored best", async () => {
    const { predict, resume } = stored("scaled-label");
    expect(passesIn(await resume()).at(-1)!.validation.rmse).toEqual(nearPrice(rmseAfter(4)));
    expect(await predict()).toMatchObject(outputsAfter(4));
  });
});

describe("a hash table over several columns", () => {
  const [rows, expected] = [rowsOf("ids", "later.csv"), recorded("ids", 2)];

  test("is served by loadModel", async () => {
    const model = await loadModel(work.path(stored("ids").run));
    const results = await model.predictMany(rows).finally(() => model.dispose());
    expectSame(results, expected);
    expect(results.map(({ unknown }) => unknown)).toEqual([[], [], [], [], ["slots"]]);
  });

  test("is exported to ONNX", async () => {
    const { folder, run } = stored("ids");
    const file = work.path(folder, "model.onnx");
    expect((await runHere(work.path(), ["export", run, "--format", "onnx", "--out", file])).refusal).toBeUndefined();
    const outputs = expected.map(({ output }) => output);
    await expectPredictions(file, rows, outputs, [1, 5]);
  });

  test.for(["run", "run/model.safetensors", "run/checkpoint.safetensors"])(
    "keeps each column's ids under --init %s, with the columns in another order",
    async (source) => {
      const { folder, job, predict } = stored("ids");
      const set = ["inputs.slots.columns=[shop, user, item]", "optimizer.learningRate=1e-12"];
      await trainHere(work, `${folder}/next`, { job, init: `${folder}/${source}`, set });
      expectSame(await predict(undefined, `${folder}/next`), expected);
    },
  );

  test("counts its steps on under --init DIR", async () => {
    const { folder, run, job } = stored("ids");
    expect(passesIn(await trainHere(work, `${folder}/next`, { job, init: run })).map(({ step }) => step)).toEqual([
      9, 12,
    ]);
  });

  test("reads any missing value as the NA that training saw", async () => {
    const { predict, write } = stored("ids");
    const gaps = write("gaps.csv", ["user,item,shop", ",item-one,shop-one", "null,item-one,shop-one"]);
    expect(rows[3]).toEqual({ user: "NA", item: "item-one", shop: "shop-one" });
    expectSame(await predict(gaps), [expected[3], expected[3]]);
  });

  test("is saved in format 2 once resumed, with the texts of its ids in a file of their own", async () => {
    const { run, resume } = stored("ids");
    const idsIn = (file: string) =>
      ["user-one", "user-two", "item-one", "shop-one"].filter((id) => readFileSync(work.path(run, file)).includes(id));
    expect(idsIn("model.safetensors")).toHaveLength(4);
    await resume();
    expect(idsIn("model.safetensors")).toEqual([]);
    expect(idsIn("model.ids.safetensors")).toHaveLength(4);
    for (const kind of ["model", "checkpoint"]) {
      const file = await TensorFile.open(work.path(run, `${kind}.safetensors`));
      await file.close();
      expect(file.metadata["scull.version"]).toBe("2");
    }
  });
});

test("a model that was trained on JSON's lists reads them from cells of text", async () => {
  const { predict, write } = stored("json-lists");
  const file = write("cells.csv", ["tags", `"['red', 'small']"`, `"[""blue""]"`]);
  expectSame(await predict(file), recorded("json-lists", 2).slice(0, 2));
});

test("a stored text model passes over emoji, as it did in training", async () => {
  const [plain, withEmoji] = await stored("emoji").predict();
  expect(withEmoji).toEqual(plain);
});

test("a column that was constant but for rounding is constant", async () => {
  const { predict, write } = stored("rounding");
  // The recorded rows leave `rate` empty, which fills it with its mean.
  const file = write("rates.csv", ["load,rate", "1,0.3", "4,0.30000001", "7,0.300001"]);
  expectSame(await predict(file), recorded("rounding", 2));
});

describe("positive", () => {
  test.for(["one-negative", "many-negatives"])(
    "of %s takes a label in another case, or with a full stop",
    async (name) => {
      const { folder, run, write } = stored(name);
      const file = write("spelled.csv", ["load,state", "-0.9,Sound", "0.1,sound.", "0.9,BROKEN."]);
      const [first, second, third] = recorded(name, 2).map(({ output }) => output);
      const cost = -average([first[0], second[0], third[1]].map(Math.log));
      for (const rows of [`${folder}/later.csv`, file])
        expect((await eventsOf(work, `test ${run} ${rows}`)).at(-1)!.test).toEqual({ cost: near(cost) });
    },
  );

  test("refuses a third label where training had two", async () => {
    const { run, write } = stored("one-negative");
    expect(await refusalOf(work, `test ${run} ${write("third.csv", ["load,state", "0,worn"])}`)).toContain('"worn"');
  });
});

test("a HashTable's file opens whole", async () => {
  const table = await HashTable.load(join(FIXTURES, "table.safetensors"), { device: "cpu" });
  const keys = BigUint64Array.from(range(150), (i) => 2n ** 64n - 1n - BigInt(i) * 2n ** 56n);
  const [size, { found, values, scores }] = [await table.size(), await table.find(keys)];
  await table.close();
  expect([size, table.clock]).toEqual([150, 1n]);
  expect([...found]).toEqual(range(150).map(() => 1));
  expect([...values]).toEqual(range(150).flatMap((i) => [i, -i / 4 - 1]));
  expect([...scores]).toEqual(range(150).map((i) => BigInt(i + 1)));
});
