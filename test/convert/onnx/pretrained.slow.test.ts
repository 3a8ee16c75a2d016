// Imported and fine-tuned transformers give the same in ONNX Runtime, fed from raw rows by their manifests alone.
import { readFileSync } from "node:fs";
import sharp from "sharp";
import { expect, test } from "vitest";
import { loadOnnx } from "../../../examples/serving/onnx.mjs";
import { eventsOf, runHere } from "../../support/here.js";
import { describeWithPytorch } from "../../support/programs.js";
import { trainHere } from "../../support/runs.js";
import { notes, shades, workspaceWithCheckpoints } from "../../tools/init/fine-tuning.js";
import { expectPredictions, expectValid } from "./support.js";

const rows = notes(24).map(({ note, state }, i, all) => ({ text: note, other: all.at(-i)!.note, label: state }));
const work = workspaceWithCheckpoints({ "rows.csv": rows });
const photos = await shades("shades", 12);
for (const [name, photo] of Object.entries(photos)) work.write(name, photo);

/** From no token to more than any model takes, so that each text of a pair is cut in turn. */
const texts = [0, 1, 2, 5, 9, 20, 70].map((count, i) => "Tea, by the Café! ".repeat(count).slice(i, i + 9 * count));
const textRows = texts.flatMap((text, i) => [3, 5].map((step) => ({ text, other: texts[(step * i + 1) % 7] })));

/** The photos have the model's size, so nothing resizes them. */
const photoRows = await Promise.all(
  Object.values(photos).map(async (photo) => {
    const grey = await sharp(photo).extractChannel(0).raw().toBuffer();
    return { image: [...grey, ...grey, ...grey] };
  }),
);
const jsonLines = (some: object[]) => some.map((row) => JSON.stringify(row)).join("\n");
work.write("texts.jsonl", jsonLines(textRows));
work.write("photos.jsonl", jsonLines(Object.keys(photos).map((image) => ({ image }))));

async function scull(line: string): Promise<void> {
  expect((await runHere(work.path(), line.split(" "))).refusal).toBeUndefined();
}

const cases = [
  ["import bert", ""],
  ["import bert --set inputs.text.pair=other", ""],
  ["import sentence-bert", ""],
  ["import vit", ""],
  ["init rows.csv --from bert --lora 2", ""],
  ["init rows.csv --from sentence-bert --text text --label label", ""],
  ["init rows.csv --from sentence-bert --task vectors --lora 2", " --layer body"],
  ["init shades --from vit --lora 2", ""],
  ["init rows.csv --from llama --task completions --lora 2", " --layer head"],
] as const;

test.for(cases.map((one, i) => [...one, i] as const))("%s%s", async ([line, layer, i]) => {
  const isImport = line.startsWith("import");
  await scull(`${line} --out ${isImport ? `run${i}` : `job${i}.yaml`}`);
  // At this rate the adapters change the outputs by far more than the tolerance.
  const set = ["optimizer.learningRate=0.03", "train.passes=2"];
  if (!isImport) await trainHere(work, `run${i}`, { job: `job${i}.yaml`, set });
  await scull(`export run${i} --format onnx --out ${i}.onnx${layer}`);

  const isPhotos = line.includes("vit");
  const events = await eventsOf(work, `predict run${i} ${isPhotos ? "photos" : "texts"}.jsonl${layer}`);
  const expected = events.filter(({ event }) => event === "prediction").map(({ output }) => [output].flat(2));
  expect(new Set(expected.map(String)).size).toBeGreaterThan(4);
  await expectPredictions(work.path(`${i}.onnx`), isPhotos ? photoRows : textRows, expected, [1, 3, 14]);
});

test("--layer leaves out the other tower, and refuses a layer that there is not", async () => {
  const { inputs } = JSON.parse(readFileSync(work.path("6.onnx.json"), "utf8"));
  expect(inputs.map(({ columns }) => columns)).toEqual([["text"]]);
  await scull("export run6 --format onnx --out both.onnx");
  const [both, one] = await Promise.all(["both", "6"].map((name) => loadOnnx(work.path(`${name}.onnx`))));
  const same = [{ text: texts[3], other: texts[3] }];
  const [vector] = await one.predict(same);
  expect((await both.predict(same, 1, "candidate"))[0]).toEqual(vector.map((x: number) => expect.closeTo(x, 5)));
  await Promise.all([both.release(), one.release()]);
  const { refusal } = await runHere(work.path(), "export run6 --format onnx --layer bodie".split(" "));
  expect(refusal).toContain('has no layer "bodie"');
});

describeWithPytorch("ONNX's checker", () => {
  test("accepts them all", () => expectValid(cases.map((_, i) => work.path(`${i}.onnx`))));
});
