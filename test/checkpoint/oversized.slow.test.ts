// A model that cannot fit its device is refused from its shapes. The files here are holes with a wrong checksum, so
// reading any of them would give another error.
import { existsSync, truncateSync } from "node:fs";
import { beforeAll, expect, test, vi } from "vitest";
import { loadModel } from "../../dist/api/index.js";
import { Random } from "../../dist/compute/index.js";
import { encodeHeader } from "../../dist/files/safetensors-header.js";
import { Workspace } from "../support/cli.js";
import { refusalOf, runHere } from "../support/here.js";
import { describeWithWebGpu } from "../support/programs.js";
import { factsOf, heartFiles, trainHere } from "../support/runs.js";

const work = new Workspace(heartFiles);
const SIZE = 80_000_000;
const WIDE = `layers.hidden.size=${SIZE}`;
const TOO_LARGE = "the model's 1,200,000,001 weights take 4.5 GiB";
const ON_CPU = `${TOO_LARGE}, but the CPU back end holds 4 GiB. Use a GPU`;

beforeAll(async () => {
  await trainHere(work, "small", { set: ["train.passes=1"] });
  const metadata = await factsOf(work.path("small"), "model");
  Object.assign(metadata.job.layers.hidden, { size: SIZE });
  const shapes = { "hidden.weight": [SIZE, 13], "hidden.bias": [SIZE], "out.weight": [1, SIZE], "out.bias": [1] };
  const tensors = Object.entries(shapes).map(([name, shape]) => ({ name, shape }));
  const header = encodeHeader(tensors, { "scull.version": "2", "scull.model": JSON.stringify(metadata) });
  work.write("large/model.safetensors", header);
  truncateSync(work.path("large/model.safetensors"), header.length + 4 * (15 * SIZE + 1));
});

test("train counts the gradient, and the optimizer's state unless servers hold it", async () => {
  const refusal = (...set: string[]) =>
    trainHere(work, "refused", { init: "large", set: [WIDE, ...set] }).catch(({ message }) => message);
  expect(await refusal()).toMatch(`${TOO_LARGE}, and their gradient and optimizer state 13.4 GiB more, but the CPU`);
  expect(await refusal("cluster={trainers: 2, pservers: 1}")).toMatch("state 4.5 GiB more, but the CPU");
  expect(await refusal("parameters.hidden.frozen=true")).toMatch(/state 915.5 MiB more.*`lora.bits: 16`/);
  expect(existsSync(work.path("refused"))).toBe(false);
});

test("predict, serve and loadModel refuse it", async () => {
  expect(await refusalOf(work, "predict large heart_scale")).toMatch(ON_CPU);
  await expect(loadModel(work.path("large"), { device: "cpu" })).rejects.toThrow(ON_CPU);
  expect(await work.scull("serve large --listen 127.0.0.1:0").fails(2)).toMatch(ON_CPU);
});

test("import refuses it for the device that it is meant for", async () => {
  const refusal = async (device: string) => {
    const line = `import large/model.safetensors --job job.yaml --set ${WIDE} --out imported --device ${device}`;
    return (await runHere(work.path(), line.split(" "))).refusal;
  };
  expect(await refusal("cpu")).toMatch(ON_CPU);
  expect(await refusal("webgpu")).toMatch(/hidden.weight, of \[80000000, 13\], needs 3.9 GiB in one piece/);
  expect(existsSync(work.path("imported"))).toBe(false);
});

describeWithWebGpu("on a GPU", () => {
  test("a tensor that is larger than a buffer is named", async () => {
    expect(await refusalOf(work, "predict large heart_scale --device webgpu")).toMatch(TOO_LARGE);
  });
});

test("--init draws no values for the tensors that it gives", async () => {
  const uniform = vi.spyOn(Random.prototype, "uniform");
  const drawsWith = async (out: string, init?: string) => {
    uniform.mockClear();
    await trainHere(work, out, { init, set: ["train.passes=1"] });
    return uniform.mock.calls.length;
  };
  expect((await drawsWith("fresh")) - (await drawsWith("given", "small/model.safetensors"))).toBe(15 * 200 + 1);
  uniform.mockRestore();
});
