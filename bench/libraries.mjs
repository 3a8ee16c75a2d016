// Times the two pieces that scull has in place of a library's, beside that library, and prints a JSON line for each.
//   node bench/libraries.mjs
import { fork } from "node:child_process";
import { once } from "node:events";
import Papa from "papaparse";
import { Random, range } from "../dist/compute/index.js";
import { splitSimple } from "../dist/data/formats/csv-simple.js";
import { services } from "../dist/proto/index.js";
import { connect, Http2Transport, listen, openStream, PIECE_SIZE, runCall } from "../dist/rpc/index.js";

const RUNS = 7;
const PIECES = 128;
const { ParameterServer } = services();

async function report(work, by, bytes, run) {
  const times = [];
  while (times.length < RUNS) {
    const began = performance.now();
    await run();
    times.push(performance.now() - began);
  }
  const ms = times.sort((a, b) => a - b)[RUNS >> 1];
  console.log(JSON.stringify({ work, by, megabytesPerSecond: bytes / ms / 1e3 }));
}

/** Both turn blocks of lines into numbers. */
async function compareCsv() {
  const random = new Random(0);
  const line = () => `${range(8).map(() => random.normal().toFixed(4))}\n`;
  const blocks = range(256).map(() => range(1000).map(line).join(""));
  const splitters = {
    scull: (text) => splitSimple(text, ",", false),
    "Papa Parse": (text) => new Papa.Parser({ delimiter: ",", newline: "\n" }).parse(text, 0, true).data,
  };
  for (const [by, split] of Object.entries(splitters))
    await report("csv", by, blocks.join("").length, () => {
      for (const text of blocks) for (const row of split(text)) row.map(Number);
    });
}

/** Both stream a gradient to another process. Which client connects decides which side of the server answers. */
async function compareWire() {
  const server = fork(process.argv[1]);
  const [address] = await once(server, "message");
  const requests = Array(PIECES).fill({ values: Buffer.alloc(4 * PIECE_SIZE, 1) });
  const transport = new Http2Transport();
  const client = connect(address, ParameterServer);
  const pushes = {
    scull: () => runCall(openStream(transport, address, ParameterServer.Push), 60, requests, () => {}),
    "grpc-js": async () => {
      const call = client.Push(() => {});
      for (const request of requests) await new Promise((sent) => call.write(request, sent));
      const [{ code, details }] = await once(call.end(), "status");
      if (code !== 0) throw new Error(details);
    },
  };
  for (const [by, push] of Object.entries(pushes)) await report("push", by, 4 * PIECE_SIZE * PIECES, push);
  transport.close();
  client.close();
  server.disconnect();
}

async function takePushes() {
  async function Push(call) {
    while (await call.read());
    await call.write({});
  }
  const listener = await listen({ host: "127.0.0.1", port: 0 }, { Push: ParameterServer.Push }, {}, { Push });
  process.on("disconnect", listener.close).send(listener.address);
}

if (process.send) await takePushes();
else {
  await compareCsv();
  await compareWire();
}
