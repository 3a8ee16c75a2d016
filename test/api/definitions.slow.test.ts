// Layers, costs and optimizers from outside the package, against the built-in ones that they copy.
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { describe, expect, test } from "vitest";
import { defineCost, defineLayer, defineOptimizer, loadModel, train } from "../../dist/api/index.js";
import * as t from "../../dist/api/tensor.js";
import { Workspace } from "../support/cli.js";
import { eventsOf, refusalOf, runHere } from "../support/here.js";
import { root } from "../support/manual.js";
import { describeWithWebGpu } from "../support/programs.js";
import { areIdentical, distance, heartFiles, tensorsOf, trainHere } from "../support/runs.js";
import { copyOfPackage } from "../support/scratch.js";

const from = (copy: string, file: string) => JSON.stringify(pathToFileURL(join(copy, "dist/api", file)));
const moduleOf = (layer: string, cost: string, optimizer: string, copy = root) => `
import { defineCost, defineLayer, defineOptimizer } from ${from(copy, "index.js")};
import * as t from ${from(copy, "tensor.js")};
const linear = defineLayer({
  type: "linear",
  build: ([x], layer, { size }) =>
    t.add(t.matmul(x, t.transpose(layer.parameter("weight", [size, x.shape[1]]))), layer.parameter("bias", [size], 0)),
});
const surprise = defineCost({ type: "surprise", loss: (z, y) => t.neg(t.sum(t.mul(y, t.logSoftmax(z)), 1)) });
const heavy = defineOptimizer({
  type: "heavy",
  state: ["speed"],
  update({ gradient, speed }, { keep }) {
    const next = t.add(t.mul(keep, speed), gradient);
    return { direction: next, speed: next };
  },
});
export default {
  data: { format: "libsvm", train: "heart_scale", test: "heart_scale" },
  inputs: { features: { type: "dense" }, label: { type: "class" } },
  layers: { hidden: ${layer}({ input: "features", size: 9, activation: "tanh" }), out: { type: "fc", size: 2 } },
  cost: ${cost}({ label: "label" }),
  evaluators: ["accuracy"],
  optimizer: ${optimizer},
  train: { passes: 3, batchSize: 28 },
};`;
const builtIn = (type: string) => `((options) => ({ type: "${type}", ...options }))`;

const work = new Workspace({
  ...heartFiles,
  "own.mjs": moduleOf("linear", "surprise", "heavy({ learningRate: 0.05, keep: 0.9 })"),
  "plain.mjs": moduleOf(builtIn("fc"), builtIn("crossEntropy"), '{ type: "sgd", learningRate: 0.05, momentum: 0.9 }'),
});
await trainHere(work, "start", { job: "plain.mjs", set: ["train.passes=1"] });
await trainHere(work, "plain", { job: "plain.mjs", init: "start/model.safetensors" });
const own = { job: "own.mjs", init: "start/model.safetensors" };
await trainHere(work, "own", own);

test("they train as the built-in ones do", async () => {
  expect(await distance(work.path("own"), work.path("plain"))).toBeLessThan(1e-5);
  expect(await distance(work.path("own"), work.path("start"))).toBeGreaterThan(0.01);
});

describeWithWebGpu("on WebGPU", () => {
  test("they train as on the CPU", async () => {
    await trainHere(work, "gpu", { ...own, device: "webgpu" });
    expect(await distance(work.path("gpu"), work.path("own"))).toBeLessThan(1e-4);
  });
});

test("servers apply the optimizer with the bits of a lone trainer", async () => {
  await trainHere(work, "lone", { ...own, set: ["cluster.slices=2"] });
  await trainHere(work, "served", { ...own, set: ["cluster.trainers=2", "cluster.pservers=2"] });
  expect(await areIdentical(work.path("served"), work.path("lone"))).toBe(true);
});

test("a resumed run keeps the optimizer's state", async () => {
  await trainHere(work, "resumed", { ...own, set: ["train.passes=1"] });
  await trainHere(work, "resumed", { job: "own.mjs", reuse: "resume" });
  expect(await areIdentical(work.path("resumed"), work.path("own"))).toBe(true);
});

describe("the saved model", () => {
  test("asks for its code, and with it scores and serves as the built-in one", async () => {
    expect(await refusalOf(work, "test own")).toContain("needs the code of the layer linear");
    const [[found], [expected]] = [
      await eventsOf(work, "test own --module own.mjs"),
      await eventsOf(work, "test plain"),
    ];
    expect(found.test.cost).toBeCloseTo(expected.test.cost, 5);

    const outputs = [];
    for (const [run, module] of [["own", work.path("own.mjs")], ["plain"]]) {
      const model = await loadModel(work.path(run), { module });
      outputs.push((await model.predict({ features: "1:0.5 3:-1" })).output[1]);
      await model.dispose();
    }
    expect(outputs[0]).toBeCloseTo(outputs[1], 5);
  });

  test("predicts without running its cost's loss", async () => {
    const job = moduleOf("linear", "surprise", '{ type: "sgd" }');
    work.write("lossless.mjs", job.replace("(z, y) =>", "(z, y) => noSuchFunction() &&"));
    const predictions = await eventsOf(work, "predict own heart_scale --module lossless.mjs");
    expect(predictions).toEqual(await eventsOf(work, "predict own heart_scale --module own.mjs"));
    expect(await refusalOf(work, "train lossless.mjs --out lossless")).toContain("noSuchFunction");
  });

  test("needs its code for an ONNX export too", async () => {
    const exported = (flags: string) => runHere(work.path(), `export own --format onnx${flags}`.split(" "));
    expect((await exported("")).refusal).toContain("needs the code of the layer linear");
    expect((await exported(" --module own.mjs")).refusal).toBeUndefined();
  });
});

const small = (layer: object, optimizer: object = { type: "sgd", learningRate: 0.1 }) => ({
  data: { format: "csv", train: work.path("ids.csv") },
  inputs: { id: { type: "ids", columns: ["id"] }, y: { type: "dense", column: "y" } },
  layers: { vector: { type: "embedding", input: "id", size: 3, capacity: 128 }, out: layer },
  cost: { type: "squaredError", label: "y" },
  optimizer,
  train: { passes: 4, batchSize: 2 },
});
work.write("ids.csv", "id,y\na,1\nb,-1\na,1\nc,2\n");
const into = (out: string) => ({ out: work.path(out), device: "cpu", threads: 1 }) as const;

test("an optimizer of one's own updates a hash table", async () => {
  const doubled = defineOptimizer({ type: "doubled", update: ({ gradient }) => ({ direction: t.mul(2, gradient) }) });
  await train(small({ type: "fc", size: 1 }, doubled({ learningRate: 0.05 })), into("table"));
  await train(small({ type: "fc", size: 1 }), into("plain-table"));
  expect(await tensorsOf(work.path("table"))).toEqual(await tensorsOf(work.path("plain-table")));
});

test.for([
  [() => 3, "to return a tensor"],
  [([x]) => t.sum(x), "rows as the first axis"],
  [([x]) => t.matmul(x, x), "cannot multiply"],
  [([x]) => t.transpose(x, 1, 0), "a list of all axes"],
  [(_, layer) => layer.parameter("w", [1], [0.5]), "a number or a function to start the parameter w"],
])("a layer whose formula is wrong is refused with its name: %#", async ([build, cause]) => {
  const job = small(defineLayer({ type: "faulty", build })());
  await expect(train(job, into("faulty"))).rejects.toThrow(new RegExp(`layers.out.*faulty.*${cause}`));
});

test("a cost whose formula is wrong is refused with its key and name", async () => {
  const job = {
    ...small({ type: "fc", size: 1 }),
    cost: defineCost({ type: "faulty", loss: () => 3 })({ label: "y" }),
  };
  await expect(train(job, into("faulty"))).rejects.toThrow(/cost.*faulty.*to return a tensor/);
});

test.for([
  ["linear", "linear", builtIn("crossEntropy")],
  ["surprise", builtIn("fc"), "surprise"],
])("%s is refused with the remedy if it is of another copy of scull", async ([name, layer, cost]) => {
  work.write(`${name}.mjs`, moduleOf(layer, cost, '{ type: "sgd" }', copyOfPackage()));
  const { code, stderr } = await work.scull(`train ${name}.mjs --out ${name}`).ended;
  expect(code).toBe(2);
  expect(stderr).toMatch(new RegExp(`${name} failed: it imports another copy of scull.*npx scull`));
});

test("an optimizer that gives no direction is refused", async () => {
  const idle = defineOptimizer({ type: "idle", update: () => ({}) });
  const job = small({ type: "fc", size: 1 }, idle({ learningRate: 1 }));
  await expect(train(job, into("idle"))).rejects.toThrow("expected it to give direction, found nothing");
});
