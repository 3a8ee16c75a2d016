// A value means the same in training, `scull test`, `scull predict`, `loadModel` and ONNX, however it is written.
import fc from "fast-check";
import { expect, test } from "vitest";
import { loadModel } from "../../../dist/api/index.js";
import { Random, range } from "../../../dist/compute/index.js";
import { expectPredictions } from "../../convert/onnx/support.js";
import { mean } from "../../gradientmachine/support.js";
import { Workspace } from "../../support/cli.js";
import { eventsOf, runHere } from "../../support/here.js";
import { tensorsOf, trainHere } from "../../support/runs.js";
import { fileOf, FORMATS, marks, type Row, type Spelling, spelling, spellingIn, spelt } from "./spellings.js";

const work = new Workspace();
const CLASSES = ["high", "low", "mid"];
const WORDS = ["late", "Fine", "Größe", "😍", "😡", "👍🏽", "it's", "42", "ok,", '"so"'];

/** Later rows have some values that training never saw. */
function tableOf(random: Random, count: number, isLater: boolean): Row[] {
  const pick = <T>(values: T[]) => values[random.below(values.length - Number(!isLater))];
  const often = <T>(value: T) => (random.below(6) > 0 ? value : null);
  return range(count).map((row) => ({
    // The first row's amount shows the decimal mark, and many others could be read either way.
    amount: row === 0 ? 1250.5 : often(random.below(2) ? 1000 + random.below(9000) : random.below(40_000) / 4),
    change: often((random.below(4000) - 2000) / 8),
    member: often(random.below(2) === 1),
    city: often(pick(["Oslo", "São Paulo", "Washington, D.C.", "007", "7", "0.50", "Pune"])),
    user: pick(["1", "2", "7", "18446744073709551615", "ann@example.org", "3"]),
    seen: range(random.below(4)).map(() => pick(["a", "b", "c", "7", "d"])),
    note: often(
      range(1 + random.below(4))
        .map(() => pick([...WORDS, "new"]))
        .join(" "),
    ),
    grade: CLASSES[row % 3],
  }));
}

const table = { type: "embedding", size: 3, capacity: 256 };
const jobOf = (data: object, numbers: string[], categories: string[], learningRate: number) =>
  JSON.stringify({
    data,
    inputs: {
      numbers: { type: "dense", columns: numbers, standardize: true, fill: "mean" },
      categories: { type: "ids", columns: categories },
      seen: { type: "ids", sequence: true },
      note: { type: "text" },
      grade: { type: "class" },
    },
    layers: {
      slots: { ...table, input: "categories" },
      history: { ...table, input: "seen", pool: "sum" },
      words: { type: "embedding", input: "note", size: 3 },
      text: { type: "sequencePool", mode: "mean" },
      hidden: { type: "fc", input: ["numbers", "slots", "history", "text"], size: 6, activation: "tanh" },
      out: { type: "fc", size: 3 },
    },
    cost: { type: "crossEntropy", label: "grade" },
    optimizer: { type: "adam", learningRate },
    train: { passes: 3, batchSize: 16 },
  });

const predictionsOf = async (run: string, file: string) =>
  (await eventsOf(work, `predict ${run} ${file}`)).filter(({ output }) => output);

/** Checks that every way to predict gives `expected`, from each file and from the rows that it holds. */
async function expectEverywhere(run: string, files: { name: string; rows: Row[] }[], expected: number[][]) {
  const close = expected.map((output) => output.map((value) => expect.closeTo(value, 5)));
  const exported = await runHere(work.path(), ["export", run, "--format", "onnx", "--out", `${run}.onnx`]);
  expect(exported.refusal).toBeUndefined();
  const served = await loadModel(work.path(run));
  try {
    for (const { name, rows } of files) {
      const predicted = await predictionsOf(run, name);
      expect(predicted.map(({ output }) => output)).toEqual(close);
      expect(predicted).toMatchObject(await served.predictMany(rows));
      await expectPredictions(work.path(`${run}.onnx`), rows, expected, [7]);
    }
  } finally {
    await served.dispose();
  }
}

let cases = 0;

test.for(FORMATS)("a model that is trained on %s", { timeout: 300_000 }, async (format) => {
  const property = fc.asyncProperty(
    fc.noShrink(fc.tuple(fc.nat(), marks, spellingIn(format), spelling, spelling)),
    async ([seed, numerals, first, second, third]) => {
      const [at, random] = [String(cases++), new Random(String(seed))];
      const [training, later] = [tableOf(random, 48, false), tableOf(random, 20, true)];
      async function write(stem: string, rows: Row[], how: Spelling) {
        const [extension, bytes] = await fileOf(rows, how, numerals);
        const name = `${at}-${stem}.${extension}`;
        work.write(name, bytes);
        return { name, rows: spelt(rows, how, numerals) };
      }
      async function train(run: string, job: string, init?: string) {
        work.write(`${run}.yaml`, job);
        return (await trainHere(work, run, { job: `${run}.yaml`, init })).at(-1)!;
      }

      const plain: Spelling = { ...first, format: "jsonl", isText: false, rotation: 0 };
      const [numbers, categories] = [
        ["amount", "change", "member"],
        ["city", "user"],
      ];
      const trainOn = async (run: string, how: Spelling, test: string) => {
        const data = { format: how.format, train: (await write(run, training, how)).name, test };
        return train(`${at}-${run}`, jobOf(data, numbers, categories, 0.05));
      };
      const files = [await write("plain-later", later, plain), await write("later", later, first)];
      const other = await write("other", later, second);
      await trainOn("plain", plain, files[0].name);
      const done = await trainOn("spelt", first, other.name);
      const run = `${at}-spelt`;
      expect(await tensorsOf(work.path(run))).toEqual(await tensorsOf(work.path(`${at}-plain`)));

      const expected = (await predictionsOf(`${at}-plain`, files[0].name)).map(({ output }) => output);
      expect(new Set(expected.map(String)).size).toBe(later.length);
      const cost = mean(later.map(({ grade }, row) => -Math.log(expected[row][CLASSES.indexOf(grade as string)])));
      expect(done.test.cost).toBeCloseTo(cost, 5);
      for (const { name } of files)
        expect((await eventsOf(work, `test ${run} ${name}`)).at(-1)!.test.cost).toBeCloseTo(cost, 5);
      expect(await predictionsOf(run, other.name)).toEqual(await predictionsOf(run, files[0].name));
      await expectEverywhere(run, files, expected);

      // Other training rows would give other scalers and words, if any were learned anew.
      const widened = (rows: Row[]) => rows.map((row, i) => ({ extra: i / 2, shop: `s${i % 4}`, ...row }));
      const next = await write("next", widened(tableOf(random, 32, false)), third);
      const data = { format: third.format, train: next.name };
      const job = jobOf(data, ["member", "extra", "amount", "change"], ["user", "shop", "city"], 1e-12);
      await train(`${at}-next`, job, seed % 2 ? run : `${run}/model.safetensors`);
      const wide = [await write("plain-wide", widened(later), plain), await write("wide", widened(later), third)];
      await expectEverywhere(`${at}-next`, wide, expected);
    },
  );
  await fc.assert(property, { seed: FORMATS.indexOf(format), numRuns: 1 });
});
