// Weights that come back while the gradient is still going out.
import { afterEach, expect, test, vi } from "vitest";
import { RemoteParameters } from "../../dist/pserver/client/remote-parameters.js";
import { Workspace } from "../support/cli.js";
import { describeWithWebGpu } from "../support/programs.js";
import { areIdentical, factsOf, trainHere } from "../support/runs.js";
import { trainTogether } from "./support.js";

const work = new Workspace({
  "job.yaml": `data: { format: random, rows: 24 }
inputs:
  x: { type: dense, shape: [700] }
  label: { type: class, classes: 3 }
layers:
  hidden: { type: fc, input: x, size: 900, activation: relu }
  out: { type: fc, size: 3 }
cost: { type: crossEntropy, label: label }
parameters:
  hidden.weight: { prune: 0.2, learningRateScale: 0.5 }
  out: { weightDecay: 0.1 }
optimizer: { type: adam, learningRate: 0.001, schedule: { type: step, every: 2, factor: 0.5 } }
train: { batchSize: 8, passes: 2 }
cluster: { pullEarly: true }
`,
});

afterEach(() => void vi.restoreAllMocks());

test("they are those of one process, to the bit, also for a trainer with two slices or none", async () => {
  const pullEarly = vi.spyOn(RemoteParameters.prototype, "pullEarly");
  for (const [slices, trainers, early] of [
    [3, 2, 12],
    [1, 2, 6],
  ]) {
    const options = { set: [`cluster.slices=${slices}`], reuse: "overwrite" as const };
    pullEarly.mockClear();
    await trainHere(work, "alone", options);
    await trainTogether(work, "together", { mode: "sync", trainers, servers: 2, wirePorts: [0] }, options);
    expect(pullEarly).toHaveBeenCalledTimes(early);
    expect(await areIdentical(work.path("alone"), work.path("together"))).toBe(true);
  }
});

describeWithWebGpu("in mixed precision", () => {
  test("a step that overflows leaves the weights as if none had been pulled early", async () => {
    // A row that is confidently wrong has a gradient of 1, which the first loss scale takes past f16.
    const set = [
      "train.precision=mixed",
      "train.passes=1",
      "inputs.x={type: dense, shape: [4], divideBy: 0.001}",
      "layers.hidden.size=8",
      "train.batchSize=1",
    ];
    const train = (out: string, ...more: string[]) =>
      trainTogether(work, out, { mode: "sync", trainers: 1 }, { device: "webgpu", set: [...set, ...more] });
    await train("early");
    await train("late", "cluster.pullEarly=false");
    expect((await factsOf(work.path("early"), "checkpoint")).lossScale[0]).toBeLessThan(2 ** 16);
    expect(await areIdentical(work.path("early"), work.path("late"))).toBe(true);
  });
});
