// How trainers pass from one generation to the next. They run inside the test's own process, over real sockets, and a loss
// is thrown where a trainer reports an event.
import { describe, expect, test } from "vitest";
import { PeerLostError, parseAddress } from "../../../dist/rpc/index.js";
import { freeAddresses, serveHere, trainTogether } from "../../pserver/support.js";
import { type Event, Workspace } from "../../support/cli.js";
import { areIdentical, heartFiles, metricsOf, type Options, trainHere } from "../../support/runs.js";

const rows = heartFiles.heart_scale.trimEnd().split("\n");
const work = new Workspace({
  ...heartFiles,
  "split.yaml": heartFiles["job.yaml"].replace("train: heart_scale", "train: [first, second], split: files"),
  first: rows.slice(0, 100).join("\n"),
  second: rows.slice(100).join("\n"),
});

/** A `watch` that ends the generation at each of these moments in turn. */
function losing(...moments: ((event: Event) => boolean)[]) {
  return (event: Event) => {
    if (!moments[0]?.(event)) return;
    moments.shift();
    throw new PeerLostError("something was lost");
  };
}
const at = (name: string, pass?: number) => (event: Event) => event.event === name && (!pass || event.pass === pass);
const named = (events: Event[], name: string) => events.filter(at(name));

/** Starts a server, and gives the way to start each of its trainers. */
async function jobAt(out: string, common: Options) {
  const servers = [(await serveHere()).address];
  return (rank: number, own: Options = {}, folder = out) =>
    trainHere(work, folder, { ...common, ...own, join: { rank, servers } });
}

describe("losses at the start, in a pass and at the very end change no bit and no metric", () => {
  const solver = (type: string) => ({ job: "linear.yaml", set: [`optimizer={type: ${type}}`, "train={passes: 5}"] });
  test.for<[string, string, Options]>([
    ["lbfgs", "sync", solver("lbfgs")],
    ["shotgun", "sync", solver("shotgun")],
    ["bf16", "sync", { set: ["cluster.wire=bf16"] }],
    ["elastic", "elastic", {}],
    ["patience", "sync", { set: ["data.validation=0.2", "train.patience=2"] }],
    ["split", "sync", { job: "split.yaml" }],
  ])("of a job with %s", async ([name, mode, options]) => {
    const watch = losing(at("start"), at("pass", 3), at("done"));
    expect(
      named(await trainTogether(work, name, { mode, trainers: 2 }, { ...options, watch }), "recovery"),
    ).toHaveLength(3);
    await trainTogether(work, `${name}-unbroken`, { mode, trainers: 2 }, options);
    expect(await areIdentical(work.path(name), work.path(`${name}-unbroken`))).toBe(true);
    const [found, expected] = [name, `${name}-unbroken`].map((run) =>
      metricsOf(work.path(run)).map(({ event, pass, validation, bestPass, test }) => [
        event,
        pass,
        validation,
        bestPass,
        test,
      ]),
    );
    expect(found).toEqual(expected);
  });
});

describe("a job that waits for no replacement", () => {
  const set = ["cluster.replaceWithin=0", "cluster.slices=2", "train.passes=1000"];

  test("still waits for all its trainers when one joins", async () => {
    const [train, stop] = [await jobAt("joined", { set }), new AbortController()];
    let newcomer: Promise<Event[]> | undefined;
    const watch = ({ event }: Event) => {
      if (event !== "start") return;
      if (newcomer) stop.abort();
      newcomer ??= train(1, { signal: stop.signal });
    };
    const events = await train(0, { watch, signal: stop.signal });
    expect(named(events, "start").map(({ trainers }) => trainers)).toEqual([1, 2]);
    expect(named(await newcomer!, "start").map(({ trainers }) => trainers)).toEqual([2]);
  });

  test("has its checkpoint on disk before anyone leaves", async () => {
    const train = await jobAt("left", { set: [...set, "cluster.trainers=2", "train.checkpointEvery=100000"] });
    const [leave, stop] = [new AbortController(), new AbortController()];
    const order: string[] = [];
    const [, follower] = await Promise.all([
      train(0, {
        isSupervised: true,
        signal: leave.signal,
        watch: ({ event, step }) =>
          event === "pass" ? leave.abort() : event === "checkpoint" && order.push(`saved ${step}`),
      }),
      train(1, {
        signal: stop.signal,
        watch: ({ event, trainers }) => (event === "recovery" ? order.push("left") : trainers === 1 && stop.abort()),
      }),
    ]);
    expect(order).toEqual(["saved 0", "saved 11", "left"]);
    expect(named(follower, "start").map(({ step }) => step)).toEqual([0, 11]);
  });
});

describe("an allReduce job with no server", () => {
  async function peersAt(out: string, common: string[]) {
    const addresses = await freeAddresses(1);
    const rendezvous = { address: parseAddress(addresses[0])! };
    return (rank: number, own: Options = {}) =>
      trainHere(work, out, {
        ...own,
        set: ["cluster.mode=allReduce", "cluster.trainers=2", "cluster.timeout=20", ...common],
        join: { rank, servers: [], rendezvous },
      });
  }

  test("goes by trainer 0's count of restarts, which a replacement does not share", async () => {
    const train = await peersAt("counts", ["train.checkpointEvery=7", "cluster.restarts=1"]);
    const leave = new AbortController();
    const watch = ({ event }: Event) => event === "start" && leave.abort();
    const replacement = train(1, { isSupervised: true, signal: leave.signal, watch }).then(() => train(1));
    for (const events of await Promise.all([train(0), replacement]))
      expect(events.at(-1)).toMatchObject({ event: "done", step: 50 });
  });

  test("keeps its trainers until trainer 0 is done", async () => {
    const train = await peersAt("late", ["cluster.recoveryTimeout=20"]);
    const tested = Promise.all([train(0, { watch: losing(at("done")) }), train(1)]);
    for (const events of await tested) {
      expect(named(events, "recovery")).toHaveLength(1);
      expect(events.at(-1)).toMatchObject({ event: "done", step: 50 });
    }
  });
});

describe("a stop during a recovery", () => {
  const stopAtRecovery = () => {
    const stop = new AbortController();
    const lose = losing(at("pass", 2));
    return { signal: stop.signal, watch: (event: Event) => (event.event === "recovery" ? stop.abort() : lose(event)) };
  };

  test("stops the whole job, once that has recovered", async () => {
    const train = await jobAt("halted", { set: ["cluster.trainers=2", "cluster.lease=30"] });
    for (const events of await Promise.all([train(0, stopAtRecovery()), train(1)]))
      expect(events.at(-1)).toMatchObject({ event: "stopped", step: 21 });
  });

  test("does not wait out a recovery that lacks a trainer", async () => {
    const train = await jobAt("lacking", { set: ["cluster.trainers=2", "cluster.minTrainers=2", "cluster.lease=2"] });
    const [leave, stop] = [new AbortController(), new AbortController()];
    const [events] = await Promise.all([
      train(0, { signal: stop.signal, watch: ({ event }) => event === "recovery" && stop.abort() }),
      train(1, { isSupervised: true, signal: leave.signal, watch: ({ event }) => event === "start" && leave.abort() }),
    ]);
    expect(events.at(-1)).toEqual({ event: "stopped", step: 1, out: work.path("lacking") });
  });
});

test("a supervised trainer takes the lock from another host, even when it is alone", async () => {
  await trainHere(work, "moved", { set: ["train.passes=1"] });
  work.write("moved/lock", JSON.stringify({ pid: 1, host: "elsewhere", startedMs: 0 }));
  await expect(trainHere(work, "moved", { reuse: "resume" })).rejects.toThrow("is in use by process 1 on elsewhere");
  expect(named(await trainHere(work, "moved", { isSupervised: true }), "start")).toMatchObject([{ step: 10 }]);
});

test("a run that replaces the one that it starts from recovers", async () => {
  for (const run of ["own", "own-unbroken"]) await trainHere(work, run, { set: ["train.passes=1"] });
  const from = (init: string) => ({ init, reuse: "overwrite" as const, set: ["cluster.trainers=2"] });
  const [broken, unbroken] = [await jobAt("own", from("own")), await jobAt("own-unbroken", from("own-unbroken"))];
  await Promise.all([broken(0, { watch: losing(at("pass", 3)) }), broken(1), unbroken(0), unbroken(1)]);
  expect(await areIdentical(work.path("own"), work.path("own-unbroken"))).toBe(true);
});

test("a trainer 0 that returns without the job's checkpoint says that it starts again", async () => {
  const train = await jobAt("first-home", { set: ["cluster.trainers=2"] });
  const leave = new AbortController();
  const watch = ({ event }: Event) => event === "pass" && leave.abort();
  const returned = train(0, { isSupervised: true, signal: leave.signal, watch }).then(() =>
    train(0, {}, "second-home"),
  );
  const [events] = await Promise.all([returned, train(1, {}, "no-home")]);
  expect(named(events, "note").map(({ message }) => message)).toContain(
    `${work.path("second-home")} has no checkpoint of this job, so it starts from the beginning`,
  );
  expect(named(events, "start")).toMatchObject([{ step: 0 }]);
});

test("a lone supervised trainer does not take the folder back from its successor", async () => {
  const successor = JSON.stringify({ pid: 1, host: "elsewhere", startedMs: 0 });
  const watch = ({ event }: Event) => event === "start" && work.write("deposed/lock", successor);
  await expect(trainHere(work, "deposed", { isSupervised: true, watch })).rejects.toThrow(
    "another run has taken it over",
  );
});
