// Whole commands in every mode, and clusters that are larger or less even than the others.
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test, vi } from "vitest";
import { range } from "../../dist/compute/index.js";
import { ParameterClient } from "../../dist/pserver/index.js";
import { parseAddress, PIECE_SIZE, toFloats } from "../../dist/rpc/index.js";
import { asBytes } from "../../dist/util/memory.js";
import { Workspace } from "../support/cli.js";
import { areIdentical, distance, ENDLESS, heartFiles, metricsOf, trainHere } from "../support/runs.js";
import { freeAddresses, startServers, survivors } from "./support.js";

const digits = (name: string) => readFileSync(new URL(`../../examples/digits/${name}`, import.meta.url));
const work = new Workspace({
  ...heartFiles,
  "digits.yaml": digits("job.yaml"),
  "optdigits.tra.gz": digits("optdigits.tra.gz"),
  "optdigits.tes.gz": digits("optdigits.tes.gz"),
});

test.for([
  ["sync", "bf16"],
  ["allReduce", "f32"],
  ["async", "f32"],
  ["localSgd", "f32"],
  ["elastic", "bf16"],
])("three trainers under %s, on a wire of %s, learn 96% of the digits", { timeout: 240_000 }, async ([mode, wire]) => {
  const set = [
    `cluster.mode=${mode}`,
    `cluster.wire=${wire}`,
    "train.passes=12",
    "optimizer.schedule={type:\tcosine,\tover:\t12}",
  ];
  await work.scull(`train digits.yaml --trainers 3 --out ${mode} --set ${set.join(" --set ")}`).succeeds();
  expect(metricsOf(work.path(mode)).at(-1)!.test.accuracy).toBeGreaterThan(0.96);
});

const NO_RESTARTS = "--set cluster.restarts=0";

test.for(["allReduce", "async", "elastic"])("under %s, a death ends the rest, and the run resumes", async (mode) => {
  const line = `train job.yaml --json --trainers 3 --set cluster.mode=${mode} ${NO_RESTARTS} --out dead-${mode}`;
  const launcher = work.scull(`${line} ${ENDLESS}`);
  await launcher.event("checkpoint", ({ step }) => step > 0);
  const { processes } = await launcher.event("start");
  process.kill(processes[2].pid, "SIGKILL");
  expect(await launcher.fails(1)).toContain(`trainer 2 (pid ${processes[2].pid}) died`);
  expect(await survivors(processes)).toEqual([]);
  const passes = launcher.events.filter(({ event }) => event === "pass").length + 2;
  await work.scull(`${line} --resume --set train.passes=${passes}`).succeeds();
  expect(metricsOf(work.path(`dead-${mode}`)).at(-1)!.step).toBe(10 * passes);
});

test("trainers that meet by hand turn a stray away, train as one process, and name one that dies", async () => {
  const addresses = await freeAddresses(2);
  const trainer = (rank: number, flags: string, address = addresses[0]) =>
    work.scull(
      `train job.yaml --json --trainers 2 --set cluster.mode=allReduce --rendezvous ${address} --rank ${rank} ${flags}`,
    );
  const chief = trainer(0, "--out met");
  expect(await trainer(1, "--set train.seed=1").fails(2)).toContain("it is for another job");
  await Promise.all([trainer(1, "").succeeds(), chief.succeeds()]);
  await trainHere(work, "met-alone", { set: ["cluster.slices=2"] });
  expect(await areIdentical(work.path("met"), work.path("met-alone"))).toBe(true);

  const [first, second] = [0, 1].map((rank) => trainer(rank, `${ENDLESS} ${NO_RESTARTS} --out parted`, addresses[1]));
  await second.event("pass");
  first.kill();
  expect(await second.fails(1)).toContain("trainer 0 was lost");
});

test("16 trainers on 4 servers follow one process", { timeout: 300_000 }, async () => {
  await trainHere(work, "one", { job: "digits.yaml", set: ["train.passes=1", "train.batchSize=77"] });
  const many = "train digits.yaml --out many --trainers 16 --pservers 4 --set train.passes=1 --set train.batchSize=77";
  await work.scull(many).succeeds();
  expect(metricsOf(work.path("many")).at(-1)!.step).toBe(50);
  expect(await distance(work.path("one"), work.path("many"))).toBeLessThan(1e-4);
});

test("trainers that push long before their turn are held back, and not in the server's memory", async () => {
  const [TRAINERS, PIECES] = [16, 48];
  vi.stubEnv("NODE_OPTIONS", `--import ${new URL("../../bench/watch-memory.mjs", import.meta.url)}`);
  vi.stubEnv("MEMORY_LOGS", work.path());
  const { servers, connect } = await startServers(work, 1);
  vi.unstubAllEnvs();
  const parameters = [{ name: "weight", shape: [PIECES * PIECE_SIZE] }];
  const plan = { parameters, optimizer: { type: "sgd", learningRate: 1 }, tables: [], slices: TRAINERS };
  const common = { servers: [parseAddress(connect)!], job: "ours", trainers: TRAINERS, threads: 0, timeoutSeconds: 50 };
  const values = asBytes(new Float32Array(PIECE_SIZE).fill(1));
  let sent = 0;

  async function train(trainer: number) {
    const client = await ParameterClient.connect({ ...common, rank: trainer, plan });
    const [server] = client.connections;
    const { header } = server;
    if (trainer === 0) {
      await server.call("Start", { header, lossScale: [1, 0] });
      for (let before = -1; before < sent; await sleep(1000)) before = sent;
    }
    function* pieces() {
      for (let i = 0; i < PIECES; i++, sent++) yield { header, slice: trainer, offset: i * PIECE_SIZE, values };
    }
    await server.stream("Push", pieces());
    const [{ squaredNorms }, next] = [await server.call("FinishBatch", { header }), { ...header, step: 1 }];
    await server.stream("Pull", [{ header: next, squaredNorms, omitsWeights: true }]);
    const read = await server.call("Read", { header: next, vector: "weight", size: 1 });
    await client.leave();
    return toFloats(read.values)[0];
  }
  expect(await Promise.all(range(TRAINERS).map(train))).toEqual(Array(TRAINERS).fill(-TRAINERS));
  await servers[0].succeeds();
  const { peak } = JSON.parse(readFileSync(work.path(String((await servers[0].event("listening")).pid)), "utf8"));
  // Holding them would take 720 MiB by itself.
  expect(peak / 2 ** 20).toBeLessThan(560);
});
