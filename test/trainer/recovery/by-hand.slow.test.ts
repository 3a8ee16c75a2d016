// Processes at fixed addresses recover by themselves.
import { describe, expect, test } from "vitest";
import { freeAddresses, reserveAddresses } from "../../pserver/support.js";
import { hasSignals, Workspace } from "../../support/cli.js";
import { factsOf, heartFiles, resumesAsUnbroken, trainHere } from "../../support/runs.js";
import { advances, fixedServers, next, stop, TRAIN } from "./support.js";

const work = new Workspace(heartFiles);

async function cluster(flags: string, { trainers: count = 3, servers: shards = 1 } = {}) {
  const { serve, servers, connect } = await fixedServers(work, shards);
  const train = (rank: number, more = "") =>
    work.scull(`${TRAIN} --trainers ${count} --rank ${rank} --connect ${connect} ${flags} ${more}`);
  const trainers = Array.from({ length: count }, (_, rank) => train(rank));
  await advances(trainers[0]);
  return { serve, servers, train, trainers };
}

const startsWith = (command, trainers: number) => next(command, "start", (start) => start.trainers === trainers);

describe.runIf(hasSignals)("a job at fixed addresses", { timeout: 180_000 }, () => {
  test("waits for each lost server, gives the empty one the last checkpoint, and at last gives one up by name", async () => {
    const flags = "--out servers --set train.checkpointEvery=1 --set cluster.recoveryTimeout=20";
    const { serve, servers, trainers } = await cluster(flags, { trainers: 2, servers: 2 });
    for (const index of [1, 0]) {
      const { step } = await advances(trainers[0]);
      servers[index].kill();
      const restarted = startsWith(trainers[0], 2);
      expect((await next(trainers[0], "recovery")).cause).toContain(`pserver ${index}`);
      await servers[index].ended;
      servers[index] = serve(index);
      expect((await restarted).step).toBeGreaterThanOrEqual(step);
    }
    await advances(trainers[0]);
    servers[1].kill();
    for (const other of [...trainers, servers[0]]) expect(await other.fails(1)).toContain("pserver 1");
    expect(await resumesAsUnbroken(work, "servers")).toBe(true);
  });

  test("takes over a killed trainer's slices, lets it join again, and fences out one that was paused", async () => {
    const { servers, train, trainers } = await cluster("--out trainers");
    trainers[1].kill();
    await startsWith(trainers[0], 2);
    await advances(trainers[0]);

    trainers[1] = train(1);
    const [recovery, { step }] = await Promise.all([next(trainers[0], "recovery"), startsWith(trainers[0], 3)]);
    expect(recovery.cause).toBe("trainer 1 is joining");
    const before = trainers[0].events.slice(0, trainers[0].events.indexOf(recovery));
    expect(step, "no step is lost").toBe(Math.max(...before.map((event) => event.step ?? 0)));

    // Trainer 0 holds the folder, and is often in the middle of a checkpoint.
    trainers[0].signalGroup("SIGSTOP");
    await startsWith(trainers[1], 2);
    await advances(trainers[1]);
    trainers[0].signalGroup("SIGCONT");
    await startsWith(trainers[0], 3);
    await advances(trainers[0]);
    await stop(trainers, servers);
    expect(await resumesAsUnbroken(work, "trainers")).toBe(true);
  });

  test("lets trainer 0 be replaced by its own command, while another leads", async () => {
    const { servers, train, trainers } = await cluster("--out leaders", { trainers: 2 });
    trainers[0].kill();
    await startsWith(trainers[1], 1);
    const { step } = await advances(trainers[1]);
    trainers[0] = train(0);
    expect((await startsWith(trainers[0], 2)).step).toBeGreaterThanOrEqual(step);
    await stop(trainers, servers);
    expect(await resumesAsUnbroken(work, "leaders")).toBe(true);
  });

  test("grows up to its slices, and loses no step when a supervised trainer is told to leave", async () => {
    const { servers, train, trainers } = await cluster("--out grown --set cluster.slices=2 --supervised", {
      trainers: 1,
    });
    const newcomer = train(1);
    await Promise.all([startsWith(trainers[0], 2), startsWith(newcomer, 2)]);
    trainers[0].signalGroup("SIGTERM");
    const start = await startsWith(newcomer, 1);
    await trainers[0].fails(130);
    expect(start.step).toBe(trainers[0].events.findLast(({ event }) => event === "checkpoint")!.step);
    expect(start.step).toBeGreaterThanOrEqual(trainers[0].events.findLast(({ event }) => event === "progress")!.step);
    for (const command of [newcomer, ...servers]) command.kill();
    await newcomer.ended;
    expect(await resumesAsUnbroken(work, "grown")).toBe(true);
  });

  test.concurrent.for([
    ["needs all its trainers", "--out needy --set cluster.minTrainers=2", 1],
    ["has its checkpoint only where trainer 0 was", "", 0],
  ] as const)("stops with the reason if it %s", async ([, flags, victim]) => {
    const { servers, trainers } = await cluster(`${flags} --set cluster.recoveryTimeout=4`, { trainers: 2 });
    trainers[victim].kill();
    expect(await trainers[1 - victim].fails(1)).toContain(
      `trainer ${victim} was lost, and then gave up after 4 s of waiting for trainer ${victim}`,
    );
    expect(await servers[0].fails(1)).toContain(`trainer ${victim} was lost, and the job did not recover within 4 s`);
  });

  test("lets a supervised trainer that comes back after the end exit at once, unless there are more passes", async () => {
    await trainHere(work, "ended");
    const { addresses, release } = await reserveAddresses(1);
    const line = `train job.yaml --trainers 2 --rank 1 --connect ${addresses[0]} --out ended --supervised --set cluster.timeout=1`;
    expect((await work.scull(line).succeeds()).stdout).toContain("The job has ended without this trainer");
    expect(await work.scull(`${line} --set train.passes=6`).fails(1)).toContain("waiting for pserver 0");
    await release();
  });

  test("under async, hands a lost trainer's batches out again without going back", async () => {
    const { servers, trainers } = await cluster("--out async --set cluster.mode=async --set cluster.lagged=wait");
    trainers[2].signalGroup("SIGSTOP");
    await next(trainers[0], "note", ({ message }) => message.startsWith("trainer 2 was lost"));
    const { pass, step } = await next(trainers[0], "pass");
    await next(trainers[0], "pass");
    expect(step, "each batch is applied once").toBe(10 * pass);
    expect(trainers[0].events.map(({ event }) => event)).not.toContain("recovery");
    trainers[2].signalGroup("SIGCONT");
    await startsWith(trainers[0], 3);
    await stop(trainers, servers);
  });

  test("under allReduce with no server, finds a frozen trainer and waits for its replacement", async () => {
    const addresses = await freeAddresses(1);
    const train = (rank: number) =>
      work.scull(
        `${TRAIN} --set cluster.mode=allReduce --trainers 2 --rank ${rank} --rendezvous ${addresses[0]} --out peers --supervised`,
      );
    const trainers = [train(0), train(1)];
    for (const victim of [1, 0]) {
      await advances(trainers[0]);
      trainers[victim].signalGroup("SIGSTOP");
      expect((await next(trainers[1 - victim], "recovery")).cause).toBe(`trainer ${victim} was lost`);
      trainers[victim].kill();
      trainers[victim] = train(victim);
    }
    const { step } = await advances(trainers[0]);
    for (const trainer of trainers) trainer.kill();
    await trainers[0].ended;
    expect((await factsOf(work.path("peers"), "checkpoint")).position.step).toBeGreaterThanOrEqual(step);
    expect(await resumesAsUnbroken(work, "peers")).toBe(true);
  });
});
