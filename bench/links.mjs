// Measures the wire and the modes over links of 1 Gbit/s, and prints a JSON line for each figure. Each process gets a
// network namespace that this script makes and removes, so it needs Linux, root and iproute2.
//   node bench/links.mjs [wire|modes|outer]...
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

const [HOSTS, TRAINERS, LINK_GBPS] = [7, 3, 0.125];
const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const spaceOf = (host) => `scull-${process.pid}-${host}`;
const addressOf = (host) => `10.77.0.${host + 1}`;
const ip = (line) => execFileSync("ip", line.split(" "));

const [spaces, running] = [[], new Set()];
process.on("SIGINT", () => process.exit(130));
process.on("exit", () => {
  for (const child of running) child.kill("SIGKILL");
  for (const space of spaces) ip(`netns delete ${space}`);
});

/** Both directions of each link are limited, as a switch's port would be. */
function wireUp() {
  const hub = spaceOf("switch");
  for (const space of [hub, ...Array.from({ length: HOSTS }, (_, host) => spaceOf(host))]) {
    ip(`netns add ${space}`);
    spaces.push(space);
  }
  ip(`-n ${hub} link add name switch up type bridge`);
  for (let host = 0; host < HOSTS; host++) {
    const space = spaceOf(host);
    ip(`-n ${hub} link add name port${host} up master switch type veth peer name eth0 netns ${space}`);
    for (const line of [`addr add ${addressOf(host)}/24 dev eth0`, "link set eth0 up", "link set lo up"])
      ip(`-n ${space} ${line}`);
    for (const [where, device] of Object.entries({ [space]: "eth0", [hub]: `port${host}` }))
      ip(`netns exec ${where} tc qdisc add dev ${device} root tbf rate 1gbit burst 256kb latency 20ms`);
  }
}

/** Resolves to the JSON lines of a script that runs on `host`. */
async function on(host, script, line) {
  const args = ["netns", "exec", spaceOf(host), process.execPath, here(script), ...line.flat()];
  const child = spawn("ip", args, { stdio: ["ignore", "pipe", "inherit"], timeout: 300_000 });
  running.add(child);
  const lines = [];
  createInterface(child.stdout).on("line", (text) => lines.push(JSON.parse(text)));
  const [code] = await once(child, "close");
  running.delete(child);
  if (code !== 0) throw new Error(`${script} ${line.flat().join(" ")} failed`);
  return lines;
}

const scull = (host, ...line) => on(host, "../dist/cli/main.js", [...line, "--device=cpu", "--threads=1", "--json"]);
const serve = (host) => scull(host, "pserver", `--listen=${addressOf(host)}:7164`, "--insecure");
const print = (figures) => console.log(JSON.stringify(figures));

async function timeStep({ mode, wire, trainers, servers, rows = 4, set = [] }) {
  const hosts = Array.from({ length: servers }, (_, i) => trainers + i);
  const place =
    mode === "allReduce"
      ? [`--rendezvous=${addressOf(0)}:7163`, "--insecure"]
      : `--connect=${hosts.map((host) => `${addressOf(host)}:7164`).join()}`;
  const settings = [`cluster.mode=${mode}`, `cluster.wire=${wire}`, `train.batchSize=${rows * trainers}`, ...set];
  const job = ["time", here("jobs/mlp.yaml"), `--trainers=${trainers}`, ...settings.map((one) => `--set=${one}`)];
  const ranks = Array.from({ length: trainers }, (_, rank) => scull(rank, job, place, `--rank=${rank}`));
  const [events] = await Promise.all([...ranks, ...hosts.map(serve)]);
  const { msPerStep, phases } = events.find(({ event }) => event === "time");
  const { weights } = events.find(({ event }) => event === "start");
  print({
    mode,
    wire,
    trainers,
    servers,
    set,
    weights,
    msPerStep,
    computing: (phases.host + phases.device) / msPerStep,
  });
}

const measures = {
  async wire() {
    const lines = [];
    for (const ranks of [2, 4]) {
      const flags = [`--ranks=${ranks}`, `--listen=${addressOf(0)}`, `--via=ip netns exec ${spaceOf("{}")}`];
      lines.push(...(await on(0, "collectives.mjs", [...flags, `--sizes=1024,${2 ** 25}`])));
    }
    lines.push(...(await Promise.all([on(0, "push-pull.mjs", [`${addressOf(1)}:7164`]), serve(1)]))[0]);
    for (const line of lines) print({ ...line, shareOfLink: line.busbw / LINK_GBPS });
    const pair = { mode: "sync", wire: "f32", trainers: 1, servers: 1 };
    for (const change of [{ set: ["cluster.pullEarly=false"] }, {}, { wire: "bf16" }])
      await timeStep({ ...pair, ...change });
  },
  async outer() {
    const outer = "cluster.outer={type: sgd, learningRate: 0.8, momentum: 0.3, nesterov: true}";
    const set = ["data.rows=65536", "cluster.period=4", outer];
    for (const wire of ["f32", "bf16"]) {
      const cluster = { wire, trainers: 4, servers: 1, rows: 256 };
      await timeStep({ ...cluster, mode: "sync" });
      for (const more of [[], ["cluster.fragments=4"]])
        await timeStep({ ...cluster, mode: "localSgd", set: [...set, ...more] });
    }
  },
  async modes() {
    const clusters = { sync: [1, 3], allReduce: [0], async: [1, 3], localSgd: [3], elastic: [3] };
    for (const [mode, counts] of Object.entries(clusters)) {
      for (const servers of counts)
        for (const wire of ["f32", "bf16"]) await timeStep({ mode, wire, trainers: TRAINERS, servers });
    }
  },
};

const chosen = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(measures);
const unknown = chosen.find((name) => !measures[name]);
if (unknown) throw new Error(`expected wire, modes or outer, found ${unknown}`);
wireUp();
for (const name of chosen) await measures[name]();
