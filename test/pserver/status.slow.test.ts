// What servers say of real jobs: to `scull status`, to Prometheus and to grpcurl.
import { execFile } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { expect, onTestFinished, test, vi } from "vitest";
import { Connection } from "../../dist/pserver/client/connection.js";
import { fetchStatus } from "../../dist/pserver/index.js";
import { Deferred } from "../../dist/util/index.js";
import { parseAddress } from "../../dist/rpc/index.js";
import { type Event, Workspace } from "../support/cli.js";
import { credentialFiles, SECURE, secureBut, token } from "../support/credentials.js";
import { describeWithGrpcurl } from "../support/programs.js";
import { ENDLESS, heartFiles, trainHere } from "../support/runs.js";
import { clicks, csv, embed, JOB, keysOf } from "./tables/support.js";
import { reserveAddresses, startServers } from "./support.js";

const files = { "clicks.yaml": JOB, "clicks.csv": csv(clicks(320, 50)) };
const work = new Workspace({ ...heartFiles, ...credentialFiles, ...files });

const listening = (flags = "") => work.scull(`pserver --listen 127.0.0.1:0 --json ${flags}`).event("listening");
const textOf = async (target: string) => (await work.scull(`status ${target}`).succeeds()).stdout;

async function eventsOf(target: string): Promise<Event[]> {
  const command = work.scull(`status ${target} --json`);
  await command.succeeds();
  return command.events;
}

const until = (address: string, expected: object) =>
  expect.poll(() => fetchStatus(parseAddress(address)!), { timeout: 40_000 }).toMatchObject(expected);

/** Two trainers in this process, of which the second takes 100 ms more for a batch, and stops after `steps` until it is let go. */
function trainUnevenly(address: string, out: string, set: string[], steps: number) {
  const [held, released, { call }] = [new Deferred<void>(), new Deferred<void>(), Connection.prototype as any];
  let batches = 0;
  vi.spyOn(Connection.prototype, "call").mockImplementation(async function (this: Connection, name, request) {
    if (name === "FinishBatch" && this.header.trainer === 1)
      await (batches++ === steps ? (held.resolve(), released.promise) : sleep(100));
    return call.call(this, name, request);
  });
  onTestFinished(() => void vi.restoreAllMocks());
  const [stop, servers] = [new AbortController(), [parseAddress(address)!]];
  const options = {
    job: "clicks.yaml",
    set: [...set, "cluster.trainers=2", "train.passes=100000"],
    signal: stop.signal,
  };
  const runs = Promise.all([0, 1].map((rank) => trainHere(work, out + rank, { ...options, join: { rank, servers } })));
  return { held: Promise.race([held.promise, runs]), end: () => (stop.abort(), released.resolve(), runs) };
}

test("a synchronous job's figures name the trainer that holds it up, and Prometheus has the same", async () => {
  const { address, metrics } = await listening("--metrics 127.0.0.1:0");
  expect(await textOf(address)).toContain(`${address} is waiting for trainer 0`);
  const job = trainUnevenly(address, "sync", [embed("capacity: 512")], 20);
  await job.held;
  await until(address, { missing: [1] });

  const [status] = await eventsOf(address);
  expect(status).toMatchObject({
    state: "training",
    step: 20,
    shard: 0,
    shards: 1,
    recoveries: 0,
    slowest: { trainer: 1 },
  });
  expect(status.trainers).toMatchObject([0, 1].map((rank) => ({ rank, steps: 20 })));
  expect(status.trainers[0].waitSeconds).toBeGreaterThan(status.trainers[1].waitSeconds);
  expect(Math.min(status.stepsPerSecond, status.slowest.secondsPerStep)).toBeGreaterThan(0);
  // Four blocks, with their gradient and Adagrad's sums. A slot has a key, a score, a digest, and 4 weights with their sums.
  const [dense, table] = [4 * 4096, 512 * (17 + 32)];
  expect([status.tables[0].bytes, status.bytesHeld]).toEqual([table, 3 * dense + table]);
  for (const bytes of [status.bytesIn, status.bytesOut]) expect(Math.floor(bytes / (2 * 21 * dense))).toBe(1);

  const lines = (await (await fetch(`http://${metrics}/metrics`)).text()).split("\n");
  for (const line of [
    'scull_state{state="training"} 1',
    'scull_missing{trainer="1"} 1',
    "scull_step 20",
    `scull_received_bytes_total ${status.bytesIn}`,
    `scull_sent_bytes_total ${status.bytesOut}`,
    `scull_table_rows{table="embed.weight"} ${status.tables[0].rows}`,
    'scull_table_evicted_total{table="embed.weight"} 0',
    'scull_table_refused_total{table="embed.weight"} 0',
    `scull_trainer_wait_seconds_total{trainer="0"} ${status.trainers[0].waitSeconds}`,
    `scull_slowest_seconds_per_step{trainer="1"} ${status.slowest.secondsPerStep}`,
  ])
    expect(lines).toContain(line);
  expect(await textOf(address)).toMatch(/The slowest is trainer 1, [\d.]+ ms a step behind the others/);
  await job.end();
  expect(status.tables[0].rows).toBe((await keysOf(work.path("sync0"), "checkpoint")).length);
});

test("a server's figures have the rows that a full table has evicted", async () => {
  const { address, metrics } = await listening("--metrics 127.0.0.1:0");
  work.write("many.csv", csv(clicks(320, 100_000)));
  const job = trainUnevenly(address, "full", [embed("capacity: 128"), `data.train=${work.path("many.csv")}`], 8);
  await job.held;
  const [{ tables }] = await eventsOf(address);
  expect(tables).toMatchObject([{ rows: 128, evicted: expect.toSatisfy((count) => count > 0), refused: 0 }]);
  const scraped = await (await fetch(`http://${metrics}/metrics`)).text();
  expect(scraped).toContain(`scull_table_evicted_total{table="embed.weight"} ${tables[0].evicted}\n`);
  expect(await textOf(address)).toMatch(new RegExp(`Evicted +Refused\\n.* ${tables[0].evicted} +0`));
  await job.end();
});

test("in an asynchronous job the slowest is the one with the fewest steps", async () => {
  const { address } = await listening();
  const job = trainUnevenly(address, "async", ["cluster.mode=async"], 2);
  await job.held;
  const stepsBehind = async () => (await fetchStatus(parseAddress(address)!)).slowest?.stepsBehind ?? 0;
  await expect.poll(stepsBehind, { timeout: 40_000 }).toBeGreaterThan(5);
  const [{ step, trainers, slowest }] = await eventsOf(address);
  expect(trainers[0].steps + trainers[1].steps).toBe(step);
  expect(slowest).toMatchObject({ trainer: 1, stepsBehind: trainers[0].steps - trainers[1].steps });
  expect(await textOf(address)).toMatch(/The slowest is trainer 1, [\d,]+ steps behind the fastest/);
  await job.end();
});

test("a server that is recovering is healthy, and says from what and whom it waits for", async () => {
  const { address, metrics } = await listening("--metrics 127.0.0.1:0");
  const flags = `--trainers 2 --connect ${address} --out recovering --set cluster.minTrainers=2 ${ENDLESS}`;
  const trainer = (rank: number) => work.scull(`train job.yaml --rank ${rank} ${flags}`);
  const trainers = [trainer(0), trainer(1)];
  await until(address, { state: "TRAINING" });
  trainers[1].kill();
  await until(address, { state: "RECOVERING", missing: [1] });
  expect(await textOf(address)).toContain(`${address} is recovering: trainer 1 was lost`);
  expect((await fetch(`http://${metrics}/healthz`)).status).toBe(200);
  trainers[1] = trainer(1);
  await until(address, { state: "TRAINING", recoveries: 1, cause: "", generation: expect.toSatisfy((id) => id > 0) });
  for (const one of trainers) one.kill();
});

test("a run's folder leads to its servers while it trains, through a recovery too", async () => {
  const run = work.scull(`train job.yaml --json --trainers 2 --pservers 2 --out launched ${ENDLESS}`);
  const { processes } = await run.event("start");
  const listed = () => expect.poll(() => existsSync(work.path("launched/servers.txt")), { timeout: 40_000 }).toBe(true);
  await listed();
  expect(await eventsOf("launched")).toMatchObject([0, 1].map((shard) => ({ shard, shards: 2, recoveries: 0 })));
  process.kill(processes.at(-1).pid, "SIGKILL");
  await run.event("recovery");
  await listed();
  const [{ recoveries, address }] = await eventsOf("launched");
  expect(recoveries).toBe(1);

  run.kill();
  await run.ended;
  expect(await work.scull("status launched").fails(1)).toContain(`pserver at ${address}`);
  await work.scull("train job.yaml --trainers 2 --out launched --overwrite").succeeds();
  expect(await work.scull("status launched").fails(2)).toContain("nor the folder of a run that is training");
});

test("servers that are gone or silent are named, and the others still shown", async () => {
  const [{ connect }, closed, silent] = [await startServers(work, 1), await reserveAddresses(1), createServer()];
  await once(silent.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void (silent.close(), closed.release()));
  const absent = [closed.addresses[0], `127.0.0.1:${(silent.address() as AddressInfo).port}`];
  const command = work.scull(`status ${absent},${connect} --json`);
  const errors = await command.fails(1);
  expect(command.events.map(({ state }) => state)).toEqual(["unreachable", "unreachable", "waiting"]);
  for (const address of absent) expect(errors).toContain(`pserver at ${address}`);
});

test("under TLS, status needs the token and metrics do not", async () => {
  const { address, metrics } = await listening(`${SECURE} --metrics 0.0.0.0:0`);
  expect(await eventsOf(`${address} ${SECURE}`)).toMatchObject([{ state: "waiting" }]);
  expect(await work.scull(`status ${address} ${secureBut("--token-file", "wrong-token")}`).fails(2)).toContain(
    "token is wrong",
  );
  expect((await fetch(`http://${metrics.replace("0.0.0.0", "127.0.0.1")}/metrics`)).status).toBe(200);
});

describeWithGrpcurl("grpcurl", () => {
  const grpcurl = async (...args: string[]) =>
    (await promisify(execFile)(process.env.SCULL_TEST_GRPCURL!, ["-max-time", "20", ...args])).stdout;
  const SERVICE = "scull.v1.ParameterServer";

  test("lists, describes and calls the services", async () => {
    const { address } = await listening();
    const ask = (name: string, ...flags: string[]) => grpcurl("-plaintext", "-emit-defaults", ...flags, address, name);
    expect((await ask("list")).trim().split("\n")).toEqual(["grpc.health.v1.Health", SERVICE]);
    expect(await ask("describe")).toContain("rpc Push ( stream .scull.v1.PushRequest ) returns ( .scull.v1.Empty );");
    expect(JSON.parse(await ask(`${SERVICE}/Status`))).toMatchObject({ state: "WAITING", missing: [0], bytesIn: "0" });
    for (const service of ["", SERVICE])
      expect(await ask("grpc.health.v1.Health/Check", "-d", JSON.stringify({ service }))).toContain('"SERVING"');
    await expect(ask(`${SERVICE}/Read`, "-d", '{"size": 1}')).rejects.toThrow("no job has started");
  });

  test("needs the token for reflection, but not for health", async () => {
    const { address } = await listening(SECURE);
    const tls = ["-cacert", work.path("job.crt"), "-servername", "scull"];
    await expect(grpcurl(...tls, address, "list")).rejects.toThrow("it needs a token");
    expect(await grpcurl(...tls, "-H", `authorization: Bearer ${token}`, address, `${SERVICE}/Status`)).toContain(
      "missing",
    );
    const { protoPath } = await import("grpc-health-check");
    const proto = ["-import-path", `${protoPath}/..`, "-proto", "health.proto"];
    expect(await grpcurl("-plaintext", ...proto, address, "grpc.health.v1.Health/Check")).toContain('"SERVING"');
  });
});
