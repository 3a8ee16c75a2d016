// When one process of a job without restarts dies, the others end soon and say which it was, and the run can be resumed.
import { describe, expect, test } from "vitest";
import { type Command, hasSignals, Workspace } from "../support/cli.js";
import { ENDLESS, factsOf, heartFiles, resumesAsUnbroken, trainHere } from "../support/runs.js";
import { startServers, survivors } from "../pserver/support.js";

const PROMISED_MS = 15_000;

const work = new Workspace(heartFiles);

/** A checkpoint at every step, so that many deaths fall inside one. */
const TRAIN = `train job.yaml --json --trainers 2 ${ENDLESS} --set train.checkpointEvery=1 --set cluster.restarts=0`;

const getsUnderWay = (command: Command) => command.event("checkpoint", ({ step }) => step >= 3);

describe("in a cluster that one command started", () => {
  async function launch(out: string) {
    const launcher = work.scull(`${TRAIN} --pservers 1 --out ${out}`);
    await getsUnderWay(launcher);
    const processes: { role: string; index: number; pid: number }[] = (await launcher.event("start")).processes;
    expect(await survivors(processes)).toHaveLength(3);
    return { launcher, processes };
  }

  test.each(["trainer 0", "pserver 0"])("the death of %s ends the rest", async (name) => {
    const out = name.replace(" ", "-");
    const { launcher, processes } = await launch(out);
    const { pid } = processes.find(({ role, index }) => `${role} ${index}` === name)!;
    const began = performance.now();
    process.kill(pid, "SIGKILL");
    expect(await launcher.fails(1)).toContain(`${name} (pid ${pid}) died`);
    expect(performance.now() - began).toBeLessThan(PROMISED_MS);
    expect(await survivors(processes)).toEqual([]);
    expect(await resumesAsUnbroken(work, out)).toBe(true);
  });

  test.runIf(hasSignals)("a signal to one child stops the run in order, as a failure that names it", async () => {
    const { launcher, processes } = await launch("signalled");
    const { pid } = processes.find(({ role }) => role === "pserver")!;
    process.kill(pid, "SIGTERM");
    expect(await launcher.fails(1)).toContain(`pserver 0 (pid ${pid}) was sent SIGTERM`);
    const { step } = await launcher.event("stopped");
    expect((await factsOf(work.path("signalled"), "checkpoint")).position.step).toBe(step);
  });

  test("a server that does not listen in time is given up on, by name", async () => {
    await expect(trainHere(work, "deaf", { set: ["cluster.pservers=1", "cluster.timeout=0.001"] })).rejects.toThrow(
      "gave up after 0.001 s of waiting for pserver 0 to listen",
    );
  });

  test("the death of the launcher leaves no orphan", async () => {
    const { launcher, processes } = await launch("launcher");
    launcher.kill();
    await expect.poll(() => survivors(processes), { timeout: PROMISED_MS }).toEqual([]);
    expect(await resumesAsUnbroken(work, "launcher")).toBe(true);
  });
});

describe("in a cluster started by hand", () => {
  test.each(["trainer 1", "pserver 1"])("all the others name %s when it dies", async (name) => {
    const out = `by-hand-${name.replace(" ", "-")}`;
    const { servers, connect } = await startServers(work, 2);
    const trainers = [0, 1].map((rank) => work.scull(`${TRAIN} --connect ${connect} --rank ${rank} --out ${out}`));
    await getsUnderWay(trainers[0]);
    const victim = name === "trainer 1" ? trainers[1] : servers[1];
    const began = performance.now();
    victim.kill();
    for (const other of [...trainers, ...servers].filter((command) => command !== victim))
      expect(await other.fails(1)).toMatch(new RegExp(`^scull: ${name} (at \\S+ )?was lost`));
    expect(performance.now() - began).toBeLessThan(PROMISED_MS);
    expect(await resumesAsUnbroken(work, out)).toBe(true);
  });
});
