// Loads `scull serve` with single-row requests, checks its answers, and prints one JSON line.
//   node bench/serve.mjs [--seconds 10] [--connections 32] [--live] [-- FLAGS OF scull serve]
// It trains a click model in the temporary folder. With --live a trainer goes on with a new file and a delta ten times a
// second, and the server follows it.
// The load comes from wrk if that is installed, and otherwise from this process. CPU time and memory are read on Linux.
import { execFile, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import {
  existsSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { Agent, request } from "node:http";
import { loadavg, tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { setTimeout } from "node:timers/promises";
import { parseArgs, promisify } from "node:util";
import { Random, range } from "../dist/compute/index.js";
import { here, jsonLines, noteFailure, round } from "./programs.mjs";

const MAIN = here("../dist/cli/main.js");
const WARM_UP_SECONDS = 3;
const SENT_ROWS = 1000;
const CHECK_INTERVAL_MS = 20;
const LIVE = { intervalMs: 100, rows: 64, keptFiles: 200 };
const SAMPLES = 8;
/** Linux counts CPU time in hundredths of a second. */
const TICK_US = 10_000;

const { values: flags, positionals: serveFlags } = parseArgs({
  allowPositionals: true,
  options: {
    seconds: { type: "string", default: "10" },
    connections: { type: "string", default: "32" },
    live: { type: "boolean" },
  },
});
const connections = Number(flags.connections);

/** Eight columns of ids share a hash table, and go with four numbers into an MLP. Returns some rows, as JSON. */
function trainClicks(folder) {
  const random = new Random(0, "clicks");
  const ids = {
    user: 50_000,
    item: 20_000,
    seller: 2000,
    category: 200,
    query: 10_000,
    city: 500,
    device: 8,
    hour: 24,
  };
  const numbers = ["price", "position", "age", "rating"];
  const rows = range(50_000).map(() => ({
    ...Object.fromEntries(Object.entries(ids).map(([name, count]) => [name, random.below(count)])),
    ...Object.fromEntries(numbers.map((name) => [name, random.below(1000) / 100])),
  }));
  const clicked = ({ category, position }) => Number(random.uniform() < ((category % 5) + 1) / (6 + position));
  writeFileSync(
    join(folder, "clicks.jsonl"),
    rows.map((row) => JSON.stringify({ ...row, click: clicked(row) })).join("\n"),
  );
  const job = {
    data: { format: "jsonl", train: "clicks.jsonl" },
    inputs: {
      ids: { type: "ids", columns: Object.keys(ids) },
      numbers: { type: "dense", columns: numbers, standardize: true },
      click: { type: "class" },
    },
    layers: {
      embed: { type: "embedding", input: "ids", size: 16, capacity: 131_072 },
      joined: { type: "concat", input: ["embed", "numbers"] },
      first: { type: "fc", size: 128, activation: "relu" },
      second: { type: "fc", size: 64, activation: "relu" },
      out: { type: "fc", size: 1 },
    },
    cost: { type: "logistic", label: "click" },
    optimizer: { type: "adagrad", learningRate: 0.05 },
    train: { passes: 1, batchSize: 256 },
  };
  writeFileSync(join(folder, "job.json"), JSON.stringify(job));
  jsonLines(process.execPath, [
    MAIN,
    "train",
    join(folder, "job.json"),
    "--device=cpu",
    `--out=${join(folder, "run")}`,
  ]);
  return rows.slice(0, SENT_ROWS).map((row) => JSON.stringify(row));
}

/** Follows a folder that gains some of `lines` again and again. Resolves, once it has published, with a function that stops it. */
async function startTrainer(folder, lines) {
  const settings = ["follow=true", "settleSeconds=0", `train=${join(folder, "log-*.jsonl")}`].map(
    (one) => `--set=data.${one}`,
  );
  const args = [MAIN, "train", join(folder, "job.json"), "--device=cpu", "--threads=1", "--json", ...settings];
  const places = [`--init=${join(folder, "run")}`, `--out=${join(folder, "live")}`];
  const trainer = spawn(process.execPath, [...args, ...places, "--set=train.publishSeconds=0.01"], {
    stdio: ["ignore", "pipe", "inherit"],
  });
  const fileOf = (number) => join(folder, `log-${String(number).padStart(7, "0")}.jsonl`);
  let count = 0;
  const timer = setInterval(() => {
    writeFileSync(
      join(folder, "next"),
      range(LIVE.rows)
        .map((i) => `${lines[(count * LIVE.rows + i) % lines.length]}\n`)
        .join(""),
    );
    renameSync(join(folder, "next"), fileOf(count));
    rmSync(fileOf(count++ - LIVE.keptFiles), { force: true });
  }, LIVE.intervalMs);
  const exited = once(trainer, "exit").finally(() => clearInterval(timer));
  await Promise.race([
    exited,
    new Promise((resolve) =>
      createInterface(trainer.stdout).on("line", (line) => line.includes('"published"') && resolve()),
    ),
  ]);
  return () => trainer.kill() && exited;
}

const agent = new Agent({ keepAlive: true });

async function ask(url, body) {
  const [response] = await once(request(url, { method: body ? "POST" : "GET", agent }).end(body), "response");
  return { status: response.statusCode, body: await text(response) };
}

/** Each of wrk's answers must be 200 with an output. If `expected` has lines, it must also be one of them. */
const wrkScript = `
  local requests, expected, threads, at = {}, nil, {}, 0
  wrong = 0
  function setup(thread) table.insert(threads, thread) end
  function init(args)
    for row in io.lines(args[1]) do table.insert(requests, wrk.format("POST", nil, nil, row)) end
    for answer in io.lines(args[2]) do expected = expected or {}; expected[answer] = true end
  end
  function request() at = at % #requests + 1; return requests[at] end
  function response(status, _, body)
    if status == 200 and not (expected and expected[body] or not expected and body:find('^{"output":%[[%d[-]')) then
      wrong = wrong + 1
    end
  end
  function done(summary, latency)
    local e = summary.errors
    print(string.format('{"requests":%d,"seconds":%f,"medianMs":%f,"p99Ms":%f,"failed":%d,"wrong":%d}',
      summary.requests, summary.duration / 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3,
      e.connect + e.read + e.write + e.status + e.timeout, threads[1]:get("wrong")))
  end`;

async function loadWithWrk({ folder, url, rows, expected = [] }, seconds) {
  const files = Object.entries({
    "load.lua": wrkScript,
    "rows.txt": rows.join("\n"),
    "expected.txt": expected.join("\n"),
  });
  for (const [name, content] of files) writeFileSync(join(folder, name), content);
  const args = [
    "-t1",
    `-c${connections}`,
    `-d${seconds}s`,
    "-s",
    "load.lua",
    `${url}/predict`,
    "--",
    "rows.txt",
    "expected.txt",
  ];
  const { stdout } = await promisify(execFile)("wrk", args, { cwd: folder });
  return JSON.parse(/^\{.*\}$/m.exec(stdout)[0]);
}

async function loadFromHere({ url, rows, expected }, seconds) {
  const times = [];
  const counts = { failed: 0, wrong: 0 };
  const endMs = performance.now() + 1000 * seconds;
  let sent = 0;
  async function keepAsking() {
    for (let startMs; (startMs = performance.now()) < endMs; times.push(performance.now() - startMs)) {
      const row = sent++ % rows.length;
      const { status, body } = await ask(`${url}/predict`, rows[row]).catch(() => ({}));
      if (status !== 200) counts.failed++;
      else if (expected ? body !== expected[row] : !/^\{"output":\[[\d[-]/.test(body)) counts.wrong++;
    }
  }
  await Promise.all(range(connections).map(keepAsking));
  times.sort((a, b) => a - b);
  const at = (share) => times[Math.floor(share * times.length)];
  return { requests: times.length, seconds, medianMs: at(0.5), p99Ms: at(0.99), ...counts };
}

/**
 * Under the load, checks that each answer is its own row's. If the model changes there is nothing to expect, so a row
 * is sent alone, between two lists that hold it: where those agree, it must too.
 */
async function checkAnswers({ url, rows, expected }, isOver) {
  const counts = { checked: 0, failed: 0, wrong: 0 };
  for (let row = 0; !isOver(); row = (row + 1) % rows.length) {
    await setTimeout(CHECK_INTERVAL_MS);
    const answers = [];
    for (const body of expected ? [rows[row]] : [`[${rows[row]}]`, rows[row], `[${rows[row]}]`])
      answers.push(await ask(`${url}/predict`, body).catch(() => ({})));
    const [first, alone = first, last = first] = answers.map(({ body }) => body);
    if (answers.some(({ status }) => status !== 200)) counts.failed++;
    else if (first === last) {
      counts.checked++;
      if (alone !== (expected?.[row] ?? first.slice(1, -1))) counts.wrong++;
    }
  }
  return counts;
}

/** The CPU time and resident memory of a process and its children. */
function usageOf(pid) {
  if (!existsSync("/proc/self/stat")) return {};
  const usage = { cpuUs: 0, mib: 0 };
  for (const id of readdirSync("/proc").filter((name) => /^\d+$/.test(name))) {
    try {
      const fields = readFileSync(`/proc/${id}/stat`, "utf8").split(") ").at(-1).split(" ").map(Number);
      if (Number(id) !== pid && fields[1] !== pid) continue;
      usage.cpuUs += (fields[11] + fields[12]) * TICK_US;
      usage.mib += Number(/VmRSS:\s*(\d+)/.exec(readFileSync(`/proc/${id}/status`, "utf8"))[1]) / 1024;
    } catch {
      // The process has ended.
    }
  }
  return usage;
}

async function readMetrics(url) {
  const { body } = await ask(`${url}/metrics`);
  const read = (name) => Number(new RegExp(`^scull_serve_${name} (\\S+)`, "m").exec(body)[1]);
  return { rows: read("batch_rows_sum"), batches: read("batch_rows_count"), updates: read("updates_total") };
}

const mibIn = (dir) =>
  readdirSync(dir).reduce((sum, name) => sum + (statSync(join(dir, name), { throwIfNoEntry: false })?.size ?? 0), 0) /
  2 ** 20;

/** What `scull predict --json` prints for the rows, less the event's name. */
function expectedAnswers(folder, dir, rows) {
  const file = join(folder, "sent.jsonl");
  writeFileSync(file, rows.join("\n"));
  const events = jsonLines(process.execPath, [
    MAIN,
    "predict",
    dir,
    file,
    "--set=data.format=jsonl",
    "--device=cpu",
    "--json",
  ]);
  return events.map((event) => JSON.stringify({ ...event, event: undefined }));
}

async function measure(target, pid) {
  const hasWrk = !spawnSync("wrk", ["--version"]).error;
  const load = hasWrk ? loadWithWrk : loadFromHere;
  await load(target, WARM_UP_SECONDS);
  const before = { ...(await readMetrics(target.url)), ...usageOf(pid) };
  const samples = [];
  const timer = setInterval(
    () => samples.push([usageOf(pid).mib, mibIn(target.dir)].map(Math.round)),
    (999 * flags.seconds) / SAMPLES,
  );
  let isOver = false;
  const [result, checks] = await Promise.all([
    load(target, Number(flags.seconds)).finally(() => (isOver = true)),
    checkAnswers(target, () => isOver),
  ]);
  clearInterval(timer);
  const after = { ...usageOf(pid), ...(await readMetrics(target.url)) };
  return {
    client: hasWrk ? "wrk" : "node",
    connections,
    requests: result.requests,
    perSecond: round(result.requests / result.seconds),
    medianMs: round(result.medianMs),
    p99Ms: round(result.p99Ms),
    cpuUsPerRequest: round((after.cpuUs - before.cpuUs) / (after.rows - before.rows)),
    rowsPerBatch: round((after.rows - before.rows) / (after.batches - before.batches)),
    failed: result.failed + checks.failed,
    wrong: result.wrong + checks.wrong,
    checkedByRow: checks.checked,
    updates: after.updates - before.updates,
    memoryMib: samples.map(([memory]) => memory),
    folderMib: samples.map(([, disk]) => disk),
    load: round(loadavg()[0]),
  };
}

const folder = mkdtempSync(join(tmpdir(), "scull-bench-"));
let server;
let stopTrainer;
try {
  const dir = join(folder, flags.live ? "live" : "run");
  const rows = trainClicks(folder);
  if (flags.live)
    stopTrainer = await startTrainer(folder, readFileSync(join(folder, "clicks.jsonl"), "utf8").split("\n"));
  const expected = flags.live ? undefined : expectedAnswers(folder, dir, rows);
  const args = [
    MAIN,
    "serve",
    dir,
    "--listen=127.0.0.1:0",
    "--json",
    ...(flags.live ? ["--follow"] : []),
    ...serveFlags,
  ];
  server = spawn(process.execPath, args, { stdio: ["ignore", "pipe", "inherit"] });
  const address = await new Promise((resolve, reject) => {
    server.on("exit", (code) => reject(new Error(`scull serve ended with ${code}`)));
    createInterface(server.stdout).on("line", (line) => {
      const { event, address, message } = JSON.parse(line);
      if (event === "listening") resolve(address);
      if (event === "note" && !server.killed) console.error(message);
    });
  });
  const url = `http://${address}`;
  const figures = await measure({ folder, dir, url, rows, expected }, server.pid);
  if (flags.live) {
    // After all those deltas, the served model must still be the folder's.
    await stopTrainer();
    for (const [row, answer] of expectedAnswers(folder, dir, rows).entries())
      if ((await ask(`${url}/predict`, rows[row])).body !== answer) figures.wrong++;
  }
  console.log(JSON.stringify(figures));
  if (figures.failed + figures.wrong > 0) noteFailure("some answers failed or were wrong");
} finally {
  agent.destroy();
  await stopTrainer?.();
  if (server?.kill()) await once(server, "exit");
  rmSync(folder, { recursive: true });
}
