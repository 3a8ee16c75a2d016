// Times scull beside its peers, where they are installed, in one run on one machine. docs/benchmarks.md has the flags.
//   npm run bench -- [FLAG]... [matmul|data|table|collectives|linear|fashion|sync|scaling|growth|accuracy|parity|pretrained|models|MODEL]...
import { spawnSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { parse } from "node:path";
import { parseArgs } from "node:util";
import { measureAccuracy } from "./accuracy.mjs";
import { compareFashion } from "./fashion.mjs";
import { measureGrowth } from "./growth.mjs";
import { compareParity } from "./parity.mjs";
import { comparePretrained } from "./pretrained.mjs";
import { here, jsonLines, printTable, script } from "./programs.mjs";
import { measureScaling } from "./scaling.mjs";
import { compareSteps } from "./steps.mjs";
import { compareSync } from "./sync.mjs";

const text = (value) => ({ type: "string", default: value });
const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    device: text("auto"),
    python: text("python3"),
    modes: text(),
    batch: text(),
    capacity: text(),
    fashion: text(),
    movies: text(),
    "js-peers": text(),
    small: { type: "boolean" },
  },
});

function choose(given, known) {
  const unknown = given.find((name) => !known.includes(name));
  if (unknown) throw new Error(`expected some of ${known.join(", ")}, found ${unknown}`);
  return given.length > 0 ? given : known;
}
const models = readdirSync(here("jobs")).map((file) => parse(file).name);
const sections = [
  "matmul",
  "data",
  "table",
  "collectives",
  "linear",
  "fashion",
  "sync",
  "scaling",
  "growth",
  "accuracy",
  "parity",
  "pretrained",
];
const named = positionals.flatMap((name) => (name === "models" ? models : [name]));
const chosen = choose(named, [...sections, ...models]);
const modes = choose(flags.modes?.split(",") ?? [], [
  "f32",
  "mixed",
  "eager",
  "autocast",
  "graph",
  "compile",
  "jax",
  "tfjs",
]);
if (named.includes("fashion") && !flags.fashion) throw new Error("fashion needs --fashion FOLDER, with its four files");

const scull = (...args) => script("../dist/cli/main.js", ...args, "--device", flags.device, "--json");

// A device that gives wrong results has no speed worth knowing, and `doctor` fails on one.
const [doctor] = scull("doctor");
if (process.exitCode) process.exit();
const { device, hardware, precisions } = doctor;
console.log(`scull on ${hardware}`);

const peerDevice = device === "cpu" ? "cpu" : "cuda";
function findTorch() {
  const probe = `import torch; torch.zeros(1, device="${peerDevice}"); print(torch.__version__, "with", torch.get_num_threads(), "threads")`;
  const { status, stdout } = spawnSync(flags.python, ["-c", probe], { encoding: "utf8", timeout: 120_000 });
  console.log(
    status === 0 ? `PyTorch ${stdout.trim()}, on ${peerDevice}` : `${flags.python} has no PyTorch for ${peerDevice}`,
  );
  return status === 0;
}
const hasTorch = ["eager", "autocast", "graph", "compile"].some((mode) => modes.includes(mode)) && findTorch();
const python = (file, ...args) => (hasTorch ? jsonLines(flags.python, ["-B", here(file), ...args]) : []);
const torch = (file, ...args) => python(file, peerDevice, ...args);

/** What the larger sections need. `scull` and `torch` return a command's JSON lines. */
const setup = { flags, device, modes, precisions: precisions.filter((one) => modes.includes(one)), scull, torch };

if (chosen.includes("matmul")) {
  const side = device === "cpu" ? "1024" : "4096";
  const theirs = torch("torch_matmul.py", side);
  const rows = script("matmul.mjs", flags.device, side).map(({ precision, teraflops }) => {
    const peerRate = theirs.find((line) => line.precision === precision)?.teraflops;
    return [precision, { scull: teraflops, PyTorch: peerRate, ratio: teraflops / peerRate }];
  });
  printTable(`A ${side}³ matmul, in TFLOP/s`, rows);
}

if (chosen.includes("data")) {
  const rows = script("data.mjs").map(({ name, megabytes, rows, seconds, cpuSeconds }) => [
    name,
    {
      MB: megabytes,
      "rows/s": rows / seconds,
      "rows/s of CPU time": rows / cpuSeconds,
      "MB/s": megabytes / seconds,
      "MB/s of CPU time": megabytes / cpuSeconds,
    },
  ]);
  printTable("From files to encoded rows, learning included", rows);
}

if (chosen.includes("table")) {
  const lines = script("table.mjs", flags.device, ...(flags.capacity ? [flags.capacity] : []));
  const rows = {};
  for (const { call, dim, load, rate } of lines) (rows[`dim ${dim}, load ${load}`] ??= {})[call] = rate;
  printTable(
    `A hash table of ${lines[0]?.capacity} slots, ${lines[0]?.keys} keys a call, in 2^30 keys/s`,
    Object.entries(rows),
  );
}

if (chosen.includes("collectives")) {
  const sizes = [2 ** 10, 2 ** 20, 2 ** 26].join();
  const rows = ["2", "4"].flatMap((ranks) => {
    const theirs = python("torch_allreduce.py", ranks, sizes);
    return script("collectives.mjs", "--ranks", ranks, "--sizes", sizes).map(
      ({ bytes, ms, algbw, busbw, wrong }, i) => [
        `${ranks} ranks, ${bytes} bytes`,
        { ms, algbw, busbw, "Gloo ms": theirs[i]?.ms, "busbw ÷ Gloo's": busbw / theirs[i]?.busbw, wrong },
      ],
    );
  });
  printTable("An all-reduce on loopback, with bandwidths in GB/s", rows);
}

if (chosen.includes("linear")) {
  const lines = script("linear.mjs", "--device", flags.device, "--python", flags.python);
  const rows = lines.map(({ features, solver, objective, rounds, seconds, solving }) => [
    `${features} features, ${solver}`,
    { objective: objective.toFixed(8), rounds, seconds, "without reading": solving },
  ]);
  printTable("Logistic regression on a million rows of 50 entries, to XGBoost's objective after 20 rounds", rows);
}

const chosenModels = chosen.filter((name) => models.includes(name));
if (chosenModels.length > 0) compareSteps(setup, chosenModels);
if (chosen.includes("fashion") && flags.fashion) compareFashion(setup);
if (chosen.includes("sync")) compareSync(setup);
if (chosen.includes("scaling")) measureScaling(setup);
if (chosen.includes("growth")) measureGrowth(setup);
if (chosen.includes("accuracy")) measureAccuracy(setup);
if (chosen.includes("parity")) await compareParity(setup);
if (named.includes("pretrained")) comparePretrained(setup);
