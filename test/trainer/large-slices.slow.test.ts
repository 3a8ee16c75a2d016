// Slices so large that other threads gather their rows and number their ids, a step ahead.
import { expect, onTestFinished, test, vi } from "vitest";
import { Random, range } from "../../dist/compute/index.js";
import { BatchBuffer, GatheringThreads } from "../../dist/data/index.js";
import { MemoryDataset } from "../../dist/data/datasets/dataset.js";
import { NumberingThread } from "../../dist/gradientmachine/index.js";
import { PrefetchingLoader, SliceLoader } from "../../dist/trainer/slice-loader.js";
import { Workspace } from "../support/cli.js";
import { describeWithWebGpu } from "../support/programs.js";
import { tensorsOf, trainHere } from "../support/runs.js";

const work = new Workspace({
  "job.yaml": `data: { format: random, rows: 14000 }
inputs:
  slots: { type: ids, shape: [16], below: 5000 }
  label: { type: class, classes: 2 }
layers:
  embed: { type: embedding, input: slots, size: 4, capacity: 16384 }
  out: { type: fc, size: 2 }
cost: { type: crossEntropy, label: label }
optimizer: { type: sgd, learningRate: 10 }
train: { passes: 2, batchSize: 4096 }
`,
});

test("threads gather what one thread does, in a short batch after a full one too", async () => {
  const random = new Random("rows");
  const count = 50;
  const numbers = (width: number) => range(count * width).map(() => random.below(256));
  const values = {
    bytes: Uint8Array.from(numbers(3)),
    narrow: Uint32Array.from(numbers(1)),
    wide: Float32Array.from(numbers(101)),
    words: { values: Uint32Array.from(numbers(2)), starts: Uint32Array.from(range(count + 1), (i) => 2 * i), width: 1 },
  };
  const [own, shared] = range(2).map(() => new MemoryDataset({ count, values: { ...values } }));
  expect([own.shareIfRowsTake(412), shared.shareIfRowsTake(411)]).toEqual([false, true]);
  const threads = new GatheringThreads();
  onTestFinished(() => threads.close());
  const [plain, threaded] = range(2).map(() => new BatchBuffer(7));
  for (const size of [7, 2]) {
    const rows = Uint32Array.from(range(size), () => random.below(count));
    expect(await threaded.fillOn(threads, shared.source, rows)).toEqual(plain.fill(own.source, rows));
  }
});

/** Trains with the threads, which must call `method`, and then with every slice loaded only when it is needed. */
async function expectSameBits(device: "cpu" | "webgpu", set: string[], [holder, method]: [object, string]) {
  onTestFinished(() => void vi.restoreAllMocks());
  const threaded = vi.spyOn(holder as any, method);
  const out = `${device}-${set.length}`;
  await trainHere(work, `${out}-ahead`, { device, set });
  expect(threaded).toHaveBeenCalled();

  threaded.mockClear();
  vi.spyOn(PrefetchingLoader.prototype, "load").mockImplementation(SliceLoader.prototype.load);
  await trainHere(work, out, { device, set });
  expect(threaded).not.toHaveBeenCalled();
  expect(await tensorsOf(work.path(`${out}-ahead`))).toEqual(await tensorsOf(work.path(out)));
}

test.for([[[]], [["train.accumulate=3"]]])("ids that are numbered ahead give the same bits, with %j", ([set]) =>
  expectSameBits("cpu", set, [NumberingThread.prototype, "number"]),
);

describeWithWebGpu("on WebGPU", () => {
  test("rows that are gathered ahead give the same bits", () =>
    expectSameBits("webgpu", [], [GatheringThreads.prototype, "gather"]));
});
