// The digits, through a real etcd on loopback.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished, test } from "vitest";
import { clientOf } from "../../../dist/trainer/cluster/etcd/client.js";
import { freeAddresses } from "../../pserver/support.js";
import { type Command, Workspace } from "../../support/cli.js";
import { describeWithEtcd } from "../../support/programs.js";
import { areIdentical, heartFiles, metricsOf, trainHere } from "../../support/runs.js";
import { advances, LEASE, next, stop, TRAIN } from "./support.js";

const work = new Workspace(heartFiles);
cpSync(join(import.meta.dirname, "../../../examples/digits"), work.path("digits"), { recursive: true });

async function etcdOf(name: string) {
  const addresses = await freeAddresses(2);
  const [url, peer] = addresses.map((address) => `http://${address}`);
  const flags = `--data-dir ${name}.etcd --listen-client-urls ${url} --advertise-client-urls ${url} --listen-peer-urls ${peer} --initial-advertise-peer-urls ${peer} --initial-cluster default=${peer}`;
  const start = () => {
    const server = spawn("etcd", flags.split(" "), { cwd: work.path(), stdio: "ignore" });
    const ended = once(server, "close");
    const kill = () => (server.kill("SIGKILL"), ended);
    onTestFinished(async () => void (await kill()));
    return kill;
  };
  return { url: `${url}/jobs/${name}`, start };
}

const leaderAmong = (trainers: Command[]) =>
  Promise.any(trainers.map((trainer) => advances(trainer).then(() => trainer)));

describeWithEtcd("a job that finds its processes through etcd", () => {
  test(
    "trains the digits to an unbroken run's bits, though its leader and a server are killed",
    { timeout: 300_000 },
    async () => {
      const { url, start } = await etcdOf("digits");
      const serve = () => work.scull(`pserver --listen 127.0.0.1:0 --etcd ${url} --lease ${LEASE} --json`);
      const settings = ["train.passes=12", "train.checkpointEvery=20", `cluster.lease=${LEASE}`];
      const flags = `--trainers 2 --pservers 2 --etcd ${url} --out run --supervised --json --set ${settings.join(" --set ")}`;
      const train = () => work.scull(`train digits/job.yaml ${flags}`);
      // Any order will do, and etcd may come last.
      const [servers, trainers] = [
        [serve(), serve()],
        [train(), train()],
      ];
      start();

      const leader = await leaderAmong(trainers);
      leader.kill();
      trainers[trainers.indexOf(leader)] = train();
      await leaderAmong(trainers);
      servers[0].kill();
      servers[0] = serve();
      await Promise.any(trainers.map((trainer) => next(trainer, "start")));
      await Promise.all([...trainers, ...servers].map((command) => command.succeeds()));

      await trainHere(work, "unbroken", { job: "digits/job.yaml", set: [...settings, "cluster.slices=2"] });
      expect(await areIdentical(work.path("run"), work.path("unbroken"))).toBe(true);
      expect(metricsOf(work.path("run")).at(-1)!.test.accuracy).toBeGreaterThan(0.97);
    },
  );

  test("has servers that scull status finds there too", async () => {
    const { url, start } = await etcdOf("status");
    expect(await work.scull(`status --etcd ${url}`).fails(1)).toContain("did not answer");
    start();
    const { address } = await work.scull(`pserver --listen 127.0.0.1:0 --etcd ${url} --json`).event("listening");
    const shown = async () => (await work.scull(`status --etcd ${url}`).ended).stdout;
    await expect.poll(shown, { timeout: 40_000 }).toContain(`${address} is waiting for trainer 0`);
    expect(await work.scull(`status --etcd ${url}-other`).fails(1)).toContain("lists no servers");
  });

  test("lets a supervised spare resume a checkpoint that is younger than itself", { timeout: 180_000 }, async () => {
    const { url, start } = await etcdOf("heir");
    start();
    const train = () => work.scull(`${TRAIN} --pservers 1 --etcd ${url} --out heir --supervised`);
    const trainers = [train(), train()];
    await Promise.all(trainers.map((trainer) => trainer.event("note", ({ message }) => message.startsWith("Waiting"))));
    const server = work.scull(`pserver --listen 127.0.0.1:0 --etcd ${url} --json`);
    const leader = await leaderAmong(trainers);
    const spare = trainers.find((trainer) => trainer !== leader)!;
    leader.signalGroup("SIGTERM");
    await leader.fails(130);
    const { step } = leader.events.findLast(({ event }) => event === "checkpoint")!;
    expect(await spare.event("start")).toMatchObject({ step });
    for (const command of [spare, server]) command.kill();
  });

  test(
    "keeps its processes in their places through a long absence of etcd, and an expiry",
    { timeout: 180_000 },
    async () => {
      const { url, start } = await etcdOf("away");
      const kill = start();
      const servers = [0, 1].map(() => work.scull(`pserver --listen 127.0.0.1:0 --etcd ${url} --lease 2 --json`));
      const trainer = work.scull(`${TRAIN} --set cluster.lease=2 --pservers 2 --etcd ${url} --out away`);
      await advances(trainer);
      const client = clientOf(url);
      onTestFinished(() => client.close());
      const listed = async () =>
        (await client.getAll().exec()).kvs.filter(({ key }) => /\/(pservers|trainers)\//.test(String(key)));
      const places = async () => (await listed().catch(() => [])).map(({ key, value }) => `${key} ${value}`);
      const before = await places();
      expect(before).toHaveLength(3);

      await kill();
      await sleep(3 * 2000);
      start();
      await expect.poll(places, { timeout: 30_000 }).toEqual(before);
      for (const { lease } of (await listed()).toReversed()) await client.leaseClient.leaseRevoke({ ID: lease });
      await expect.poll(places, { timeout: 30_000 }).toEqual(before);
      await advances(trainer);
      await stop([trainer], servers);
      expect(trainer.events.map(({ event }) => event)).not.toContain("recovery");
    },
  );

  test("goes on while etcd is away, and sends its spares home when it ends", { timeout: 180_000 }, async () => {
    const { url, start } = await etcdOf("spares");
    const kill = start();
    const serve = () => work.scull(`pserver --listen 127.0.0.1:0 --etcd ${url} --json`);
    const train = () => work.scull(`${TRAIN} --set cluster.lease=30 --pservers 1 --etcd ${url} --out spares`);
    const [server, trainer] = [serve(), train()];
    await advances(trainer);
    await kill();
    await advances(trainer);
    await advances(trainer);
    start();
    const spares = [serve(), train()];
    await spares[1].event("note", ({ message }) => message.startsWith("Waiting for one of the 1 trainers' ranks"));
    await stop([trainer], [server]);
    await Promise.all(spares.map((spare) => spare.succeeds()));
    expect(trainer.events.map(({ event }) => event)).not.toContain("recovery");
  });
});
