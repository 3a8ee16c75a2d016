// What the commands make of a model that can only be wrong, of other code under a saved name, and of repeated flags.
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { expect, test } from "vitest";
import { defineLayer, openEngine } from "../../dist/api/index.js";
import * as t from "../../dist/api/tensor.js";
import { openSaved, save } from "../../dist/checkpoint/saved.js";
import { concatChunks } from "../../dist/checkpoint/state.js";
import { Workspace } from "../support/cli.js";
import { eventsOf, refusalOf, runHere } from "../support/here.js";
import { root } from "../support/manual.js";
import { faultOf } from "../support/parser.js";
import { heartFiles, trainHere } from "../support/runs.js";

const from = (file: string) => JSON.stringify(pathToFileURL(join(root, "dist/api", file)));
const moduleOf = (layer: string, loss = "t.square(t.sub(z, y))") => `
import { defineCost, defineLayer } from ${from("index.js")};
import * as t from ${from("tensor.js")};
export default {
  data: { format: "libsvm", train: "heart_scale" },
  inputs: { features: { type: "dense" }, label: { type: "dense" } },
  layers: { first: defineLayer({ type: "twice", build: ([x]) => ${layer} })(), out: { type: "fc", size: 1 } },
  cost: defineCost({ type: "gap", loss: (z, y) => ${loss} })({ label: "label" }),
  optimizer: { type: "sgd" },
};`;
const work = new Workspace({
  ...heartFiles,
  "job.mjs": moduleOf("t.mul(x, 2)"),
  "reworded.mjs": moduleOf("t.mul(/* doubled */ 1 + 1, x)"),
  "layer.mjs": moduleOf("t.mul(x, -2)"),
  "cost.mjs": moduleOf("t.mul(x, 2)", "t.abs(t.sub(z, y))"),
  "copied.yaml": `data: { format: jsonl, train: lines.jsonl }
inputs: { seen: { type: text, column: line }, line: { type: text } }
layers: { embed: { type: embedding, input: seen, size: 2 }, out: { type: fc, size: 3 } }
cost: { type: crossEntropy, label: line }
optimizer: { type: sgd }`,
  "lines.jsonl": '{"line": "a b a"}\n{"line": "b a b"}\n',
});
const refusalToDescribe = async (...args: string[]) => (await runHere(work.path(), ["describe", ...args])).refusal;

test("a fault is refused at its line", async () => {
  work.write("twice.yaml", heartFiles["job.yaml"].replace("size: 1 }", "size: 1, activation: sigmoid }"));
  expect(await refusalToDescribe("twice.yaml")).toMatch(/twice.yaml:8:.*layers.out.activation: logistic takes logits/);
});

test("a label is seen through another input of its column", async () => {
  expect(await refusalToDescribe("copied.yaml")).toMatch(/copied.yaml:4:.*through seen/);
  expect(await refusalToDescribe("copied.yaml", "--set", "cost.autoencoder=true")).toBeUndefined();
});

test("a saved run with a fault still predicts and resumes", async () => {
  await trainHere(work, "old", { job: "linear.yaml" });
  for (const kind of ["model", "checkpoint"] as const) {
    const file = work.path("old", `${kind}.safetensors`);
    const { metadata, tensors } = await openSaved(file, kind);
    const sources = [];
    for (const [name, { shape }] of tensors.tensors) {
      const values = await concatChunks(tensors.chunks(name));
      sources.push({ name, shape, chunks: () => [values] });
    }
    await tensors.close();
    metadata.job.layers.out.activation = "sigmoid";
    await save(file, kind, metadata, sources);
  }
  expect((await eventsOf(work, "predict old heart_scale"))[0].output[1]).toBeGreaterThan(0.5);
  const set = ["layers.out.activation=sigmoid", "train.passes=3"];
  expect((await trainHere(work, "old", { job: "linear.yaml", set, reuse: "resume" })).at(-1)).toMatchObject({
    step: 30,
  });
});

test("an engine refuses a layer that mixes rows", async () => {
  const engine = await openEngine({ device: "cpu", threads: 1 });
  const centre = defineLayer({ type: "centre", build: ([x]) => t.sub(x, t.mean(x, 0)) });
  const network = engine.network({ inputs: { x: [2] }, layers: { first: centre(), out: { type: "fc", size: 1 } } });
  await expect(network.finally(() => engine.close())).rejects.toThrow("centre lets rows affect one another");
});

test("other code under a saved name is refused, except by --init", async () => {
  await trainHere(work, "run", { job: "job.mjs" });
  const predict = (module: string) => `predict run heart_scale --module ${module}`;
  expect(await eventsOf(work, predict("reworded.mjs"))).toEqual(await eventsOf(work, predict("job.mjs")));
  expect(await refusalOf(work, predict("layer.mjs"))).toContain(
    "layer first: the definition twice has another formula",
  );
  expect(await refusalOf(work, predict("cost.mjs"))).toContain("the definition gap has another formula");
  const set = ["train.passes=2"];
  await expect(trainHere(work, "run", { job: "layer.mjs", set, reuse: "resume" })).rejects.toThrow("another formula");
  expect((await trainHere(work, "run", { job: "reworded.mjs", set, reuse: "resume" })).at(-1)!.event).toBe("done");
  expect((await trainHere(work, "next", { job: "layer.mjs", init: "run" })).at(-1)!.event).toBe("done");
});

test.for([
  ["init t.csv --label a --label b", '--label: expected one value, found "a" and "b"'],
  ["train job.yaml --threads 1 --threads=1 --threads 2", '--threads: expected one value, found "1" and "2"'],
  ["train job.yaml --pserver-device cpu --pserverDevice webgpu", "--pserver-device: expected one value"],
  ["test run --module a.mjs --module b.mjs", "--module: expected one value"],
  ["train job.yaml --resume --no-resume", "--resume: expected one value, found it both on and off"],
  ["describe job.yaml --json=false --json", "--json: expected one value"],
  ["describe job.yaml --json true --json false", "--json: expected one value"],
])("scull %s is refused", async ([line, message]) => {
  expect((await runHere(work.path(), line.split(" "))).refusal).toContain(message);
});

test("a flag may be repeated with the same value, and a list's with others", async () => {
  expect(await faultOf("scull train job.yaml --threads 1 --threads 01 --set a=1 --set b=2")).toBeUndefined();
  expect(await refusalToDescribe("job.yaml", "--json", "--json=true")).toBeUndefined();
});
