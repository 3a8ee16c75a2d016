// Seeded malformed messages, sent to a server's own process in the middle of a real job. The trainers are held still at
// two moments of a step, and what they have sent so far is the stuff that messages are made from.
import { expect, onTestFinished, test, vi } from "vitest";
import { Random, range } from "../../dist/compute/index.js";
import { Connection } from "../../dist/pserver/client/connection.js";
import { Deferred } from "../../dist/util/index.js";
import { parseAddress } from "../../dist/rpc/index.js";
import { asBytes } from "../../dist/util/memory.js";
import { Workspace } from "../support/cli.js";
import { areIdentical, trainHere } from "../support/runs.js";
import { clicks, csv, embed, JOB } from "./tables/support.js";
import { startServers, trainTogether } from "./support.js";
import { methods, OK, rawCaller, REFUSED, ways } from "./wire.js";

const work = new Workspace({ "job.yaml": JOB, "clicks.csv": csv(clicks(320, 50)) });
const set = [embed("capacity: 512"), "cluster.trainers=2"];

/** No two flips of bits make this of step 0, nor the next of this. */
const STEP = 7;
const [TABLE, BLOCK] = ["embed.weight", 1024];
const [HUGE, LONG] = [2 ** 32 - 1, "é".repeat(5000)];
const zeros = (bytes: number) => Buffer.alloc(bytes);

/** Records the trainers' first message of each kind at each step, and stops both before the first of a step's `name`. */
function intercept() {
  const sent = new Map<string, any>();
  const holds = new Map<string, { count: number; reached: Deferred<void>; released: Deferred<void> }>();
  const note = async (name: string, request: any) => {
    const key = `${name} ${request.header.step}`;
    if (!sent.has(key)) sent.set(key, methods[name].requestDeserialize(methods[name].requestSerialize(request)));
    const hold = holds.get(key);
    if (hold && ++hold.count === 2) hold.reached.resolve();
    await hold?.released.promise;
  };
  const { call, stream } = Connection.prototype as any;
  vi.spyOn(Connection.prototype, "call").mockImplementation(async function (this: Connection, name, request) {
    await note(name, { header: this.header, ...request });
    return call.call(this, name, request);
  });
  vi.spyOn(Connection.prototype, "stream").mockImplementation(function (this: unknown, name, requests, ...rest) {
    async function* noted() {
      for await (const request of requests) yield (await note(name, request), request);
    }
    return stream.call(this, name, noted(), ...rest);
  });
  onTestFinished(() => void vi.restoreAllMocks());
  const holdAt = (name: string, step: number) => {
    const hold = { count: 0, reached: new Deferred<void>(), released: new Deferred<void>() };
    holds.set(`${name} ${step}`, hold);
    return hold;
  };
  return { sent, holdAt };
}

/** Calls of the step at hand, each with one thing wrong. */
function faultsOf(sent: Map<string, any>): [name: string, request: object][] {
  const [push, rows] = [sent.get("Push 0"), sent.get("PushRows 0")];
  const read = { vector: "weight", size: 1 };
  const faults: Record<string, [sound: object, ...wrong: object[]]> = {
    Write: [push, { vector: "weight" }, { values: zeros(3) }],
    Start: [{}, { lossScale: [1] }, { lossScale: [NaN, 0] }, { lossScale: [0, 0] }],
    Read: [read, { size: 0 }, { size: HUGE }, { offset: 2 ** 63 }, { offset: 4 * BLOCK }, { vector: LONG }],
    Push: [push, { slice: 2 }, { slice: HUGE }, { offset: 1 }, { offset: 2 ** 63 }, { values: zeros(4) }],
    FinishBatch: [{}, { requested: 77 }, { pass: 2 ** 63 }, { outerStep: 2 ** 50 }],
    Pull: [{}, { scaleAndProceed: [1] }, { scaleAndProceed: Array(1000).fill(1) }, { lossScale: [1, 0, 0] }],
    PullRows: [
      sent.get("PullRows 0"),
      { store: "../../model.safetensors" },
      { store: "__proto__" },
      { store: LONG.repeat(50) },
      { keys: zeros(12) },
      { keys: zeros(2 ** 20 + 8) },
      { vector: "constructor" },
      { pass: 2 ** 63 },
    ],
    PushRows: [
      rows,
      { table: "" },
      { piece: HUGE },
      { sumOrder: 2 ** 63 },
      { keys: zeros(7) },
      { counts: zeros(rows.counts.length) },
      { values: zeros(rows.values.length + 4) },
    ],
    WriteRows: [{ store: TABLE }, {}, { entries: { keys: zeros(8), scores: zeros(8) }, values: zeros(32) }],
    ListRows: [{ store: TABLE }, { page: HUGE }, { store: LONG }],
    CountRows: [{}, { store: "/" }],
    SaveShard: [{ tag: "0000000a" }, {}, { tag: "/etc/abc" }, { tag: "0000000b", vectors: ["none"] }, { lock: "" }],
    RunVectorOps: [{}, {}, { operations: Array(100).fill({}) }],
    AllReduce: [{}, { sequence: 2 ** 40 }, { sequence: 1e6, terms: [1] }, { terms: Array(2 ** 17 + 1).fill(0) }],
    Send: [
      { destination: 1 },
      { destination: 0 },
      { destination: HUGE },
      { values: zeros(5) },
      { values: zeros(2 ** 20 + 4) },
    ],
    Recv: [{}, { source: 0 }, { source: HUGE }],
    Claim: [{}, {}, { ending: 9 }, { round: { end: 2 ** 63 } }],
  };
  const header = { ...push.header, trainer: 0, step: STEP };
  const stamps = [null, { job: "theirs" }, { trainer: 2 }, { trainer: HUGE }, { generation: 1 }]
    .concat([STEP - 1, STEP + 2, 2 ** 63].map((step) => ({ step })) as never)
    .map((change) => change && { ...header, ...change });
  return Object.entries(faults).flatMap(([name, [sound, ...wrong]]) =>
    [
      ...wrong.map((change) => ({ ...sound, header, ...change })),
      ...stamps.map((other) => ({ ...sound, ...sent.get(`${name} 0`), header: other })),
    ].map((request): [string, object] => [name, request]),
  );
}

/**
 * Sound messages that change nothing once a batch is finished: repeats of that step's, and others of step 0. A member's
 * next call with a flipped bit in its values would be no less sound, and so is not among them.
 */
function seedsOf(sent: Map<string, any>): [name: string, bytes: Buffer][] {
  const [now, old] = [STEP, 0].map((step) => sent.get(`Push ${step}`).header);
  const plan = { parameters: [JSON.stringify({ name: "w", shape: [4] })], optimizer: '{"type":"sgd"}', slices: 1 };
  const seeds = {
    ...Object.fromEntries(
      ["Push", "PushRows", "PullRows", "FinishBatch", "Pull"].map((name) => [name, sent.get(`${name} ${STEP}`)]),
    ),
    Write: { ...sent.get("Write 0"), header: now, values: zeros(64) },
    Start: { header: now, lossScale: [2, 0] },
    Read: { header: now, vector: "weight", offset: 5, size: 100 },
    WriteRows: { header: now, store: TABLE, entries: { keys: zeros(8), scores: zeros(8) }, values: zeros(32) },
    ListRows: { header: now, store: TABLE, page: 0 },
    CountRows: { header: now, store: TABLE },
    RunVectorOps: { header: now, operations: [{ kind: "DOT", vectors: ["weight", "weight"] }] },
    Claim: { header: now, round: { end: 3 } },
    AllReduce: { header: old, terms: [1, 2] },
    Send: { header: old, destination: 1, values: zeros(16) },
    Recv: { header: old, source: 1 },
    Connect: { join: { job: now.job, trainers: 2, shards: 1, timeoutSeconds: 50, plan } },
    AssignRank: { job: "theirs", initialRank: 1, trainers: 2, leaseSeconds: 10, isRecovering: true },
  };
  return Object.entries(seeds).map(([name, request]) => [name, methods[name].requestSerialize(request)]);
}

function mutated(sound: Buffer, random: Random): Buffer {
  const below = (count: number) => Math.floor(random.uniform() * count);
  const noise = (length: number) => Buffer.from(range(length).map(() => below(256)));
  const flipped = (within: number) => {
    const bytes = Buffer.from(sound);
    for (let flips = 1 + below(2); flips > 0; flips--) bytes[below(Math.min(within, bytes.length))] ^= 1 << below(8);
    return bytes;
  };
  return [
    () => noise(below(200)),
    () => sound.subarray(0, below(sound.length)),
    () => flipped(Infinity),
    // A tensor comes last, so the fields that say where it goes are near the front.
    () => flipped(128),
    () => Buffer.concat([sound, noise(1 + below(6))]),
    // A field that claims 4 GiB.
    () => Buffer.concat([sound, Buffer.of(((1 + below(15)) << 3) | 2, 255, 255, 255, 255, 15)]),
  ][below(6)]();
}

test(
  "malformed messages neither crash a server nor change its weights, and its job ends with the same bits",
  { timeout: 240_000 },
  async () => {
    await trainTogether(work, "calm", { mode: "sync", trainers: 2 }, { set });
    const { servers, connect } = await startServers(work, 1);
    const [address, { sent, holdAt }] = [parseAddress(connect)!, intercept()];
    const [beforeStep, beforeUpdate] = [holdAt("FinishBatch", STEP), holdAt("Pull", STEP + 1)];
    const runs = Promise.all(
      ["stormy", "elsewhere"].map((out, rank) => trainHere(work, out, { set, join: { rank, servers: [address] } })),
    );
    const send = rawCaller(address);
    const ask = async (name: string, request: object) => {
      const header = { ...sent.get("Push 0").header, step: STEP };
      const { code, details, replies } = await send(
        "bulk",
        name,
        methods[name].requestSerialize({ header, ...request }),
      );
      expect(code, details).toBe(OK);
      return methods[name].responseDeserialize(replies[0]);
    };
    const state = async () => {
      const { entries } = await ask("ListRows", { store: TABLE });
      const rows = await ask("PullRows", { store: TABLE, keys: entries.keys, vector: "weight" });
      return { entries, rows: rows.values, dense: (await ask("Read", { vector: "weight", size: 4 * BLOCK })).values };
    };

    await Promise.race([beforeStep.reached.promise, runs]);
    const before = await state();
    expect([before.rows, before.dense].map((bytes) => bytes.some(Boolean))).toEqual([true, true]);
    for (const way of ways) {
      for (const [name, request] of faultsOf(sent)) {
        const { code, details } = await send(way, name, methods[name].requestSerialize(request));
        expect(code, `${way} ${name} ${JSON.stringify(request).slice(0, 300)}: ${details}`).toBe(REFUSED);
      }
      const tooLong = { "grpc-js": "Error deserializing request", bulk: "request: expected 0 to" }[way];
      for (const name of ["Push", "AllReduce", "RunVectorOps"]) {
        const bytes = methods.Send.requestSerialize({ values: zeros(2 ** 21) });
        expect((await send(way, name, bytes)).details).toContain(tooLong);
      }
      expect((await send(way, "Pull", zeros(2 ** 24 + 1))).code, "RESOURCE_EXHAUSTED").toBe(8);
    }
    expect(await state()).toEqual(before);
    beforeStep.released.resolve();

    await Promise.race([beforeUpdate.reached.promise, runs]);
    const update = sent.get(`Pull ${STEP + 1}`);
    for (const change of [
      { squaredNorms: zeros(4) },
      { squaredNorms: zeros(3) },
      { squaredNorms: asBytes(new Float32Array(2 ** 20)) },
      { header: { ...update.header, step: STEP + 2 } },
    ])
      expect((await send("bulk", "Pull", methods.Pull.requestSerialize({ ...update, ...change }))).code).toBe(REFUSED);

    const [random, seeds, codes] = [new Random("fuzz"), seedsOf(sent), new Set<number>()];
    for (let round = 0; round < 100; round++) {
      const calls = seeds.flatMap(([name, sound]) =>
        ways.map(async (way) => {
          const bytes = mutated(sound, random);
          const { code, details } = await send(way, name, bytes);
          // Taken, refused, not decoded, not a bulk call, or sent to ask for a rank: neither left waiting, nor the job's failure.
          const allowed = [OK, REFUSED, 13, 12, ...(name === "Connect" ? [15] : [])];
          expect(allowed, `${way} ${name} ${bytes.subarray(0, 200).toString("hex")}: ${details}`).toContain(code);
          codes.add(code);
        }),
      );
      await Promise.all(calls);
    }
    expect([...codes]).toEqual(expect.arrayContaining([OK, REFUSED, 13]));
    expect(await state()).toEqual(before);
    beforeUpdate.released.resolve();

    const [events] = await runs;
    await servers[0].succeeds();
    expect(events.filter(({ event }) => event === "recovery")).toEqual([]);
    expect(await areIdentical(work.path("stormy"), work.path("calm"))).toBe(true);
  },
);
