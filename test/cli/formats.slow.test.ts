// Photos, spreadsheets and a job's own reader, from files through training to predictions.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Workspace } from "../support/cli.js";
import { areIdentical } from "../support/runs.js";

const photo = (name: string): Buffer =>
  readFileSync(join(import.meta.dirname, "../fixtures/data/written/photos", name));

const model = {
  layers: { out: { type: "fc", size: 2 } },
  cost: { type: "crossEntropy", label: "label" },
  optimizer: { type: "adam", learningRate: 0.1 },
  train: { passes: 20 },
};

const work = new Workspace({
  "photos/flag/1.png": photo("flag.png"),
  "photos/grey/1.png": photo("grey.png"),
  "new/a.jpg": photo("grey.jpg"),
  "new/b.jpg": photo("orientation-6.jpg"),
  "photos.json": JSON.stringify({
    data: { format: "images", train: "photos" },
    inputs: { image: { type: "image", size: 4 }, label: { type: "class" } },
    ...model,
  }),
  "clean.csv": "x,note,label\n0.5,a,no\n-2,b,yes\n3,c,no\n",
  "saved.csv": '\ufeffSales in May;;\r\n\r\nX;Note;LABEL\r\n 0,5 ;"a\r\nb"; no\r\n;;\r\n-2;b;yes \r\n3;c;no',
  "table.json": JSON.stringify({
    data: { format: "csv", train: "clean.csv" },
    inputs: { x: { type: "dense", standardize: true }, label: { type: "class" } },
    ...model,
  }),
  "signs.txt": "-2 -1 1 2",
  "rows.jsonl": '{"x": 5}\n{"x": -5}',
  "signs.mjs": `import { readFileSync } from "node:fs";
    function* reader(file) {
      for (const x of readFileSync(file, "utf8").split(" ")) yield { x, label: x < 0 ? "minus" : "plus" };
    }
    export default {
      data: { format: "reader", reader, train: "signs.txt", test: "signs.txt" },
      inputs: { x: { type: "dense" }, label: { type: "class" } },
      ...${JSON.stringify(model)},
    };`,
});

async function labels(line: string): Promise<unknown[]> {
  const command = work.scull(`predict ${line} --json`);
  await command.succeeds();
  return command.events.map(({ label }) => label);
}

test("a table as a spreadsheet saves it gives the clean file's weights", async () => {
  await work.scull("train table.json --out clean-run").succeeds();
  await work.scull("train table.json --out saved-run --set data.train=saved.csv").succeeds();
  expect(await areIdentical(work.path("saved-run"), work.path("clean-run"))).toBe(true);
});

test("a model of photos predicts for a flat folder", async () => {
  await work.scull("train photos.json --out photo-run").succeeds();
  expect(await labels("photo-run new")).toEqual(["grey", "flag"]);
});

test("a reader serves every trainer and a resumed run, but a saved model only if it is named", async () => {
  await work.scull("train signs.mjs --out run --set train.passes=10").succeeds();
  await work.scull("train signs.mjs --out run --resume --trainers 2").succeeds();
  const [named, rows, ...refusals] = await Promise.all([
    labels("run signs.txt --module signs.mjs"),
    labels("run rows.jsonl"),
    work.scull("predict run signs.txt").fails(2),
    work.scull("test run").fails(2),
  ]);
  expect([named, rows]).toEqual([
    ["minus", "minus", "plus", "plus"],
    ["plus", "minus"],
  ]);
  for (const refusal of refusals) expect(refusal).toContain("name the job with --module");
  expect(await work.scull("train run/resolved-job.json").fails(2)).toContain("data.reader: expected a function");
});
