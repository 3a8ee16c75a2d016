// Times a loaded model through the public API, on the CPU, and prints one JSON line for each model.
//   node bench/serving.mjs [digits] [rows] [capacity] [lengths]
// It trains its own models, in the temporary folder. `rows` and `capacity` are the network of jobs/ctr.yaml, over an
// array and a hash table of 10 million rows; each needs about 2 GB of memory and of disk. Every timed call has another row.
// `lengths` gives the memory of a small attention model before one long row, after it, and once that is given back. It needs `ps`.
import { execFileSync, spawnSync } from "node:child_process";
import { subscribe } from "node:diagnostics_channel";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { loadavg, tmpdir } from "node:os";
import { join } from "node:path";
import { monitorEventLoopDelay } from "node:perf_hooks";
import { setTimeout } from "node:timers/promises";
import { gunzipSync } from "node:zlib";
import { loadModel } from "scull";
import { parse } from "yaml";
import { Random, range } from "../dist/compute/index.js";
import { TensorFile } from "../dist/files/index.js";

const [TABLE_ROWS, SLOTS] = [10_000_000, 26];
const [WARM_UP, CALLS, MANY] = [500, 5000, 20_000];

const fromRoot = (path) => join(import.meta.dirname, "..", path);
const ctr = parse(readFileSync(fromRoot("bench/jobs/ctr.yaml"), "utf8"));

function train(folder, job, ...flags) {
  const args = [fromRoot("dist/cli/main.js"), "train", job, "--device", "cpu", "--out", join(folder, "run"), ...flags];
  const { status, stderr } = spawnSync(process.execPath, args, { encoding: "utf8" });
  if (status !== 0) throw new Error(stderr);
}

/** Trains on the ids below `ids`, each once. */
function trainTable(folder, ids, embed) {
  const lines = range(Math.ceil(ids / SLOTS)).map((row) =>
    JSON.stringify({ slots: range(SLOTS).map((slot) => row * SLOTS + slot), label: row % 2 }),
  );
  writeFileSync(join(folder, "train.jsonl"), lines.join("\n"));
  const job = {
    ...ctr,
    data: { format: "jsonl", train: "train.jsonl" },
    inputs: { ...ctr.inputs, slots: { type: "ids" } },
    layers: { ...ctr.layers, embed: { type: "embedding", input: "slots", size: ctr.layers.embed.size, ...embed } },
    train: { ...ctr.train, passes: 1 },
  };
  writeFileSync(join(folder, "job.json"), JSON.stringify(job));
  train(folder, join(folder, "job.json"));
  const random = new Random(0, "ids");
  return () => ({ slots: range(SLOTS).map(() => random.below(TABLE_ROWS)) });
}

/** Each trains a model, and returns a function that gives its i-th row. */
const models = {
  digits(folder) {
    train(folder, fromRoot("examples/digits/job.yaml"), "--set", "train.passes=1");
    const lines = String(gunzipSync(readFileSync(fromRoot("examples/digits/optdigits.tes.gz"))))
      .trim()
      .split("\n");
    return (i) => lines[i % lines.length].split(",", 64).map(Number);
  },
  rows: (folder) => trainTable(folder, 100_000, { rows: TABLE_ROWS, sparse: true }),
  // A few buckets overflow, so it takes a few more ids to leave that many rows.
  capacity: (folder) => trainTable(folder, TABLE_ROWS + 10_000, { capacity: 13_000_000 }),
};

async function tableRowsIn(run) {
  const file = await TensorFile.open(join(run, "model.safetensors"));
  await file.close();
  const rows = file.tensors.get("embed.weight")?.shape[0];
  if (rows < TABLE_ROWS) throw new Error(`expected a table of ${TABLE_ROWS} rows, found ${rows}`);
  return rows;
}

/** The result, the milliseconds that it took, and the longest that the event loop was held. */
async function timed(work) {
  const delay = monitorEventLoopDelay({ resolution: 1 });
  delay.enable();
  const start = performance.now();
  const result = await work();
  delay.disable();
  return [result, performance.now() - start, delay.max / 1e6];
}

async function measure(run, rowAt) {
  const [model, loadMs, loadStallMs] = await timed(() => loadModel(run));
  const times = [];
  for (let i = 0; i < WARM_UP + CALLS; i++) {
    const row = rowAt(i);
    const start = performance.now();
    await model.predict(row);
    times.push(performance.now() - start);
  }
  const sorted = times.slice(WARM_UP).sort((a, b) => a - b);
  const many = range(MANY).map(rowAt);
  const [, manyMs, manyStallMs] = await timed(() => model.predictMany(many));
  await model.dispose();
  return {
    medianMs: sorted[CALLS / 2],
    p99Ms: sorted[0.99 * CALLS],
    firstCallMs: times[0],
    loadMs,
    loadStallMs,
    manyRowsPerSecond: (1000 * MANY) / manyMs,
    manyStallMs,
    machineLoad: loadavg()[0],
  };
}

async function measureLengths(folder) {
  writeFileSync(join(folder, "train.csv"), `text,liked\n${"good film,yes\nbad film indeed,no\n".repeat(32)}`);
  const job = {
    data: { format: "csv", train: "train.csv" },
    inputs: { text: { type: "text" }, liked: { type: "class" } },
    layers: {
      embed: { type: "embedding", input: "text", size: 16 },
      attend: { type: "selfAttention", heads: 4 },
      pool: { type: "sequencePool", mode: "mean" },
      out: { type: "fc", size: 2 },
    },
    cost: { type: "crossEntropy", label: "liked" },
    optimizer: { type: "adam" },
    train: { passes: 1, batchSize: 32 },
  };
  writeFileSync(join(folder, "job.json"), JSON.stringify(job));
  train(folder, join(folder, "job.json"));

  let child;
  subscribe("child_process", (message) => (child = message.process));
  const residentMiB = () => Number(execFileSync("ps", ["-o", "rss=", "-p", String(child.pid)])) / 1024;
  const model = await loadModel(join(folder, "run"));
  const short = range(32).map(() => ({ text: "good film" }));
  await model.predictMany(short);
  const shortMiB = residentMiB();
  const [, longMs] = await timed(() => model.predictMany(short.with(7, { text: "good ".repeat(1000) })));
  const longMiB = residentMiB();
  await setTimeout(40_000);
  await model.predictMany(short);
  const laterMiB = residentMiB();
  await model.dispose();
  return { shortMiB, longMs, longMiB, laterMiB };
}

async function measureCalls(folder, name) {
  const [rowAt, run] = [models[name](folder), join(folder, "run")];
  return { tableRows: await tableRowsIn(run), ...(await measure(run, rowAt)) };
}

const known = [...Object.keys(models), "lengths"];
const names = process.argv.length > 2 ? process.argv.slice(2) : known;
const unknown = names.find((name) => !known.includes(name));
if (unknown) throw new Error(`expected some of ${known.join(", ")}, found ${unknown}`);
for (const name of names) {
  const folder = mkdtempSync(join(tmpdir(), "scull-serving-"));
  try {
    const { tableRows, ...measured } = await (name === "lengths" ? measureLengths(folder) : measureCalls(folder, name));
    const figures = Object.entries(measured).map(([key, value]) => [key, Number(value.toPrecision(3))]);
    console.log(JSON.stringify({ model: name, tableRows, ...Object.fromEntries(figures) }));
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}
