// Enough rows for several threads on the CPU, and for several dispatches of a sort or a sweep on a GPU.
import { describe, expect, test } from "vitest";
import { openDevice, Random, range } from "../../../dist/compute/index.js";
import { Booster, methodSchema } from "../../../dist/optimizers/index.js";
import { describeWithWebGpu } from "../../support/programs.js";
import { expectClose } from "./support.js";

const EACH = 60;

/** Most entries are of the first few thousand features. */
function collectExamples(rows: number, features: number) {
  const random = new Random("large");
  const [entries, labels] = [new Uint32Array(2 * rows * EACH), new Float32Array(rows)];
  const values = new Float32Array(entries.buffer);
  for (let row = 0, at = 0; row < rows; row++) {
    let margin = random.normal();
    for (let j = 0; j < EACH; j++, at += 2) {
      entries[at] = j < EACH - 1 ? 30 * j + random.below(30) : 30 * j + random.below(features - 30 * j);
      margin += Math.sin(entries[at]) * (values[at + 1] = random.uniform());
    }
    labels[row] = Number(margin > 0);
  }
  const starts = Uint32Array.from(range(rows + 1), (row) => row * EACH);
  return { starts, entries, labels, rowWeights: new Float32Array(rows).fill(1) };
}

async function train(kind: "cpu" | "webgpu", threads: number, features: number, optimizer: object, rows = 40_000) {
  const [options, device] = [methodSchema.parse(optimizer), await openDevice(kind, { threads })];
  const problem = {
    loss: "logistic",
    features,
    groups: 1,
    base: 0,
    l1: 0,
    l2: 10,
    rate: options.learningRate,
    positiveWeight: 1,
  };
  const sliceGroup = { rank: 0, trainers: 1, slices: 1, sum: async (terms) => terms };
  const setup = {
    options,
    problem,
    sliceGroup,
    hasBias: true,
    totalWeight: rows,
    slices: [collectExamples(rows, features)],
    seed: 0,
    rounds: 0,
  };
  const weights = new Float32Array(features + 1);
  const booster = await Booster.open(device, setup, weights);
  await booster.round();
  await booster.round();
  expect(booster.losses.cost).toBeLessThan(0.6);
  booster.close();
  await device.close();
  return weights;
}

describe("shotgun on threads", () => {
  test("has the same bits on any number of them", async () => {
    const [one, three] = await Promise.all(
      [1, 3].map((threads) => train("cpu", threads, 2000, { type: "shotgun" }, 150_000)),
    );
    expect(three).toEqual(one);
  });
});

describeWithWebGpu("a GPU", () => {
  test.for([
    [450_000, { type: "shotgun" }],
    [2000, { type: "coordinateDescent", selector: "random" }],
    [2000, { type: "coordinateDescent", selector: "thrifty", topK: 1500 }],
  ] as const)("takes the CPU's steps with %i features and %j", { timeout: 300_000 }, async ([features, optimizer]) => {
    const [found, expected] = [
      await train("webgpu", 1, features, optimizer),
      await train("cpu", 2, features, optimizer),
    ];
    expect(found.reduce((most, weight, i) => Math.max(most, Math.abs(weight - expected[i])), 0)).toBeLessThan(2e-3);
    expectClose(found.slice(-1), expected.slice(-1), 1e-4);
  });
});
