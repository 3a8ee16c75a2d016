// Times collectives as nccl-tests does, with a process for each rank, and prints a JSON line for each size.
//   node bench/collectives.mjs [--ranks N] [--threads N] [--sizes BYTES,...] [--listen HOST] [--via COMMAND] [--tls] [CALL]...
// A size is that of the whole array. A time is the median of the slowest rank's, each after a barrier. `wrong` counts the
// elements that differ on all ranks, in a call of its own. --via starts each rank through a command, with {} for the rank.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { parseArgs } from "node:util";
import { Communicator, createUniqueId } from "../dist/collective/api.js";

const text = (value) => ({ type: "string", default: value });
const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    ranks: text("2"),
    sizes: text([10, 14, 17, 20, 23, 26].map((power) => 2 ** power).join()),
    listen: text("127.0.0.1"),
    via: text(""),
    threads: text(),
    tls: { type: "boolean" },
    id: text(),
    rank: text(),
  },
});
const [n, rank] = [Number(flags.ranks), Number(flags.rank)];
const insecure = flags.listen !== "127.0.0.1";
const fixture = (name) => readFileSync(new URL(`../test/fixtures/tls/${name}`, import.meta.url), "utf8");
/** The tests' key is no secret, so this measures TLS and protects nothing. */
const tls = flags.tls && { cert: fixture("job.crt"), key: fixture("job.key"), name: "scull" };

/** Element i of a rank's input. Sums of these are exact in any order. */
const valueOf = (from, i) => from + (i % 251);
const sumOf = (i) => (n * (n - 1)) / 2 + n * (i % 251);
const spread = (n - 1) / n;

/** `data` and `out` have n blocks of b elements. `expected` gives an element of `out`, for those that the call fills. */
const calls = {
  allReduce: { factor: 2 * spread, run: (one, data) => one.allReduce(data), inPlace: true, expected: sumOf },
  broadcast: { factor: 1, run: (one, data) => one.broadcast(data), inPlace: true, expected: (i) => valueOf(0, i) },
  reduce: {
    factor: 1,
    run: (one, data) => one.reduce(data),
    inPlace: true,
    expected: (i) => (rank === 0 ? sumOf(i) : valueOf(rank, i)),
  },
  allGather: {
    factor: spread,
    run: (one, data, out, b) => one.allGather(data.subarray(0, b), out),
    expected: (i, b) => valueOf(Math.floor(i / b), i % b),
  },
  reduceScatter: {
    factor: spread,
    run: (one, data, out, b) => one.reduceScatter(data, out.subarray(0, b)),
    expected: (i, b) => (i < b ? sumOf(rank * b + i) : 0),
  },
  allToAll: {
    factor: spread,
    run: (one, data, out) => one.allToAll(data, { out }),
    expected: (i, b) => valueOf(Math.floor(i / b), rank * b + (i % b)),
  },
  sendRecv: {
    factor: 1,
    run: (one, data, out) => Promise.all([one.send(data, (rank + 1) % n), one.recv(out, (rank + n - 1) % n)]),
    expected: (i) => valueOf((rank + n - 1) % n, i),
  },
};
const chosen = positionals.length > 0 ? positionals : ["allReduce"];
const unknown = chosen.find((name) => !calls[name]);
if (unknown) throw new Error(`expected some of ${Object.keys(calls).join(", ")}, found ${unknown}`);

async function measure(one, name, size) {
  const [{ factor, run, inPlace, expected }, b] = [calls[name], Math.floor(size / 4 / n)];
  const data = new Float32Array(n * b).map((_, i) => valueOf(rank, i));
  const out = inPlace ? data : new Float32Array(n * b);
  await run(one, data, out, b);
  const wrong = Float64Array.of(out.reduce((count, value, i) => count + (value !== expected(i, b)), 0));
  await one.allReduce(wrong);

  data.fill(0);
  const times = new Float64Array(2 * Math.min(1000, Math.max(9, Math.floor(2 ** 26 / size))));
  for (let i = 0; i < times.length; i++) {
    await one.barrier();
    const began = performance.now();
    await run(one, data, out, b);
    times[i] = performance.now() - began;
  }
  await one.allReduce(times, { op: "max" });
  // The first half is a warm-up.
  const ms = times.slice(times.length / 2).sort()[times.length >> 2];
  const algbw = data.byteLength / ms / 1e6;
  return { call: name, ranks: n, bytes: data.byteLength, ms, algbw, busbw: algbw * factor, wrong: wrong[0] };
}

if (flags.id) {
  const threads = flags.threads === undefined ? undefined : Number(flags.threads);
  const one = await Communicator.join(flags.id, rank, n, { threads, tls, insecure });
  for (const name of chosen) {
    for (const size of flags.sizes.split(",").map(Number)) {
      const figures = await measure(one, name, size);
      if (rank === 0) console.log(JSON.stringify(figures));
      if (figures.wrong > 0) process.exitCode = 1;
    }
  }
  await one.close();
} else {
  const id = await createUniqueId({ listen: `${flags.listen}:0`, tls, insecure, timeout: 60 });
  const ranks = Array.from({ length: n }, async (_, own) => {
    const via = flags.via.replaceAll("{}", own).split(" ").filter(Boolean);
    const [program, ...args] = [...via, process.execPath, ...process.argv.slice(1), "--id", id, "--rank", own];
    const [code] = await once(spawn(program, args, { stdio: "inherit" }), "exit");
    if (code !== 0) process.exitCode = 1;
  });
  await Promise.all(ranks);
}
