// Cases that end with PyTorch's weights on WebGPU. A software driver takes seconds to compile each model.
import { expect, test } from "vitest";
import { describeWithPlainWebGpu, describeWithWebGpu, plainWebGpuEnv } from "../support/programs.js";
import { expectParity, scull } from "./support.js";

describeWithWebGpu("on webgpu", () => {
  test.for(["mlp", "cnn", "batchnorm", "linear"])("%s", (name) => expectParity(name, ["--device", "webgpu"]));
});

describeWithPlainWebGpu("on WebGPU with no optional feature", () => {
  test.for(["windows", "linear"])("%s", (name) => expectParity(name, ["--device", "webgpu"], plainWebGpuEnv));

  test("the doctor finds it sound, in f32 alone", async () => {
    const [device, ...checks] = await scull(["doctor", "--device", "webgpu"], plainWebGpuEnv);
    expect(device).toMatchObject({ hardware: expect.stringContaining("SwiftShader"), precisions: ["f32"] });
    expect(new Set(checks.map(({ passed }) => passed))).toEqual(new Set([true]));
  });
});
