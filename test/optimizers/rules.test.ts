// Update rules and schedules against values recorded from PyTorch by record.py, or by hand where it has no such rule.
import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import type { Device } from "../../dist/compute/index.js";
import { BlockVector, LossScale, Optimizer, optimizerSchema, ParameterLayout } from "../../dist/optimizers/index.js";
import { describeOnDevices } from "../support/devices.js";

const recorded = JSON.parse(readFileSync(new URL("recorded.json", import.meta.url), "utf8"));

async function descend(device: Device, options: object, start: number[], steps: number[][]) {
  const layout = new ParameterLayout([{ name: "w", shape: [start.length] }]);
  const weights = await BlockVector.allocate(device, layout);
  const [gradients, lossScale] = [await weights.zerosLike(), await LossScale.allocate(device, "f32")];
  const optimizer = await Optimizer.compile(optimizerSchema.parse(options), { layout, weights, gradients, lossScale });
  weights.write(0, Float32Array.from(start));
  for (const [step, gradient] of steps.entries()) {
    optimizer.setClock({ step, pass: 0 });
    gradients.write(0, Float32Array.from(gradient));
    await optimizer.computeSquaredNorms();
    await optimizer.apply();
  }
  const all = [...(await weights.read(layout.shard(0, 1)))];
  expect(new Set(all.slice(start.length)), "the rest of the block").toEqual(new Set([0]));
  return all.slice(0, start.length);
}

const near = (values: number[]) => values.map((value) => expect.closeTo(value, 5));

describeOnDevices("update rules", (device) => {
  test.for<[string, { options: object; weights: number[] }]>(recorded.cases.map((c) => [JSON.stringify(c.options), c]))(
    "%s",
    async ([, { options, weights }]) => {
      expect(await descend(device(), options, recorded.start, recorded.gradients)).toEqual(near(weights));
    },
  );

  test("decayedAdagrad counts the first square in full", async () => {
    const options = { type: "decayedAdagrad", learningRate: 1, rho: 0.75, epsilon: 9 };
    // The averages are 16, then 0.75 · 16 + 0.25 · 4 = 13.
    expect(await descend(device(), options, [1], [[4], [2]])).toEqual(near([1 - 4 / 5 - 2 / Math.sqrt(22)]));
  });

  test("l1 moves weights towards zero, and stops there exactly", async () => {
    const found = await descend(
      device(),
      { type: "sgd", learningRate: 0.5, l1: 0.5 },
      [2, -2, 0.625, 0],
      [[1, 1, 1, 0]],
    );
    expect(found).toEqual([1.25, -2.25, 0, 0]);
  });

  test("ftrl follows its paper's algorithm, exact zeros included", async () => {
    const [learningRate, beta, l1, weightDecay] = [0.5, 1, 0.75, 0.25];
    const steps = [
      [2, 0.5, -1],
      [1, 0.125, 3],
      [-0.5, -0.25, 0.5],
    ];
    const expected = [0, 1, 2].map((i) => {
      let [z, n, w] = [0, 0, 0];
      for (const { [i]: g } of steps) {
        z += g - ((Math.sqrt(n + g * g) - Math.sqrt(n)) / learningRate) * w;
        n += g * g;
        w = Math.abs(z) <= l1 ? 0 : -(z - Math.sign(z) * l1) / ((beta + Math.sqrt(n)) / learningRate + weightDecay);
      }
      return w;
    });
    const found = await descend(device(), { type: "ftrl", learningRate, beta, l1, weightDecay }, [0, 0, 0], steps);
    expect(found).toEqual(near(expected));
    expect(found.map((weight) => weight === 0)).toEqual([false, true, false]);
  });

  test("the inverse schedule", async () => {
    const options = { type: "sgd", learningRate: 1, schedule: { type: "inverse", unit: "step", decay: 3, power: 0.5 } };
    expect(await descend(device(), options, [0], [[1], [1]])).toEqual(near([-1.5]));
  });
});
