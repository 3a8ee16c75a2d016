// A served model's tables on servers in this process, beside the same tables on its own device.
import { once } from "node:events";
import { beforeAll, expect, onTestFinished, test, vi } from "vitest";
import { openDevice, Random, Variable } from "../../dist/compute/index.js";
import { GradientMachine } from "../../dist/gradientmachine/index.js";
import type { CachedTables } from "../../dist/inference/cached-tables.js";
import { loadWeights, type TableServers, withSavedModel } from "../../dist/inference/index.js";
import { RowCache } from "../../dist/inference/row-cache.js";
import { type ParameterServerClient, services } from "../../dist/proto/index.js";
import { serve } from "../../dist/pserver/index.js";
import { connect } from "../../dist/rpc/index.js";
import { embedding, fc, job } from "../api/serving/support.js";
import { Workspace } from "../support/cli.js";
import { trainHere } from "../support/runs.js";

const IDS = 600;
const work = new Workspace({
  "ids.csv": `user,item,liked\n${Array.from({ length: 200 }, (_, i) => `${i},${IDS - 1 - i},${i % 2}\n`).join("")}`,
  "job.yaml": job(
    { format: "csv", train: "ids.csv" },
    { user: { type: "ids" }, item: { type: "ids" }, liked: { type: "class" } },
    {
      hashed: embedding("user", { capacity: 256 }),
      array: embedding("item", { rows: IDS, sparse: true }),
      both: { type: "concat", input: ["hashed", "array"] },
      out: fc(2),
    },
  ),
});
beforeAll(async () => void (await trainHere(work, "run", { set: ["train.passes=1"] })));

const open = () => openDevice("cpu", { threads: 1 });

async function startServer() {
  const server = await serve({ host: "127.0.0.1", port: 0 }, open, { timeoutSeconds: 30 });
  onTestFinished(() => (server.stop(), server.done));
  return server;
}

async function loadTables(servers?: Awaited<ReturnType<typeof serve>>[], more: Partial<TableServers> = {}) {
  const device = await open();
  onTestFinished(() => device.close());
  const rows = new Variable([IDS, 4]);
  await device.allocate([rows]);
  const addresses = async () => servers!.map(({ address }) => address);
  return withSavedModel(work.path("run"), undefined, async ({ metadata, tensors }, network) => {
    const machine = await GradientMachine.create(network, device);
    const placement = servers && { addresses, cacheRows: 1024, onFailure() {}, ...more };
    const tables = (await loadWeights(machine, metadata.job, tensors, placement)) as CachedTables;
    if (servers) onTestFinished(() => tables.close());
    async function pull(table: string, keys: Uint32Array) {
      const found = await machine.pull({ table, keys, counts: new Uint32Array(keys.length / 2), rows }, false);
      return [found!.join(), (await device.read(rows, 0, 2 * keys.length)).join()];
    }
    return { tables, pull };
  });
}

const keysOf = (ids: Iterable<number>) => Uint32Array.from([...ids].flatMap((id) => [id, 0]));

test.each([0, 16, 1024])(
  "with %i rows cached, reads equal local ones through writes, erasures and evictions",
  async (cacheRows) => {
    const servers = await Promise.all([startServer(), startServer()]);
    const [local, remote] = await Promise.all([loadTables(), loadTables(servers, { cacheRows })]);
    const random = new Random(0, "keys");
    const some = (count: number) => keysOf(new Set(Array.from({ length: count }, () => random.below(IDS))));
    for (let round = 0; round < 12; round++) {
      for (const table of ["hashed.weight", "array.weight"]) {
        const [erased, written, read] = [some(20), some(120), some(400)];
        expect(await remote.pull(table, read)).toEqual(await local.pull(table, read));
        const rows = new Float32Array(2 * written.length).map(() => random.below(1000));
        for (const { tables } of [local, remote]) {
          if (table === "hashed.weight") await tables.erase(table, erased);
          await tables.write(table, written, rows);
        }
        expect(await remote.pull(table, read)).toEqual(await local.pull(table, read));
      }
    }
  },
);

test("cached rows cost no call, and servers hold only weights, for as long as the model is there", async () => {
  const server = await startServer();
  const { tables, pull } = await loadTables([server]);
  expect(await server.status()).toMatchObject({ state: "SERVING", bytesHeld: 256 * (17 + 16) + IDS * 16 });
  const keys = keysOf([1, 2, 599]);
  const first = await pull("hashed.weight", keys);
  const { bytesIn } = await server.status();
  expect(await pull("hashed.weight", keys)).toEqual(first);
  expect((await server.status()).bytesIn).toBe(bytesIn);
  await pull("hashed.weight", keysOf([3]));
  expect((await server.status()).bytesIn).toBeGreaterThan(bytesIn);
  tables.close();
  await vi.waitFor(async () => expect(await server.status()).toMatchObject({ state: "SERVING", bytesHeld: 0 }));
});

test("once a server is lost, the model is told, and not even cached rows are read", async () => {
  const servers = await Promise.all([startServer(), startServer()]);
  const onFailure = vi.fn();
  const { pull } = await loadTables(servers, { onFailure });
  await pull("array.weight", keysOf([1]));
  servers[1].stop();
  await vi.waitFor(() => expect(onFailure).toHaveBeenCalledOnce());
  await expect(pull("array.weight", keysOf([1]))).rejects.toThrow(/pserver 1 at 127.0.0.1:\d+ was lost/);
});

test("a server is for models or for a job, and for one shard of each model", async () => {
  const [serving, training] = await Promise.all([startServer(), startServer()]);
  await expect(loadTables([serving, serving])).rejects.toThrow("has a shard of this model already");
  const join = ({ address }: typeof serving) => {
    const client = connect(address, services().ParameterServer) as ParameterServerClient;
    onTestFinished(() => client.close());
    const call = client.connect().on("error", () => {});
    call.write({ join: { job: "job", trainer: 1, trainers: 2, shards: 1, timeoutSeconds: 30 } });
    return once(call, "data");
  };
  await expect(join(serving)).rejects.toThrow("it holds served models' tables");
  await join(training);
  await expect(loadTables([training])).rejects.toThrow("it has a job to train");
});

test("the cache gives up the row that was read longest ago", () => {
  const cache = new RowCache(8, 1);
  const insert = (...ids: number[]) =>
    cache.insert(keysOf(ids), { values: Float32Array.from(ids), found: new Uint8Array(ids.length).fill(1) });
  insert(0, 1, 2, 3, 4, 5, 6, 7);
  cache.read(keysOf([0]));
  insert(8, 7);
  expect(cache.read(keysOf([0, 1, 2, 8]))).toMatchObject({ misses: [1], values: Float32Array.of(0, 0, 2, 8) });
});
