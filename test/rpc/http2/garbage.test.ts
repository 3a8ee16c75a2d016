// Each thread of the wire gets V8's collector through a flag that all threads share.
import { once } from "node:events";
import { Worker } from "node:worker_threads";
import { expect, test } from "vitest";

const THREADS = 4;
const PROGRAM = `
  const { workerData: { url, arrived } } = require("node:worker_threads");
  import(url).then(({ countReceived }) => {
    Atomics.add(arrived, 0, 1);
    while (Atomics.load(arrived, 0) < ${THREADS});
    countReceived(2 ** 30);
  });`;

test("threads that first collect at the same moment all succeed", async () => {
  const url = String(new URL("../../../dist/rpc/http2/garbage.js", import.meta.url));
  for (let round = 0; round < 3; round++) {
    const workerData = { url, arrived: new Int32Array(new SharedArrayBuffer(4)) };
    const exits = Array.from({ length: THREADS }, () => once(new Worker(PROGRAM, { eval: true, workerData }), "exit"));
    expect((await Promise.all(exits)).flat()).toEqual(Array(THREADS).fill(0));
  }
});
