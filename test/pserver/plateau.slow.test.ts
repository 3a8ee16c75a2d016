// A plateau schedule takes the steps of a manual one that falls after the same passes, wherever its optimizers are.
import { expect, test } from "vitest";
import { Workspace } from "../support/cli.js";
import { distance, factsOf, metricsOf, type Options, trainHere } from "../support/runs.js";
import { trainTogether } from "./support.js";
import { clicks, csv, embed, JOB } from "./tables/support.js";

const work = new Workspace({ "job.yaml": JOB, "clicks.csv": csv(clicks(240, 200)) });

const settings = (schedule: string): string[] => [
  embed("capacity: 1024"),
  `optimizer={type: sgd, learningRate: 0.4, schedule: ${schedule}}`,
  `parameters={embed: {optimizer: {type: sgd, learningRate: 2, weightDecay: 0.01, schedule: ${schedule}}}}`,
  "data.validation=0.3",
  // No pass gains this much, so the first is the best, and every second one after it ends a plateau.
  "train={passes: 8, batchSize: 32, best: cost, minImprovement: 5}",
  "cluster.slices=2",
];
const PLATEAU = settings("{type: plateau, factor: 0.5, floor: 0.2}");

let runs = 0;
async function train(options: Options): Promise<string> {
  const out = `run-${runs++}`;
  await trainHere(work, out, options);
  return out;
}
/** The mean training cost of each pass, which follows from every step before. */
const costsOf = (out: string): number[] =>
  metricsOf(work.path(out)).flatMap(({ cost, event }) => (event === "pass" ? [cost] : []));
const MANUAL = settings("{type: manual, from: {3: 0.5, 5: 0.25, 7: 0.2}}");
const manual = await train({ set: MANUAL });

test("the rate falls after each plateau, down to its floor", async () => {
  const events = await trainHere(work, "alone", { set: PLATEAU });
  const notes = events.flatMap(({ message }) => message?.match(/learning rate is now (.*)/)?.[1] ?? []);
  expect(notes).toEqual(["0.2", "0.1", "0.08"]);
  expect(events.flatMap(({ event, plateaus }) => (event === "pass" ? [plateaus ?? 0] : []))).toEqual([
    0, 0, 0, 1, 1, 2, 2, 3,
  ]);
  expect(costsOf("alone")).toEqual(costsOf(manual));
  expect(costsOf("alone")).not.toEqual(costsOf(await train({ set: settings("{type: constant}") })));
});

test("a score that keeps improving keeps the rate", async () => {
  const set = [...PLATEAU, "train.minImprovement=0", "train.passes=4", `data.validation=${work.path("clicks.csv")}`];
  expect((await factsOf(work.path(await train({ set })), "checkpoint")).position.plateaus).toBeUndefined();
});

test("it goes on across a resume, and after --init only if schedules continue", async () => {
  const first = await train({ set: [...PLATEAU, "train.passes=5"] });
  await trainHere(work, first, { set: PLATEAU, reuse: "resume" });
  expect(costsOf(first)).toEqual(costsOf(manual));

  const after = (set: string[]) => train({ set: [...set, "train.passes=1"], init: first });
  const at = (factor: number) => after(settings(`{type: manual, from: {0: ${factor}}}`));
  expect(await distance(work.path(await after(PLATEAU)), work.path(await at(1)))).toBe(0);
  expect(await distance(work.path(await after([...PLATEAU, "init.schedule=continue"])), work.path(await at(0.2)))).toBe(
    0,
  );
});

test.for([
  { mode: "sync", servers: 2, terms: [] },
  { mode: "allReduce", servers: 1, terms: [] },
  { mode: "async", servers: 1, terms: ["cluster.slices=null", "cluster.maxLag=0", "cluster.lagged=wait"] },
  { mode: "localSgd", servers: 1, terms: ["cluster.period=1"] },
])("under $mode", async ({ mode, servers, terms }) => {
  const cluster = { mode, trainers: 2, servers };
  await trainTogether(work, mode, cluster, { set: [...PLATEAU, ...terms] });
  await trainTogether(work, `${mode}-manual`, cluster, { set: [...MANUAL, ...terms] });
  expect(costsOf(mode)).toEqual(costsOf(`${mode}-manual`).map((cost) => expect.closeTo(cost, 9)));
});

test.for([
  [["data.validation=null", "train={passes: 1}"], "optimizer.schedule: needs data.validation"],
  [["optimizer.schedule={type: constant}"], "needs optimizer.schedule to be a plateau with the same patience"],
  [["train.patience=2"], "expected less than train.patience (2)"],
] as const)("%j is refused", async ([set, message]) => {
  await expect(train({ set: [...PLATEAU, ...set] })).rejects.toThrow(message);
});
