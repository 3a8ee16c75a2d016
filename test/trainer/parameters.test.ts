// The job's `parameters`, model averaging and accumulation, each against runs that do not use it.
import { basename } from "node:path";
import { expect, test } from "vitest";
import { parseOverride } from "../../dist/job/index.js";
import { loadJob } from "../../dist/job/load.js";
import { Workspace } from "../support/cli.js";
import { areIdentical, distance, heartFiles, tensorsOf, trainHere } from "../support/runs.js";

/** A pass is one step. */
const JOB = `data: { format: libsvm, train: heart_scale }
inputs: { features: { type: dense }, label: { type: class } }
layers:
  first: { type: fc, input: features, size: 13, activation: tanh }
  norm: { type: batchNorm }
  second: { type: fc, size: 13, activation: tanh }
  out: { type: fc, size: 1 }
cost: { type: logistic, label: label }
optimizer: { type: sgd, learningRate: 0.25, momentum: 0.5 }
train: { passes: 3, batchSize: 270 }
`;
const work = new Workspace({ ...heartFiles, "job.yaml": JOB });

let runs = 0;
async function folderAfter(...set: string[]): Promise<string> {
  const out = `run-${runs++}`;
  await trainHere(work, out, { set });
  return work.path(out);
}
const weightsAfter = async (...set: string[]) => tensorsOf(await folderAfter(...set));
const firstWeights = () => weightsAfter("optimizer.learningRate=0");
const near = (values: ArrayLike<number>) => Array.from(values, (value) => expect.closeTo(value, 6));

test("a parameter's own rate, decay and L1 take the place of the optimizer's, for it alone", async () => {
  const [plain, common, own] = [
    await weightsAfter("train.passes=1"),
    await weightsAfter("train.passes=1", "optimizer={type: sgd, learningRate: 0.125, weightDecay: 0.5, l1: 0.25}"),
    await weightsAfter(
      "train.passes=1",
      "parameters={'*d.weight': {learningRateScale: 0.5, weightDecay: 0.5, l1: 0.25}}",
    ),
  ];
  expect(common["second.weight"]).not.toEqual(plain["second.weight"]);
  expect(own).toEqual({ ...plain, "second.weight": common["second.weight"] });
});

test("a frozen layer keeps its weights and statistics under decay, and has no optimizer state", async () => {
  const folder = await folderAfter(
    "optimizer.weightDecay=0.1",
    "parameters={first: {frozen: true}, norm: {frozen: true}}",
  );
  const [before, after] = [await firstWeights(), await tensorsOf(folder, "checkpoint")];
  for (const name of ["first.weight", "first.bias", "norm.weight"]) expect(after[name]).toEqual(before[name]);
  expect([...after["norm.running_mean"], ...after["norm.running_var"]].join("")).toBe("0".repeat(13) + "1".repeat(13));
  expect(after["second.weight"]).not.toEqual(before["second.weight"]);
  expect(Object.keys(after).filter((name) => name.endsWith(".velocity"))).toEqual(
    ["second.weight", "second.bias", "out.weight", "out.bias"].map((name) => `${name}.velocity`),
  );
});

test("a shared tensor is stored once, and moves by the sum of its uses' gradients", async () => {
  const alike = "{initializer: {type: constant, value: 0.125}}";
  const step = (second: string) =>
    weightsAfter("train.passes=1", `parameters={first.weight: ${alike}, second.weight: ${second}}`);
  const [apart, shared] = [await step(alike), await step("{sameAs: first.weight}")];
  expect(Object.keys(shared)).toEqual(Object.keys(apart).filter((name) => name !== "second.weight"));
  expect([...shared["first.weight"]]).toEqual(
    near(apart["first.weight"].map((value, i) => value + apart["second.weight"][i] - 0.125)),
  );
});

test("pruning keeps the smallest first weights at zero, and trains the rest", async () => {
  const { "second.weight": before } = await firstWeights();
  const { "second.weight": after } = await weightsAfter("parameters={second.weight: {prune: 0.75}}");
  const largestPruned = before.map(Math.abs).sort()[Math.round(169 * 0.75) - 1];
  expect(Array.from(after, (value) => value === 0)).toEqual(Array.from(before, (x) => Math.abs(x) <= largestPruned));
  expect(after.filter((value, i) => value === before[i])).toHaveLength(0);
});

test.for(["{decay: 0.9}", "{window: 1}"])("pruning an earlier run prunes its average %s too", async (average) => {
  const set = [`optimizer.average=${average}`];
  const [earlier, out] = [basename(await folderAfter(...set)), `run-${runs++}`];
  await trainHere(work, out, { init: earlier, set: [...set, "parameters={second.weight: {prune: 0.75}}"] });
  const { "second.weight": saved } = await tensorsOf(work.path(out));
  expect(saved.filter((value) => value === 0)).toHaveLength(Math.round(169 * 0.75));
});

test("a frozen tensor is said not to be pruned", async () => {
  const events = await trainHere(work, "fixed", { set: ["parameters={first.weight: {prune: 0.5, frozen: true}}"] });
  expect(events).toContainEqual({ event: "note", message: "first.weight is frozen, so it is not pruned" });
});

const SHOTGUN = "optimizer={type: shotgun}";
test.for<[string[], RegExp[]]>([
  [["cluster.mode=sync", "train.shuffle=true"], []],
  [
    ["cluster.mode=async", "cluster.wire=bf16"],
    [/^cluster.mode: async is ignored/, /^cluster.wire: bf16 is ignored/],
  ],
  [[SHOTGUN, "train={shuffle: true}"], [/^train.shuffle is ignored, since shotgun/]],
  [[SHOTGUN], [/^train.batchSize applies only to scoring/]],
])("the keys that training does not use are noted, with %j", async ([set, notes]) => {
  const events = await trainHere(work, `run-${runs++}`, { job: "linear.yaml", set });
  const messages = events.flatMap(({ message }) => (/^(train|cluster)\./.test(message) ? [message] : []));
  expect(messages).toEqual(notes.map((note) => expect.stringMatching(note)));
});

test("the saved model is the mean of recent weights, which training itself never sees", async () => {
  const history: Float32Array[] = [];
  for (let step = 1; step <= 5; step++) history.push((await weightsAfter(`train.passes=${step}`))["out.weight"]);
  const mix = (...shares: number[]) =>
    near(history[0].map((_, i) => shares.reduce((sum, share, step) => sum + share * history[step][i], 0)));

  for (const [average, steps, expected] of [
    ["{decay: 0.5}", 5, mix(1 / 16, 1 / 16, 1 / 8, 1 / 4, 1 / 2)],
    // Windows close after steps 1, 3 and 5, and the one before is then forgotten.
    ["{window: 1, maxSteps: 2}", 4, mix(0, 1 / 3, 1 / 3, 1 / 3)],
    ["{window: 1, maxSteps: 2}", 5, mix(0, 0, 0, 1 / 2, 1 / 2)],
  ] as const) {
    const validated = `data.validation=${work.path("heart_scale")}`;
    const folder = await folderAfter(`train.passes=${steps}`, `optimizer.average=${average}`, validated);
    expect([...(await tensorsOf(folder))["out.weight"]]).toEqual(expected);
    expect((await tensorsOf(folder, "checkpoint"))["out.weight"]).toEqual(history[steps - 1]);
  }
});

test("--set reaches an entry whose name has dots", async () => {
  const set = [
    "out.weight.prune=0.5",
    "out.weight.l1=1",
    "out.weight.l1=null",
    "*.bias={frozen: true}",
    "first.bias.l1=1",
  ];
  set.push("first.bias=null", "out.weight.initializer.type=xavier", "norm.frozen=true");
  const { value } = await loadJob(
    work.path("job.yaml"),
    set.map((text) => parseOverride(`parameters.${text}`)),
  );
  expect(value.parameters).toEqual({
    "out.weight": { prune: 0.5, initializer: { type: "xavier", gain: 1 } },
    "*.bias": { frozen: true },
    norm: { frozen: true },
  });
});

test("four accumulated batches are one batch of four slices", async () => {
  const accumulated = await folderAfter("train.batchSize=16", "train.accumulate=4");
  expect(await areIdentical(accumulated, await folderAfter("train.batchSize=64", "cluster.slices=4"))).toBe(true);
  expect(await distance(accumulated, await folderAfter("train.batchSize=16"))).toBeGreaterThan(0.01);
});
