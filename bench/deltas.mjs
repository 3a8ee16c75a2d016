// What a delta costs: a table of ROWS rows of width 16 is trained on a stream, and then a file touches a hundredth of them.
//   node bench/deltas.mjs [ROWS]
import { subscribe } from "node:diagnostics_channel";
import { mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from "node:fs";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { loadModel } from "../dist/api/index.js";

const rows = Number(process.argv[2] ?? 10_000_000);
const FILE_ROWS = 1_000_000;
const folder = mkdtempSync(join(tmpdir(), "scull-bench-"));
const run = join(folder, "run");

function deliver(name, count, idOf) {
  const lines = Array.from({ length: count }, (_, i) => `${idOf(i)},${i % 2}\n`);
  writeFileSync(join(folder, "next"), `id,click\n${lines.join("")}`);
  renameSync(join(folder, "next"), join(folder, "logs", `${name}.csv`));
}

mkdirSync(join(folder, "logs"));
const files = Math.ceil(rows / FILE_ROWS);
for (let file = 0; file < files; file++)
  deliver(`a${file}`, Math.min(FILE_ROWS, rows - file * FILE_ROWS), (i) => file * FILE_ROWS + i);
const job = {
  data: { format: "csv", train: "logs/*.csv", follow: true },
  inputs: { id: { type: "ids" }, click: { type: "class", classes: 2 } },
  layers: { embed: { type: "embedding", input: "id", size: 16, capacity: 1.6 * rows }, out: { type: "fc", size: 1 } },
  cost: { type: "logistic", label: "click" },
  optimizer: { type: "sgd", learningRate: 0.1 },
  train: { batchSize: 8192, checkpointSeconds: 3600 },
};
writeFileSync(join(folder, "job.json"), JSON.stringify(job));

/** Starts the trainer. `next` resolves with its next event that `matches`. */
function train(...flags) {
  const main = join(import.meta.dirname, "../dist/cli/main.js");
  const line = [
    main,
    "train",
    join(folder, "job.json"),
    "--out",
    run,
    "--device",
    "cpu",
    "--threads",
    "1",
    "--json",
    ...flags,
  ];
  const child = spawn(process.execPath, line, { stdio: ["ignore", "pipe", "inherit"] });
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  async function next(matches) {
    for (;;) {
      const event = JSON.parse((await lines.next()).value);
      if (matches(event)) return event;
    }
  }
  return { child, next };
}

/** Linux only. */
const memoryOf = (pid, field) =>
  Number(new RegExp(`${field}:\\s*(\\d+)`).exec(readFileSync(`/proc/${pid}/status`, "utf8"))[1]) / 1024;

let trainer = train("--set", "train.publishSeconds=3600");
try {
  await trainer.next(({ event, pass }) => event === "pass" && pass === files);
  trainer.child.kill("SIGTERM");
  await once(trainer.child, "exit");
  trainer = train("--resume", "--set", "train.publishSeconds=2");
  await trainer.next(({ event }) => event === "start");

  let served;
  subscribe("child_process", ({ process: child }) => (served = child));
  const model = await loadModel(run, { follow: true });
  const baseBytes = statSync(join(run, "model.safetensors")).size;
  for (let round = 0; round < 3; round++) {
    const [before] = (await model.predict({ id: round })).output;
    writeFileSync(`/proc/${served.pid}/clear_refs`, "5");
    const memory = memoryOf(served.pid, "VmRSS");
    deliver(`b${round}`, rows / 100, (i) => 100 * i + round);
    const startMs = performance.now();
    const changed = (async () => {
      while ((await model.predict({ id: round })).output[0] === before) await sleep(20);
      return performance.now() - startMs;
    })();
    let bytes = 0;
    let last = Infinity;
    await trainer.next((event) => {
      if (event.event === "pass") last = event.step;
      if (event.event === "published") bytes += event.bytes;
      return event.event === "published" && event.step >= last;
    });
    let slowestMs = 0;
    for (let calledMs = performance.now(); model.step !== last; calledMs = performance.now()) {
      await model.predict({ id: 0 });
      slowestMs = Math.max(slowestMs, performance.now() - calledMs);
    }
    const growth = memoryOf(served.pid, "VmHWM") / memory - 1;
    console.log(
      `The answer changed after ${((await changed) / 1000).toFixed(1)} s. Deltas: ${((100 * bytes) / baseBytes).toFixed(2)}% of ${Math.round(baseBytes / 2 ** 20)} MiB. ` +
        `Memory: ${Math.round(memory)} MiB, and at most ${(100 * growth).toFixed(1)}% more. Slowest call: ${Math.round(slowestMs)} ms`,
    );
  }
  await model.dispose();
} finally {
  trainer.child.kill("SIGKILL");
  rmSync(folder, { recursive: true, force: true, maxRetries: 5 });
}
