// Activations in f16, on a device. A software driver takes seconds to compile each matmul.
import { expect, onTestFinished, test } from "vitest";
import * as t from "../../dist/compute/index.js";
import { compileTraining } from "../../dist/gradientmachine/index.js";
import { describeOn } from "../support/devices.js";
import { classes, dense, machineWith, networkOf, normals, randomRows, relativeError } from "./support.js";

const ROWS = 16;
const network = networkOf({
  inputs: { x: dense(8), label: classes(1027) },
  layers: {
    wide: { type: "fc", size: 16, activation: "gelu" },
    norm: { type: "layerNorm" },
    sum: { type: "add", input: ["wide", "norm"] },
    out: { type: "fc", size: 1027 },
  },
  cost: "crossEntropy",
});

describeOn("webgpu", "mixed precision", (device) => {
  async function gradientIn(precision: t.Precision) {
    const weights = network.parameters.map(({ name, shape }) => [
      name,
      normals(t.product(shape), name).map((x) => x / 4),
    ]);
    const machine = await machineWith(network, device(), Object.fromEntries(weights));
    const step = await compileTraining(machine, { rows: ROWS, precision, seed: 0 });
    const [scale] = await device().read(step.lossScale.state);
    await step.run(
      { values: randomRows(network, ROWS), rows: ROWS },
      { step: 0, firstRow: 0, batchRows: ROWS, totals: [] },
    );
    return (await step.gradients.read(network.layout.shard(0, 1))).map((value) => value / scale);
  }

  test("has nearly the gradient of f32, and the same bits when more is stored and made again", async ({ skip }) => {
    skip(!process.env.CI && !device().precisions.includes("mixed"), "needs f16 subgroup matrices");
    const mixed = await gradientIn("mixed");
    const error = relativeError(mixed, await gradientIn("f32"));
    expect(error).toBeGreaterThan(t.TOLERANCE.f32);
    expect(error).toBeLessThan(t.TOLERANCE.mixed);

    const { target } = device() as any;
    const before = { ...target };
    onTestFinished(() => void Object.assign(target, before));
    Object.assign(target, { opsPerStore: 0, minRecomputedBytes: 0 });
    expect(await gradientIn("mixed")).toEqual(mixed);
  }, 120_000);
});
