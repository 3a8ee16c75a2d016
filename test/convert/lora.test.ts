// The exports of a model with adapters, other than Hugging Face's and ONNX.
import { beforeAll, expect, test } from "vitest";
import { mergedTensor } from "../../dist/checkpoint/index.js";
import { Random, range } from "../../dist/compute/index.js";
import { withSavedModel } from "../../dist/inference/index.js";
import { Workspace } from "../support/cli.js";
import { outputOf, runHere } from "../support/here.js";
import { tensorsOf, trainHere } from "../support/runs.js";

const [OUTPUTS, FEATURES, RANK, ALPHA] = [5, 7, 2, 3];
const random = new Random(1, "rows");
const numbers = (count: number): number[] => range(count).map(() => random.normal());
const work = new Workspace({
  "rows.jsonl": range(8)
    .map(() => JSON.stringify({ x: numbers(FEATURES), y: numbers(OUTPUTS) }))
    .join("\n"),
  "job.yaml": `data: { format: jsonl, train: rows.jsonl }
inputs: { x: { type: dense, shape: [${FEATURES}] }, y: { type: dense, shape: [${OUTPUTS}] } }
layers: { out: { type: fc, input: x, size: ${OUTPUTS} } }
lora: { rank: ${RANK}, alpha: ${ALPHA}, targets: [out], bits: 16 }
cost: { type: squaredError, label: y }
optimizer: { type: adam, learningRate: 0.2 }
train: { batchSize: 2 }
`,
});
const scull = (line: string) => runHere(work.path(), line.split(" "));

let merged: number[];
beforeAll(async () => {
  await trainHere(work, "run");
  const { "out.weight": weight, "out.lora_A.weight": a, "out.lora_B.weight": b } = await tensorsOf(work.path("run"));
  merged = Array.from(weight, (value, i) => {
    const terms = range(RANK).map((k) => b[Math.floor(i / FEATURES) * RANK + k] * a[k * FEATURES + (i % FEATURES)]);
    return value + (ALPHA / RANK) * terms.reduce((sum, term) => sum + term);
  });
  expect(Math.max(...merged.map((value, i) => Math.abs(value - weight[i])))).toBeGreaterThan(0.1);
});
const near = (values: number[]) => values.map((value) => expect.closeTo(value, 6));

test("any run of a merged weight's values can be read", () =>
  withSavedModel(work.path("run"), undefined, async ({ tensors }, network) => {
    const tensor = mergedTensor(tensors, network, "out.weight");
    for (let i = 0; i < 30; i++) {
      const first = random.below(merged.length);
      const count = 1 + random.below(merged.length - first);
      expect([...new Float32Array(await tensor.read(first, count))]).toEqual(near(merged.slice(first, first + count)));
    }
  }));

test("a linear model's weights have its adapter in them", async () => {
  const lines = (await scull("export run --format weights")).stdout.split("\n").slice(1, 1 + merged.length);
  const byFeature = range(FEATURES).flatMap((j) => range(OUTPUTS).map((k) => merged[k * FEATURES + j]));
  expect(lines.map((line) => Number(line.split(",")[2]))).toEqual(near(byFeature));
});

test("its .npy files make the same model again", async () => {
  await scull("export run --format npy --out tensors");
  await scull("import tensors --job job.yaml --out again");
  expect(await outputOf(work, "predict again rows.jsonl")).toBe(await outputOf(work, "predict run rows.jsonl"));
});

test.for([
  ["no adapters", "lora=null", true],
  ["another rank", "lora.rank=3", true],
  ["another scale", "lora.alpha=30", true],
  ["the same adapters", "lora.dropout=0.1", false],
] as const)("a job with %s starts from all that the run learned", async ([, change, isMerged]) => {
  const set = [...(change === "lora=null" ? [] : ["lora.bits=32"]), change, "optimizer.learningRate=1e-30"];
  const events = await trainHere(work, "next", { init: "run", reuse: "overwrite", set });
  expect(JSON.stringify(events).includes("added to their weights")).toBe(isMerged);
  await withSavedModel(work.path("next"), undefined, async ({ tensors }, network) => {
    const values = await mergedTensor(tensors, network, "out.weight").read(0, merged.length);
    expect([...new Float32Array(values)]).toEqual(near(merged));
  });
});
