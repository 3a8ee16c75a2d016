// Trains a large hash table over four servers on the CPU, and prints a JSON line for each run.
//   node bench/scale.mjs memory|checkpoint|wire [CAPACITY]
// No id occurs twice, and there are 50 million of them for each 2^26 of capacity. Files go in the temporary folder.
//   memory  Resident memory, from reading the data to saving the model, and then through a --resume that loads the
//           checkpoint: each role's summed peaks, and the most that all processes held in one second.
//   checkpoint  What a checkpoint of the whole table costs the steps of a second pass, and the servers' memory: once written by
//           the servers, and once through the trainer. It needs Linux.
//   wire    The bytes of a step, both ways, through TCP proxies, late in the pass. It runs tables a hundredth and a
//           tenth as large, and the first again with twice the batch.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

const [SERVERS, SIZE, COLUMNS, BATCH, STEPS_AFTER] = [4, 16, 25, 1000, 200];
/** A key, a score, and Adagrad's sum beside each weight. */
const ROW_BYTES = 8 + 8 + 2 * 4 * SIZE;

const [mode, capacityText = 2 ** 26] = process.argv.slice(2);
const fullCapacity = Number(capacityText);
if (!["memory", "checkpoint", "wire"].includes(mode))
  throw new Error(`expected memory, checkpoint or wire, found ${mode}`);
if (!Number.isInteger(fullCapacity) || fullCapacity < 2 ** 22 || fullCapacity > 2 ** 30)
  throw new Error(`expected a capacity from 2^22 to 2^30, found ${capacityText}`);

const folder = mkdtempSync(join(tmpdir(), "scull-scale-"));
const running = new Set();
process.on("SIGINT", () => process.exit(130));
process.on("exit", () => {
  for (const child of running) child.kill("SIGKILL");
  rmSync(folder, { recursive: true, force: true, maxRetries: 10 });
});

/** Resolves to the command's events, each with the second at which it came. */
async function scull(line, watch = () => {}) {
  const main = fileURLToPath(new URL("../dist/cli/main.js", import.meta.url));
  const child = spawn(process.execPath, [main, ...line.split(" "), "--device", "cpu", "--threads", "1", "--json"], {
    cwd: folder,
    env: {
      ...process.env,
      MEMORY_LOGS: folder,
      NODE_OPTIONS: `--import ${new URL("watch-memory.mjs", import.meta.url)}`,
    },
    stdio: ["ignore", "pipe", "inherit"],
  });
  running.add(child);
  const [events, began] = [[], performance.now()];
  createInterface(child.stdout).on("line", (text) => {
    events.push({ ...JSON.parse(text), at: (performance.now() - began) / 1000 });
    watch(events.at(-1), () => child.kill("SIGKILL"));
  });
  const [code] = await once(child, "close");
  running.delete(child);
  if (code !== 0 && !child.killed) throw new Error(`scull ${line} failed`);
  return { events, pid: child.pid, last: (name) => events.findLast(({ event }) => event === name) };
}

/** Returns the number of ids. */
async function writeJob(capacity, batchSize) {
  const rows = Math.round((capacity * 50e6) / 2 ** 26 / COLUMNS);
  function* text() {
    for (let first = 0; first < rows; first += 1000) {
      let lines = "";
      for (let row = first; row < Math.min(rows, first + 1000); row++) {
        for (let column = 0; column < COLUMNS; column++) lines += `${101 * (row * COLUMNS + column)},`;
        lines += `${row % 2}\n`;
      }
      yield lines;
    }
  }
  await writeFile(join(folder, "ids.csv"), text());
  const job = {
    data: { format: "csv", header: false, train: "ids.csv" },
    inputs: {
      ids: { type: "ids", columns: [`0..${COLUMNS - 1}`], sharedKeys: true },
      label: { type: "class", column: COLUMNS, classes: 2 },
    },
    layers: { embed: { type: "embedding", input: "ids", size: SIZE, capacity }, out: { type: "fc", size: 1 } },
    cost: { type: "logistic", label: "label" },
    optimizer: { type: "adagrad" },
    train: { batchSize },
  };
  writeFileSync(join(folder, "job.json"), JSON.stringify(job));
  return rows * COLUMNS;
}

const sum = (values) => values.reduce((a, b) => a + b, 0);
const liveRows = (run) => sum(run.last("table").shards.map(({ rows }) => rows));
const print = (figures) => console.log(JSON.stringify(figures));

/** A process that was too busy to take a sample counts with its peak, and one that has not begun or has ended as 0. */
function mostAtOnce(logs) {
  const totals = new Map();
  for (const { peak, bySecond } of logs) {
    const seconds = Object.keys(bySecond).map(Number);
    for (let second = seconds[0]; second <= seconds.at(-1); second++)
      totals.set(second, (totals.get(second) ?? 0) + (bySecond[second] ?? peak));
  }
  return Math.max(...totals.values());
}

const checkpointBytes = () =>
  sum(
    readdirSync(join(folder, "run")).map((name) =>
      name.startsWith("checkpoint") ? statSync(join(folder, "run", name)).size : 0,
    ),
  );

async function memory(capacity) {
  const ids = await writeJob(capacity, BATCH);
  const logOf = ({ pid }) => JSON.parse(readFileSync(join(folder, String(pid)), "utf8"));
  const peakOf = (one) => logOf(one).peak;
  for (const flag of ["--overwrite", "--resume"]) {
    const run = await scull(`train job.json --out run --pservers ${SERVERS} ${flag}`);
    const [start, pass, table, done] = ["start", "pass", "table", "done"].map(run.last);
    const peaks = (role) => sum(start.processes.filter((one) => one.role === role).map(peakOf));
    print({
      run: pass ? "train" : "resume",
      ids,
      rows: liveRows(run),
      capacity,
      rowBytes: ROW_BYTES,
      resident: {
        servers: peaks("pserver"),
        trainer: peaks("trainer"),
        launcher: peakOf(run),
        atOnce: mostAtOnce([run, ...start.processes].map(logOf)),
      },
      seconds: {
        start: start.at,
        pass: pass?.seconds,
        checkpoint: pass && run.last("checkpoint").at - pass.at,
        model: done.at - table.at,
      },
      checkpointBytes: checkpointBytes(),
    });
  }
}

const residentBytes = (pid) => 1024 * Number(/VmRSS:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))[1]);

/** The time lost is that from the first pass's end to the checkpoint's, less what its steps take afterwards. */
async function checkpoint(capacity) {
  const ids = await writeJob(capacity, BATCH);
  for (const isSharded of [true, false]) {
    const marks = {};
    const resident = () =>
      sum(marks.start.processes.filter(({ role }) => role === "pserver").map(({ pid }) => residentBytes(pid)));
    const watch = (event, stop) => {
      if (event.event === "start") marks.start = event;
      if (event.event === "pass") marks.pass ??= { ...event, before: resident() };
      if (!marks.pass || marks.last) return;
      marks.peak = Math.max(marks.peak ?? 0, resident());
      if (event.event === "checkpoint") marks.saved ??= event;
      if (event.event !== "progress") return;
      marks.first ??= event;
      if (marks.saved) marks.after ??= event;
      if (!marks.after || marks.last || event.step < marks.after.step + STEPS_AFTER) return;
      marks.last = event;
      stop();
    };
    const set = `--set train.passes=9 --set cluster.shardCheckpoints=${isSharded}`;
    await scull(`train job.json --out run-${isSharded} --pservers ${SERVERS} ${set}`, watch);
    rmSync(join(folder, `run-${isSharded}`), { recursive: true, maxRetries: 10 });
    const { pass, saved, first, after, last, peak } = marks;
    const secondsPerStep = (last.at - after.at) / (last.step - after.step);
    const stepsBeside = after.step - pass.step;
    const seconds = {
      stopped: first.at - pass.at,
      saving: saved.at - pass.at,
      lost: after.at - pass.at - stepsBeside * secondsPerStep,
    };
    print({ isSharded, ids, seconds, stepsBeside, secondsPerStep, resident: { before: pass.before, peak } });
  }
}

async function wire(capacity, batchSize) {
  const ids = await writeJob(capacity, batchSize);
  let bytes = 0;
  const [servers, proxies] = [[], []];
  for (let i = 0; i < SERVERS; i++) {
    const { address } = await new Promise((listening, fail) => {
      const server = scull("pserver --listen 127.0.0.1:0", (event) => event.event === "listening" && listening(event));
      servers.push(server);
      server.catch(fail);
    });
    const proxy = createServer({ noDelay: true }, (near) => {
      const far = connect({ host: "127.0.0.1", port: Number(address.split(":")[1]), noDelay: true });
      for (const [from, to] of [
        [near, far],
        [far, near],
      ]) {
        from.on("data", ({ length }) => (bytes += length)).on("error", () => to.destroy());
        from.pipe(to);
      }
    });
    await once(proxy.listen(0, "127.0.0.1"), "listening");
    proxies.push(proxy);
  }
  const addresses = proxies.map((proxy) => `127.0.0.1:${proxy.address().port}`);
  const marks = [];
  const run = await scull(`train job.json --out run --overwrite --rank 0 --connect ${addresses}`, (event) => {
    // The last step may be short, and saving follows it.
    if (event.event === "progress" && event.batch < event.batches) marks.push({ step: event.step, bytes });
  });
  await Promise.all(servers);
  for (const proxy of proxies) proxy.close();
  if (marks.length < 2) throw new Error("the pass was too short to measure; use a larger capacity");
  const [first, last] = [marks[Math.floor((marks.length - 1) / 2)], marks.at(-1)];
  const steps = last.step - first.step;
  print({
    capacity,
    ids,
    rows: liveRows(run),
    touched: batchSize * COLUMNS,
    steps,
    bytes: (last.bytes - first.bytes) / steps,
  });
}

if (mode === "memory") await memory(fullCapacity);
else if (mode === "checkpoint") await checkpoint(fullCapacity);
else {
  const small = 128 * Math.round(fullCapacity / 100 / 128);
  await wire(small, BATCH / 4);
  await wire(10 * small, BATCH / 4);
  await wire(small, BATCH / 2);
}
