// SIGTERM to any or all of a job's processes ends with a checkpoint of the step reached, or says that it has not.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { describe, expect, test } from "vitest";
import { type Command, hasSignals, MAIN, Workspace } from "../../support/cli.js";
import { describeWithSlurm as describeWithNamespaces } from "../../support/programs.js";
import { ENDLESS, factsOf, heartFiles } from "../../support/runs.js";
import { fixedServers, LEASE, next } from "./support.js";

const work = new Workspace(heartFiles);
/** With no checkpoint but the first, and that of the stop. */
const TRAIN = `train job.yaml --json ${ENDLESS} --set train.checkpointEvery=1000000 --set cluster.lease=${LEASE}`;

async function expectSaved(leader: Command, out: string): Promise<number> {
  const { step } = (await factsOf(work.path(out), "checkpoint")).position;
  expect(step).toBeGreaterThan(0);
  expect(step).toBeGreaterThanOrEqual(leader.events.findLast(({ event }) => event === "pass")!.step);
  return step;
}

async function byHand(out: string, flags = "") {
  const { servers, serve, connect } = await fixedServers(work, 2);
  const trainers = [0, 1].map((rank) =>
    work.scull(`${TRAIN} --trainers 2 --rank ${rank} --connect ${connect} --out ${out} ${flags}`),
  );
  await trainers[0].event("pass");
  return { servers, serve, trainers };
}

describe.runIf(hasSignals)("SIGTERM", { timeout: 120_000 }, () => {
  test.for(["one-server", "all"])("to %s of a job that is started by hand stops it", async (who) => {
    const { servers, trainers } = await byHand(who);
    const signalled = who === "all" ? [...servers, ...trainers] : [servers[1]];
    for (const command of signalled) command.signalGroup("SIGTERM");
    for (const command of new Set([...trainers, ...signalled])) await command.fails(130);
    if (who !== "all") await servers[0].succeeds();
    expect(trainers[0].events.at(-1)).toMatchObject({ event: "stopped", step: await expectSaved(trainers[0], who) });
  });

  test.for(["sync", "async"])("to all of a supervised %s job that needs every trainer saves it", async (mode) => {
    const { servers, trainers } = await byHand(
      mode,
      `--supervised --set cluster.mode=${mode} --set cluster.minTrainers=2`,
    );
    for (const command of [trainers[1], ...servers, trainers[0]]) command.signalGroup("SIGTERM");
    for (const command of [...trainers, ...servers]) await command.fails(130);
    await expectSaved(trainers[0], mode);
  });

  test("to a server of a supervised job loses no step, and the job goes on with the next", async () => {
    const { servers, serve, trainers } = await byHand("drained", "--supervised");
    const started = next(trainers[0], "start");
    servers[0].signalGroup("SIGTERM");
    await servers[0].fails(130);
    const step = await expectSaved(trainers[0], "drained");
    const successor = serve(0);
    expect(await started).toMatchObject({ step });
    for (const command of [...trainers, servers[1], successor]) command.kill();
  });

  test("a second time does not cut the save short", async () => {
    const launcher = work.scull(`${TRAIN} --pservers 1 --out child`);
    await launcher.event("pass");
    const [trainer, server] = (await launcher.event("start")).processes;
    process.kill(trainer.pid, "SIGSTOP");
    process.kill(server.pid, "SIGTERM");
    for (const waitMs of [0, 600])
      await new Promise((resolve) => setTimeout(resolve, waitMs)).then(() => launcher.signalGroup("SIGTERM"));
    process.kill(trainer.pid, "SIGCONT");
    await launcher.fails(130);
    await expectSaved(launcher, "child");
  });

  test("that cannot save fails the launcher, which says so", async () => {
    const launcher = work.scull(`${TRAIN} --pservers 1 --out unsaved`);
    process.kill((await launcher.event("start")).processes[1].pid, "SIGSTOP");
    launcher.signalGroup("SIGTERM");
    expect(await launcher.fails(1)).toMatch(/stopped without saving, since pserver 0/);
  });

  test.for([
    ["", 1],
    ["--supervised", 143],
  ] as const)("that cannot save fails a trainer that is started by hand %s", async ([flag, code]) => {
    const { servers, connect } = await fixedServers(work, 1);
    const trainer = work.scull(`${TRAIN} --rank 0 --connect ${connect} --out unsaved-${code} ${flag}`);
    await trainer.event("pass");
    servers[0].signalGroup("SIGSTOP");
    trainer.signalGroup("SIGTERM");
    expect(await trainer.fails(code)).toMatch(/stopped without saving, since pserver 0/);
    expect(trainer.events.map(({ event }) => event)).not.toContain("stopped");
  });

  test("to a server fails it and the trainers, if their leader is lost before the save", async () => {
    const { servers, trainers } = await byHand("leaderless");
    trainers[0].signalGroup("SIGSTOP");
    for (const command of [servers[0], trainers[1]]) command.signalGroup("SIGTERM");
    expect(await servers[0].fails(143)).toContain("stopped without saving");
    expect(await trainers[1].fails(1)).toContain("stopped without saving");
    for (const command of [trainers[0], servers[1]]) command.kill();
  });

  test("ends a command whose thread is busy", async () => {
    work.write("spinning.mjs", 'console.log(\'{"event": "spinning"}\'); for (;;);');
    const command = work.scull("train spinning.mjs --json");
    await command.event("spinning");
    command.signalGroup("SIGTERM");
    expect((await command.ended).signal).toBe("SIGTERM");
  });

  test("is as a closed terminal's SIGHUP", async () => {
    const launcher = work.scull(`${TRAIN} --pservers 1 --out hangup`);
    await launcher.event("pass");
    launcher.signalGroup("SIGHUP");
    await launcher.fails(130);
    await expectSaved(launcher, "hangup");
  });
});

describeWithNamespaces("as process 1", () => {
  test.for([
    ["pserver --listen 127.0.0.1:0 --json", "listening"],
    [`${TRAIN} --device cpu --pservers 1 --out first`, "pass"],
  ])("scull %s ends at SIGTERM", async ([line, awaited]) => {
    const args = ["--pid", "--fork", "--kill-child", process.execPath, MAIN, ...line.split(" ")];
    const child = spawn("unshare", args, { cwd: work.path(), stdio: ["ignore", "pipe", "inherit"] });
    const [closed, events] = [once(child, "close"), [] as string[]];
    for await (const text of createInterface(child.stdout)) {
      const { event } = JSON.parse(text);
      if (event === awaited && !events.includes(event))
        process.kill(Number(readFileSync(`/proc/${child.pid}/task/${child.pid}/children`, "utf8")), "SIGTERM");
      events.push(event);
    }
    expect([(await closed)[0], events.at(-1)]).toEqual([130, "stopped"]);
  });
});
