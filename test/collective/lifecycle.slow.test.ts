// Joining, groups, splitting and shrinking, and what ranks are told when something goes wrong.
import { once } from "node:events";
import { promisify } from "node:util";
import { Server, ServerCredentials } from "@grpc/grpc-js";
import { describe, expect, onTestFinished, test } from "vitest";
import { CollectiveError, Communicator, createUniqueId } from "../../dist/collective/api.js";
import { PeerMesh } from "../../dist/collective/index.js";
import { registerRank, parseId } from "../../dist/collective/rendezvous.js";
import { range } from "../../dist/compute/index.js";
import { services } from "../../dist/proto/index.js";
import { connect, toFloats } from "../../dist/rpc/index.js";
import { Deferred } from "../../dist/util/index.js";
import { asBytes } from "../../dist/util/memory.js";
import { importing, startChild } from "../support/child.js";
import { hasSignals } from "../support/cli.js";
import { onEach, ranksOf } from "./support.js";

const failureOf = (work: Promise<unknown>) =>
  work.then(
    () => undefined as never,
    (error) => error as CollectiveError,
  );

async function sumOfRanks(one: Communicator, own = one.rank): Promise<number> {
  const data = Float32Array.of(own);
  return one.allReduce(data).then(() => data[0]);
}

describe("joining", () => {
  test("refuses a duplicate rank, another size and another token, and the rest go on", async () => {
    const id = await createUniqueId();
    const duplicates = [0, 0].map((rank) => Communicator.join(id, rank, 2));
    expect((await Promise.race(duplicates.map(failureOf))).message).toContain("it has a rank 0 already");
    await expect(Communicator.join(id, 1, 3)).rejects.toThrow("the others expect 2 ranks, not 3");
    await expect(Communicator.join(`${id}x`, 1, 2)).rejects.toThrow("another job or communicator");
    const all = await Promise.all([Promise.any(duplicates), Communicator.join(id, 1, 2)]);
    expect(await onEach(all, sumOfRanks)).toEqual([1, 1]);
    await onEach(all, (one) => one.close());
  });

  test("gives up at its deadline, and names who is missing", async () => {
    const id = await createUniqueId({ timeout: 5 });
    await expect(Communicator.join(id, 1, 3, { timeout: 2 })).rejects.toThrow("waiting for rank 0, rank 2");
  });

  test("sends a rank to the rendezvous's machine by the name that it knows, not by that machine's own", async () => {
    const { address, token } = parseId(await createUniqueId())!;
    const meetings = ["127.0.0.1", "localhost"].map((host, rank) =>
      registerRank(
        { address: { ...address, host }, token },
        { rank, size: 2, ports: [1] },
        { timeoutSeconds: 30, role: "rank" },
      ),
    );
    expect((await Promise.all(meetings)).map(([first]) => first.host)).toEqual(["127.0.0.1", "localhost"]);
  });

  test("needs leave to go beyond loopback", () =>
    expect(createUniqueId({ listen: "0.0.0.0:0" })).rejects.toThrow("give `insecure`"));
});

test("a call with wrong arguments is refused, and has no effect", async () => {
  const [all, data] = [await ranksOf(2), new Float32Array(4)];
  const one: any = all[0];
  for (const [call, message] of [
    [one.allReduce([1, 2]), "data: expected a typed array"],
    [one.allReduce(undefined), "data: expected a typed array"],
    [one.allReduce(undefined, { out: data }), "data: expected a typed array"],
    [one.allGather(data), "out: expected a typed array"],
    [one.recv(undefined, 1), "out: expected a typed array"],
    [one.allReduce(new Uint16Array(2)), "type: expected f16 or bf16"],
    [one.allReduce(data, { op: "mean" }), "op: expected one of sum, prod, min, max, avg"],
    [one.allReduce(data, { out: new Float64Array(4) }), "out: expected 4 f32, found 4 f64"],
    [one.allReduce(data.subarray(0, 2), { out: data.subarray(1, 3) }), "out: overlaps data"],
    [one.allGather(data.subarray(2), data), "not as block 0"],
    [one.allToAll(data.subarray(1)), "expected a multiple of 2 elements"],
    [one.gather(data, undefined), "out: expected a typed array"],
    [one.broadcast(data, { root: 2 }), "root: expected a whole number from 0 to 1"],
    [one.send(data, -1), "peer: expected"],
    [one.shrink([0]), "cannot exclude itself"],
  ].map(([work, words]) => [failureOf(work), words]))
    expect((await call).message).toContain(message);
  expect(await onEach(all, sumOfRanks)).toEqual([1, 1]);
});

test("a barrier holds a rank until all have come", async () => {
  const [first, second, third] = await ranksOf(3);
  let passed = 0;
  const early = [first, second].map((one) => one.barrier().then(() => passed++));
  await Promise.all([first.send(new Int8Array(1), 1), second.recv(new Int8Array(1), 0)]);
  expect(passed).toBe(0);
  await Promise.all([...early, third.barrier()]);
});

test("groups nest, keep their order, and make no call if they throw", async () => {
  await onEach(await ranksOf(2), async (one) => {
    const data = Float32Array.of(one.rank + 1);
    const abandoned = one.group(() => {
      if (one.rank === 0) void one.barrier();
      throw new Error("never mind");
    });
    await expect(abandoned).rejects.toThrow("never mind");
    await one.group(() => {
      void one.group(() => void one.allReduce(data));
      void one.allReduce(data, { op: "prod" });
    });
    expect(data[0]).toBe(9);
  });
});

test("split ranks each colour by key, and leaves the parent usable", async () => {
  const all = await ranksOf(5);
  const found = await onEach(all, async (one) => {
    const child = await one.split(one.rank === 4 ? -1 : one.rank % 2, -one.rank);
    const sums = await Promise.all([sumOfRanks(one), child && sumOfRanks(child, one.rank)]);
    await child?.close();
    return [child?.rank, ...sums];
  });
  expect(found).toEqual([
    [1, 10, 2],
    [1, 10, 4],
    [0, 10, 2],
    [0, 10, 4],
    [undefined, 10, undefined],
  ]);
});

describe("calls that do not match fail on every rank, naming both sides", () => {
  const data = (count = 6) => new Float32Array(count);
  test.for<[string, (one: Communicator) => Promise<void>, string]>([
    ["count", (one) => one.allReduce(data(1 << 20)), "allReduce(1048576 f32, sum, ring)"],
    ["type", (one) => one.allReduce(new Int32Array(6)), "allReduce(6 i32, sum"],
    ["reduction", (one) => one.allReduce(data(), { op: "max" }), "allReduce(6 f32, max"],
    ["kind", (one) => one.barrier(), "barrier()"],
  ])("by %s", async ([, odd, words]) => {
    const errors = await onEach(await ranksOf(3), (one) =>
      failureOf(one.rank === 2 ? odd(one) : one.allReduce(data())),
    );
    for (const error of errors) {
      expect(error).toBeInstanceOf(CollectiveError);
      expect(error.message).toContain(`rank 2 called ${words}`);
      expect(error.message).toMatch(/rank [01] called allReduce\(6 f32, sum/);
    }
  });

  test.for([0, 1])("by root, even if no rank would read what another sends (%i)", async (shift) => {
    const errors = await onEach(await ranksOf(2), (one) =>
      failureOf(one.broadcast(data(), { root: one.rank ^ shift })),
    );
    for (const { message } of errors) expect(message).toMatch(/root 0.*root 1|root 1.*root 0/);
  });

  test("between a send and its recv", async () => {
    const [first, second] = await ranksOf(2);
    const sent = first.send(data(5), 1).catch(() => {});
    await expect(second.recv(data(), 0)).rejects.toThrow("rank 0 sent 5 f32 as message 1, but rank 1 expected 6 f32");
    await sent;
  });

  test("between a close and a recv, though not one of what was sent before", async () => {
    const [[first, second], received] = [await ranksOf(2), data(1)];
    const closed = Promise.all([second.send(Float32Array.of(7), 0), second.close()]);
    await first.recv(received, 1);
    expect(received[0]).toBe(7);
    await expect(first.recv(received, 1)).rejects.toThrow(
      "rank 1 closed the communicator, but rank 0 expected 1 f32 as message 2",
    );
    await closed;
  });

  test("or by a rank that has closed", async () => {
    const [first, second] = await ranksOf(2);
    const closed = second.close();
    await expect(first.barrier()).rejects.toThrow("rank 1 closed the communicator, while others made collective 1");
    await closed;
  });
});

test("at a deadline, the error says who has not made the call", async () => {
  const all = await ranksOf(4, { timeout: 3 });
  const errors = await onEach(all.slice(0, 3), (one) => failureOf(sumOfRanks(one)));
  for (const { message, lost } of errors)
    expect([message, lost]).toEqual([expect.stringMatching(/called by rank 3$/), []]);
});

test("at a deadline, a recv says who has not sent", async () => {
  const [first] = await ranksOf(2, { timeout: 2 });
  await expect(first.recv(new Int8Array(1), 1)).rejects.toThrow(
    "gave up on recv(1 i8) after 2 s of waiting for rank 1",
  );
});

test("a rank that gave a communicator up before another came to it is not taken for lost", async () => {
  const [id, options] = [parseId(await createUniqueId())!, { role: "rank", timeoutSeconds: 30, threads: 0 }];
  const [early, late] = await Promise.all([0, 1].map((rank) => PeerMesh.join(id, rank, 2, options)));
  await early.subset("both", [0, 1]).abort("never mind");
  const smaller = late.subset("both", [0, 1]);
  expect(await failureOf(smaller.guard(new Deferred().promise))).toMatchObject({
    message: "rank 0 has left the communicator",
    lost: [],
  });
  await Promise.all([early, late, smaller].map((mesh) => mesh.close()));
});

test("an abort reaches every rank, with its reason", async () => {
  const [quitter, ...others] = await ranksOf(4);
  const errors = onEach(others, (one) => failureOf(one.barrier()));
  await quitter.abort("no more data");
  for (const { message } of await errors) expect(message).toBe("rank 0 ended the communicator: no more data");
});

describe("with a rank in another process", () => {
  /** That rank is stopped by `signal` after a first all-reduce, and within the next. */
  async function survive(victim: number, signal: NodeJS.Signals, options: { timeout: number; threads: number }) {
    const id = await createUniqueId();
    const child = startChild(`
      const one = await (${importing("collective/api")}).Communicator.join("${id}", ${victim}, 4, { threads: ${options.threads} });
      for (const data = new Float32Array(1 << 20); ; console.log("once")) await one.allReduce(data);`);
    const stopped = child.line().then(() => child.process.kill(signal));
    const work = async (rank: number) => {
      const [one, data] = [await Communicator.join(id, rank, 4, options), new Float32Array(1 << 20)];
      const error = await failureOf(
        (async () => {
          for (;;) await one.allReduce(data);
        })(),
      );
      const smaller = await one.shrink(error.lost);
      await one.close();
      const outcome = { lost: error.lost, rank: smaller.rank, sum: await sumOfRanks(smaller, rank) };
      await smaller.close();
      return outcome;
    };
    const outcomes = await Promise.all(
      range(4)
        .filter((rank) => rank !== victim)
        .map(work),
    );
    await stopped;
    expect(outcomes).toEqual(range(3).map((rank) => ({ lost: [victim], rank, sum: 6 - victim })));
  }

  // The deadline is longer than the test's own, so it is not what finds a death.
  test.for([
    [0, 0],
    [2, 1],
  ])("the others shrink and go on when rank %i is killed, with %i threads", ([victim, threads]) =>
    survive(victim, "SIGKILL", { timeout: 600, threads }),
  );

  test("when two die, a shrink that leaves one in says whom to exclude", async () => {
    const id = await createUniqueId();
    const victims = [0, 3].map((rank) =>
      startChild(`await (${importing("collective/api")}).Communicator.join("${id}", ${rank}, 4, { threads: 0 });`),
    );
    const all = await Promise.all([1, 2].map((rank) => Communicator.join(id, rank, 4, { threads: 0 })));
    await Promise.all(victims.map((victim) => victim.kill()));
    expect(await failureOf(all[0].shrink([0]))).toMatchObject({
      message: "shrink([0]) failed: rank 3 died, or did not make the same call in time",
      lost: [0, 3],
    });
    // Rank 1 has given that try up by now, but is not lost.
    expect([[0], [0, 3]]).toContainEqual((await failureOf(all[1].shrink([0]))).lost);
    const smaller = await onEach(all, (one) => one.shrink([0, 3]));
    expect(await onEach(smaller, sumOfRanks)).toEqual([1, 1]);
    await onEach([...all, ...smaller], (one) => one.close());
  });

  test.skipIf(!hasSignals)("and when it freezes", () => survive(1, "SIGSTOP", { timeout: 8, threads: 0 }));

  test("a program ends by itself once it has closed", async () => {
    const child = startChild(`
      const all = await (${importing("collective/api")}).Communicator.all(2, { threads: 1 });
      await Promise.all(all.map((one) => one.allReduce(new Float32Array(1 << 20)).then(() => one.close())));`);
    expect(await once(child.process, "exit")).toEqual([0, null]);
  });
});

test("a rank can be stock grpc-js, as client and as server", async () => {
  const [id, values, received] = [await createUniqueId(), Float32Array.from(range(100_000)), [] as number[]];
  const { token } = parseId(id)!;
  const heard = new Deferred<void>();
  const Transfer = (call: any) =>
    call.on("data", (frame: any) => {
      if (frame.values.length === 0) return;
      for (const value of toFloats(frame.values)) received.push(value);
      heard.resolve();
    });
  const { Rank } = services();
  const server = new Server();
  server.addService(Rank, { Transfer });
  const port = await promisify(server.bindAsync.bind(server))("127.0.0.1:0", ServerCredentials.createInsecure());
  onTestFinished(() => server.forceShutdown());
  const [ours, [{ host, ports }]] = await Promise.all([
    Communicator.join(id, 0, 2, { threads: 0 }),
    registerRank(parseId(id)!, { rank: 1, size: 2, ports: [port] }, { timeoutSeconds: 30, role: "rank" }),
  ]);
  const client: any = connect({ host, port: ports[0] }, Rank);
  onTestFinished(() => (client.close(), ours.abort()));

  const [stream, call] = [client.transfer().on("error", () => {}), { call: "100000 f32", sequence: 1 }];
  for (const frame of [
    { route: { communicator: token, sender: 1, channel: "direct" } },
    call,
    { ...call, values: asBytes(values) },
  ])
    stream.write(frame);
  const echo = new Float32Array(values.length);
  await ours.recv(echo, 1);
  await Promise.all([ours.send(echo, 1), heard.promise]);
  expect(received.join()).toBe(values.join());

  const stray = client.transfer().end({ route: { communicator: "another" } });
  expect((await once(stray.resume(), "error"))[0]).toMatchObject({
    code: 9,
    details: expect.stringContaining("no open communicator"),
  });
});
