// The best pass and early stopping, on a model that soon overfits.
import { expect, test } from "vitest";
import { type Event, Workspace } from "../support/cli.js";
import { areIdentical, distance, heartFiles, metricsOf, trainHere } from "../support/runs.js";

const JOB = `data: { format: libsvm, train: heart_scale, validation: 0.3, test: heart_scale }
inputs: { features: { type: dense }, label: { type: class } }
layers:
  hidden: { type: fc, input: features, size: 64, activation: relu }
  norm: { type: batchNorm }
  out: { type: fc, size: 1 }
cost: { type: logistic, label: label }
evaluators: [auc]
optimizer: { type: adam, learningRate: 0.01 }
train: { passes: 16, batchSize: 64 }
`;

/** Everything that an updater can be asked to do, at once. */
const EVERYTHING = `data: { format: libsvm, train: heart_scale, validation: 0.3 }
inputs: { features: { type: dense }, label: { type: class } }
layers:
  fixed: { type: fc, input: features, size: 48 }
  first: { type: fc, size: 48, activation: tanh }
  second: { type: fc, size: 48, activation: tanh }
  out: { type: fc, size: 2 }
parameters:
  fixed: { frozen: true }
  first.weight: { prune: 0.5, initializer: { type: xavier } }
  second.weight: { sameAs: first.weight }
  "*.bias": { weightDecay: 0, learningRateScale: 2, l1: 0.01 }
cost: { type: crossEntropy, label: label, classWeights: [1, 3] }
optimizer:
  { type: rmsprop, weightDecay: 0.01, clipValue: 0.1, average: { window: 0.5 }, schedule: { type: cosine, over: 40, warmup: 3 } }
train: { passes: 40, batchSize: 16, accumulate: 2, patience: 3 }
cluster: { slices: 2 }
`;

const work = new Workspace({ ...heartFiles, "job.yaml": JOB, "everything.yaml": EVERYTHING });
const scoresOf = (out: string, name: string): number[] =>
  metricsOf(work.path(out)).flatMap(({ event, validation }) => (event === "pass" ? [validation[name]] : []));
const notesWith = (word: string) => (events: Event[]) =>
  events.flatMap(({ event, message }) => (event === "note" && message.includes(word) ? [message] : []));
const bestPassOf = (out: string): number => metricsOf(work.path(out)).at(-1)!.bestPass;

test.for([
  ["cost", Math.min],
  ["auc", Math.max],
] as const)("the saved model is that of the pass with the best validation %s", async ([name, best]) => {
  const done = (await trainHere(work, name, { set: [`train.best=${name}`] })).at(-1)!;
  const scores = scoresOf(name, name);
  expect(done.bestPass).toBe(scores.indexOf(best(...scores)) + 1);
  expect(done.bestPass).toBeLessThan(16);

  const shorter = await trainHere(work, `${name}-short`, { set: [`train.passes=${done.bestPass}`] });
  expect(await distance(work.path(name), work.path(`${name}-short`))).toBe(0);
  expect(done.test).toEqual(shorter.at(-1)!.test);
});

test("a run stops `patience` passes after its best, and stays stopped", async () => {
  await trainHere(work, "patient", { set: ["train.patience=2"] });
  const passes = bestPassOf("patient") + 2;
  expect(scoresOf("patient", "cost")).toHaveLength(passes);
  await trainHere(work, "patient", { set: ["train.patience=2", "train.passes=99"], reuse: "resume" });
  expect(scoresOf("patient", "cost")).toHaveLength(passes);

  await trainHere(work, "demanding", { set: ["train.patience=2", "train.minImprovement=10"] });
  expect([bestPassOf("demanding"), scoresOf("demanding", "cost").length]).toEqual([1, 3]);
});

test.for([
  [["train.best=acu"], 'expected one of the job\'s scores (cost, auc), found "acu"'],
  [["train.patience=1", "data.validation=null"], "needs data.validation"],
  [["train.minImprovement=0.1"], "needs train.best, train.patience or a plateau schedule"],
] as const)("%s is refused", async ([set, message]) => {
  await expect(trainHere(work, "refused", { set: [...set] })).rejects.toThrow(message);
});

test("a score that never has a value chooses no pass, and the run says so", async () => {
  work.write("one-class", "+1 1:1\n+1 2:1\n");
  const set = [`data.validation=${work.path("one-class")}`, "train.best=auc", "train.passes=2"];
  expect(await trainHere(work, "unscored", { set }).then(notesWith("auc"))).toEqual([
    "No pass had a value for auc on the validation data, so the last is saved",
  ]);
});

test("with every option, a cluster that resumes past the best pass ends with the bits of one process", async () => {
  const job = "everything.yaml";
  await trainHere(work, "alone", { job });
  const [best, scores] = [bestPassOf("alone"), scoresOf("alone", "cost")];
  expect([best > 1, scores.length]).toEqual([true, best + 3]);

  const train = `train ${job} --out cluster --trainers 2`;
  await work.scull(`${train} --pservers 2 --set train.passes=${best + 1}`).succeeds();
  const { stdout, stderr } = await work.scull(`${train} --pservers 1 --resume`).succeeds();
  expect(stdout + stderr).toContain("Stopping early");
  expect(scoresOf("cluster", "cost")).toEqual(scores);
  expect(await areIdentical(work.path("alone"), work.path("cluster"))).toBe(true);
});
