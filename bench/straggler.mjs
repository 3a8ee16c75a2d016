// What one slow trainer costs the digits example. The last of three is paused for nine tenths of the time, so this needs
// POSIX signals. It prints a JSON line for each run, with its steps a second after the first pass.
//   node bench/straggler.mjs
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

const here = (path) => fileURLToPath(new URL(path, import.meta.url));

async function measure(mode, trainers, isSlowed) {
  const out = mkdtempSync(join(tmpdir(), "scull-straggler-"));
  const flags = [`--trainers=${trainers}`, `--set=cluster.mode=${mode}`, "--set=train.passes=12", `--out=${out}`];
  const line = [here("../dist/cli/main.js"), "train", here("../examples/digits/job.yaml"), ...flags];
  const run = spawn(process.execPath, [...line, "--device=cpu", "--threads=1", "--json"], {
    stdio: ["ignore", "pipe", "inherit"],
  });
  const [closed, passes] = [once(run, "close"), []];
  let accuracy;
  async function slow(pid) {
    for (; passes.length < 11; await sleep(5)) {
      process.kill(pid, "SIGSTOP");
      await sleep(45);
      process.kill(pid, "SIGCONT");
    }
  }
  for await (const text of createInterface(run.stdout)) {
    const event = JSON.parse(text);
    if (event.event === "start" && isSlowed) void slow(event.processes[trainers - 1].pid);
    if (event.event === "pass") passes.push({ step: event.step, at: performance.now() / 1000 });
    if (event.event === "done") ({ accuracy } = event.test);
  }
  const [code] = await closed;
  rmSync(out, { recursive: true });
  if (code !== 0) throw new Error("the run failed");
  const stepsPerSecond = (passes[10].step - passes[0].step) / (passes[10].at - passes[0].at);
  console.log(JSON.stringify({ mode, trainers, isSlowed, stepsPerSecond, accuracy }));
}

for (const mode of ["async", "sync"]) {
  await measure(mode, 2, false);
  await measure(mode, 3, true);
}
