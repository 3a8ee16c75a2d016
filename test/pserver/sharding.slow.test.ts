// Neither the size of a model, nor the number of servers, nor the trainers' speed changes a bit.
import { expect, test, vi } from "vitest";
import { RemoteUpdater } from "../../dist/pserver/index.js";
import { Deferred } from "../../dist/util/index.js";
import { Workspace } from "../support/cli.js";
import { areIdentical, heartFiles, trainHere } from "../support/runs.js";
import { serveHere } from "./support.js";

const work = new Workspace({
  ...heartFiles,
  "large.yaml": `
data: { format: random, rows: 2 }
inputs:
  x: { type: dense, shape: [4096] }
  label: { type: class, classes: 4096 }
layers:
  out: { type: fc, input: x, size: 4096 }
cost: { type: crossEntropy, label: label }
optimizer: { type: sgd, learningRate: 0.001, momentum: 0.9 }
`,
});

test("servers that own no weights do not hold a job up", async () => {
  await work.scull("train linear.yaml --pservers 4 --out four-servers").succeeds();
  const server = await serveHere();
  await trainHere(work, "one-server", { job: "linear.yaml", join: { servers: [server.address], rank: 0 } });
  expect(await areIdentical(work.path("four-servers"), work.path("one-server"))).toBe(true);
});

test("a 64 MB layer is restored, pushed, pulled and saved bit for bit", async () => {
  await trainHere(work, "large", { job: "large.yaml" });
  await Promise.all([
    work.scull("train large.yaml --out large --resume --set train.passes=2 --pservers 2").succeeds(),
    trainHere(work, "large-alone", { job: "large.yaml", set: ["train.passes=2"] }),
  ]);
  expect(await areIdentical(work.path("large"), work.path("large-alone"))).toBe(true);
});

test.for([0, 1])("the weights are the same when trainer %i pushes last at every step", async (late, context) => {
  const { update } = RemoteUpdater.prototype;
  const others = { pushed: 0, done: new Deferred<void>(), overtakings: 0 };
  const spy = vi.spyOn(RemoteUpdater.prototype, "update");
  // Otherwise a gradient would leave before `update`.
  vi.spyOn(RemoteUpdater.prototype, "onBucketReady").mockImplementation(() => {});
  context.onTestFinished(() => void vi.restoreAllMocks());
  spy.mockImplementation(async function (this: RemoteUpdater, slice) {
    if (slice === late) {
      await others.done.promise;
      Object.assign(others, { pushed: 0, done: new Deferred(), overtakings: others.overtakings + 1 });
    }
    await update.call(this, slice);
    if (slice !== late && ++others.pushed === 2) others.done.resolve();
  });

  const { address } = await serveHere();
  const set = ["train.passes=2", "cluster.slices=3"];
  await Promise.all(
    [0, 1, 2].map((rank) =>
      trainHere(work, `late-${late}`, { set: [...set, "cluster.trainers=3"], join: { servers: [address], rank } }),
    ),
  );
  expect(others.overtakings).toBe(20);
  await trainHere(work, `in-order-${late}`, { set });
  expect(await areIdentical(work.path(`late-${late}`), work.path(`in-order-${late}`))).toBe(true);
});
