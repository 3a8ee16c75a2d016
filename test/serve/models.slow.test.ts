// `scull serve` on each kind of model.
import { mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import sharp from "sharp";
import { describe, expect, test } from "vitest";
import { attentionFiles, embedding, fc, job, lettersFiles } from "../api/serving/support.js";
import { Workspace } from "../support/cli.js";
import { read, root } from "../support/manual.js";
import { trainHere } from "../support/runs.js";
import { askTogether, byName, predicted, type Server, startServer, tensor } from "./support.js";

const lines = (count: number, line: (i: number) => string): string =>
  Array.from({ length: count }, (_, i) => `${line(i)}\n`).join("");

const work = new Workspace({
  ...attentionFiles,
  ...lettersFiles,
  "clicks.csv": `user,item\n${lines(48, (i) => `u${i % 8},i${(i * 5) % 11}`)}`,
  "row.libsvm": "3:1 10:1 29:1\n",
  "users.csv": "user\nu1\nu2\n",
  "towers.json": JSON.stringify({
    data: { format: "csv", train: "clicks.csv" },
    inputs: { user: { type: "ids" }, item: { type: "ids" } },
    layers: { users: embedding("user", { capacity: 128 }), items: embedding("item", { capacity: 128 }) },
    cost: { type: "inBatchSoftmax", input: ["users", "items"], item: "item" },
    optimizer: { type: "adagrad", learningRate: 0.1 },
    train: { passes: 2, batchSize: 16 },
  }),
  "tagged.jsonl": lines(8, () => '{"text": "a b a", "tags": ["x", "y", "x"]}'),
  "tagger.json": job(
    { format: "jsonl", train: "tagged.jsonl" },
    { text: { type: "text" }, tags: { type: "class", sequence: true } },
    { embed: embedding("text"), out: fc(2) },
  ),
  "cells.csv": lines(16, (i) => `${i},${i % 3},${i % 2},${i % 5}`),
  "noisy.mjs": `
    import { defineJob, defineLayer } from "scull";
    import * as t from "scull/tensor";
    const jitter = defineLayer({ type: "jitter", build: ([x], layer) => t.add(x, layer.noise(x.shape)) });
    export default defineJob({
      data: { format: "csv", header: false, train: "cells.csv" },
      inputs: { x: { type: "dense", columns: [0, 1] }, odd: { type: "class", column: 2 }, rest: { type: "dense", columns: [3] } },
      layers: { noisy: jitter({ input: "x" }), a: { type: "fc", size: 2 }, b: { type: "fc", input: "noisy", size: 1 } },
      cost: [
        { name: "odd", type: "crossEntropy", input: "a", label: "odd" },
        { name: "rest", type: "squaredError", input: "b", label: "rest" },
      ],
      optimizer: { type: "sgd", learningRate: 0.001 },
      train: { passes: 1, batchSize: 16 },
    });`,
  "times.csv": `x,time\n${lines(16, (i) => `${i},${1.7e9 + 3 * i}`)}`,
  "times.json": JSON.stringify({
    data: { format: "csv", train: "times.csv" },
    inputs: { x: { type: "dense", standardize: true }, time: { type: "dense", standardize: true } },
    layers: { out: fc(1, "x") },
    cost: { type: "squaredError", label: "time" },
    optimizer: { type: "sgd", learningRate: 0.3 },
    train: { passes: 30, batchSize: 16 },
  }),
  "images.json": job(
    { format: "images", train: "photos" },
    { image: { type: "image", size: 4 }, label: { type: "class" } },
    { out: fc(2, "image") },
  ),
});
mkdirSync(work.path("node_modules"));
symlinkSync(root, work.path("node_modules/scull"), "junction");
symlinkSync(join(root, "examples"), work.path("examples"), "junction");

async function serve(file: string, flags = ""): Promise<Server> {
  const name = file.split(".")[0];
  await trainHere(work, name, { job: file });
  return startServer(work, `${name} --name model ${flags}`);
}

/** Also checks the answer's tensors against the metadata. */
async function infer(server: Server, inputs: object[], parameters?: object): Promise<Record<string, any>> {
  const [status, { outputs, error }] = await server.ask("/v2/models/model/infer", { inputs, parameters });
  expect(status, error).toBe(200);
  const [, { outputs: declared }] = await server.ask("/v2/models/model");
  const anyLength = (length: number) => (length < 0 ? expect.any(Number) : length);
  expect(outputs).toMatchObject(declared.map((one: any) => ({ ...one, shape: one.shape.map(anyLength) })));
  return byName(outputs);
}

test("times, which float32 would round to minutes, are predicted and served as doubles", async () => {
  const server = await serve("times.json");
  const times = (await predicted(work, "times times.csv")).map(({ output }) => output[0]);
  expect(times.map((time) => time - 1.7e9)).toEqual(times.map((_, i) => expect.closeTo(3 * i, 3)));
  expect(await server.ask("/predict", { x: 1 })).toMatchObject([200, { output: [times[1]] }]);
  expect((await infer(server, [tensor("x", "FP32", [1])])).output).toMatchObject({
    datatype: "FP64",
    data: [times[1]],
  });
});

/** A row's answer must differ by its place in a list, and not by the requests around it. */
async function expectOwnNoise(server: Server, path: string, row: unknown): Promise<void> {
  const [, list] = await server.ask(path, Array(8).fill(row));
  expect(new Set(list.map(({ output }: any) => String(output))).size).toBeGreaterThan(1);
  expect(await askTogether(server, path, Array(8).fill(row))).toEqual(Array(8).fill([200, list[0]]));
}

describe.concurrent("scull serve", () => {
  test("answers the manual's requests, for sparse features", async () => {
    await trainHere(work, "run", { job: "examples/agaricus/job.yaml" });
    const server = await startServer(work, "run");
    const requests = read("docs/serve.md").matchAll(/:8080(\S+)[\s\\]+-d '(.*"features".*)'/g);
    const [row, { outputs }] = await Promise.all(
      Array.from(requests, async ([, path, body]) => (await server.ask(path, body))[1]),
    );
    expect([row]).toEqual(await predicted(work, "run row.libsvm"));
    expect(byName(outputs).label.data).toEqual(["0", "1"]);
  });

  test("gives a retrieval model's top candidates", async () => {
    const search = "--candidates clicks.csv --seen clicks.csv";
    const server = await serve("towers.json", search);
    const expected = await predicted(work, `towers users.csv ${search} --top 3`);
    expect(await server.ask("/predict?top=3", [{ user: "u1" }, { user: "u2" }])).toEqual([200, expected]);
    const outputs = await infer(server, [tensor("user", "BYTES", ["u1", "u2"])], { top: 3 });
    const tops = expected.flatMap(({ top }) => top);
    expect(outputs["top.id"]).toEqual(
      tensor(
        "top.id",
        "BYTES",
        tops.map(({ id }) => id),
        [2, 3],
      ),
    );
    expect(outputs["top.score"].data).toEqual(tops.map(({ score }) => score));
    const [status, { error }] = await server.ask("/predict?top=10000", Array(1000).fill({ user: "u1" }));
    expect([status, error]).toEqual([413, expect.stringContaining("values in an answer")]);
    const [scored] = await server.ask("/score", { shared: { user: "u1" }, candidates: [{}] });
    expect(scored).toBe(400);
  });

  test("gives a layer that samples the same noise, whatever else is asked", async () => {
    await expectOwnNoise(await serve("attention.json"), "/predict", { text: "good film" });
  });

  test("generates, with the request's options", async () => {
    const server = await serve("letters.json");
    const path = "/predict?temperature=2&maxLength=6&seed=3";
    await expectOwnNoise(server, path, { text: "a" });
    const [, alone] = await server.ask(path, { text: "a" });
    const outputs = await infer(server, [tensor("text", "BYTES", ["a"])], { temperature: 2, maxLength: 6, seed: 3 });
    expect([outputs.label.data, outputs.length.data]).toEqual([[alone.label], [6]]);
  });

  test("pads the outputs of sequences", async () => {
    const server = await serve("tagger.json");
    const [, [short, long]] = await server.ask("/predict", [{ text: "b" }, { text: "a b" }]);
    const { output, length, label } = await infer(server, [tensor("text", "BYTES", ["b", "a b"], [2, 1])]);
    expect([output.shape, output.data]).toEqual([
      [2, 2, 2],
      [...short.output[0], 0, 0, ...long.output.flat()],
    ]);
    expect([length.data, label.data]).toEqual([
      [1, 2],
      ['["y"]', '["x","y"]'],
    ]);
  });

  test("takes --module, rows with no header, and gives each head", async () => {
    const server = await serve("noisy.mjs", "--module noisy.mjs");
    await expectOwnNoise(server, "/predict", [3, 1, 0, 0]);
    const [, { heads }] = await server.ask("/predict", [3, 1, 0, 0]);
    const outputs = await infer(server, [tensor("0", "FP32", [3]), tensor("1", "FP32", [1])]);
    expect([outputs["odd.label"].data, outputs["rest.output"].data]).toEqual([[heads.odd.label], heads.rest.output]);
  });

  test("takes an image in base64, and never a path", async () => {
    const png = (background: string) =>
      sharp({ create: { width: 4, height: 4, channels: 3, background } })
        .png()
        .toBuffer();
    for (const colour of ["red", "blue"]) work.write(`photos/${colour}/1.png`, await png(colour));
    const server = await serve("images.json");
    const [, { columns }] = await server.ask("/");
    const [{ name }] = columns;
    const image = (await png("red")).toString("base64");
    expect(await server.ask("/predict", { [name]: image })).toMatchObject([200, { label: "red" }]);
    expect((await infer(server, [tensor(name, "BYTES", [image])])).label.data).toEqual(["red"]);
    const refusal = await server.ask("/predict", { [name]: work.path("photos/red/1.png") });
    expect(refusal).toEqual([400, { error: expect.stringContaining("in base64") }]);
  });
});

test("--layer answers with a tower's vectors, from that tower's columns alone", async () => {
  await trainHere(work, "vectors", { job: "towers.json" });
  const server = await startServer(work, "vectors --name model --layer users");
  const expected = await predicted(work, "vectors users.csv --layer users");
  expect(await server.ask("/predict", [{ user: "u1" }, { user: "u2" }])).toEqual([200, expected]);
  const { output } = await infer(server, [tensor("user", "BYTES", ["u1", "u2"])]);
  expect(output.shape).toEqual([2, expected[0].output.length]);
});
