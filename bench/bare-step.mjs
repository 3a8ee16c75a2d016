// Moves the bytes of a sync step through rpc/, with a process for each trainer and server, and computes nothing.
//   node bench/bare-step.mjs --weights N [--trainers N] [--pservers N]
// Each trainer pushes a gradient, and pulls the weights once all have pushed. It prints a JSON line with the median of five
// windows, for trainers without wire threads and with one for each server.
import { fork } from "node:child_process";
import { once } from "node:events";
import { parseArgs } from "node:util";
import { range } from "../dist/compute/index.js";
import { services } from "../dist/proto/index.js";
import { alignedPieces } from "../dist/pserver/pieces.js";
import { runCall, Http2Transport, listen, openStream, readRequest, ThreadTransport } from "../dist/rpc/index.js";
import { Deferred } from "../dist/util/index.js";
import { asBytes } from "../dist/util/memory.js";

const text = (value) => ({ type: "string", default: value });
const { values: flags } = parseArgs({
  options: { weights: text(), trainers: text("2"), pservers: text("2"), role: text("launcher") },
});
const [weights, trainers, servers] = [flags.weights, flags.trainers, flags.pservers].map(Number);
if (!(weights > 0)) throw new Error(`expected a number of --weights, found ${flags.weights}`);
const [WARM_UP_STEPS, WINDOW_STEPS, WINDOWS, TIMEOUT_SECONDS] = [60, 20, 5, 120];

const shardSize = Math.ceil(weights / servers);
const values = new Float32Array(servers * shardSize).fill(1);
const piecesOf = (shard) =>
  alignedPieces({ offset: shard * shardSize, size: shardSize }).map(({ offset, size }) => ({
    offset,
    values: asBytes(values.subarray(offset, offset + size)),
  }));

function expectShard(bytes) {
  if (bytes !== 4 * shardSize) throw new Error(`expected ${4 * shardSize} bytes, found ${bytes}`);
}

async function serve({ shard }) {
  const [pieces, steps] = [piecesOf(shard), []];
  const stepOf = ({ header }) => (steps[header.step] ??= { pushes: 0, whole: new Deferred() });
  const handlers = {
    async Push(call) {
      let [bytes, step] = [0];
      for (let request; (request = await call.read()); step = stepOf(request)) bytes += request.values.length;
      expectShard(bytes);
      if (++step.pushes === trainers) step.whole.resolve();
      await call.write({});
    },
    async Pull(call) {
      await stepOf(await readRequest(call)).whole.promise;
      for (const piece of pieces) await call.write(piece);
    },
  };
  return (await listen({ host: "127.0.0.1", port: 0 }, services().ParameterServer, {}, handlers)).address;
}

async function train({ addresses, threads }) {
  const [near, { Push, Pull }] = [new Http2Transport(), services().ParameterServer];
  const exchanges = addresses.map((address, shard) => {
    const [carrier, pieces] = [shard < threads ? new ThreadTransport() : near, piecesOf(shard)];
    return async (header) => {
      const requests = pieces.map((piece) => ({ header, ...piece }));
      await runCall(openStream(carrier, address, Push), TIMEOUT_SECONDS, requests, () => {});
      let bytes = 0;
      await runCall(
        openStream(carrier, address, Pull),
        TIMEOUT_SECONDS,
        [{ header }],
        (reply) => (bytes += reply.values.length),
      );
      expectShard(bytes);
    };
  });
  let step = 0;
  async function time(steps) {
    const began = performance.now();
    for (const end = step + steps; step < end; step++)
      await Promise.all(exchanges.map((exchange) => exchange({ step })));
    return (performance.now() - began) / steps;
  }
  await time(WARM_UP_STEPS);
  const windows = [];
  while (windows.length < WINDOWS) windows.push(await time(WINDOW_STEPS));
  return windows.sort((a, b) => a - b)[WINDOWS >> 1];
}

async function launch(threads) {
  const children = [];
  function ask(role, order) {
    const child = fork(process.argv[1], [...process.argv.slice(2), `--role=${role}`], {
      timeout: 1000 * TIMEOUT_SECONDS,
    });
    children.push(child);
    child.send(order);
    return new Promise((answer, fail) =>
      child.once("message", answer).once("exit", () => fail(new Error(`a ${role} failed`))),
    );
  }
  const addresses = await Promise.all(range(servers).map((shard) => ask("server", { shard })));
  const [msPerStep] = await Promise.all(range(trainers).map(() => ask("trainer", { addresses, threads })));
  for (const child of children) child.disconnect();
  console.log(JSON.stringify({ threads, bytes: 2 * trainers * values.byteLength, msPerStep }));
}

if (flags.role === "launcher") {
  for (const threads of [0, servers]) await launch(threads);
} else {
  process.on("disconnect", () => process.exit());
  const [order] = await once(process, "message");
  process.send(await { server: serve, trainer: train }[flags.role](order));
}
