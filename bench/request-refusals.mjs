// Provokes the limits on requests to a parameter server and to a loaded model, with a 256 MB heap in every process, and
// prints the seconds until each refusal. After a build: node bench/request-refusals.mjs
import { execFileSync, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { loadModel } from "../dist/api/index.js";
import { services } from "../dist/proto/index.js";
import { connect, parseAddress } from "../dist/rpc/index.js";
import { here } from "./programs.mjs";

const MiB = 2 ** 20;
const MAIN = here("../dist/cli/main.js");
const HEAP = "--max-old-space-size=256";

if (process.env.NODE_OPTIONS !== HEAP) {
  const env = { ...process.env, NODE_OPTIONS: HEAP };
  process.exit(spawnSync(process.execPath, process.argv.slice(1), { env, stdio: "inherit" }).status ?? 1);
}

async function measure(name, says, refused) {
  const beganMs = performance.now();
  const message = await refused().then(() => "it was accepted", String);
  console.log(
    `| ${name} | ${((performance.now() - beganMs) / 1000).toFixed(2)} | ${says.test(message) ? "" : message.slice(0, 200)} |`,
  );
  if (!says.test(message)) process.exitCode = 1;
}

const plan = { optimizer: '{"type":"sgd"}', slices: 1 };
const joining = (changes, rest) => ({
  join: { trainers: 1, shards: 1, timeoutSeconds: 50, plan: { ...plan, ...changes }, ...rest },
});
const table = (options) => joining({ tables: [JSON.stringify({ name: "t", size: 1, ...options })] });
const parameter = (...shape) => JSON.stringify({ name: "w", shape });
/** The wire bytes of a message's field that holds `bytes`. Millions of objects would not fit this process's heap either. */
const field = (number, bytes) =>
  Buffer.concat([
    Buffer.of(
      8 * number + 2,
      ...[0, 7, 14, 21].map((shift) => ((bytes.length >> shift) & 127) + (shift < 21 ? 128 : 0)),
    ),
    bytes,
  ]);
const encode = () => services().ParameterServer.Connect.requestSerialize(joining());
/** A request to join whose plan has one slice (field 4) and these bytes. */
const withPlan = (bytes) =>
  field(1, Buffer.concat([encode().subarray(2), field(7, Buffer.concat([Buffer.of(32, 1), bytes]))]));

// prettier-ignore
const requests = [
  ["a message", /larger than max|RESOURCE_EXHAUSTED/, "Pull", () => ({ squaredNorms: Buffer.alloc(16 * MiB + 1) })],
  ["a job's description", /INTERNAL/, "Connect", () => joining({ optimizer: " ".repeat(4 * MiB) })],
  ["values", /INTERNAL/, "Push", () => ({ values: Buffer.alloc(2 * MiB) })],
  ["other requests", /INTERNAL/, "Read", () => ({ vector: "a".repeat(2 ** 14) })],
  ["trainers", /1024/, "Connect", () => joining({}, { trainers: 1025 })],
  ["slices", /the slices/, "Connect", () => joining({ slices: MiB + 1 })],
  ["a timeout", /86400/, "Connect", () => joining({}, { timeoutSeconds: 86_401 })],
  ["parameters", /32768/, "Connect", () => joining({ parameters: Array(32_769).fill(parameter(1)) })],
  ["parameters, two million", /32768/, "Connect", () => withPlan(Buffer.alloc(4_000_000, Buffer.of(10, 0)))],
  ["dimensions", /dimensions/, "Connect", () => joining({ parameters: [JSON.stringify({ name: "w", shape: Array(500_000).fill(1) })] })],
  ["weights", /dense weights/, "Connect", () => joining({ parameters: Array(32_768).fill(parameter(MiB)) })],
  ["a shard's memory", /CPU back end/, "Connect", () => joining({ parameters: [parameter(2 ** 30)] })],
  ["a history's memory", /this machine/, "Connect", () => joining({ optimizer: '{"type":"lbfgs","history":100}', parameters: [parameter(2 ** 32)] })],
  ["tables", /2048/, "Connect", () => joining({ tables: Array(MiB).fill("") })],
  ["a table's capacity", /capacity/, "Connect", () => table({ capacity: 2 ** 30 + 1 })],
  ["a table's size", /16384/, "Connect", () => table({ rows: 1, size: 16_385 })],
  ["a name", /1024/, "Connect", () => joining({}, { job: "a".repeat(MiB) })],
  ["JSON", /1048576/, "Connect", () => joining({ optimizer: " ".repeat(MiB + 1) })],
  ["JSON, nested", /optimizer/, "Connect", () => joining({ optimizer: "[".repeat(MiB / 2) + "]".repeat(MiB / 2) })],
  ["terms", /131072/, "AllReduce", () => ({ terms: Array(131_073).fill(0) })],
  ["vector operations", /64/, "RunVectorOps", () => ({ operations: Array(65).fill({}) })],
  ["a loss scale", /loss scale/, "Pull", () => field(5, Buffer.alloc(16_000_000))],
];

console.log("| Past the limit on | Seconds | |\n| --- | --- | --- |");
const server = spawn(process.execPath, [MAIN, "pserver", "--listen=127.0.0.1:0", "--device=cpu", "--json"]);
const [line] = await once(createInterface(server.stdout), "line");
const client = connect(parseAddress(JSON.parse(line).address), services().ParameterServer);
for (const [name, says, method, make] of requests) {
  const { path, requestSerialize } = services().ParameterServer[method];
  const request = make();
  const bytes = Buffer.isBuffer(request) ? request : requestSerialize(request);
  const same = (message) => message;
  await measure(`server: ${name}`, says, () =>
    once(client.makeBidiStreamRequest(path, same, same, { deadline: Date.now() + 60_000 }).end(bytes), "data"),
  );
}
client.close();
server.kill();

const folder = mkdtempSync(join(tmpdir(), "scull-"));
try {
  const out = join(folder, "run");
  execFileSync(process.execPath, [
    MAIN,
    "train",
    here("../examples/digits/job.yaml"),
    "--device=cpu",
    "--set=train.passes=1",
    "--out",
    out,
  ]);
  const model = await loadModel(out, { device: "cpu" });
  const row = (value) => ({ [model.columns[0].name]: value });
  const large = row("a".repeat(60 * MiB));
  await measure("model: rows in a call", /65536 rows/, () => model.predictMany(Array(65_537).fill(row([]))));
  await measure("model: a row's values", /64 MiB/, () => model.predict(row(Array(8 * MiB + 1).fill(0))));
  await measure("model: a row's text", /64 MiB/, () => model.predict(row("a".repeat(64 * MiB + 1))));
  await measure("model: nesting", /8 deep/, () => model.predict(row(JSON.parse("[".repeat(1000) + "]".repeat(1000)))));
  await measure(
    "model: queued rows",
    /BusyError/,
    () => Array.from({ length: 6 }, () => model.predict(large)).map((call) => (call.catch(() => {}), call))[5],
  );
  await model.dispose();
} finally {
  rmSync(folder, { recursive: true, force: true });
}
