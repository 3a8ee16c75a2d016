// Times the linear solvers beside XGBoost, where that is installed, and prints a JSON line for each.
//   node bench/linear.mjs [--device auto|webgpu|cpu] [--python PROGRAM] [--rows N] [--features N,...]
// Both sides fit a logistic regression with the same penalty and their own defaults. The goal is XGBoost's objective after 20 rounds,
// within a millionth; without XGBoost, scull takes 20 rounds, or fewer if it converges. `seconds` run from scull's command, and from XGBoost's
// opening of the file. `solving` leaves out reading, but not sorting, uploading or compiling. Neither side saves between rounds.
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { closeSync, mkdtempSync, openSync, rmSync, writeFileSync, writeSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import { Random } from "../dist/compute/index.js";

const text = (value) => ({ type: "string", default: value });
const { values: flags } = parseArgs({
  options: { device: text("auto"), python: text("python3"), rows: text("1000000"), features: text("1000,100000") },
});
const [ENTRIES, L2] = [50, 1e-5];
const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const folder = mkdtempSync(join(tmpdir(), "scull-linear-"));

/** Each row has features drawn evenly, with values from 0 to 1, and a label drawn from a linear model of them. */
function generate(file, features) {
  const random = new Random("linear", features);
  const truth = Float64Array.from({ length: features }, () => random.normal() / 2);
  const [chosen, lastRow] = [new Uint32Array(ENTRIES), new Int32Array(features).fill(-1)];
  const [out, buffer] = [openSync(file, "w"), Buffer.alloc(1 << 20)];
  let at = 0;
  const put = (number, digits) => {
    for (let i = digits - 1; i >= 0; i--, number = Math.floor(number / 10)) buffer[at + i] = 48 + (number % 10);
    at += digits;
  };
  for (let row = 0; row < flags.rows; row++) {
    for (let count = 0; count < ENTRIES;) {
      const feature = random.below(features);
      if (lastRow[feature] < row) lastRow[(chosen[count++] = feature)] = row;
    }
    const label = at++;
    let margin = 0;
    for (const feature of chosen.sort()) {
      const value = 1 + random.below(9999);
      margin += (truth[feature] * value) / 1e4;
      buffer[at++] = 32;
      put(feature, Math.max(1, Math.floor(Math.log10(feature)) + 1));
      for (let i = 0; i < 3; i++) buffer[at++] = ":0.".charCodeAt(i);
      put(value, 4);
    }
    buffer[label] = 48 + Number(random.uniform() < 1 / (1 + Math.exp(-margin)));
    buffer[at++] = 10;
    if (at > buffer.length - 1000) at -= writeSync(out, buffer, 0, at);
  }
  writeSync(out, buffer, 0, at);
  closeSync(out);
}

async function scull(type, device, goal) {
  const passes = goal ? 100 : 20;
  const job = {
    data: { format: "libsvm", train: "rows.libsvm" },
    inputs: { features: { type: "sparse" }, label: { type: "class", classes: 2 } },
    layers: { out: { type: "fc", size: 1 } },
    cost: { type: "logistic", label: "label" },
    optimizer: { type, l2: L2 },
    train: { passes, checkpointEvery: passes },
  };
  writeFileSync(join(folder, "job.json"), JSON.stringify(job));
  const line = ["train", "job.json", "--out", mkdtempSync(join(folder, "run-")), "--device", device, "--json"];
  const began = performance.now();
  const child = spawn(process.execPath, [here("../dist/cli/main.js"), ...line], { cwd: folder, timeout: 600_000 });
  const ended = once(child, "close");
  let [errors, start, last, isReached] = [""];
  child.stderr.on("data", (chunk) => (errors += chunk));
  for await (const printed of createInterface(child.stdout)) {
    const [event, now] = [JSON.parse(printed), performance.now()];
    if (event.event === "start") start = { now, device: event.device };
    if (event.event === "pass") {
      const times = { seconds: (now - began) / 1000, solving: (now - start.now) / 1000 };
      last = { solver: `scull ${type} on ${start.device}`, objective: event.objective, rounds: event.pass, ...times };
    }
    isReached = goal ? last?.objective <= goal * (1 + 1e-6) : event.event === "done";
    if (isReached) break;
  }
  child.kill("SIGKILL");
  await ended;
  if (!isReached) throw new Error(`${type} on ${device} did not reach the goal. ${errors}`);
  return last;
}

try {
  const hasPeer = spawnSync(flags.python, ["-c", "import xgboost"], { timeout: 120_000 }).status === 0;
  for (const features of flags.features.split(",").map(Number)) {
    const file = join(folder, "rows.libsvm");
    generate(file, features);
    const print = (figures) => (console.log(JSON.stringify({ features, ...figures })), figures);
    let goal;
    if (hasPeer) {
      const peer = spawnSync(flags.python, [here("xgboost_linear.py"), file, L2], {
        encoding: "utf8",
        timeout: 600_000,
      });
      if (peer.status !== 0) throw new Error(`XGBoost failed: ${peer.stderr}`);
      goal = print(JSON.parse(peer.stdout)).objective;
    }
    for (const type of ["shotgun", "coordinateDescent"]) {
      const { solver } = print(await scull(type, flags.device, goal));
      if (!solver.endsWith("cpu")) print(await scull(type, "cpu", goal));
    }
  }
} finally {
  rmSync(folder, { recursive: true, force: true });
}
