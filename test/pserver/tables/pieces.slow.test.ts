// Steps whose rows take many messages: for two tables that give the same ids to different servers.
import { expect, test } from "vitest";
import { Workspace } from "../../support/cli.js";
import { areIdentical, distance, trainHere } from "../../support/runs.js";
import { trainTogether } from "../support.js";

const work = new Workspace({
  "job.yaml": `data: { format: random, rows: 256, skew: 0.3 }
inputs:
  slots: { type: ids, shape: [16], below: 3000 }
  label: { type: class, classes: 2 }
layers:
  hashed: { type: embedding, input: slots, size: 1100, capacity: 2048, pool: sum }
  other: { type: embedding, input: slots, size: 600, capacity: 3200, pool: sum }
  out: { type: fc, input: [hashed, other], size: 2 }
cost: { type: crossEntropy, label: label }
optimizer: { type: rowwiseAdagrad, learningRate: 0.001, initialAccumulator: 0.0001 }
train: { batchSize: 128 }
`,
});

test("rows give the bits of one process on any servers and threads, and nearly those in bf16", async () => {
  await trainHere(work, "alone");
  const onServers = async (out: string, servers: number, ...set: string[]) => {
    await trainTogether(
      work,
      out,
      { mode: "sync", trainers: 1, servers, wirePorts: servers === 3 ? [0, 0] : [] },
      { set },
    );
    return work.path(out);
  };
  expect(await areIdentical(work.path("alone"), await onServers("three", 3, "cluster.wireThreads=6"))).toBe(true);
  const rounded = await onServers(
    "rounded",
    3,
    "cluster.wireThreads=2",
    "cluster.wire=bf16",
    "parameters={out: {frozen: true}}",
  );
  await trainHere(work, "frozen", { set: ["parameters={out: {frozen: true}}"] });
  const error = await distance(work.path("frozen"), rounded);
  expect(error).toBeGreaterThan(0);
  expect(error).toBeLessThan(1e-4);
});
