// An fc on a sparse input, against the same one on the dense equivalent.
import { expect, test } from "vitest";
import * as t from "../../dist/compute/index.js";
import { type Batch, compileTraining, type InputSpec, longestIn } from "../../dist/gradientmachine/index.js";
import { joinArrays } from "../../dist/util/index.js";
import { describeOnDevices } from "../support/devices.js";
import { classes, dense, expectClose, frames, machineWith, type Model } from "./support.js";
import { networkOf, normals, outputsOf } from "./support.js";

const FEATURES = 301;
const sparse: InputSpec = { type: "sparse", size: FEATURES };

/** Feature 0 is in most rows, row 1 has every feature, and every fifth row has none. */
function matrixOf(rows: number): number[][] {
  const random = new t.Random("sparse", rows);
  const has = (row: number, feature: number) => row % 5 > 0 && (row === 1 || feature === 0 || random.below(50) === 0);
  return t.range(rows).map((row) => t.range(FEATURES).map((feature) => (has(row, feature) ? random.normal() : 0)));
}

function pack(matrix: number[][]) {
  const bits = (value: number) => new Uint32Array(Float32Array.of(value).buffer)[0];
  const rows = matrix.map((row) => row.flatMap((value, feature) => (value ? [feature, bits(value)] : [])));
  const starts = new Uint32Array(rows.length + 1);
  rows.forEach((row, i) => (starts[i + 1] = starts[i] + row.length / 2));
  return { values: Uint32Array.from(rows.flat()), starts, width: 2, isSparse: true };
}

const ROOM = 400;
const others = { d: dense(2, 3), s: frames(2), label: classes(3) };
const out = { type: "fc", size: 3 };

function batchOf(x: InputSpec, rows: number): Batch {
  const matrix = matrixOf(rows);
  const padded = new Float32Array(ROOM * FEATURES);
  padded.set(matrix.flat());
  const values = {
    x: x.type === "sparse" ? pack(matrix) : padded,
    d: normals(ROOM * 6, "d"),
    s: { values: normals(rows * 4, "s"), starts: Uint32Array.from(t.range(rows + 1), (i) => 2 * i), width: 2 },
    label: Uint32Array.from(t.range(ROOM), (row) => row % 3),
  };
  return { values, rows };
}

const models: Record<string, Model["layers"]> = {
  alone: { out: { ...out, input: "x" } },
  "read twice": {
    a: { type: "fc", input: "x", size: 1 },
    b: { type: "fc", input: "x", size: 9, activation: "tanh" },
    out: { ...out, input: ["a", "b"] },
  },
  "among other inputs": { out: { ...out, input: ["d", "x", "d"] } },
  "beside a sequence": {
    each: { type: "fc", input: ["x", "s"], size: 4, activation: "tanh" },
    pool: { type: "sequencePool", mode: "mean" },
    out,
  },
};

describeOnDevices("sparse fc", (device) => {
  /** Outputs and gradients, of batches that need programs of several sizes. The first has only an empty row. */
  async function resultsOf(x: InputSpec, layers: Model["layers"]) {
    const network = networkOf({ inputs: { x, ...others }, layers, cost: "crossEntropy" });
    const tensors = network.parameters.map(({ name, shape }) => [
      name,
      normals(t.product(shape), name).map((value) => value / 10),
    ]);
    const machine = await machineWith(network, device(), Object.fromEntries(tensors));
    const predict = outputsOf(machine, ROOM);
    const step = await compileTraining(machine, { rows: ROOM, longest: 2, precision: "f32", seed: 0 });
    const results = [];
    for (const rows of [1, ROOM, 7, 3]) {
      const batch = batchOf(x, rows);
      expect(longestIn(batch)).toBe(2);
      await step.run(batch, { step: 0, firstRow: 0, batchRows: rows });
      const gradients = await Promise.all(network.layout.parameters.map((placed) => step.gradients.read(placed)));
      results.push(await predict(batch), joinArrays(gradients));
    }
    return results;
  }

  test.for(Object.entries(models))("%s equals the dense one", async ([, layers]) => {
    const [found, expected] = [await resultsOf(sparse, layers), await resultsOf(dense(FEATURES), layers)];
    found.forEach((values, i) => expectClose(values, expected[i]));
  });

  test("of several inputs equals that of their concat", async () => {
    const joined = { all: { type: "concat", input: ["d", "x", "d"] }, out };
    const found = await resultsOf(sparse, models["among other inputs"]);
    (await resultsOf(dense(FEATURES), joined)).forEach((expected, i) => expectClose(found[i], expected));
  });
});

test.for([
  [{ a: { type: "dropout", input: "x" }, out }, "label", "dropout cannot read the sparse input x; put an fc between"],
  [{ a: { type: "concat", input: ["d", "x"] }, out }, "label", "concat cannot read the sparse input x"],
  [{ out: { ...out, input: "d" } }, "x", "expected a class input for crossEntropy, found a sparse input"],
] as const)("%j with the label %s is refused", ([layers, label, message]) => {
  const model = { inputs: { x: sparse, ...others }, layers, cost: { type: "crossEntropy", label } };
  expect(() => networkOf(model)).toThrow(message);
});
