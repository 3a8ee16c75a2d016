// Checkpoints whose shards the servers write themselves.
import { chmodSync, copyFileSync, mkdirSync, readdirSync, rmSync, statSync, truncateSync } from "node:fs";
import { beforeAll, expect, test } from "vitest";
import { TensorFile } from "../../../dist/files/index.js";
import { checkpointValues } from "../../support/checkpoint-values.mjs";
import { Workspace } from "../../support/cli.js";
import { describeOn } from "../../support/devices.js";
import { distance, trainHere } from "../../support/runs.js";
import { trainTogether } from "../support.js";

const work = new Workspace({
  "job.yaml": `data: { format: random, rows: 120, skew: 0.5 }
inputs:
  slots: { type: ids, shape: [12], below: 401 }
  few: { type: ids, shape: [5], below: 401 }
  label: { type: class, classes: 2 }
layers:
  hashed: { type: embedding, input: slots, size: 5, capacity: 512, evict: lfu, admitAfter: 2, expireAfter: 8, pool: sum }
  array: { type: embedding, input: few, size: 3, rows: 401, sparse: true, pool: sum }
  out: { type: fc, input: [hashed, array], size: 2 }
cost: { type: crossEntropy, label: label }
optimizer: { type: adam, learningRate: 0.01, weightDecay: 0.01 }
train: { passes: 2, batchSize: 30, checkpointEvery: 1 }
cluster: { slices: 2, shardCheckpoints: true }
`,
});

const shardsIn = (out: string) => readdirSync(work.path(out)).filter((name) => name.includes(".shard-"));
const valuesOf = (out: string) => checkpointValues(work.path(out));
const onServers = (out: string, servers: number, options = {}, folder = out) =>
  trainTogether(work, out, { mode: "sync", trainers: 2, servers, folder: work.path(folder) }, options);

beforeAll(() => trainHere(work, "alone"));

test("they hold what one file would, resume on any servers or none, and leave no other shards", async () => {
  const onePass = { set: ["train.passes=1"] };
  await onServers("three", 3, onePass);
  expect(shardsIn("three").map((name) => name.replace(/\.[\da-f]{8}\./, ".TAG."))).toEqual(
    [0, 1, 2].map((shard) => `checkpoint-4.TAG.shard-${shard}.safetensors`),
  );
  await trainHere(work, "half", onePass);
  expect(await valuesOf("three")).toEqual(await valuesOf("half"));

  for (const [out, init] of [
    ["from-file", "three/checkpoint.safetensors"],
    ["from-one-file", "half/checkpoint.safetensors"],
  ])
    await trainHere(work, out, { ...onePass, init });
  expect(await distance(work.path("from-file"), work.path("from-one-file"))).toBe(0);

  chmodSync(work.path("three/checkpoint.safetensors"), 0o600);
  await onServers("three", 2, { reuse: "resume" });
  expect(await valuesOf("three")).toEqual(await valuesOf("alone"));
  expect(shardsIn("three")).toHaveLength(2);
  if (process.platform !== "win32") expect(statSync(work.path(`three/${shardsIn("three")[0]}`)).mode & 0o077).toBe(0);

  const more = { set: ["train.passes=3"], reuse: "resume" as const };
  for (const out of ["three", "half"]) await trainHere(work, out, more);
  expect(await valuesOf("three")).toEqual(await valuesOf("half"));
  expect(shardsIn("three")).toEqual([]);
});

test("a dense model's weights and optimizer state lie in the shards alone", async () => {
  const set = ["layers.hashed.capacity=null", "layers.hashed.rows=401", "layers.array.sparse=null"];
  set.push(...["evict", "admitAfter", "expireAfter"].map((key) => `layers.hashed.${key}=null`));
  await trainHere(work, "dense-alone", { set });
  await onServers("dense", 3, { set: [...set, "train.passes=1"] });
  const file = await TensorFile.open(work.path("dense/checkpoint.safetensors"));
  expect([[...file.tensors.keys()], shardsIn("dense").length]).toEqual([[], 3]);
  await file.close();
  await onServers("dense", 2, { set, reuse: "resume" });
  expect(await valuesOf("dense")).toEqual(await valuesOf("dense-alone"));
});

describeOn("webgpu", "servers on a GPU", () => {
  test("write shards that hold what trainer 0 would have read from them", async () => {
    const set = ["train.passes=1"];
    const cluster = { mode: "sync", trainers: 2, servers: 2, device: "webgpu" as const };
    await trainTogether(work, "gpu-shards", { ...cluster, folder: work.path("gpu-shards") }, { set });
    await trainTogether(work, "gpu-file", cluster, { set });
    expect([shardsIn("gpu-shards").length, shardsIn("gpu-file").length]).toEqual([2, 0]);
    expect(await valuesOf("gpu-shards")).toEqual(await valuesOf("gpu-file"));
  });
});

test("a server that has another folder writes nothing, and trainer 0 saves the tables", async () => {
  mkdirSync(work.path("other"));
  const events = await onServers("through", 1, {}, "other");
  expect(events.filter(({ message }) => message?.includes("trainer 0 saves what the servers hold"))).toHaveLength(1);
  expect([shardsIn("through"), readdirSync(work.path("other"))]).toEqual([[], []]);
  expect(await valuesOf("through")).toEqual(await valuesOf("alone"));
});

test("a checkpoint with a damaged shard gives way to the one before, and with none is refused by name", async () => {
  const stop = new AbortController();
  const watch = ({ event, step }) => event === "checkpoint" && step === 2 && stop.abort();
  await onServers("damaged", 2, { watch, signal: stop.signal });
  const [older, , newer] = shardsIn("damaged").sort();
  truncateSync(work.path(`damaged/${newer}`), 200);
  await expect(trainHere(work, "new", { init: "damaged/checkpoint.safetensors" })).rejects.toThrow(newer);
  const events = await trainHere(work, "damaged", { reuse: "resume" });
  expect(events.some(({ message }) => message?.includes(newer) && message.includes("Going on from"))).toBe(true);
  expect(await valuesOf("damaged")).toEqual(await valuesOf("alone"));
  expect(shardsIn("damaged")).not.toContain(older);

  await onServers("bare", 1, { set: ["train.passes=1"] });
  rmSync(work.path(`bare/${shardsIn("bare")[0]}`));
  await expect(trainHere(work, "bare", { reuse: "resume" })).rejects.toThrow(/shard-0.*no such file.*is a shard of/);
  await expect(trainHere(work, "new", { init: "bare" })).rejects.toThrow(/give --init .*model\.safetensors/);
});

test("a sound shard in another's place is refused", async () => {
  await onServers("swapped", 2, { set: ["train.passes=1"] });
  const [first, second] = shardsIn("swapped").sort();
  copyFileSync(work.path(`swapped/${first}`), work.path(`swapped/${second}`));
  await expect(trainHere(work, "swapped", { reuse: "resume" })).rejects.toThrow(
    `${second}: is another shard, which was saved as ${first}`,
  );
});
