// A gradient's buckets can be read while backward goes on.
import { describe, expect, onTestFinished, test } from "vitest";
import { openDevice } from "../../dist/compute/index.js";
import { compileTraining, GradientMachine } from "../../dist/gradientmachine/index.js";
import { HostView } from "../../dist/optimizers/index.js";
import { describeWithWebGpu } from "../support/programs.js";
import { dense, networkOf, normals, randomRows } from "./support.js";

function testBuckets(choice: "cpu" | "webgpu"): void {
  test("the last layer's bucket is whole before the first layer's is begun", async () => {
    const device = await openDevice(choice, { threads: 1 });
    onTestFinished(() => device.close());
    const layer = { type: "fc", size: 1024, bias: false };
    const network = networkOf({
      inputs: { x: dense(1024), label: dense(1024) },
      layers: { first: { ...layer, input: "x", activation: "tanh" }, last: layer },
      cost: "squaredError",
    });
    const machine = await GradientMachine.create(network, device);
    machine.weights.write(0, normals(network.layout.size, "weights"));
    const step = await compileTraining(machine, { rows: 2, precision: "f32", seed: 0, inBuckets: true });
    const [whole, early] = [{ offset: 0, size: network.layout.size }, [] as Promise<Float32Array>[]];
    await step.run({ values: randomRows(network, 2), rows: 2 }, { step: 0, firstRow: 0, batchRows: 2 }, () => {
      const mirror = new HostView(step.gradients);
      early.push(choice === "cpu" ? Promise.resolve(mirror.view(whole).slice()) : mirror.download(whole));
    });
    const [[atFirst, atSecond], final] = [await Promise.all(early), await step.gradients.read(whole)];
    const half = final.length / 2;
    expect([final.subarray(0, half).some(Boolean), final.subarray(half).some(Boolean)]).toEqual([true, true]);
    expect(atFirst.every((value, i) => value === (i < half ? 0 : final[i]))).toBe(true);
    expect(atSecond.every((value, i) => value === final[i])).toBe(true);
  });
}

describe("on the CPU", () => testBuckets("cpu"));
describeWithWebGpu("on WebGPU", () => testBuckets("webgpu"));
