// A process that is busy is not lost, and a run goes on as what it was when it started.
import { RunEvents } from "../../../dist/job/index.js";
import { existsSync, readFileSync, renameSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { describe, expect, test } from "vitest";
import { matmul } from "../../../dist/api/tensor.js";
import * as t from "../../../dist/compute/index.js";
import { RepeatedFailures } from "../../../dist/trainer/failures.js";
import { freeAddresses, startServers } from "../../pserver/support.js";
import { type Command, hasSignals, Workspace } from "../../support/cli.js";
import { root } from "../../support/manual.js";
import { areIdentical, factsOf, heartFiles, trainHere } from "../../support/runs.js";
import { advances, next, stop, TRAIN } from "./support.js";

const from = (file: string) => JSON.stringify(pathToFileURL(join(root, "dist/api", file)));
const moduleOf = (factor = 2) => `

import { defineLayer } from ${from("index.js")};
import * as t from ${from("tensor.js")};

const own = defineLayer({ type: "own", build: ([x]) => t.mul(x, ${factor}) });
export default {
  data: { format: "libsvm", train: "heart_scale" },
  inputs: { features: { type: "dense" }, label: { type: "class" } },
  layers: { first: own({ input: "features" }), out: { type: "fc", size: 1 } },
  cost: { type: "logistic", label: "label" },
  optimizer: { type: "sgd" },
  train: { passes: 2, batchSize: 90 },
};`;
const work = new Workspace(heartFiles);

const eventsOf = ({ events }: Command) => events.map(({ event }) => event);
const killServer = ({ events }: Command) =>
  process.kill(events.findLast(({ event }) => event === "start")!.processes.at(-1).pid, "SIGKILL");

test.for(["sync", "allReduce"])("a %s trainer whose thread is busy for three leases is not lost", async (mode) => {
  work.write(
    `${mode}.mjs`,
    `${moduleOf()}
    const { log } = console;
    console.log = (line) => {
      log(line);
      if (line.includes('"start"')) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 3000);
    };`,
  );
  const { servers, connect } = await startServers(work, Number(mode === "sync"), "--lease 1");
  const place = mode === "sync" ? `--connect ${connect}` : `--rendezvous ${(await freeAddresses(1))[0]}`;
  const flags = `--json --trainers 2 ${place} --set cluster.mode=${mode} --set cluster.lease=1 --set cluster.restarts=0`;
  const trainers = [`${mode}.mjs --rank 0 --out ${mode}`, `${mode}.mjs --rank 1`].map((own) =>
    work.scull(`train ${own} ${flags}`),
  );
  await Promise.all([...trainers, ...servers].map((command) => command.succeeds()));
});

test.for([1, 2])("the event loop has turns within one kernel, on %i threads", async (threads) => {
  const device = await t.openDevice("cpu", { threads });
  const [a, product] = [0, 1].map(() => new t.Variable([2048, 2048]));
  await device.allocate([a, product]);
  device.write(a, new Float32Array(a.size).fill(1));
  const program = await device.compile([t.assign(product, matmul(a, a))]);
  const words = device.hostView(product);
  let isSeenPartly = false;
  const watch = setInterval(() => (isSeenPartly ||= (words[0] === 0) !== (words.at(-1) === 0)), 1);
  await program.run();
  clearInterval(watch);
  expect([isSeenPartly, new Set(await device.read(product))]).toEqual([true, new Set([2048])]);
  await device.close();
});

describe.runIf(hasSignals)("a launcher", { timeout: 120_000 }, () => {
  test("recovers with the job and the data that it started with, and keeps its lock meanwhile", async () => {
    work.write("edited/job.yaml", heartFiles["job.yaml"]);
    work.write("edited/heart_scale", heartFiles.heart_scale);
    const set = "train.passes=40";
    const launcher = work.scull(`train edited/job.yaml --json --pservers 1 --set ${set} --out edited/run`);
    await launcher.event("start");
    const lock = readFileSync(work.path("edited/run/lock"), "utf8");
    killServer(launcher);
    work.write("edited/job.yaml", heartFiles["linear.yaml"]);
    rmSync(work.path("edited/heart_scale"));
    await launcher.event("recovery");
    expect(readFileSync(work.path("edited/run/lock"), "utf8")).toBe(lock);
    await launcher.succeeds();
    await trainHere(work, "unedited", { set: [set] });
    expect(await areIdentical(work.path("edited/run"), work.path("unedited"))).toBe(true);
    expect(existsSync(work.path("edited/run/lock"))).toBe(false);
  });

  test.concurrent.for([1, 2])(
    "replaces a trainer that is stuck for cluster.timeout, as one of %i",
    async (trainers) => {
      const mark = JSON.stringify(work.path(`stuck-${trainers}.mark`));
      work.write(
        `stuck-${trainers}.mjs`,
        `import { existsSync, writeFileSync } from "node:fs";${moduleOf()}
      const send = process.send?.bind(process);
      if (send) process.send = (reply, sent) => {
        send(reply, sent);
        if (reply.event?.event !== "pass" || existsSync(${mark})) return;
        writeFileSync(${mark}, "");
        Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
      };`,
      );
      // The timeout also bounds how long the processes may take to start, which on a busy machine is over 8 s.
      const flags = `--trainers ${trainers} --pservers 1 --set cluster.timeout=25 --out stuck-${trainers}`;
      const launcher = work.scull(`train stuck-${trainers}.mjs --json ${flags}`);
      await launcher.succeeds();
      expect((await launcher.event("recovery")).cause).toMatch(/trainer \d/);
    },
  );

  test("refuses to recover with other code", async () => {
    work.write("code.mjs", moduleOf());
    const launcher = work.scull(TRAIN.replace("job.yaml", "code.mjs") + " --pservers 1 --out code");
    await launcher.event("start");
    work.write("code.mjs", moduleOf(3));
    killServer(launcher);
    expect(await launcher.fails(2)).toContain("has another formula");
  });

  test("gives up on a failure that comes again at once, and names it", async () => {
    work.write("crash.mjs", `${moduleOf()}\nif (process.send) process.abort();`);
    const launcher = work.scull("train crash.mjs --json --pservers 1 --out crash");
    expect(await launcher.fails(1)).toMatch(/trainer 0 \(pid \d+\) died of SIGABRT, 4 times in a row/);
    expect(eventsOf(launcher)).toEqual(["recovery", "recovery", "recovery"]);
  });

  test("has servers that only those who can read its folder may call", async () => {
    const launcher = work.scull(`${TRAIN} --pservers 1 --out private`);
    await advances(launcher);
    const file = work.path("private/servers.txt");
    expect(statSync(file).mode & 0o777).toBe(0o600);
    const [address, token] = readFileSync(file, "utf8").split("\n");
    expect(await work.scull(`status ${address}`).fails(2)).toContain("it needs a token");
    await work.scull("status private").succeeds();
    await stop([launcher]);
    expect((await launcher.ended).stdout).not.toContain(token);
  });
});

test.runIf(hasSignals).for(["", "--pservers 1"])(
  "a run %s that has lost its folder leaves it to the next",
  async (flags) => {
    const out = `removed-${flags.length}`;
    const first = work.scull(`${TRAIN} --out ${out} --overwrite ${flags}`);
    await advances(first);
    first.signalGroup("SIGSTOP");
    // A write that was under way when the signal came may still add a file, so the folder goes in one step.
    renameSync(work.path(out), work.path(`${out}-moved`));
    await trainHere(work, out, { job: "linear.yaml" });
    const model = readFileSync(work.path(out, "model.safetensors"));
    first.signalGroup("SIGCONT");
    expect(await first.fails(1)).toContain("has been removed, or another run has taken it over");
    expect(readFileSync(work.path(out, "model.safetensors"))).toEqual(model);
    expect((await factsOf(work.path(out), "checkpoint")).job.optimizer.type).toBe("sgd");
  },
);

test.runIf(hasSignals)("a job that is started by hand gives up on a server that dies again at once", async () => {
  const [address] = await freeAddresses(1);
  const trainer = work.scull(`${TRAIN} --set train.checkpointEvery=1000000 --rank 0 --connect ${address} --out again`);
  for (let deaths = 0; deaths < 4; deaths++) {
    const server = work.scull(`pserver --listen ${address}`);
    await next(trainer, "start");
    server.kill();
    await next(trainer, "recovery");
    expect(existsSync(work.path("again/lock"))).toBe(true);
  }
  const last = work.scull(`pserver --listen ${address}`);
  for (const command of [trainer, last])
    expect(await command.fails(1)).toMatch(/pserver 0 .* was lost.*4 times in a row/);
});

test("failures that are alike end a job only if they come at about the same step, with no checkpoint between", () => {
  const verdictAfter = (steps: number[], checkpoints = false) => {
    const events = new RunEvents();
    const failures = new RepeatedFailures(events);
    const verdicts = steps.map((last, attempt) => {
      events.emit({ event: "start", step: 0 } as never);
      for (let step = last % 10; step <= last; step += 10) events.emit({ event: "progress", step } as never);
      if (checkpoints) events.emit({ event: "checkpoint", step: last });
      return failures.add(new Error(`pserver 0 (pid ${attempt}) died of SIGKILL`));
    });
    return verdicts.at(-1)?.message;
  };
  expect(verdictAfter([300, 293, 300, 305])).toContain("4 times in a row at about step 306");
  expect([verdictAfter([300, 150, 220, 300]), verdictAfter([300, 300, 300, 300], true)]).toEqual([
    undefined,
    undefined,
  ]);
});
