// Frozen weights in a cluster, and in a run that is killed.
import { readdirSync } from "node:fs";
import { expect, test } from "vitest";
import { TensorFile } from "../../dist/files/index.js";
import { serveHere, trainTogether } from "../pserver/support.js";
import { Workspace } from "../support/cli.js";
import { areIdentical, ENDLESS, heartFiles, resumesAsUnbroken, tensorsOf, trainHere } from "../support/runs.js";

const WIDE_JOB = `data: { format: random, rows: 16 }
inputs: { x: { type: dense, shape: [2048] }, label: { type: class, classes: 2 } }
layers:
  wide: { type: fc, input: x, size: 512 }
  out: { type: fc, size: 2 }
parameters: { wide: { frozen: true } }
cost: { type: crossEntropy, label: label }
optimizer: { type: adam, learningRate: 0.01 }
train: { passes: 2, batchSize: 8 }
`;
const work = new Workspace({
  ...heartFiles,
  "wide.yaml": WIDE_JOB,
  "narrow.yaml": WIDE_JOB.replace("frozen: true", "frozen: true, bits: 16"),
  "tables.yaml": `data: { format: random, rows: 64 }
inputs: { words: { type: ids, shape: [4], below: 50 }, slots: { type: ids, shape: [4], below: 50 }, label: { type: class, classes: 2 } }
layers:
  still: { type: embedding, input: words, size: 8, rows: 50, sparse: true, pool: sum }
  moving: { type: embedding, input: slots, size: 8, capacity: 512, pool: sum }
  out: { type: fc, input: [still, moving], size: 2 }
parameters: { still: { frozen: true } }
cost: { type: crossEntropy, label: label }
optimizer: { type: adagrad, learningRate: 0.1 }
train: { passes: 2, batchSize: 32 }
cluster: { slices: 2 }
`,
});
const FROZEN_BYTES = 4 * 2048 * 512;

test.for(["sync", "async", "localSgd"])("under %s, a server moves a fraction of their bytes", async (mode) => {
  const server = await serveHere();
  let moved = NaN;
  const readings: Promise<unknown>[] = [];
  const watch = ({ event }: { event: string }): void => {
    if (event !== "pass") return;
    readings.push(Promise.resolve(server.status()).then(({ bytesIn, bytesOut }) => (moved = bytesIn + bytesOut)));
  };
  const options = { job: "wide.yaml", set: [`cluster={mode: ${mode}, trainers: 2}`], watch };
  await Promise.all(
    [0, 1].map((rank) => trainHere(work, mode + rank, { ...options, join: { rank, servers: [server.address] } })),
  );
  await Promise.all(readings);
  expect(moved).toBeGreaterThan(0);
  expect(moved).toBeLessThan(FROZEN_BYTES / 10);
});

test("a frozen table is in no server's shard, and the run resumes alone", async () => {
  const job = "tables.yaml";
  const cluster = { mode: "sync", trainers: 2, servers: 2, folder: work.path("sharded") };
  await trainTogether(work, "sharded", cluster, { job, set: ["cluster.shardCheckpoints=true"] });
  const holders: Record<string, string[]> = { "still.weight": [], "moving.weight": [] };
  for (const name of readdirSync(work.path("sharded")).filter((one) => /^(frozen|checkpoint)/.test(one))) {
    const file = await TensorFile.open(work.path("sharded", name));
    for (const tensor of file.tensors.keys()) holders[tensor]?.push(/frozen|shard/.exec(name)?.[0] ?? name);
    await file.close();
  }
  expect(holders).toEqual({ "still.weight": ["frozen"], "moving.weight": ["shard", "shard"] });
  await trainHere(work, "sharded", { job, set: ["train.passes=3"], reuse: "resume" });
  await trainHere(work, "alone", { job, set: ["train.passes=3"] });
  const [resumed, alone] = await Promise.all(["sharded", "alone"].map((run) => tensorsOf(work.path(run))));
  for (const name of ["still.weight", "out.weight"]) expect(resumed[name]).toEqual(alone[name]);
});

test("a trainer that has other frozen weights is refused, and one with the same --init joins a resumed run", async () => {
  const cluster = { mode: "sync", trainers: 2 };
  // Trainer 0 resumes from bf16, and the other rounds the f32 of --init.
  const job = "narrow.yaml";
  await trainHere(work, "base", { job: "wide.yaml", set: ["train.seed=5"] });
  const init = "base/model.safetensors";
  await trainTogether(work, "tuned", cluster, { job, init });
  const resume = { job, set: ["train.passes=3"], reuse: "resume" as const };
  const impatient = { ...resume, set: [...resume.set, "cluster.timeout=3"] };
  await expect(trainTogether(work, "tuned", cluster, impatient)).rejects.toThrow("other frozen weights");
  await trainTogether(work, "tuned", cluster, { ...resume, init });
  await trainTogether(work, "whole", cluster, { job, init, set: resume.set });
  expect(await areIdentical(work.path("tuned"), work.path("whole"))).toBe(true);
});

test("a killed run resumes as an unbroken one", async () => {
  const set = ["parameters.hidden.frozen=true"];
  const run = work.scull(`train job.yaml --out killed --json ${ENDLESS} --set ${set[0]}`);
  await run.event("checkpoint", ({ step }) => step >= 30);
  run.kill();
  await run.ended;
  expect(readdirSync(work.path("killed")).filter((name) => name.startsWith("frozen-"))).toHaveLength(1);
  expect(await resumesAsUnbroken(work, "killed", { set })).toBe(true);
});
