// A trainer that is lost under `sync` costs no step that the servers have taken.
import { afterEach, expect, test, vi } from "vitest";
import { Connection } from "../../../dist/pserver/client/connection.js";
import { PeerLostError } from "../../../dist/rpc/index.js";
import { trainTogether } from "../../pserver/support.js";
import { clicks, csv, embed, JOB } from "../../pserver/tables/support.js";
import { type Event, hasSignals, Workspace } from "../../support/cli.js";
import { areIdentical, metricsOf, trainHere } from "../../support/runs.js";

// A pass has 5 steps.
const work = new Workspace({
  "job.yaml": JOB.replace("  out:", "  norm: { type: batchNorm }\n  out:").replace(
    "clicks.csv",
    "clicks.csv, validation: 0.2",
  ),
  "clicks.csv": csv(clicks(200, 500)),
});
const COMMON = [
  embed("capacity: 128"),
  "cluster.slices=2",
  "train.checkpointEvery=1000000",
  "cluster.replaceWithin=60",
];

const startsIn = (events: Event[]) => events.filter(({ event }) => event === "start").map(({ step }) => step);

/** Fails the first of trainer 0's calls that `isChosen`, and holds back those that `isWithheld` until then. */
function failAt(isChosen: (call: any) => boolean, isWithheld = (_call: any) => false) {
  let hasFailed = false;
  const withheld: (() => void)[] = [];
  for (const method of ["call", "stream"] as const) {
    const original = Connection.prototype[method] as any;
    vi.spyOn(Connection.prototype, method).mockImplementation(async function (this: any, name, ...rest) {
      const call = { name, step: this.header.step, shard: this.join.shard, trainer: this.join.trainer };
      if (!hasFailed && isWithheld(call)) {
        await new Promise<void>((release) => withheld.push(release));
        throw new PeerLostError("a link broke");
      }
      if (hasFailed || call.trainer > 0 || !isChosen(call)) return original.call(this, name, ...rest);
      if (name === "Pull") await original.call(this, name, ...rest);
      hasFailed = true;
      for (const release of withheld) release();
      throw new PeerLostError("a link broke");
    });
  }
}
afterEach(() => void vi.restoreAllMocks());

const pullTo = (shard: number, step: number) => (call: any) =>
  call.name === "Pull" && call.step === step && call.shard === shard;
const finishing = (step: number) => (call: any) => call.name === "FinishBatch" && call.step === step;

test.for([
  { when: "within a pass", chosen: finishing(7), from: 7 },
  { when: "in the first step of a pass", chosen: finishing(5), from: 5 },
  { when: "when only server 0 has applied a step", chosen: pullTo(0, 3), withheld: pullTo(1, 3), from: 3 },
  { when: "when only server 1 has", chosen: pullTo(1, 8), withheld: pullTo(0, 8), from: 8 },
  { when: "after a pass that may be the best", chosen: finishing(7), set: ["train.best=auc"], from: 0 },
])(
  "a failure $when goes on from step $from, to the unbroken bits and costs",
  async ({ chosen, withheld, set = [], from }) => {
    const options = { set: [...COMMON, ...set], reuse: "overwrite" as const };
    await trainHere(work, "unbroken", options);
    failAt(chosen, withheld);
    const out = `broken-${from}`;
    expect(startsIn(await trainTogether(work, out, { mode: "sync", trainers: 2, servers: 2 }, options))).toEqual([
      0,
      from,
    ]);
    expect(await areIdentical(work.path("unbroken"), work.path(out))).toBe(true);
    const [expected, found] = ["unbroken", out].map((run) =>
      metricsOf(work.path(run)).filter(({ event }) => event === "pass"),
    );
    expect(found.map(({ validation }) => validation)).toEqual(expected.map(({ validation }) => validation));
    for (const [i, { cost }] of expected.entries()) expect(found[i].cost).toBeCloseTo(cost, 6);
  },
);

test.runIf(hasSignals)("a launcher keeps its servers when trainer 0 is killed", async () => {
  const set = [...COMMON, "train.passes=40"];
  const starts: Event[] = [];
  let killedAt: number | undefined;
  const watch = (event: Event) => {
    if (event.event === "start") starts.push(event);
    if (event.event !== "pass" || killedAt !== undefined) return;
    killedAt = event.step;
    process.kill(starts[0].processes[0].pid, "SIGKILL");
  };
  await trainHere(work, "launched", { set: [...set, "cluster.trainers=2"], watch });
  const serversIn = ({ processes }: Event) => processes.filter(({ role }) => role === "pserver");
  expect(starts).toHaveLength(2);
  expect(serversIn(starts[1])).toEqual(serversIn(starts[0]));
  expect(starts[1].step).toBeGreaterThanOrEqual(killedAt!);
  await trainHere(work, "alone", { set });
  expect(await areIdentical(work.path("alone"), work.path("launched"))).toBe(true);
});
