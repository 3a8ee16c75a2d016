// Servers and trainers that are started one by one, as they are on several machines.
import { existsSync } from "node:fs";
import { beforeAll, expect, test } from "vitest";
import { type Command, hasSignals, Workspace } from "../support/cli.js";
import { areIdentical, distance, heartFiles, metricsOf, trainHere } from "../support/runs.js";
import { reserveAddresses, startServers } from "./support.js";

const work = new Workspace(heartFiles);

const trainer = (rank: number, connect: string, flags = ""): Command =>
  work.scull(`train job.yaml --json --trainers 2 --rank ${rank} --connect ${connect} ${flags}`);

const waitsFor = (command: Command, whom: string) =>
  command.event("note", ({ message }) => message.startsWith(`Waiting for ${whom}`));

beforeAll(async () => {
  await trainHere(work, "alone");
  await trainHere(work, "two-slices", { set: ["cluster.slices=2"] });
});

test.concurrent("trainers wait for their servers by name, and then train as one process does", async () => {
  const { addresses, release } = await reserveAddresses(2);
  const trainers = [trainer(1, addresses.join()), trainer(0, addresses.join(), "--out late-servers")];
  for (const one of trainers) await waitsFor(one, `pserver 0 at ${addresses[0]}, pserver 1 at ${addresses[1]}`);
  await release();
  const servers = addresses.toReversed().map((address) => work.scull(`pserver --listen ${address}`));
  await Promise.all([...trainers, ...servers].map((command) => command.succeeds()));

  const [alone, done] = [metricsOf(work.path("alone")).at(-1)!, await trainers[1].event("done")];
  expect(done.step).toBe(50);
  expect(done.test.cost).toBeCloseTo(alone.test.cost, 5);
  expect(await distance(work.path("late-servers"), work.path("alone"))).toBeLessThan(1e-4);
  expect(await areIdentical(work.path("late-servers"), work.path("two-slices"))).toBe(true);
  expect(existsSync(work.path("runs")), "only trainer 0 has a folder").toBe(false);

  await trainHere(work, "no-dropout", { set: ["layers.drop.rate=0"] });
  expect(await distance(work.path("no-dropout"), work.path("alone"))).toBeGreaterThan(1e-2);
});

test.concurrent("a trainer of another job and a second of one rank are refused, and the job goes on", async () => {
  const { servers, connect } = await startServers(work, 1);
  const stranger = trainer(1, connect, "--set train.seed=7");
  const twins = [trainer(1, connect), trainer(1, connect)];
  const refused = await Promise.race(twins.map((zerosLike) => zerosLike.ended.then(() => zerosLike)));
  expect(await refused.fails(2)).toContain(`pserver 0 at ${connect} refused: it is serving a job that has a trainer 1`);
  await waitsFor(stranger, "trainer 0");

  const members = [trainer(0, connect, "--out strays"), twins.find((zerosLike) => zerosLike !== refused)!, ...servers];
  expect(await stranger.fails(2)).toContain("trainer 0 has another job, other training data");
  await Promise.all(members.map((command) => command.succeeds()));
  expect(await areIdentical(work.path("strays"), work.path("two-slices"))).toBe(true);
});

test.concurrent("a trainer that never comes is given up on, by name", async () => {
  const { servers, connect } = await startServers(work, 1);
  for (const command of [trainer(0, connect, "--out lonely --set cluster.timeout=5"), ...servers])
    expect(await command.fails(1)).toContain("gave up after 5 s of waiting for trainer 1");
  expect(existsSync(work.path("lonely"))).toBe(false);
});

test.concurrent.runIf(hasSignals)("Ctrl-C ends a trainer that is still waiting", async () => {
  const { addresses, release } = await reserveAddresses(1);
  const waiting = trainer(1, addresses[0]);
  await waitsFor(waiting, "pserver 0");
  waiting.signalGroup("SIGINT");
  expect((await waiting.ended).signal).toBe("SIGINT");
  await release();
});
