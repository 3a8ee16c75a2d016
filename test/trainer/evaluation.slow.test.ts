// Validation and testing, shared among trainers.
import { afterEach, expect, test, vi } from "vitest";
import { Scorer } from "../../dist/gradientmachine/index.js";
import { serveHere, trainTogether } from "../pserver/support.js";
import { clicks, csv, embed, JOB } from "../pserver/tables/support.js";
import { type Event, Workspace } from "../support/cli.js";
import { trainHere } from "../support/runs.js";

const work = new Workspace({
  "job.yaml": JOB.replace("  out:", "  norm: { type: batchNorm }\n  out:"),
  "clicks.csv": csv(clicks(96, 30)),
  "held.csv": csv(clicks(100, 60, "held")),
  "other.csv": csv(clicks(100, 60, "other")),
});
const common = () => [
  `data.validation=${work.path("held.csv")}`,
  `data.test=${work.path("held.csv")}`,
  embed("rows: 64"),
  "cluster.slices=3",
  "train.passes=3",
];

const scoresIn = (events: Event[]) =>
  events.flatMap(({ event, validation, test, unknown, bestPass }) =>
    ["pass", "done"].includes(event) ? [{ validation, test, unknown, bestPass }] : [],
  );

/** The batches that each trainer has observed. */
function countBatches() {
  const spy = vi.spyOn(Scorer.prototype, "observe");
  return () =>
    [...new Set(spy.mock.contexts)]
      .map((one) => spy.mock.contexts.filter((other) => other === one).length)
      .sort((a, b) => b - a);
}
afterEach(() => void vi.restoreAllMocks());

// 100 rows make 10 batches of a slice's 11, for each of three passes and the test.
test.for([
  { mode: "sync", set: [embed("capacity: 256")], batches: [16, 12, 12] },
  { mode: "sync", set: [embed("capacity: 256"), "train.best=auc"], batches: [22, 9, 9] },
  {
    mode: "sync",
    set: ["train.best=cost", "optimizer.learningRate=3", "optimizer.average={decay: 0.5}"],
    batches: [16, 12, 12],
  },
  { mode: "allReduce", set: ["train.best=cost", "optimizer.learningRate=3"], batches: [16, 12, 12] },
])("three trainers under $mode with $set share the batches, and give one's scores", async ({ mode, set, batches }) => {
  const options = { set: [...common(), ...set], reuse: "overwrite" as const };
  const alone = await trainHere(work, "alone", options);
  const counts = countBatches();
  expect(scoresIn(await trainTogether(work, "together", { mode, trainers: 3 }, options))).toEqual(scoresIn(alone));
  expect(counts()).toEqual(batches);
});

test("a trainer that has other rows, or none, takes no part", async () => {
  const alone = await trainHere(work, "one", { set: common() });
  const counts = countBatches();
  const servers = [(await serveHere()).address];
  const data = [common(), [...common(), `data.validation=${work.path("other.csv")}`], common().slice(2)];
  const runs = data.map((set, rank) =>
    trainHere(work, `rank-${rank}`, { set: [...set, "cluster.trainers=3"], join: { rank, servers } }),
  );
  expect(scoresIn((await Promise.all(runs))[0])).toEqual(scoresIn(alone));
  expect(counts()).toEqual([35, 5]);
});

test.for([
  ["localSgd", "cluster.outer={type: sgd, learningRate: 0.5}"],
  ["elastic", "cluster.period=2"],
  ["sync", "cluster.wire=bf16"],
])("under %s with %s, the trainers score the model that is saved, and not their own weights", async ([mode, more]) => {
  const events = await trainTogether(work, mode, { mode, trainers: 3 }, { set: [...common(), more] });
  const { stdout } = await work.scull(`test ${mode} held.csv --json`).succeeds();
  expect(events.at(-1)!.test.cost).toBeCloseTo(JSON.parse(stdout).test.cost, 6);
});
