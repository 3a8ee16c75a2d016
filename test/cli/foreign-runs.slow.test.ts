// Models and runs' folders that someone else made, and paths that are not what they seem.
import { cpSync, readFileSync, rmSync } from "node:fs";
import { beforeAll, describe, expect, test } from "vitest";
import { TensorFile, writeTensors } from "../../dist/files/index.js";
import { Workspace } from "../support/cli.js";
import { runHere } from "../support/here.js";

const JOB = {
  data: { format: "csv", train: "rows.csv", test: "rows.csv" },
  inputs: { x: { type: "sparse", names: "names.txt" }, y: { type: "class" } },
  layers: { out: { type: "fc", input: "x", size: 2 } },
  cost: { type: "crossEntropy", label: "y" },
  optimizer: { type: "sgd" },
  train: { passes: 1, batchSize: 2 },
};
const work = new Workspace({
  "job.json": JSON.stringify(JOB),
  "names.txt": "p\nq\n",
  "rows.csv": "x,y\n0:1,a\n1:1,b\n",
  "header.csv": "SECRET,SECRET2\n1,2\n",
  "cells.csv": "x,y\nSECRET,SECRET\n0:1,a\n",
  // ir_version 8, then producer_name.
  "model.onnx": Buffer.from("\x08\x08\x12\x07pytorch\x1a\x052.1.0", "latin1"),
});
const CPU = "--device cpu --threads 1";
const scull = (line: string) => runHere(work.path(), line.split(" "));

beforeAll(() => work.scull("train job.json --out own").succeeds());

let count = 0;
/** A folder with only the model, whose metadata `edit` has changed or replaced. */
async function crafted(edit: (facts: any) => unknown, version = "2"): Promise<string> {
  const file = await TensorFile.open(work.path("own/model.safetensors"));
  const facts = JSON.parse(file.metadata["scull.model"]);
  const edited = edit(facts);
  const text = typeof edited === "string" ? edited : JSON.stringify(facts);
  const tensors = [...file.tensors].map(([name, { shape }]) => ({ name, shape, chunks: () => file.chunks(name) }));
  const folder = `crafted-${count++}`;
  work.write(`${folder}/model.safetensors`, "");
  await writeTensors(work.path(folder, "model.safetensors"), tensors, {
    "scull.version": version,
    "scull.model": text,
  });
  await file.close();
  return folder;
}

test.for(["1", "2"])("nothing that a model of format %s names is opened", async (version) => {
  const model = await crafted(({ job }) => {
    Object.assign(job.data, { dir: work.path(), scratch: work.path("absent") });
    job.inputs.x.names = work.path("absent.txt");
  }, version);
  expect((await scull(`test ${model} ${CPU}`)).refusal).toContain("name a file to test on");
  expect((await scull(`compare ${model} own`)).stderr).toContain("has only the model");
  for (const line of [
    `test ${model} rows.csv ${CPU}`,
    `predict ${model} rows.csv ${CPU}`,
    `export ${model} --format npy --out ${model}.tensors`,
    `export ${model} --format weights`,
  ])
    expect((await scull(line)).refusal, line).toBeUndefined();
});

test.for(["header.csv", "cells.csv"])("%s, which only the folder names, is not quoted", async (secret) => {
  const run = `run-${secret}`;
  cpSync(work.path("own"), work.path(run), { recursive: true });
  rmSync(work.path(run, "checkpoint.safetensors"));
  const job = JSON.parse(readFileSync(work.path(run, "resolved-job.json"), "utf8"));
  work.write(`${run}/resolved-job.json`, JSON.stringify({ ...job, data: { ...job.data, test: secret } }));
  for (const line of [`test ${run} ${CPU}`, `compare ${run} own`]) {
    const printed = JSON.stringify(await scull(line));
    expect(printed).toContain("name it yourself");
    expect(printed).not.toContain("SECRET");
  }
  expect((await scull(`test ${run} ${secret} ${CPU}`)).refusal).toContain("SECRET");

  const lenient = await crafted(({ job }) => (job.data.maxBadRows = 5));
  cpSync(work.path(run, "resolved-job.json"), work.path(lenient, "resolved-job.json"));
  expect(JSON.stringify(await scull(`test ${lenient} ${CPU}`))).not.toContain("SECRET");
});

describe.for(["1", "2"])("broken metadata of format %s is refused", (version) => {
  test.for<[string, (facts: any) => unknown]>([
    ["no JSON", () => "{"],
    ["null", () => "null"],
    ["deep nesting", () => "[".repeat(100_000)],
    ["no encoding of an input", ({ encoding }) => delete encoding.y],
    ["another input's encoding", ({ encoding }) => (encoding.x = encoding.y)],
    ["a layer that reads nothing", ({ job }) => void (job.layers.out.input = "absent")],
    ["a label that is no input", ({ job }) => void (job.cost.label = "absent")],
    ["a huge layer", ({ job }) => (job.layers.out.size = 2 ** 40)],
  ])("%s", async ([, edit]) => {
    const model = await crafted(edit, version);
    for (const line of [
      `predict ${model} rows.csv ${CPU}`,
      `export ${model} --format onnx --out ${model}.onnx`,
      `export ${model} --format weights`,
    ])
      expect((await scull(line)).refusal, line).toContain("model.safetensors: ");
  });
});

test.for(["import model.onnx --job job.json --out new", "import model.onnx --out new"])("%s", async (line) => {
  expect((await scull(line)).refusal).toContain("model.onnx: is an ONNX model");
});

test.for([
  "train URL",
  "train job.json --out URL",
  "train job.json --init URL",
  "train job.json --set data.train=URL",
  "train job.json --set data.dir=URL",
  'train job.json --set data.test=["URL"]',
  `train job.json --set inputs.x.names=URL --out new ${CPU}`,
  "init URL",
  `test URL ${CPU}`,
  `test own URL ${CPU}`,
  `predict own URL/*.csv ${CPU}`,
  "compare own URL",
  "export URL --format npy",
  "import URL --job job.json --out new",
])("%s names a URL as one", async (line) => {
  const { refusal } = await scull(line.replace("URL", "s3://bucket/x"));
  expect(refusal).toContain("not a URL");
  expect(refusal).toContain("s3://bucket/x");
});
