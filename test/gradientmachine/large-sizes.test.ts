// The formulas that layers change to at large sizes, against the plain definitions.
import { expect, onTestFinished, test, vi } from "vitest";
import * as t from "../../dist/compute/index.js";
import { ShaderBuilder } from "../../dist/compute/webgpu/shader.js";
import { compileTraining, GradientMachine } from "../../dist/gradientmachine/index.js";
import { describeOn, describeOnDevices } from "../support/devices.js";
import {
  batchOf,
  chunks,
  classes,
  dense,
  directly,
  expectClose,
  frames,
  machineWith,
  networkOf,
  normals,
  outputsOf,
  sum,
  trainingOn,
} from "./support.js";

describeOnDevices("cross entropy", (device) => {
  test("over many classes has the loss and the gradient of its definition, at large logits too", async () => {
    const CLASSES = 1031;
    const rows = [0, 517, CLASSES - 1].map((label, i) => ({
      x: Array.from(normals(CLASSES, `${i}`), (x) => x * 10 ** i),
      label,
    }));
    const machine = await directly(device(), {
      inputs: { x: dense(CLASSES), label: classes(CLASSES) },
      cost: "crossEntropy",
    });
    const { cost, gradients } = await trainingOn(machine, rows);

    const exact = rows.map(({ x, label }) => {
      const peak = Math.max(...x);
      const logTotal = peak + Math.log(sum(x.map((logit) => Math.exp(logit - peak))));
      return { loss: logTotal - x[label], slope: sum(x.map((logit) => logit * Math.exp(logit - logTotal))) - x[label] };
    });
    expectClose([cost], [sum(exact.map(({ loss }) => loss)) / 3]);
    expectClose(gradients["out.weight"], [sum(exact.map(({ slope }) => slope)) / 3]);
  });
});

describeOn("webgpu", "fused attention", (device) => {
  test("binds no more than the eight buffers that WebGPU promises, with a mask and dropout", async () => {
    const bind = vi.spyOn(ShaderBuilder.prototype, "bind");
    const { target } = device() as any;
    const before = { ...target };
    onTestFinished(() => (bind.mockRestore(), void Object.assign(target, before)));
    target.maxBuffersPerKernel = 8;
    const layers = { attend: { type: "selfAttention", heads: 2, causal: true, dropout: 0.1 } };
    const network = networkOf({ inputs: { x: frames(32), label: frames(32) }, layers, cost: "squaredError" });
    const machine = await GradientMachine.create(network, device());
    await compileTraining(machine, { rows: 2, longest: 256, precision: "f32", seed: 0 });
    // A shader's bindings are named buffer0, buffer1 and so on.
    expect(new Set(bind.mock.results.map(({ value }) => value)).size).toBe(8);
  });
});

describeOn("cpu", "attention", (device) => {
  const WIDTH = 8;
  const tokens = (length: number, seed: string) => chunks([...normals(length * WIDTH, seed)], WIDTH);

  async function machineOf(options: object, tensors = {}) {
    const layers = { attend: { type: "selfAttention", heads: 4, bias: false, ...options } };
    const network = networkOf({ inputs: { x: frames(WIDTH), label: frames(WIDTH) }, layers, cost: "squaredError" });
    const weights = network.parameters.map(({ name, shape }) => [
      name,
      normals(t.product(shape), name).map((x) => x / 3),
    ]);
    return machineWith(network, device(), { ...Object.fromEntries(weights), ...tensors });
  }

  test.for([false, true])(
    "gives a short row the same beside one long enough to be fused, with causal: %s",
    async (causal) => {
      const machine = await machineOf({ causal, keyHeads: 2, dropout: 0.2 });
      const short = { x: tokens(70, "short"), label: tokens(70, "label") };
      const long = { x: tokens(270, "long"), label: tokens(270, "label") };
      const outputs = outputsOf(machine, 2);
      const alone = await outputs(batchOf(machine.network, [short], 2));
      const together = await outputs(batchOf(machine.network, [short, long]));
      expectClose(together.slice(0, alone.length), alone);

      // A row's dropout depends on its place in the batch, so an empty row keeps that place.
      const empty = { x: [], label: [] };
      // The cost is a mean over tokens.
      const summedGradient = async (...rows) =>
        (await trainingOn(machine, rows)).gradients["attend.in_proj_weight"].map(
          (x) => x * sum(rows.map((row) => row.x.length)),
        );
      const [ofShort, ofLong] = [await summedGradient(short, empty), await summedGradient(empty, long)];
      expectClose(
        (await summedGradient(short, long)).map((value, i) => value - ofLong[i]),
        ofShort,
      );
    },
  );

  test("with fewer key heads is attention whose runs of heads have equal keys and values", async () => {
    // Each head has two rows of the weight: four heads of queries, two of keys and two of values.
    const heads = chunks([...normals(16 * WIDTH, "heads")], 2 * WIDTH);
    const repeated = [0, 1, 2, 3, 4, 4, 5, 5, 6, 6, 7, 7].flatMap((i) => heads[i]);
    const grouped = await machineOf({ keyHeads: 2 }, { "attend.in_proj_weight": heads.flat() });
    const full = await machineOf({}, { "attend.in_proj_weight": repeated });
    const batch = batchOf(full.network, [{ x: tokens(5, "x"), label: tokens(5, "label") }]);
    expectClose(await outputsOf(grouped, 1)(batch), await outputsOf(full, 1)(batch));
  });

  test("refuses key heads that do not divide the heads", async () => {
    await expect(machineOf({ keyHeads: 3 })).rejects.toThrow("expected a divisor of the 4 heads, found 3");
  });
});
