// On WebGPU too a checkpoint gives transformers' outputs, and five steps of AdamW give its weights, in full and with LoRA.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { NameMap, toStored } from "../../../dist/checkpoint/index.js";
import { computedTensor, readValues } from "../../../dist/checkpoint/weights/state-dict.js";
import { modelOf, readPretrained } from "../../../dist/convert/index.js";
import { Workspace } from "../../support/cli.js";
import { describeOn } from "../../support/devices.js";
import { describeWithWebGpu } from "../../support/programs.js";
import { factsOf, trainHere } from "../../support/runs.js";
import { CHECKPOINTS, checkpoints, copyOf, expectClose, expectRecordedOutputs } from "./support.js";
import { hasOtherCheckpoints, jsonLines, recordedIn, type Weights, weightsIn, writeWeights } from "./support.js";

describeOn("webgpu", "transformers' outputs", (device) => {
  // Compiling takes seconds for each, so of the fixtures one encoder and one decoder stand for the rest.
  test.for(hasOtherCheckpoints ? checkpoints : ["sentence-bert", "llama"])("%s", (name) =>
    expectRecordedOutputs(join(CHECKPOINTS, name), device()),
  );
});

const work = new Workspace();
const PROJECTIONS: Record<string, string[]> = {
  query: ["query"],
  q_proj: ["query"],
  value: ["value"],
  v_proj: ["value"],
  c_attn: ["query", "key", "value"],
};

/** PEFT's tensors, under scull's names. GPT-2's one module has one A, and a third of its B for each projection. */
async function adaptersIn(file: string): Promise<Weights> {
  const adapters: Weights = new Map();
  for (const [name, { shape, values }] of await weightsIn(file)) {
    const [, layer, module, matrix] = /\.(\d+)\..*\.(\w+)\.lora_([AB])\.weight$/.exec(name) ?? [];
    if (!matrix) adapters.set(name.replace("base_model.model.classifier", "head"), { shape, values });
    const projections = matrix ? PROJECTIONS[module].slice(0, matrix === "A" ? 1 : 3) : [];
    const size = values.length / projections.length;
    for (const [i, projection] of projections.entries())
      adapters.set(`body.layers.${layer}.attention.${projection}.lora_${matrix}.weight`, {
        shape: [shape[0] / projections.length, shape[1]],
        values: values.slice(i * size, (i + 1) * size),
      });
  }
  return adapters;
}

async function jobFor(folder: string, rows: string, usesLora: boolean) {
  const { training } = recordedIn(folder);
  const pretrained = await readPretrained(folder);
  const { body, head, input } = pretrained;
  const { lora, ...model } = await modelOf(pretrained);
  const inputs =
    head.type === "classes"
      ? { [body.input.name]: input, label: { type: "class", classes: head.classes } }
      : { text: { ...input, column: "prompt", completion: "completion" } };
  return {
    data: { format: "jsonl", train: rows },
    inputs,
    ...model,
    ...(usesLora && {
      lora: { ...training.lora, targets: lora.targets, train: lora.train },
      parameters: { ...model.parameters, ...lora.parameters },
    }),
    cost: { type: "crossEntropy", label: head.type === "classes" ? "label" : "text" },
    optimizer: { type: "adamW", ...training.adamw },
    train: { batchSize: training.batchSize, shuffle: false },
  };
}

/** A run's tensors as the checkpoint would store them, by the inverse of the job's table of names. */
async function storedIn(weights: Weights, names: NameMap): Promise<Weights> {
  const stored: Weights = new Map();
  for (const [name, { shape, values }] of weights) {
    const parts = toStored(
      names.conversionOf(name),
      name,
      computedTensor(shape, async () => values),
    );
    for (const [part, tensor] of parts) stored.set(part, { shape: tensor.shape, values: await readValues(tensor) });
  }
  return stored;
}

function expectSameWeights(found: Weights, expected: Weights): void {
  const shapesOf = (all: Weights) => Object.fromEntries([...all].map(([name, { shape }]) => [name, shape]));
  expect(shapesOf(found)).toEqual(shapesOf(expected));
  for (const [name, { values }] of expected) expectClose([...found.get(name)!.values], [...values], name);
}

type Case = [name: string, method: "in full" | "with LoRA"];

async function expectRecordedWeights([name, method]: Case, device: "cpu" | "webgpu", isCluster: boolean) {
  const usesLora = method === "with LoRA";
  const folder = copyOf(name, {}, CHECKPOINTS);
  const recorded = (file: string): string => join(folder, "recorded", `${file}.safetensors`);
  const before = await weightsIn(folder);
  if (usesLora) writeWeights(folder, new Map([...before, ...(await adaptersIn(recorded("lora-before")))]));

  const out = `${name}-${usesLora}-${device}-${isCluster}`;
  work.write(`${out}.jsonl`, jsonLines(recordedIn(folder).training.rows));
  const job = await jobFor(folder, `${out}.jsonl`, usesLora);
  work.write(`${out}.json`, JSON.stringify(job));
  if (!isCluster) await trainHere(work, out, { job: `${out}.json`, device });
  else await work.scull(`train ${out}.json --out ${out} --device ${device} --trainers 2 --pservers 2`).succeeds();

  expect(Object.keys((await factsOf(work.path(out), "model")).pretrained!.files)).toContain("config.json");
  const trained = await weightsIn(work.path(out, "model.safetensors"));
  const names = new NameMap(job.init.names);
  if (!usesLora) return expectSameWeights(await storedIn(trained, names), await weightsIn(recorded("full")));

  const adapters = await adaptersIn(recorded("lora-after"));
  expectSameWeights(new Map([...trained].filter(([tensor]) => adapters.has(tensor))), adapters);
  const frozen = await storedIn(new Map([...trained].filter(([tensor]) => !adapters.has(tensor))), names);
  expect(frozen).toEqual(new Map([...before].filter(([tensor]) => !tensor.startsWith("classifier."))));
}

const cases = checkpoints
  .filter((name) => existsSync(join(CHECKPOINTS, name, "recorded/full.safetensors")))
  .flatMap((name): Case[] => [
    [name, "in full"],
    [name, "with LoRA"],
  ]);

/** Of the fixtures, only these few take the ways that cost seconds. */
const some = (...chosen: Case[]): Case[] => (hasOtherCheckpoints ? cases : chosen);

describe("transformers' weights after five steps on cpu", () => {
  test.for(cases)("%s %s", (one) => expectRecordedWeights(one, "cpu", false));
  test.for(some(["llama", "with LoRA"]))("%s %s, on 2 trainers and 2 servers", (one) =>
    expectRecordedWeights(one, "cpu", true),
  );
});

describeWithWebGpu("transformers' weights after five steps on webgpu", () => {
  test.for(some(["vit", "in full"]))("%s %s", (one) => expectRecordedWeights(one, "webgpu", false));
  test.for(some())("%s %s, on 2 trainers and 2 servers", (one) => expectRecordedWeights(one, "webgpu", true));
});
