// A server, spoken to by a stock grpc-js client: what a late, repeated or misdirected message does to its job.
import { on } from "node:events";
import { describe, expect, onTestFinished, test } from "vitest";
import { services } from "../../dist/proto/index.js";
import { connect, toFloats, toWords } from "../../dist/rpc/index.js";
import { asBytes } from "../../dist/util/memory.js";
import { serveHere } from "./support.js";
import { REFUSED } from "./wire.js";

const SIZE = 1024;

const plan = {
  parameters: [JSON.stringify({ name: "out.weight", shape: [SIZE] })],
  optimizer: JSON.stringify({ type: "sgd", learningRate: 1 }),
  slices: 2,
};

const filled = (value: number) => ({ offset: 0, values: asBytes(new Float32Array(SIZE).fill(value)) });

const replyTo = <Reply>(start: (done: (error: Error | null, reply: Reply) => void) => unknown) =>
  new Promise<Reply>((resolve, reject) => start((error, reply) => (error ? reject(error) : resolve(reply))));

async function dial() {
  const { address, done } = await serveHere();
  const client: any = connect(address, services().ParameterServer);
  onTestFinished(() => client.close());

  function join(changes: object) {
    const stream = client.connect();
    const notices = on(stream, "data");
    stream.on("error", () => {});
    stream.write({ join: { job: "ours", trainers: 2, shards: 1, timeoutSeconds: 50, plan, ...changes } });
    const notice = async () => (await notices.next()).value[0];
    return {
      notice,
      async admission() {
        while (!(await notice()).plan);
      },
      leave: (failure = "") => stream.write({ leave: { failure } }),
      closed: new Promise((resolve) => stream.on("status", resolve)),
    };
  }

  return {
    done,
    join,
    /** For a method with a stream of either kind, it sends one request, and gives the first reply. */
    async call(method: string, request: object) {
      const { requestStream, responseStream } = client[method];
      if (responseStream) return (await client[method](request).toArray())[0];
      return replyTo<any>((reply) =>
        requestStream ? client[method](reply).end(request) : client[method](request, reply),
      );
    },
    pullRows: (request: object) => client.pullRows(request)[Symbol.asyncIterator](),
    push: (header: object, slice: number, value: number) =>
      replyTo((reply) => client.push(reply).end({ header, slice, ...filled(value) })),
    /** The distinct values of the weights. */
    async pull(header: object, squaredNorms?: Buffer) {
      const replies: any[] = await client.pull({ header, squaredNorms }).toArray();
      return [...new Set(replies.flatMap(({ values }) => [...toFloats(Buffer.from(values))]))];
    },
  };
}

const at = (step: number, trainer = 0) => ({ job: "ours", trainer, step });

/** A job of two trainers, whose weights are all 100. */
async function startJob() {
  const server = await dial();
  const members = [0, 1].map((trainer) => server.join({ trainer }));
  await Promise.all(members.map((member) => member.admission()));
  await server.call("write", { header: at(0), vector: "weight", ...filled(100) });
  await server.call("start", { header: at(0), lossScale: [1, 0] });
  return {
    ...server,
    async finishBatch(step: number): Promise<Buffer> {
      const replies = await Promise.all([0, 1].map((rank) => server.call("finishBatch", { header: at(step, rank) })));
      return replies[0].squaredNorms;
    },
    async end() {
      for (const member of members) member.leave();
      await server.done;
    },
  };
}

describe("in a running job", () => {
  test("a message that is repeated counts once", async () => {
    const job = await startJob();
    for (const slice of [1, 1, 0, 0, 1]) await job.push(at(0, slice), slice, slice === 0 ? 1 : 10);
    const squaredNorms = await job.finishBatch(0);
    await job.push(at(0), 0, 1);
    expect(await job.finishBatch(0)).toEqual(squaredNorms);
    expect([await job.pull(at(1), squaredNorms), await job.pull(at(1), squaredNorms)]).toEqual([[89], [89]]);
    await job.end();
  });

  test.each([
    ["another job", { ...at(1), job: "theirs" }, "the call is from another job"],
    ["a rank that the job lacks", at(1, 2), "the call is from another job"],
    ["an earlier step", at(0), "the call is for step 1, but the job is at step 2"],
    ["a later step", at(2), "the call is for step 3, but the job is at step 2"],
  ])("a call from %s is refused, and changes nothing", async (_, header, details) => {
    const job = await startJob();
    const step = async (number: number) => {
      for (const slice of [0, 1]) await job.push(at(number, slice), slice, 1);
      return job.pull(at(number + 1), await job.finishBatch(number));
    };
    expect(await step(0)).toEqual([98]);
    for (const call of [
      () => job.push(header, 0, 50),
      () => job.call("write", { header, vector: "weight", ...filled(0) }),
      () => job.call("start", { header, lossScale: [2, 0] }),
      () => job.call("read", { header, vector: "weight", size: 1 }),
      () => job.call("finishBatch", { header, requested: "STOP" }),
      // Sums are ordered by their sequence numbers, and not by the step.
      ...(header.step === 1 ? [() => job.call("allReduce", { header, terms: [1] })] : []),
      () => job.pull(header, asBytes(Float32Array.of(1))),
    ]) {
      await expect(call()).rejects.toMatchObject({ code: REFUSED, details });
    }
    expect(await step(1)).toEqual([96]);
    await job.end();
  });

  test("a batch with a slice missing, and a sum of another length, are refused until they are mended", async () => {
    const job = await startJob();
    const refuses = (method: string, request: object, reason: string) =>
      expect(job.call(method, request)).rejects.toMatchObject({
        code: REFUSED,
        details: expect.stringContaining(reason),
      });
    await job.push(at(0), 0, 1);
    const [sum, batch] = [
      job.call("allReduce", { header: at(0), terms: [1] }),
      job.call("finishBatch", { header: at(0) }),
    ];
    await job.pull(at(0));
    await refuses("allReduce", { header: at(0, 1), terms: [1, 2] }, "expected 1 terms, found 2");
    await refuses("allReduce", { header: at(0, 1), terms: [1], sequence: 1 }, "yet to come");
    await refuses("finishBatch", { header: at(0, 1) }, "a slice's gradient missing");
    await job.call("allReduce", { header: at(0, 1), terms: [2] });
    await job.push(at(0, 1), 1, 1);
    await job.call("finishBatch", { header: at(0, 1) });
    expect([(await sum).totals, await job.pull(at(1), (await batch).squaredNorms)]).toEqual([[3], [98]]);
    await job.end();
  });

  test("a trainer that comes late is turned away", async () => {
    const job = await startJob();
    await expect(job.join({ trainer: 1 }).admission()).rejects.toThrow("has all its trainers already");
    expect(await job.pull(at(0))).toEqual([100]);
    await job.end();
  });
});

describe("while trainers join", () => {
  test.each([
    [{ job: "theirs" }, "trainer 0 has another job"],
    [{ trainers: 3 }, "trainer 0 expects 2 trainers, not 3"],
    [{ shard: 1, shards: 2 }, "trainer 0 lists the servers in another order or number"],
  ])("a stray with %o that comes first does not take a member's place", async (changes, reason) => {
    const server = await dial();
    const stray = server.join({ trainer: 1, ...changes });
    await stray.notice();
    const member = server.join({ trainer: 1 });
    expect((await member.notice()).missing).toContain(0);
    await Promise.all([server.join({ trainer: 0 }).admission(), member.admission()]);
    await expect(stray.admission()).rejects.toThrow(reason);
  });

  test("a stray that gives up before trainer 0 comes does not fail the job", async () => {
    const server = await dial();
    const stray = server.join({ trainer: 1, job: "theirs" });
    stray.leave("gave up");
    await stray.closed;
    const admissions = [0, 1].map((trainer) => server.join({ trainer }).admission());
    await expect(Promise.all(admissions)).resolves.toHaveLength(2);
  });

  test("a member that another server turned away is not waited for", async () => {
    const server = await dial();
    const members = [0, 1].map((trainer) => server.join({ trainer }));
    await Promise.all(members.map((member) => member.admission()));
    members[1].leave();
    await expect(members[0].notice()).rejects.toThrow("trainer 1 left before training began");
    await expect(server.done).rejects.toThrow("trainer 1 left before training began");
  });
});

/** A job of one trainer, whose only weights are a table of four zeros. */
async function startTableJob() {
  const server = await dial();
  const tables = [JSON.stringify({ name: "table", size: 1, rows: 4 })];
  await server.join({ trainers: 1, plan: { ...plan, parameters: [], slices: 1, tables } }).admission();
  await server.call("start", { header: at(0), lossScale: [1, 0] });
  return server;
}

const keysOf = (...ids: bigint[]) => asBytes(BigUint64Array.from(ids));

test("a call about rows that do not fit a table is refused, and a repeated push counts once", async () => {
  const server = await startTableJob();
  const push = {
    header: at(0),
    table: "table",
    keys: keysOf(3n),
    counts: asBytes(Uint32Array.of(1)),
    values: asBytes(Float32Array.of(5)),
  };
  const pull = { header: at(0), store: "table", keys: keysOf(3n, 0n) };

  for (const [method, request, reason] of [
    ["pushRows", { ...push, table: "other" }, 'a table "other"'],
    ["pushRows", { ...push, keys: keysOf(4n) }, "not in this shard"],
    ["pushRows", { ...push, values: Buffer.alloc(8) }, "needs a count above 0 and 1 values"],
    ["pushRows", { ...push, header: at(1) }, "the job is at step 1"],
    ["pullRows", { ...pull, keys: keysOf(2n ** 32n) }, "not in this shard"],
    ["pullRows", { ...pull, keys: Buffer.alloc((1 << 20) + 8) }, "expected at most"],
    ["pullRows", { ...pull, header: at(1) }, "the job is at step 1"],
    ["pullRows", { ...pull, header: at(1), isEarly: true }, "only rows for training"],
    ["pullRows", { ...pull, header: at(2), isEarly: true, training: true }, "the job is at step 1"],
    ["pullRows", { ...pull, recurring: 3 }, "the recurring keys"],
    ["saveShard", { header: at(0), tag: "../../.." }, "8 hex digits"],
    ["saveShard", { header: at(0), tag: "00000000" }, "cannot save"],
    ["pullRows", { ...pull, vector: "mean" }, 'has no "mean"'],
    ["listRows", pull, "has no page 0"],
    ["writeRows", pull, "training has started"],
  ] as const)
    await expect(server.call(method, request)).rejects.toMatchObject({
      code: REFUSED,
      details: expect.stringContaining(reason),
    });

  await Promise.all([server.call("pushRows", push), server.call("pushRows", push)]);
  const { tableSquares } = await server.call("finishBatch", { header: at(0) });
  expect(tableSquares.filter(Boolean)).toEqual([25]);
  await server.pull(at(1), asBytes(Float32Array.of(25)));
  expect([...toFloats((await server.call("pullRows", { ...pull, header: at(1) })).values)]).toEqual([-5, 0]);
});

test("an early pull sends the recurring keys' rows only after the step, and corrects the others that it changes", async () => {
  const server = await startTableJob();
  const early = { header: at(1), store: "table", training: true, isEarly: true };
  const replies = server.pullRows({ ...early, keys: keysOf(0n, 1n, 3n), recurring: 1 });
  const next = async () => {
    const { first, indices, values } = (await replies.next()).value;
    return { first, indices: [...toWords(indices)], values: [...toFloats(values)] };
  };
  expect(await next()).toEqual({ first: 0, indices: [], values: [0, 0] });

  const gradient = {
    keys: keysOf(3n, 1n),
    counts: asBytes(Uint32Array.of(1, 1)),
    values: asBytes(Float32Array.of(3, 4)),
  };
  await server.call("pushRows", { header: at(0), table: "table", ...gradient });
  await server.call("finishBatch", { header: at(0) });
  await server.pull(at(1), asBytes(Float32Array.of(25)));
  expect([await next(), await next()]).toEqual([
    { first: 2, indices: [], values: [-3] },
    { first: 0, indices: [1], values: [-4] },
  ]);
  expect((await replies.next()).done).toBe(true);
});
