// PyTorch's values and gradients on WebGPU, where each matrix product takes a while to compile.
import { afterAll, beforeAll, test } from "vitest";
import { type Device, openDevice } from "../../../dist/compute/index.js";
import { describeWithWebGpu } from "../../support/programs.js";
import { expectModelAsRecorded, recordedModels } from "./models.js";
import { expectAsRecorded, recordings } from "./support.js";

describeWithWebGpu("on webgpu", () => {
  let device: Device;
  beforeAll(async () => void (device = await openDevice("webgpu")));
  afterAll(() => device.close());

  test.for(recordings)("%s", ([, recording]) => expectAsRecorded(recording, device));
  // The other layers' steps are compared with the judge's in gradients.slow.test.ts.
  const models = recordedModels.filter(([title, { output }]) => !output || /"causal": true|layerNorm/.test(title));
  test.for(models)("%s", ([, model]) => expectModelAsRecorded(model, device));
});
