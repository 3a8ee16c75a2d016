// Kills, pauses, cuts off and stops random processes of sync jobs at random moments, and checks that each job ends with the
// bits of an unbroken run. The tests make a few faults. The long form, which needs POSIX signals as they do, is
//   node test/trainer/recovery/faults.mjs [FAULTS] [SEED]
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { isDeepStrictEqual } from "node:util";
import { Random, range } from "../../../dist/compute/index.js";
import { Deferred } from "../../../dist/util/index.js";
import { checkpointValues } from "../../support/checkpoint-values.mjs";
import { Link } from "./links.mjs";

const MAIN = fileURLToPath(new URL("../../../dist/cli/main.js", import.meta.url));
const [TRAINERS, SERVERS, LEASE_MS] = [3, 2, 3000];
/** With no fault under way, a job that shows nothing new for this long has hung. */
const HANG_MS = 90_000;

const KINDS = ["kill", "kill", "cut", "pause", "pause", "stop", "stop"];
/** As shares of the lease: just under it, at it, and just over it, where either side may be the first to notice. */
const PAUSES = [0.9, 0.97, 1, 1.03, 1.1, 1.2];

/** Each with a chance of a half, and at least one. */
function subsetOf(items, random) {
  const sure = random.below(items.length);
  return items.filter((_, at) => at === sure || random.below(2));
}

/** The dense job's rows are in a file, so that the trainers share its validation and its test. */
const DATA = {
  dense: "{ format: csv, header: false, train: rows.csv, validation: 0.2, test: rows.csv }",
  sparse: "{ format: random, rows: 600 }",
};

function writeRows(file) {
  const random = new Random("rows");
  writeFileSync(
    file,
    range(750)
      .map(() => `${random.below(3)},${range(20).map(() => random.uniform())}\n`)
      .join(""),
  );
}

const FIRST_LAYERS = {
  dense: `x: { type: dense, columns: [1..20] }\nlayers:\n  first: { type: fc, input: x, size: 100, activation: tanh }`,
  sparse: `x: { type: ids, shape: [3], below: 5000 }\nlayers:\n  first: { type: embedding, input: x, size: 4, capacity: 1024, admitAfter: 2 }`,
};

/** With every kind of state, and a checkpoint under way for much of the time. The sparse one prefetches, admits and
 * evicts, and its servers save their own shards. */
const jobOf = (kind) => `data: ${DATA[kind]}
inputs:
  label: { type: class, classes: 3${kind === "dense" ? ", column: 0" : ""} }
  ${FIRST_LAYERS[kind]}
  drop: { type: dropout, rate: 0.2 }
  hidden: { type: fc, size: 30, activation: relu }
  out: { type: fc, size: 3 }
cost: { type: crossEntropy, label: label }
optimizer: { type: adam, learningRate: 0.01, clipNorm: 1, schedule: { type: step, every: 2, factor: 0.9 } }
train: { batchSize: 30, checkpointEvery: 3 }
cluster: { slices: ${TRAINERS}, restarts: 1000, lease: ${LEASE_MS / 1000}, replaceWithin: 1, shardCheckpoints: true }`;

class Process {
  stderr = "";

  constructor(folder, line, onEvent = () => {}) {
    const flags = [...line.split(" "), "--device", "cpu", "--threads", "1", "--json"];
    this.child = spawn(process.execPath, [MAIN, ...flags], { cwd: folder });
    this.child.stderr.on("data", (text) => (this.stderr += text));
    createInterface(this.child.stdout).on("line", (text) => onEvent(JSON.parse(text)));
    this.ended = once(this.child, "close").then(([code]) => code);
  }
}

async function freePorts(count) {
  const holders = range(count).map(() => createServer().listen(0, "127.0.0.1"));
  await Promise.all(holders.map((holder) => once(holder, "listening")));
  const ports = holders.map((holder) => holder.address().port);
  await Promise.all(holders.map((holder) => once(holder.close(), "close")));
  return ports;
}

/** Processes that are started one by one, and started again after a kill, as by a scheduler. */
async function byHand(folder, train, onEvent, random) {
  const ports = await freePorts(SERVERS);
  const links = await Promise.all(range(TRAINERS).map(() => Promise.all(ports.map((port) => Link.to(port)))));
  const members = [
    ...links.map((own, rank) => ({
      name: `trainer ${rank}`,
      line: `${train} --rank ${rank} --supervised --connect ${own.map(({ address }) => address).join()}`,
      links: own,
    })),
    ...ports.map((port, index) => ({
      name: `pserver ${index}`,
      line: `pserver --listen 127.0.0.1:${port} --lease ${LEASE_MS / 1000} --out broken`,
      links: links.map((own) => own[index]),
    })),
  ];
  const outcome = new Deferred();
  let isClosed = false;
  const start = (member) => {
    let hasConcluded = false;
    member.process = new Process(folder, member.line, (event) => {
      hasConcluded ||= event.event === "done" && event.out !== undefined;
      if (hasConcluded) outcome.resolve();
      onEvent(event, member.name);
    });
    const { process: own } = member;
    void own.ended.then((code) => {
      const isExpected = !code || (own.isStopped && [130, 143].includes(code));
      if (!isExpected) outcome.reject(new Error(`${member.name} exited with ${code}: ${own.stderr}`));
    });
  };
  async function stop(victim, milliseconds) {
    victim.isStruck = victim.process.isStopped = true;
    victim.process.child.kill("SIGTERM");
    await Promise.all([sleep(milliseconds), victim.process.ended]);
    if (!isClosed) start(victim);
    victim.isStruck = false;
  }
  members.forEach(start);
  return {
    ended: outcome.promise,
    async strike(kind, milliseconds) {
      const idle = members.filter(({ isStruck }) => !isStruck);
      if (idle.length === 0) return;
      if (kind === "stop") {
        const victims = subsetOf(idle, random);
        onEvent({ event: "fault", kind, milliseconds }, victims.map(({ name }) => name).join(", "));
        return void (await Promise.all(victims.map((victim) => stop(victim, milliseconds))));
      }
      const victim = idle[random.below(idle.length)];
      onEvent({ event: "fault", kind, milliseconds }, victim.name);
      victim.isStruck = true;
      if (kind === "cut") for (const link of victim.links) link.cut();
      else victim.process.child.kill(kind === "kill" ? "SIGKILL" : "SIGSTOP");
      await Promise.all([sleep(milliseconds), kind === "kill" && victim.process.ended]);
      if (kind === "cut") for (const link of victim.links) link.heal();
      else if (kind === "pause") victim.process.child.kill("SIGCONT");
      else if (!isClosed) start(victim);
      victim.isStruck = false;
    },
    async close() {
      isClosed = true;
      for (const member of members) member.process.child.kill("SIGKILL");
      for (const link of links.flat()) link.close();
      await Promise.all(members.map((member) => member.process.ended));
    },
  };
}

/**
 * The children of one command, by the ids in its last `start`. One that has been struck is left alone after that. A stop ends
 * the command, which is then given again with --resume.
 */
function launched(folder, train, onEvent, random) {
  const outcome = new Deferred();
  let [children, launcher, isClosed] = [[], undefined, false];
  /** Of the last stop: the step that it has saved, and whether another fault was under way. */
  let stop;
  /** A pause of about a lease may have lost its process, which the launcher reports only after a grace of 1.5 s. */
  let mayBeLostUntil = 0;
  function start(flags) {
    const own = new Process(folder, `${train} --pservers ${SERVERS}${flags}`, (event) => {
      if (event.event === "start" && stop?.step !== undefined && event.step !== stop.step)
        outcome.reject(new Error(`it stopped after step ${stop.step}, and resumed from ${event.step}`));
      if (event.event === "start") [children, stop] = [event.processes, undefined];
      if (event.event === "recovery") children = [];
      if (event.event === "stopped" && stop) stop.step = event.step;
      onEvent(event, "the launcher");
    });
    launcher = own;
    void own.ended.then((code) => {
      const isUnsaved = stop?.isDisturbed && own.stderr.includes("stopped without saving");
      const isExcused = code === 1 && (isUnsaved || own.stderr.includes("was sent SIGTERM"));
      if (code === 0 || isClosed) outcome.resolve();
      else if (stop && (code === 130 || isExcused)) start(" --resume");
      else outcome.reject(new Error(`exit ${code}: ${own.stderr}`));
    });
  }
  const send = (pid, signal) => {
    try {
      process.kill(pid, signal);
    } catch {}
  };
  start("");
  return {
    ended: outcome.promise,
    async strike(kind, milliseconds) {
      while (children.length === 0 && !isClosed) await sleep(20 + random.below(300));
      if (isClosed) return;
      if (kind === "stop") {
        const victims = subsetOf([{ role: "launcher", index: 0, pid: launcher.child.pid }, ...children], random);
        stop = { isDisturbed: children.length < TRAINERS + SERVERS || performance.now() < mayBeLostUntil };
        children = [];
        onEvent({ event: "fault", kind }, victims.map(({ role, index }) => `${role} ${index}`).join(", "));
        return victims.forEach(({ pid }) => send(pid, "SIGTERM"));
      }
      const known = children;
      const [victim] = children.splice(random.below(children.length), 1);
      onEvent(
        { event: "fault", kind: kind === "kill" ? kind : "pause", milliseconds },
        `${victim.role} ${victim.index}`,
      );
      send(victim.pid, kind === "kill" ? "SIGKILL" : "SIGSTOP");
      if (kind === "kill") return;
      await sleep(milliseconds);
      if (milliseconds >= PAUSES[0] * LEASE_MS) mayBeLostUntil = performance.now() + 2000;
      // A process that the launcher has ended may have had its id given to another.
      if (children === known || stop) send(victim.pid, "SIGCONT");
      if (children === known) children.push(victim);
    },
    close() {
      isClosed = true;
      launcher.child.kill("SIGKILL");
      return launcher.ended;
    },
  };
}

function modelValues(folder) {
  const bytes = readFileSync(join(folder, "model.safetensors"));
  return bytes.subarray(8 + Number(bytes.readBigUInt64LE()));
}

/** Runs one job under at most `faults`, of any `kinds` in turn, and returns its log. It throws, with the log's end, if the job fails, hangs or differs. */
export async function survive({ job, cluster, faults, seed, passes = 4 * faults, kinds = KINDS }) {
  const [folder, random, log] = [
    mkdtempSync(join(tmpdir(), "scull-faults-")),
    new Random("faults", seed, job, cluster),
    [],
  ];
  writeFileSync(join(folder, "job.yaml"), jobOf(job));
  writeRows(join(folder, "rows.csv"));
  const train = `train job.yaml --set train.passes=${passes}`;
  const began = performance.now();
  let [lastNews, isOver] = [began, false];
  const onEvent = (event, who) => {
    if (event.event !== "note") lastNews = performance.now();
    if (!["progress", "checkpoint", "pass"].includes(event.event))
      log.push({ ms: Math.round(performance.now() - began), who, ...event });
  };
  const start = cluster === "by hand" ? byHand : launched;
  const running = await start(folder, `${train} --trainers ${TRAINERS} --out broken`, onEvent, random);
  const strikeAll = async () => {
    while (!isOver && !log.some(({ event }) => event === "start")) await sleep(50);
    let last;
    for (let fault = 0; fault < faults && !isOver; fault++) {
      // Two faults may overlap, and the next often falls within the recovery from the last.
      await sleep(random.below(2500));
      const kind = kinds[(kinds === KINDS ? random.below(kinds.length) : fault) % kinds.length];
      const isNearLease = kind === "pause" && random.below(4) > 0;
      const milliseconds = isNearLease ? LEASE_MS * PAUSES[random.below(PAUSES.length)] : random.below(2 * LEASE_MS);
      const strike = isOver ? undefined : running.strike(kind, milliseconds);
      await last;
      if (random.below(3) > 0) await strike;
      last = strike;
    }
    await last;
  };
  const watch = async () => {
    while (!isOver && performance.now() - lastNews < HANG_MS) await sleep(100);
    if (!isOver) throw new Error("the job has hung");
  };
  const striking = strikeAll();
  try {
    await Promise.race([running.ended, watch()]).finally(() => ((isOver = true), running.close()));
    const unbroken = new Process(folder, `${train} --out unbroken --set train.checkpointEvery=1000000`);
    if (await unbroken.ended) throw new Error(unbroken.stderr);
    for (const [name, valuesOf] of Object.entries({ model: modelValues, checkpoint: checkpointValues })) {
      const [expected, found] = await Promise.all(["unbroken", "broken"].map((run) => valuesOf(join(folder, run))));
      if (!isDeepStrictEqual(expected, found)) throw new Error(`the ${name} differs from the unbroken run's`);
    }
    return log;
  } catch (error) {
    const end = log.slice(-40).map((entry) => JSON.stringify({ ...entry, processes: undefined, hardware: undefined }));
    throw new Error(`${job}, ${cluster}, seed ${seed}: ${error.message}\n${end.join("\n")}`, { cause: error });
  } finally {
    await striking;
    rmSync(folder, { recursive: true });
  }
}

/** For each kill that nothing else disturbed, the milliseconds until training began again. */
export function resumptions(log) {
  const marks = log.filter(({ event }) => event === "fault" || event === "start");
  return marks.flatMap(({ kind, ms }, i) =>
    kind === "kill" && marks[i + 1]?.event === "start" ? marks[i + 1].ms - ms : [],
  );
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  const [wanted = 100, first = 1] = process.argv.slice(2).map(Number);
  const plans = ["by hand", "launched"].flatMap((cluster) => ["dense", "sparse"].map((job) => ({ job, cluster })));
  for (let [made, seed] = [0, first]; made < wanted; seed++) {
    const plan = { ...plans[(seed - 1) % plans.length], seed, faults: Math.min(20, wanted - made) };
    const log = await survive(plan);
    const count = (name) => log.filter(({ event }) => event === name).length;
    made += count("fault");
    const tally = [...new Set(KINDS)].map((kind) => `${log.filter((entry) => entry.kind === kind).length} ${kind}`);
    const slowest =
      plan.cluster === "launched" ? `; at most ${Math.max(0, ...resumptions(log))} ms from a kill to training` : "";
    console.log(
      `${plan.job}, ${plan.cluster}, seed ${seed}: the same bits after ${count("fault")} faults (${tally.join(", ")}) and ${count("start")} starts${slowest}`,
    );
  }
}
