// The gradient check can fail: it finds a planted fault, and blames only that parameter.
import { expect, test } from "vitest";
import { checkGradients, compileTraining } from "../../dist/gradientmachine/index.js";
import { describeOn } from "../support/devices.js";
import { classes, dense, machineWith, networkOf, normals, randomRows } from "./support.js";

const network = networkOf({
  inputs: { x: dense(4), label: classes(3) },
  layers: { hidden: { type: "fc", size: 5, activation: "tanh" }, out: { type: "fc", size: 3 } },
  cost: "crossEntropy",
});
const { parameters } = network.layout;
const weights = Object.fromEntries(parameters.map(({ name, size }) => [name, normals(size, name)]));

describeOn("cpu", "checking gradients", (device) => {
  test.for<[string, (value: number, i: number) => number]>([
    ["5% too large", (value) => value * 1.05],
    ["zero", () => 0],
    ["missing half its elements", (value, i) => (i % 2) * value],
  ])("finds one that is %s", async ([, spoil]) => {
    const machine = await machineWith(network, device(), weights);
    const step = await compileTraining(machine, { rows: 5, precision: "f32", seed: 0 });
    const run: typeof step.run = async (...slice) => {
      await step.run(...slice);
      step.gradients.write(parameters[0].offset, (await step.gradients.read(parameters[0])).map(spoil));
    };
    const batch = { values: randomRows(network, 5), rows: 5 };
    const failed = [];
    for await (const check of checkGradients({ ...step, run }, batch, { step: 0, firstRow: 0, batchRows: 5 }))
      if (!check.passed) failed.push(check.parameter);
    expect(failed).toEqual(["hidden.weight"]);
  });
});
