// A run that is stopped and resumed ends with the bits of one that never was, whatever clusters it passed through.
import { existsSync } from "node:fs";
import { expect, test } from "vitest";
import { type Command, hasSignals, Workspace } from "../support/cli.js";
import { areIdentical, ENDLESS, factsOf, HEART_JOB, heartFiles, metricsOf } from "../support/runs.js";
import { resumesAsUnbroken, trainHere } from "../support/runs.js";
import { survivors } from "./support.js";

const LONG_PASS_STEPS = 2700;

const work = new Workspace({
  ...heartFiles,
  "long.yaml": HEART_JOB.replace("train: heart_scale", "train: hearts").replace("batchSize: 28", "batchSize: 5"),
  hearts: heartFiles.heart_scale.repeat(50),
});

const passCosts = (out: string): number[] =>
  metricsOf(work.path(out)).flatMap(({ event, cost }) => (event === "pass" ? [cost] : []));

test("100 steps on two servers and 100 on three are 200 in one process", async () => {
  const train = "train job.yaml --out halves";
  await work.scull(`${train} --pservers 2 --set train.passes=10`).succeeds();
  const { stdout } = await work.scull(`${train} --pservers 3 --set train.passes=20 --resume`).succeeds();
  expect(stdout).toContain("with 1 trainer and 3 servers, from step 100");

  await trainHere(work, "whole", { set: ["train.passes=20"] });
  expect(await areIdentical(work.path("halves"), work.path("whole"))).toBe(true);
  expect(passCosts("halves")).toEqual(passCosts("whole").map((cost) => expect.closeTo(cost, 5)));
});

test.runIf(hasSignals)("Ctrl-C, SIGTERM and SIGKILL within a pass lose nothing, on any cluster", async () => {
  const train = (flags: string): Command => work.scull(`train long.yaml --json --out chain ${ENDLESS} ${flags}`);
  const savedStep = async (): Promise<number> => (await factsOf(work.path("chain"), "checkpoint")).position.step;

  async function interrupt(command: Command, signal: NodeJS.Signals): Promise<number> {
    const { processes, step: from } = await command.event("start");
    await command.event("progress");
    command.signalGroup(signal);
    expect(await command.fails(130)).toBe("");
    const { step } = await command.event("stopped");
    expect(step).toBeGreaterThan(from);
    expect(await savedStep()).toBe(step);
    expect(await survivors(processes)).toEqual([]);
    expect(["lock", "model.safetensors"].filter((name) => existsSync(work.path("chain", name)))).toEqual([]);
    return step;
  }

  const first = await interrupt(train("--trainers 2 --pservers 2"), "SIGINT");
  expect(first).toBeLessThan(LONG_PASS_STEPS);

  const killed = train("--resume --trainers 3 --pservers 1 --set train.checkpointEvery=7");
  const { processes, step } = await killed.event("start");
  expect(step).toBe(first);
  await killed.event("note", ({ message }) => message.startsWith("Only 2 of the 3 trainers will have work"));
  await killed.event("checkpoint");
  killed.signalGroup("SIGKILL");
  await expect.poll(() => survivors(processes), { timeout: 15_000 }).toEqual([]);
  expect((await savedStep()) % 7).toBe(0);

  await interrupt(train("--resume --pservers 1"), "SIGTERM");
  await interrupt(train("--resume"), "SIGINT");
  expect(await resumesAsUnbroken(work, "chain", { job: "long.yaml" })).toBe(true);
  expect((await factsOf(work.path("chain"), "model")).job.cluster.slices).toBe(2);
  expect(passCosts("chain")).toEqual(passCosts("chain-unbroken").map((cost) => expect.closeTo(cost, 5)));
});
