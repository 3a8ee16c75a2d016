// Serves one model with a large hash table in several ways, on the CPU, and prints one JSON line for each: the memory
// of its processes, and the time of a call of one row with 26 ids.
//   node bench/served-tables.mjs [ROWS]
// The default of 2,100,000 rows of 128 values needs about 4 GB of memory and of disk. It reads Linux's /proc.
import { spawnSync } from "node:child_process";
import { subscribe } from "node:diagnostics_channel";
import { mkdtempSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { loadavg, tmpdir } from "node:os";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { loadModel } from "scull";
import { Random, range } from "../dist/compute/index.js";

const [SLOTS, SIZE, CALLS, HOT_ROWS] = [26, 128, 3000, 200];
const examples = Math.ceil(Number(process.argv[2] ?? 2_100_000) / SLOTS);
const ids = examples * SLOTS;

function scull(...args) {
  const main = join(import.meta.dirname, "../dist/cli/main.js");
  const { status, stderr } = spawnSync(process.execPath, [main, ...args], { encoding: "utf8" });
  if (status !== 0) throw new Error(stderr);
}

/** Each id occurs once. */
function train(folder) {
  const lineOf = (row) => JSON.stringify({ slots: range(SLOTS).map((slot) => row * SLOTS + slot), label: row % 2 });
  writeFileSync(join(folder, "train.jsonl"), range(examples).map(lineOf).join("\n"));
  const job = {
    data: { format: "jsonl", train: "train.jsonl" },
    inputs: { slots: { type: "ids" }, label: { type: "class" } },
    layers: {
      embed: { type: "embedding", input: "slots", size: SIZE, capacity: Math.ceil(1.4 * ids), pool: "sum" },
      hidden: { type: "fc", size: 64, activation: "relu" },
      out: { type: "fc", size: 1 },
    },
    cost: { type: "logistic", label: "label" },
    optimizer: { type: "sgd", learningRate: 0.1 },
    train: { passes: 1, batchSize: 1024 },
  };
  writeFileSync(join(folder, "job.json"), JSON.stringify(job));
  scull("train", join(folder, "job.json"), "--device", "cpu", "--out", join(folder, "run"));
}

const memoryOf = (pid, field) =>
  Number(new RegExp(`${field}:\\s+(\\d+)`).exec(readFileSync(`/proc/${pid}/status`, "utf8"))[1]) / 1024;
const childrenOf = (pid) => readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8").split(" ").filter(Boolean);

let child;
subscribe("child_process", (message) => (child = message.process));

const random = new Random(0, "ids");
const cold = range(CALLS).map(() => ({ slots: range(SLOTS).map(() => random.below(ids)) }));
const hot = range(CALLS).map((i) => cold[CALLS - 1 - (i % HOT_ROWS)]);
let expected;

async function timeCalls(model, rows) {
  const times = [];
  const predictions = [];
  for (const row of rows) {
    const start = performance.now();
    predictions.push(await model.predict(row));
    times.push(performance.now() - start);
  }
  times.sort((a, b) => a - b);
  return { medianMs: times[CALLS / 2], p99Ms: times[0.99 * CALLS], predictions };
}

/** Cold calls have random ids, which a cache seldom has. Hot ones repeat the last of those calls. */
async function measure(tables, dir, options) {
  const start = performance.now();
  const model = await loadModel(dir, options);
  const loadSeconds = (performance.now() - start) / 1000;
  const coldCalls = await timeCalls(model, cold);
  const hotCalls = await timeCalls(model, hot);
  const figures = {
    fileMiB: statSync(join(dir, "model.safetensors")).size / 2 ** 20,
    modelMiB: memoryOf(child.pid, "VmRSS"),
    modelPeakMiB: memoryOf(child.pid, "VmHWM"),
    serversMiB: childrenOf(child.pid).reduce((sum, pid) => sum + memoryOf(pid, "VmRSS"), 0),
    loadSeconds,
    coldMedianMs: coldCalls.medianMs,
    coldP99Ms: coldCalls.p99Ms,
    hotMedianMs: hotCalls.medianMs,
    hotP99Ms: hotCalls.p99Ms,
    machineLoad: loadavg()[0],
  };
  await model.dispose();
  const predictions = [...coldCalls.predictions, ...hotCalls.predictions];
  const isSame = isDeepStrictEqual(predictions, (expected ??= predictions));
  const rounded = Object.entries(figures).map(([key, value]) => [key, Number(value.toPrecision(4))]);
  console.log(JSON.stringify({ tables, ...Object.fromEntries(rounded), isSame }));
}

const folder = mkdtempSync(join(tmpdir(), "scull-served-tables-"));
try {
  train(folder);
  const run = join(folder, "run");
  await measure("local", run);
  await measure("2 servers", run, { pservers: 2 });
  await measure("2 servers, no cache", run, { pservers: 2, cacheRows: 0 });
  for (const bits of ["16", "8"]) {
    scull("export", run, "--format", "scull", "--bits", bits, "--out", join(folder, bits));
    await measure(`${bits} bits`, join(folder, bits));
  }
} finally {
  rmSync(folder, { recursive: true, force: true });
}
