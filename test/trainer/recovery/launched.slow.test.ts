// A cluster that one command has started replaces whatever it loses.
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { survivors, trainTogether } from "../../pserver/support.js";
import { type Command, hasSignals, Workspace } from "../../support/cli.js";
import { areIdentical, factsOf, heartFiles, metricsOf, resumesAsUnbroken } from "../../support/runs.js";
import { advances, next, stop, TRAIN } from "./support.js";

const work = new Workspace(heartFiles);

/** Signals a child of the generation under way, once that has made a checkpoint. */
async function strike(launcher: Command, name: string, signal: NodeJS.Signals) {
  const { step } = await advances(launcher);
  const { processes } = launcher.events.findLast(({ event }) => event === "start")!;
  const { pid } = processes.find(({ role, index }) => `${role} ${index}` === name);
  process.kill(pid, signal);
  return { step, pid, processes };
}

describe.runIf(hasSignals)("a launcher", { timeout: 180_000 }, () => {
  test("goes on after a death or a freeze, with an unbroken run's bits and metrics", async () => {
    const launcher = work.scull(`${TRAIN} --trainers 3 --pservers 2 --out sync`);
    for (const [name, signal] of [
      ["pserver 1", "SIGKILL"],
      ["trainer 0", "SIGKILL"],
      ["trainer 2", "SIGSTOP"],
    ] as const) {
      const { step, processes } = await strike(launcher, name, signal);
      const [recovery, start] = await Promise.all([next(launcher, "recovery"), next(launcher, "start")]);
      expect(recovery.cause).toContain(name);
      expect(start.step).toBeGreaterThanOrEqual(step);
      // Servers stay for as long as all are sound.
      const replaced = processes.filter(({ role }) => role === "trainer" || name.startsWith("pserver"));
      expect(await survivors(replaced)).toEqual([]);
    }
    await advances(launcher);
    await stop([launcher]);
    expect(await survivors(launcher.events.findLast(({ event }) => event === "start")!.processes)).toEqual([]);
    expect(await resumesAsUnbroken(work, "sync")).toBe(true);
    const [found, expected] = ["sync", "sync-unbroken"].map((run) => metricsOf(work.path(run)).slice(0, -1));
    expect(found.map(({ pass, cost }) => [pass, cost])).toEqual(
      expected.map(({ pass, cost }) => [pass, expect.closeTo(cost, 5)]),
    );
  });

  test.for([
    ["allReduce", "SIGSTOP"],
    ["localSgd", "SIGKILL"],
  ] as const)("recovers %s from %s", async ([mode, signal]) => {
    const launcher = work.scull(`${TRAIN} --trainers 2 --set cluster.mode=${mode} --out ${mode}`);
    await strike(launcher, "trainer 1", signal);
    await next(launcher, "start");
    await advances(launcher);
    await stop([launcher]);
    const set = [`train.passes=${(await factsOf(work.path(mode), "checkpoint")).position.pass + 1}`];
    await trainTogether(work, mode, { mode, trainers: 2 }, { set, reuse: "resume" });
    await trainTogether(work, `${mode}-unbroken`, { mode, trainers: 2 }, { set });
    expect(await areIdentical(work.path(mode), work.path(`${mode}-unbroken`))).toBe(true);
  });

  test("gives up after cluster.restarts, and names the last cause", async () => {
    const launcher = work.scull(`${TRAIN} --pservers 1 --set cluster.restarts=1 --out spent`);
    await strike(launcher, "trainer 0", "SIGKILL");
    await next(launcher, "start");
    const { pid } = await strike(launcher, "pserver 0", "SIGKILL");
    expect(await launcher.fails(1)).toContain(
      `pserver 0 (pid ${pid}) died of SIGKILL, and the job has used its 1 cluster.restarts`,
    );
  });

  test("stops in good order at a Ctrl-C that comes during a recovery", async () => {
    const launcher = work.scull(`${TRAIN} --pservers 1 --out interrupted`);
    await strike(launcher, "trainer 0", "SIGKILL");
    await next(launcher, "recovery");
    await sleep(50);
    launcher.signalGroup("SIGINT");
    await launcher.fails(130);
    expect(launcher.events.at(-1)).toMatchObject({ event: "stopped" });
  });

  test("does not try again what would only fail again", async () => {
    const launcher = work.scull(
      `${TRAIN} --trainers 2 --set optimizer={type:\tsgd,learningRate:\t1e38} --out diverges`,
    );
    expect(await launcher.fails(1)).toContain("is not finite");
    expect(launcher.events.map(({ event }) => event)).not.toContain("recovery");
  });
});
