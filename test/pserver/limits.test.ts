// Requests to join that are past a limit, and what becomes of a plan's names.
import { once } from "node:events";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { openDevice } from "../../dist/compute/index.js";
import { services } from "../../dist/proto/index.js";
import { allocateShard } from "../../dist/pserver/server/shard-state.js";
import { TableGradients } from "../../dist/pserver/table-gradients.js";
import { connect } from "../../dist/rpc/index.js";
import { describeWithWebGpu } from "../support/programs.js";
import { serveHere } from "./support.js";
import { methods, rawCaller, REFUSED } from "./wire.js";

const json = JSON.stringify;
const plan = { parameters: [json({ name: "w", shape: [1024] })], optimizer: json({ type: "sgd" }), slices: 1 };
const join = { job: "ours", trainers: 1, shards: 1, timeoutSeconds: 50, plan };

const planned = (changes: object) => ({ plan: { ...plan, ...changes } });
const shaped = (...shape: number[]) => planned({ parameters: [json({ name: "w", shape })] });
const tabled = (...tables: object[]) =>
  planned({ tables: tables.map((table) => json({ name: "t", size: 1, ...table })) });

const faults: [changes: object, reason: string][] = [
  [{ trainers: 2 ** 32 - 1 }, "the trainers: expected 1 to 1024, found 4294967295"],
  [{ trainer: 1 }, "the trainer: expected 0 to 0, found 1"],
  [{ shards: 2000 }, "the servers: expected 1 to 1024"],
  [{ shard: 1 }, "the server: expected 0 to 0"],
  [{ generation: 2 ** 60 }, "the generation"],
  [{ job: "x".repeat(2000) }, "the length of the job's digest"],
  ...[0, -1, NaN, 1e10].map((timeoutSeconds): [object, string] => [
    { timeoutSeconds },
    "the timeout: expected above 0",
  ]),
  [{ plan: null }, "must bring a plan"],
  [planned({ slices: 0 }), "the slices"],
  [planned({ slices: 2 ** 31 }), "the slices"],
  [planned({ step: 2 ** 60 }), "the plan's step"],
  [planned({ seed: -(2 ** 60) }), "the seed"],
  [planned({ recovery: { restarts: 1 } }), "the recovery's timeout"],
  [planned({ parameters: Array(1_000_000).fill("") }), "the parameters: expected 0 to 32768"],
  [planned({ parameters: [json({ name: "x".repeat(2000), shape: [] })] }), "the length of parameters.0.name"],
  [
    planned({ parameters: [json({ name: "w", shape: [], paramOptions: { prune: 2 } })] }),
    "parameters.0.paramOptions.prune",
  ],
  [planned({ parameters: Array(3).fill(json({ name: "w", shape: [2 ** 31] })) }), "the dense weights"],
  [shaped(0), "the size of w"],
  [shaped(1.5, 2), "the size of w"],
  [shaped(2 ** 20, 2 ** 20), "the size of w"],
  [shaped(...Array(17).fill(1)), "the dimensions of w"],
  [shaped(2 ** 30), "the plan needs 8 GiB here for its weights and their state, but the CPU back end has"],
  [planned({ optimizer: "process.exit()" }), "optimizer: expected JSON"],
  [planned({ optimizer: "[".repeat(400_000) + "]".repeat(400_000) }), "optimizer: "],
  [planned({ optimizer: " ".repeat(2 ** 21) }), "the length of optimizer"],
  [planned({ optimizer: json({ type: "lbfgs", history: 1e9 }) }), "optimizer.history"],
  [planned({ optimizer: json({ type: "sgd", ["\ud800".repeat(50_000)]: 1 }) }), "optimizer: Unrecognized key"],
  [
    planned({ optimizer: json({ type: "lbfgs", history: 100 }), parameters: [json({ name: "w", shape: [2 ** 32] })] }),
    "for its history or its trainers' gradients, but this machine has",
  ],
  [planned({ scheduleStart: { step: 1 } }), "the schedule's first step"],
  [planned({ tables: Array(3000).fill("") }), "the tables: expected 0 to 2048"],
  [tabled({}), "tables.0: expected rows or a capacity"],
  [tabled({ rows: 1, capacity: 1 }), "tables.0: expected rows or a capacity"],
  [tabled({ rows: 1, admitAfter: 2 }), "only a hash table admits"],
  [tabled({ rows: 2 ** 40 }), "tables.0.rows"],
  [tabled({ rows: 1, size: 2 ** 20 }), "tables.0.size"],
  [tabled({ capacity: 2 ** 40 }), "tables.0.capacity"],
  [tabled({ capacity: 2 ** 30, size: 2 ** 12 }), "its tables, the largest being t, but this machine has"],
  [tabled({ capacity: 1, admitAfter: 2 }, { name: "t.candidates", rows: 1 }), "two tables have one name"],
];

test("a server refuses each faulty request to join with its cause, and then takes a sound one", async () => {
  const { address } = await serveHere();
  const send = rawCaller(address);
  const request = (message: object) => send("grpc-js", "Connect", methods.Connect.requestSerialize(message));
  for (const [changes, reason] of faults)
    expect(await request({ join: { ...join, ...changes } })).toMatchObject({
      code: REFUSED,
      details: expect.stringContaining(reason),
    });
  expect((await request({ leave: {} })).details).toBe("a trainer must join first");
  expect((await request({ leave: { failure: "x".repeat(2 ** 22) } })).code, "it is not decoded").toBe(13);

  const client: any = connect(address, services().ParameterServer);
  onTestFinished(() => client.close());
  const stream = client.connect().on("error", () => {});
  stream.write({ join });
  expect((await once(stream, "data"))[0].plan.slices).toBe(1);
  stream.cancel();
});

/** The code that a device is given for a step of a server whose parameter and table have this name. */
async function codeFor(kind: "cpu" | "webgpu", name: string): Promise<string> {
  const device: any = await openDevice(kind, { threads: 1 });
  const code: string[] = [];
  const { Module } = WebAssembly;
  const spy =
    kind === "cpu"
      ? vi.spyOn(WebAssembly, "Module").mockImplementation(function (bytes: any) {
          code.push(Buffer.from(bytes).toString("latin1"));
          return new Module(bytes);
        } as any)
      : vi.spyOn(device.device, "createShaderModule");
  const { optimizer, tables, layout } = await allocateShard(device, {
    ...join,
    shard: 0,
    plan: {
      ...plan,
      parameters: [json({ name, shape: [1024] })],
      tables: [json({ name, size: 2, capacity: 256, init: { type: "constant", value: 1 } })],
      seed: 0,
      earlierSteps: 0,
    },
  } as any);
  const [gradients, keys, clock] = [new TableGradients(), Uint32Array.of(1, 0), { step: 0, pass: 0 }];
  await tables.byName.get(name)!.read(keys, clock, true, new Float32Array(2));
  gradients.add({
    table: name,
    sumOrder: 0,
    gradient: { keys, counts: Uint32Array.of(1), values: Float32Array.of(1, 1) },
  });
  gradients.merge(layout.tables[0]);
  await tables.apply(gradients, clock, optimizer.scaleAndProceed);
  if (kind === "webgpu") code.push(...spy.mock.calls.map(([descriptor]: any) => descriptor.code));
  spy.mockRestore();
  await device.close();
  return code.join("\n");
}

for (const [kind, group] of [
  ["cpu", describe],
  ["webgpu", describeWithWebGpu],
] as const)
  group(`on ${kind}`, () => {
    test("generated code is the same whatever a plan's names", async () => {
      // Some code is generated once for the whole process.
      if (kind === "cpu") await codeFor(kind, "first");
      const plain = await codeFor(kind, "w");
      expect(plain.length).toBeGreaterThan(1000);
      expect(await codeFor(kind, '*/ ;) ")\n../../fn main() {}')).toBe(plain);
    });
  });
