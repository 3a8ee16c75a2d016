// Users' own layers and costs are exported from their formulas, and no built-in one goes untested.
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { expect, test } from "vitest";
import { range } from "../../../dist/compute/index.js";
import { costSchema } from "../../../dist/gradientmachine/costs/index.js";
import { layerSchema } from "../../../dist/gradientmachine/layers/index.js";
import { Workspace } from "../../support/cli.js";
import { eventsOf, runHere } from "../../support/here.js";
import { root } from "../../support/manual.js";
import { trainHere } from "../../support/runs.js";
import { models } from "./models.js";
import { expectPredictions } from "./support.js";

test("every built-in layer and cost is in a model that ONNX Runtime checks, or is known to be refused", () => {
  const typesIn = (schema) => schema.options.map(({ shape }) => shape.type.value);
  const layers = models.flatMap(({ job }) => Object.values(job.layers).map(({ type }) => type));
  const costs = models.map(({ job }) => [job.cost].flat()[0].type);
  // Custom ones are checked below. A samplingId is in a model, but on the way to no prediction.
  expect(typesIn(layerSchema).filter((type) => !layers.includes(type))).toEqual(["custom", "recurrentGroup"]);
  // The export of a retrieval model is checked with its serving, in test/api.
  expect(typesIn(costSchema).filter((type) => !costs.includes(type))).toEqual(["inBatchSoftmax", "crf", "custom"]);
});

const from = (file: string) => JSON.stringify(pathToFileURL(join(root, "dist/api", file)));
const jobWith = (layers: string) => `
import { defineCost, defineLayer } from ${from("index.js")};
import * as t from ${from("tensor.js")};
let count = 0;
const own = (input, build, receptiveField) => defineLayer({ type: "own" + count++, build, receptiveField })({ input });
const spread = defineCost({
  type: "spread",
  loss: (output, label) => t.square(t.sub(output, label)),
  predict: (output) => t.concatenate([output, t.exp(output)]),
});
const layers = ${layers};
export default {
  data: { format: "jsonl", train: "rows.jsonl" },
  inputs: {
    x: { type: "dense", shape: [101] },
    image: { type: "dense", shape: [3, 2, 4] },
    frames: { type: "dense", shape: [3], sequence: true },
    y: { type: "dense" },
  },
  layers: { ...layers, out: { type: "fc", input: Object.keys(layers).filter((name) => !name.startsWith("tokens")), size: 1 } },
  cost: spread({ label: "y" }),
  optimizer: { type: "adam", learningRate: 0.01 },
  train: { passes: 2, batchSize: 8 },
};`;

const wave = (size: number, key: number) => range(size).map((i) => Math.sin((i + 1) ** 2 + key));
const rows = range(107).map((row) => ({
  x: wave(101, row),
  image: wave(24, row + 0.3),
  frames: range(1 + (row % 4)).map((step) => wave(3, row + step / 5)),
  y: row % 3,
}));
const work = new Workspace({ "rows.jsonl": rows.map((row) => JSON.stringify(row)).join("\n") });

async function train(name: string, layers: string): Promise<string> {
  work.write(`${name}.mjs`, jobWith(layers));
  await trainHere(work, name, { job: `${name}.mjs` });
  return `export ${name} --format onnx --module ${name}.mjs --out ${name}.onnx`;
}

// The widths 101 and 103 are the first sizes that a batch would be traced at.
test("a user's layers and cost give the same in ONNX Runtime, at any batch size", async () => {
  const line = await train(
    "all",
    `{
      wide: own("x", ([x], layer) => {
        const y = t.matmul(layer.training ? t.mul(x, layer.noise(x.shape)) : x, layer.parameter("w", [101, 103]));
        return t.sub(t.gelu(y), t.logSumExp(y));
      }),
      rowsLast: own("x", ([x], layer) => t.transpose(t.logSoftmax(t.matmul(layer.parameter("w", [3, 101]), t.transpose(x)), 0))),
      channels: own("image", ([x], layer) => {
        const gated = t.mul(t.softmax(x, 2), t.leakyRelu(t.add(x, layer.parameter("shift", [4, 1])), layer.parameter("slope", [3])));
        return t.concatenate([t.clamp(gated, -0.1, 0.2), t.slice(t.sign(x), 1, 1, 1), t.norm(x, 1)], 1);
      }),
      gram: own("image", ([x]) => {
        const pixels = t.reshape(x, [-1, 8, 3]);
        return t.mean(t.matmul(t.transpose(pixels), pixels), -1);
      }),
      constant: own("x", ([x], layer) => t.add(t.broadcast(layer.parameter("c", [2]), [x.shape[0], 2]), 1)),
      tokens: own(["frames", "constant"], ([x, c]) => t.where(x, t.min(t.pow(2, x), t.largest(c, 1)), 0)),
      pooled: { type: "sequencePool", mode: "mean" },
      picked: own("image", ([x]) => t.gather(x, 2, t.floor(t.mul(t.slice(x, 3, 0, 1), 5)))),
      tokensMixed: own("frames", ([x], layer) => {
        const [rows, steps] = x.shape;
        const here = t.reshape(layer.sequence.positions, [rows, steps, 1]);
        const turned = t.add(t.mul(x, t.cos(t.mul(here, t.arange(3)))), t.sin(t.gather(x, 1, t.sub(here, 1))));
        const isSeen = t.less(t.transpose(here), t.reshape(layer.sequence.lengths, [rows, 1, 1]));
        const scores = t.matmul(t.matmul(turned, layer.parameter("w", [3, 3])), t.transpose(turned));
        return t.matmul(t.softmax(t.where(isSeen, scores, -1e30)), turned);
      }, [-Infinity, Infinity]),
      summed: { type: "sequencePool", mode: "sum" },
    }`,
  );
  expect((await runHere(work.path(), line.split(" "))).refusal).toBeUndefined();
  const expected = (await eventsOf(work, "predict all rows.jsonl --module all.mjs")).map(({ output }) => output);
  expect(new Set(expected.flat()).size).toBeGreaterThan(rows.length);
  await expectPredictions(work.path("all.onnx"), rows, expected, [1, 2, 3, 101, 107]);
});

test("layers that have no ONNX form are refused, each with its reason", async () => {
  const line = await train(
    "none",
    `{
      noisy: own("x", ([x], layer) => t.add(x, layer.noise(x.shape))),
      scaled: own("x", ([x]) => t.div(x, x.shape[0])),
      drawn: { type: "samplingId", input: "image" },
      tokens: {
        type: "recurrentGroup",
        input: "frames",
        memories: { last: { of: "next", size: 2 } },
        step: { next: { type: "gruStep", input: ["frames", "last"] } },
      },
      pooled: { type: "sequencePool", mode: "last" },
    }`,
  );
  const { refusal } = await runHere(work.path(), line.split(" "));
  expect(refusal!.match(/layer [^;]+/g)).toEqual([
    "layer noisy (custom) to ONNX, since it draws random numbers",
    "layer scaled (custom) to ONNX, since it has a formula that depends on the number of rows or steps",
    "layer drawn (samplingId) to ONNX, since it draws random numbers",
    "layer tokens (recurrentGroup) to ONNX, since it loops over time",
  ]);
});
