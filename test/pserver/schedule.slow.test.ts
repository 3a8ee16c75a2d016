// A run that begins with --init starts its schedules anew, wherever its optimizers are.
import { expect, test } from "vitest";
import { Workspace } from "../support/cli.js";
import { areIdentical, distance, type Options, trainHere } from "../support/runs.js";
import { clicks, csv, embed, JOB, rowsOf } from "./tables/support.js";
import { trainTogether } from "./support.js";

const work = new Workspace({ "job.yaml": JOB, "clicks.csv": csv(clicks(160, 200)) });

/** A run has ten steps, at whose end both rates have reached 0. */
const FALLING = "schedule: {type: cosine, unit: step, over: 10, warmup: 3}";
const optimizers = (type: string, schedule = FALLING): string[] => [
  embed("capacity: 1024"),
  `optimizer={type: ${type}, learningRate: 0.1, ${schedule}}`,
  `parameters={embed: {optimizer: {type: sgd, learningRate: 0.5, weightDecay: 0.05, ${schedule}}}}`,
];

let runs = 0;
async function train(options: Options): Promise<string> {
  const out = `run-${runs++}`;
  await trainHere(work, out, options);
  return out;
}
const distanceOf = (first: string, second: string): Promise<number> => distance(work.path(first), work.path(second));

test("a second run of SGD takes the steps of one that has only the first's weights", async () => {
  // Each batch has all ids, so no row has decay pending.
  const set = [...optimizers("sgd"), "train={passes: 10, batchSize: 160, shuffle: false}"];
  const first = await train({ set });
  const second = await train({ set, init: first });
  expect(await distanceOf(second, first)).toBeGreaterThan(0.01);
  expect(await distanceOf(second, await train({ set, init: `${first}/model.safetensors` }))).toBe(0);
});

test("Adam's bias correction goes on while the schedule starts again", async () => {
  const ordered = "train={passes: 1, batchSize: 32, shuffle: false}";
  const manual = (from: string): string[] => [
    embed("capacity: 1024"),
    `optimizer={type: adam, learningRate: 0.1, schedule: {type: manual, unit: step, from: ${from}}}`,
    ordered,
  ];
  const daily = await train({ set: manual("{2: 0.5}"), init: await train({ set: manual("{2: 0.5}") }) });
  const whole = await train({ set: [...manual("{2: 0.5, 5: 1, 7: 0.5}"), "train.passes=2"] });
  expect(await areIdentical(work.path(daily), work.path(whole))).toBe(true);
});

test("decay that is pending at the end of a second run is paid at the rate that that run had reached", async () => {
  const set = optimizers("sgd", FALLING.replace("over: 10", "over: 20"));
  const second = await train({ set, init: await train({ set }) });
  const frozen = await train({ set: [embed("capacity: 1024"), "parameters={embed: {frozen: true}}"], init: second });
  const found = await rowsOf(work.path(frozen));
  for (const [key, row] of await rowsOf(work.path(second)))
    expect(found.get(key)).toEqual(row.map((value) => expect.closeTo(value, 6)));
});

test.for([
  { mode: "sync", trainers: 2, servers: 2 },
  { mode: "allReduce", trainers: 2, servers: 0 },
  { mode: "allReduce", trainers: 2, servers: 1 },
])("$mode on $servers servers gives the bits of one process, across a resume", async (cluster) => {
  const set = [...optimizers("adam"), "cluster.slices=2"];
  const [init, out] = [await train({ set }), `run-${runs++}`];
  await trainTogether(work, out, cluster, { set: [...set, "train.passes=1"], init });
  await trainTogether(work, out, cluster, { set, reuse: "resume" });
  expect(await areIdentical(work.path(out), work.path(await train({ set, init })))).toBe(true);
});

test.for([
  ["async", ["cluster.maxLag=0", "cluster.lagged=wait"]],
  ["localSgd", ["cluster.period=1"]],
] as const)("%s trains as one process does, across a resume", async ([mode, terms]) => {
  const [set, cluster] = [optimizers("sgd"), { mode, trainers: 2 }];
  const [init, out] = [await train({ set }), `run-${runs++}`];
  await trainTogether(work, out, cluster, { set: [...set, ...terms, "train.passes=1"], init });
  await trainTogether(work, out, cluster, { set: [...set, ...terms], reuse: "resume" });
  expect(await distanceOf(out, init)).toBeGreaterThan(0.01);
  expect(await distanceOf(out, await train({ set, init }))).toBeLessThan(1e-4);
});
