// Batch normalisation's running statistics: what moves them, and that inference uses them.
import { expect, test } from "vitest";
import * as t from "../../dist/compute/index.js";
import { compileTraining } from "../../dist/gradientmachine/index.js";
import { describeOnDevices } from "../support/devices.js";
import {
  chunks,
  scoresOf,
  trainingOn,
  dense,
  machineWith,
  networkOf,
  normals,
  outputsOf,
  relativeError,
} from "./support.js";

const [ROWS, CHANNELS, PLACES] = [4, 2, 6];
const [MOMENTUM, EPSILON] = [0.25, 0.5];
const first = { weight: [2, -1], bias: [0.5, 3], running_mean: [1, -2], running_var: [4, 0.25] };

const model = {
  inputs: { x: dense(CHANNELS, 2, 3), label: dense(CHANNELS, 2, 3) },
  layers: { norm: { type: "batchNorm", momentum: MOMENTUM, epsilon: EPSILON } },
  cost: "squaredError",
};
const network = networkOf(model);
const tensors = Object.fromEntries(Object.entries(first).map(([name, values]) => [`norm.${name}`, values]));
const channelOf = (i: number) => Math.floor(i / PLACES) % CHANNELS;
/** So far from 0 that the mean of the squares less the square of the mean would lose the variance. */
const x = normals(ROWS * CHANNELS * PLACES, "x").map((value) => value + 1000);
const values = { x, label: new Float32Array(x.length) };

describeOnDevices("batchNorm", (device) => {
  async function statisticsAfter(batch: { values: typeof values; rows: number }, firstRow: number) {
    const machine = await machineWith(network, device(), tensors);
    const step = await compileTraining(machine, { rows: ROWS, precision: "f32", seed: 0 });
    await step.run(batch, { step: 0, firstRow, batchRows: 2 * ROWS });
    return Promise.all([...machine.buffers.values()].map(async (variable) => [...(await device().read(variable))]));
  }

  test.for([ROWS, 1])("moves towards the mean and unbiased variance of %i rows", async (rows) => {
    const [means, variances] = await statisticsAfter({ values, rows }, 0);
    for (const channel of t.range(CHANNELS)) {
      const samples = x.subarray(0, rows * CHANNELS * PLACES).filter((_, i) => channelOf(i) === channel);
      const mean = samples.reduce((sum, value) => sum + value) / samples.length;
      const variance = samples.reduce((sum, value) => sum + (value - mean) ** 2, 0) / (samples.length - 1);
      const moved = (old: number[], goal: number) => [old[channel] + MOMENTUM * (goal - old[channel])];
      expect(relativeError([means[channel]], moved(first.running_mean, mean))).toBeLessThan(1e-6);
      expect(relativeError([variances[channel]], moved(first.running_var, variance))).toBeLessThan(1e-6);
    }
  });

  test("merges the statistics of a large image's runs, of which some are empty and one is cut short", async () => {
    const [rows, places] = [3, 24 * 25];
    const inputs = { x: dense(CHANNELS, 24, 25), label: dense(CHANNELS, 24, 25) };
    const machine = await machineWith(networkOf({ ...model, inputs }), device(), tensors);
    const step = await compileTraining(machine, { rows: ROWS, precision: "f32", seed: 0 });
    const large = normals(ROWS * CHANNELS * places, "large").map((value, i) => 1000 + value + (i % places) / 100);
    const batch = { values: { x: large, label: new Float32Array(large.length) }, rows };
    await step.run(batch, { step: 0, firstRow: 0, batchRows: rows });
    const [means, variances] = await Promise.all([...machine.buffers.values()].map((one) => device().read(one)));
    const samples = large.filter((_, i) => i < rows * CHANNELS * places && Math.floor(i / places) % CHANNELS === 0);
    const mean = t.sumOf(samples) / samples.length;
    const variance = t.sumOf(Array.from(samples, (value) => (value - mean) ** 2)) / (samples.length - 1);
    expect(relativeError([means[0]], [1 + MOMENTUM * (mean - 1)])).toBeLessThan(1e-6);
    expect(relativeError([variances[0]], [4 + MOMENTUM * (variance - 4)])).toBeLessThan(1e-5);
  });

  test("takes statistics from a batch's first slice alone", async () => {
    expect(await statisticsAfter({ values, rows: ROWS }, ROWS)).toEqual([first.running_mean, first.running_var]);
  });

  test("keeps its statistics through an overflow", async () => {
    const batch = { values: { ...values, x: x.map(() => 3e38) }, rows: ROWS };
    expect(await statisticsAfter(batch, 0)).toEqual([first.running_mean, first.running_var]);
  });

  test.for(["norm", "norm.*", "*.running_*"])(
    "trains by its running statistics, and keeps them, if %s is frozen",
    async (key) => {
      const layers = { ...model.layers, out: { type: "scaleShift", bias: false } };
      const frozen = networkOf({ ...model, layers, parameters: { [key]: { frozen: true } } });
      const machine = await machineWith(frozen, device(), { ...tensors, "out.weight": [1] });
      const rows = chunks([...x], CHANNELS * PLACES).map((row) => ({ x: row, label: row.map(() => 0) }));
      const { cost } = await trainingOn(machine, rows);
      expect(relativeError([cost], [(await scoresOf(machine, rows)).cost!])).toBeLessThan(1e-6);
      expect([...(await device().read(machine.buffers.get("norm.running_mean")!))]).toEqual(first.running_mean);
    },
  );

  test("normalises by the running statistics outside training", async () => {
    const predict = outputsOf(await machineWith(network, device(), tensors), ROWS);
    const expected = Array.from(x, (value, i) => {
      const [weight, bias, mean, variance] = Object.values(first).map((byChannel) => byChannel[channelOf(i)]);
      return ((value - mean) / Math.sqrt(variance + EPSILON)) * weight + bias;
    });
    expect(relativeError(await predict({ values, rows: ROWS }), expected)).toBeLessThan(1e-6);
  });
});
