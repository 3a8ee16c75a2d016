// Times how fast one server takes in gradients from several senders, each a process, and prints a JSON line for a table's
// and for a dense one. The time runs from a barrier until the server holds all of them, checked and ready to apply.
//   node bench/intake.mjs [SENDERS] [WIRE_THREADS]
import { fork } from "node:child_process";
import { once } from "node:events";
import { openDevice, range, Variable } from "../dist/compute/index.js";
import { BlockVector, HostView, optimizerSchema, ParameterLayout } from "../dist/optimizers/index.js";
import { RemoteParameters } from "../dist/pserver/client/remote-parameters.js";
import { ParameterClient, serve } from "../dist/pserver/index.js";
import { asBytes } from "../dist/util/memory.js";

const [ROWS, SIZE, STEPS, TIMEOUT_SECONDS] = [2 ** 18, 64, 9, 120];

async function send({ address, rank, trainers, lanes }) {
  const parameters = [{ name: "weight", shape: [ROWS * SIZE] }];
  const tables = [{ name: "table", rows: trainers * ROWS, size: SIZE }];
  const optimizer = optimizerSchema.parse({ type: "sgd" });
  const layout = new ParameterLayout(parameters, tables);
  const device = await openDevice("cpu", { threads: 1 });
  const weights = await BlockVector.allocate(device, layout);
  const gradients = new HostView(await weights.zerosLike());
  const [rows, gradient] = [0, 1].map(() => new Variable([ROWS, SIZE]));
  await device.allocate([gradient]);
  gradients.view(layout.shard(0, 1)).fill(1);
  device.write(gradient, new Float32Array(ROWS * SIZE).fill(1));
  const [keys, counts] = [2, 1].map((words) => new Uint32Array(new SharedArrayBuffer(4 * words * ROWS)));
  for (const row of range(ROWS)) [keys[2 * row], counts[row]] = [rank * ROWS + row, 1];

  const plan = rank === 0 ? { parameters, optimizer, tables, slices: trainers } : undefined;
  const place = { servers: [address], job: "intake", rank, trainers };
  const client = await ParameterClient.connect({ ...place, plan, threads: lanes, timeoutSeconds: TIMEOUT_SECONDS });
  const servers = await RemoteParameters.create(client, layout, weights, { optimizer, wire: "f32" });
  if (rank === 0) await servers.start();
  const pushes = {
    rows: () => servers.tables.pushLookup({ table: "table", keys, counts, rows, gradient }, rank),
    dense: () => servers.push(rank, gradients).finish(),
  };
  const times = { rows: [], dense: [] };
  for (const step of range(STEPS)) {
    for (const [name, push] of Object.entries(pushes)) {
      await client.allReduce([]);
      const began = performance.now();
      await push();
      await client.allReduce([]);
      times[name].push(performance.now() - began);
    }
    const { blockSquaredNorms, tableSquares } = await servers.finishBatch({});
    if (tableSquares[0] !== trainers * ROWS * SIZE || blockSquaredNorms[0] !== 1024 * trainers ** 2)
      throw new Error("the server does not hold what was sent");
    await servers.pull(
      { squaredNorms: asBytes(Float32Array.of(...blockSquaredNorms, ...tableSquares)), omitsWeights: true },
      step + 1,
    );
  }
  for (const [gradient, all] of rank === 0 ? Object.entries(times) : []) {
    const [ms, bytes] = [all.sort((a, b) => a - b)[STEPS >> 1], trainers * 4 * ROWS * SIZE];
    console.log(JSON.stringify({ gradient, bytes, ms, gigabytesPerSecond: bytes / ms / 1e6 }));
  }
  await client.leave();
  await device.close();
}

if (process.send) {
  await send((await once(process, "message"))[0]);
  process.disconnect();
} else {
  const [trainers = 4, threads = 4] = process.argv.slice(2).map(Number);
  const options = { timeoutSeconds: TIMEOUT_SECONDS, wirePorts: range(threads).map(() => 0) };
  const { address, done } = await serve({ host: "127.0.0.1", port: 0 }, () => openDevice("cpu"), options);
  for (const rank of range(trainers))
    fork(process.argv[1]).send({ address, rank, trainers, lanes: Math.ceil(threads / trainers) || 1 });
  await done;
}
