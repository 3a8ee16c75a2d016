// The table on WebGPU with no optional feature. A test file has a process of its own, so it may choose the driver.
import { beforeAll, expect, test } from "vitest";
import { openDevice } from "../../dist/compute/index.js";
import { describeWithPlainWebGpu, plainWebGpuEnv } from "../support/programs.js";
import { expectAgreement, SHAPES } from "./sequences.js";

describeWithPlainWebGpu("on WebGPU with no optional feature", () => {
  beforeAll(async () => {
    Object.assign(process.env, plainWebGpuEnv);
    const device = await openDevice("webgpu");
    await device.close();
    expect(device.description).toContain("SwiftShader");
  });

  test.for([
    ["fixed", "lfu"],
    ["growing", "lru"],
    ["tiered", "epochLfu"],
  ] as const)("a %s table agrees with the model under %s", ([shape, evict]) =>
    expectAgreement({ ...SHAPES[shape], evict, device: "webgpu" }, 39),
  );
});
