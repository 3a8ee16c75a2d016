// Every layer, option and cost that can be exported gives the same in ONNX Runtime.
import { afterAll, beforeAll, expect, test } from "vitest";
import { type Device, openDevice } from "../../../dist/compute/index.js";
import { Model } from "../../../dist/inference/index.js";
import { onnx } from "../../../dist/convert/index.js";
import { Workspace } from "../../support/cli.js";
import { describeWithPytorch } from "../../support/programs.js";
import { trainHere } from "../../support/runs.js";
import { models } from "./models.js";
import { expectPredictions, expectValid } from "./support.js";

const workspace = new Workspace();
const jsonLines = (rows: object[]) => rows.map((row) => JSON.stringify(row)).join("\n");
const files = models.map((_, i) => workspace.path(`${i}/model.onnx`));

let device: Device;
beforeAll(async () => void (device = await openDevice("cpu", { threads: 1 })));
afterAll(() => device.close());

test.for(models.map((model, i) => ({ ...model, i })))("$name", async ({ job, train, test, i }) => {
  workspace.write(`${i}/job.json`, JSON.stringify(job));
  workspace.write(`${i}/train.jsonl`, jsonLines(train));
  workspace.write(`${i}/test.jsonl`, jsonLines(test));
  await trainHere(workspace, `${i}/run`, { job: `${i}/job.json` });
  const { model, manifest, notes } = await (await onnx()).toOnnx(workspace.path(`${i}/run`));
  workspace.write(`${i}/model.onnx`, model);
  workspace.write(`${i}/model.onnx.json`, JSON.stringify(manifest));

  // A model that generates would predict texts, so its logits are asked for.
  const generates = notes.some((note) => note.includes("does not generate"));
  const own = await Model.load(workspace.path(`${i}/run`), device);
  const expected: number[][] = [];
  for await (const batch of own.predict(workspace.path(`${i}/test.jsonl`), generates ? { layer: "out" } : {}))
    expected.push(...batch.map(({ output }) => [output].flat().flatMap((x) => (generates ? softmax([...x]) : [...x]))));
  expect(new Set(expected.flat()).size).toBeGreaterThan(3);
  await expectPredictions(files[i], test, expected, [1, 7, 30]);
});

test("a crf, whose prediction is a search, is refused by name", async () => {
  const job = {
    data: { format: "jsonl", train: "train.jsonl" },
    inputs: { words: { type: "text" }, tags: { type: "class", sequence: true } },
    layers: { embed: { type: "embedding", input: "words", size: 4 }, out: { type: "fc", size: 2 } },
    cost: { type: "crf", label: "tags" },
    optimizer: { type: "sgd", learningRate: 0.1 },
    train: { passes: 1 },
  };
  workspace.write("crf/job.json", JSON.stringify(job));
  workspace.write("crf/train.jsonl", jsonLines([{ words: "dogs bark", tags: "noun verb" }]));
  await trainHere(workspace, "crf/run", { job: "crf/job.json" });
  await expect((await onnx()).toOnnx(workspace.path("crf/run"))).rejects.toThrow("cannot export the cost crf to ONNX");
});

function softmax(logits: number[]): number[] {
  const total = logits.reduce((sum, logit) => sum + Math.exp(logit), 0);
  return logits.map((logit) => Math.exp(logit) / total);
}

describeWithPytorch("ONNX's checker", () => {
  test("accepts them all", () => expectValid(files));
});
