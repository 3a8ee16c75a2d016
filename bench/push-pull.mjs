// Times a push and a pull of 64 MiB by themselves, against a server that has no job yet, and prints a JSON line for each.
//   node bench/push-pull.mjs HOST:PORT [f32|bf16]
import { openDevice, range } from "../dist/compute/index.js";
import { BlockVector, HostView, optimizerSchema, ParameterLayout } from "../dist/optimizers/index.js";
import { ParameterClient } from "../dist/pserver/index.js";
import { widthOfWire } from "../dist/pserver/wire.js";
import { RemoteParameters } from "../dist/pserver/client/remote-parameters.js";
import { parseAddress } from "../dist/rpc/index.js";
import { asBytes } from "../dist/util/memory.js";

const [address, wire = "f32"] = process.argv.slice(2);
const [parameters, optimizer] = [[{ name: "weight", shape: [2 ** 24] }], optimizerSchema.parse({ type: "sgd" })];
const layout = new ParameterLayout(parameters);
const device = await openDevice("cpu", { threads: 1 });
const weights = await BlockVector.allocate(device, layout);
const gradients = new HostView(await weights.zerosLike());
gradients.view(layout.shard(0, 1)).fill(1);

const plan = { parameters, optimizer, tables: [], slices: 1, bf16: wire === "bf16" };
const place = { servers: [parseAddress(address)], job: "push-pull", rank: 0, trainers: 1 };
const times = { push: [], pull: [] };
async function timed(name, work) {
  const began = performance.now();
  await work();
  times[name].push(performance.now() - began);
}

const client = await ParameterClient.connect({ ...place, plan, threads: 0, timeoutSeconds: 60 });
const servers = await RemoteParameters.create(client, layout, weights, { optimizer, wire });
await servers.start();
for (const step of range(7)) {
  await timed("push", () => servers.push(0, gradients).finish());
  const { blockSquaredNorms } = await servers.finishBatch({});
  await servers.pull({ squaredNorms: asBytes(blockSquaredNorms), omitsWeights: true }, step + 1);
  await timed("pull", () => servers.pull());
}
const [last] = await weights.read({ offset: layout.size - 1, size: 1 });
if (Math.abs(last + 7 * optimizer.learningRate) > 1e-4) throw new Error(`seven steps left a weight at ${last}`);
for (const [call, all] of Object.entries(times)) {
  const [ms, bytes] = [all.sort((a, b) => a - b)[3], layout.size * widthOfWire(wire)];
  console.log(JSON.stringify({ call, wire, bytes, ms, busbw: bytes / ms / 1e6 }));
}
await client.leave();
await device.close();
