// The examples of recommenders end with PyTorch's weights on a cluster, and on WebGPU.
import { test } from "vitest";
import { describeWithWebGpu } from "../../support/programs.js";
import { createWorkspace, expectParity, MODELS } from "./support.js";

const work = createWorkspace();

test.for(MODELS)("%s, with 3 trainers and 2 servers", (name) =>
  expectParity(work, name, name, { set: ["cluster.trainers=3", "cluster.pservers=2"] }),
);

describeWithWebGpu("on webgpu", () => {
  test.for(MODELS)("%s", (name) => expectParity(work, name, `${name}-gpu`, { device: "webgpu" }));
});
