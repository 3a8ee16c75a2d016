// Times scull beside PyTorch, where that is installed, in one run on one machine.
//   npm run bench -- [--device auto|webgpu|cpu] [--python PROGRAM] [--capacity SLOTS] [matmul|data|table|collectives|linear|MODEL]...
import { spawnSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { parse } from "node:path";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";

const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    device: { type: "string", default: "auto" },
    python: { type: "string", default: "python3" },
    capacity: { type: "string" },
  },
});
const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const models = readdirSync(here("jobs")).map((file) => parse(file).name);
const known = ["matmul", "data", "table", "collectives", "linear", ...models];
const unknown = positionals.find((name) => !known.includes(name));
if (unknown) throw new Error(`expected some of ${known.join(", ")}, found ${unknown}`);
const chosen = positionals.length > 0 ? positionals : known;

function jsonLines(program, ...args) {
  const { status, stdout, stderr, error } = spawnSync(program, args, { encoding: "utf8", timeout: 900_000 });
  if (status !== 0) throw new Error(`${[program, ...args].join(" ")} failed: ${error?.message ?? stderr}`);
  return stdout
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
}
const scull = (...args) =>
  jsonLines(process.execPath, here("../dist/cli/main.js"), ...args, "--device", flags.device, "--json");

// A device that gives wrong results has no speed worth knowing, and `doctor` fails on one.
const [{ device, hardware, precisions }] = scull("doctor");
const peerDevice = device === "cpu" ? "cpu" : "cuda";
const probe = `import torch; torch.zeros(1, device="${peerDevice}"); print(torch.__version__, "with", torch.get_num_threads(), "threads")`;
const peer = spawnSync(flags.python, ["-c", probe], { encoding: "utf8", timeout: 120_000 });
const torch = (script, ...args) =>
  peer.status === 0 ? jsonLines(flags.python, here(script), peerDevice, ...args) : [];
console.log(`scull on ${hardware}`);
console.log(
  peer.status === 0
    ? `PyTorch ${peer.stdout.trim()}, on ${peerDevice}`
    : `${flags.python} has no PyTorch for ${peerDevice}`,
);

const round = (value) => (value ? Number(value.toPrecision(3)) : "");

if (chosen.includes("matmul")) {
  const side = device === "cpu" ? "1024" : "4096";
  const theirs = torch("torch_matmul.py", side);
  const rows = jsonLines(process.execPath, here("matmul.mjs"), flags.device, side).map(({ precision, teraflops }) => {
    const peerRate = theirs.find((line) => line.precision === precision)?.teraflops;
    return [precision, { scull: round(teraflops), PyTorch: round(peerRate), ratio: round(teraflops / peerRate) }];
  });
  console.log(`\nA ${side}³ product, in TFLOP/s`);
  console.table(Object.fromEntries(rows));
}

if (chosen.includes("data")) {
  const rows = jsonLines(process.execPath, here("data.mjs")).map(({ name, megabytes, rows, seconds, cpuSeconds }) => [
    name,
    {
      MB: round(megabytes),
      "rows/s": round(rows / seconds),
      "rows/s of CPU time": round(rows / cpuSeconds),
      "MB/s": round(megabytes / seconds),
      "MB/s of CPU time": round(megabytes / cpuSeconds),
    },
  ]);
  console.log("\nFrom files to encoded rows, learning included");
  console.table(Object.fromEntries(rows));
}

if (chosen.includes("table")) {
  const lines = jsonLines(
    process.execPath,
    here("table.mjs"),
    flags.device,
    ...(flags.capacity ? [flags.capacity] : []),
  );
  const rows = {};
  for (const { call, dim, load, rate } of lines) (rows[`dim ${dim}, load ${load}`] ??= {})[call] = round(rate);
  console.log(`\nA hash table of ${lines[0].capacity} slots, ${lines[0].keys} keys a call, in 2^30 keys/s`);
  console.table(rows);
}

if (chosen.includes("collectives")) {
  const sizes = [2 ** 10, 2 ** 20, 2 ** 26].join();
  const rows = ["2", "4"].flatMap((ranks) => {
    const theirs = peer.status === 0 ? jsonLines(flags.python, here("torch_allreduce.py"), ranks, sizes) : [];
    const ours = jsonLines(process.execPath, here("collectives.mjs"), "--ranks", ranks, "--sizes", sizes);
    return ours.map(({ bytes, ms, algbw, busbw, wrong }, i) => {
      const figures = { ms, algbw, busbw, "Gloo ms": theirs[i]?.ms, "busbw ÷ Gloo's": busbw / theirs[i]?.busbw };
      const rounded = Object.entries(figures).map(([column, value]) => [column, round(value)]);
      return [`${ranks} ranks, ${bytes} bytes`, { ...Object.fromEntries(rounded), wrong }];
    });
  });
  console.log("\nAn all-reduce on loopback, with bandwidths in GB/s");
  console.table(Object.fromEntries(rows));
}

if (chosen.includes("linear")) {
  const lines = jsonLines(process.execPath, here("linear.mjs"), "--device", flags.device, "--python", flags.python);
  const rows = lines.map(({ features, solver, objective, rounds, seconds, solving }) => [
    `${features} features, ${solver}`,
    { objective, rounds, seconds: round(seconds), "without reading": round(solving) },
  ]);
  console.log("\nLogistic regression on a million rows of 50 entries, to XGBoost's objective after 20 rounds");
  console.table(Object.fromEntries(rows));
}

const steps = chosen
  .filter((name) => models.includes(name))
  .map((model) => {
    const ours = precisions.map((precision) => {
      const events = scull("time", here(`jobs/${model}.yaml`), "--set", `train.precision=${precision}`);
      return [`scull ${precision}`, events.find(({ event }) => event === "time").msPerStep];
    });
    const theirs = torch("torch_step.py", model).map(({ mode, msPerStep }) => [`PyTorch ${mode}`, msPerStep]);
    const times = Object.fromEntries([...ours, ...theirs]);
    times["eager ÷ scull f32"] = times["PyTorch eager"] / times["scull f32"];
    return [model, Object.fromEntries(Object.entries(times).map(([column, value]) => [column, round(value)]))];
  });
if (steps.length > 0) {
  console.log("\nMilliseconds a step");
  console.table(Object.fromEntries(steps));
}
