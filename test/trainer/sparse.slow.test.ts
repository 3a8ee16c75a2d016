// Training on the mushroom data as a sparse input, and using the saved model.
import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import { Workspace } from "../support/cli.js";
import { describeWithWebGpu } from "../support/programs.js";
import { areIdentical, distance, factsOf, tensorsOf, trainHere } from "../support/runs.js";

const example = (name: string) => readFileSync(join(import.meta.dirname, "../../examples/agaricus", name));

const work = new Workspace({
  "train.gz": example("agaricus.txt.train.gz"),
  "test.gz": example("agaricus.txt.test.gz"),
  "featmap.txt": example("featmap.txt"),
  "job.yaml": `data: { format: libsvm, train: train.gz, test: test.gz }
inputs:
  features: { type: sparse }
  label: { type: class }
layers:
  out: { type: fc, input: features, size: 1 }
cost: { type: logistic, label: label }
evaluators: [accuracy]
optimizer: { type: sgd, learningRate: 0.5, momentum: 0.9 }
train: { passes: 2, batchSize: 300 }
`,
});

async function equalsDense(device: "cpu" | "webgpu") {
  await trainHere(work, `sparse-${device}`, { device });
  await trainHere(work, `dense-${device}`, { device, set: ["inputs.features={ type: dense, shape: [127] }"] });
  expect(await distance(work.path(`sparse-${device}`), work.path(`dense-${device}`))).toBeLessThan(1e-4);
}

test("trains the weights that a dense input does", () => equalsDense("cpu"));
describeWithWebGpu("on webgpu", () => test("trains the weights that a dense input does", () => equalsDense("webgpu")));

test("3 trainers give the bits of one, through 2 servers or an all-reduce, and a dense input's weights", async () => {
  await trainHere(work, "alone", { set: ["cluster.slices=3"] });
  await work.scull("train job.yaml --trainers 3 --pservers 2 --out servers").succeeds();
  await work.scull("train job.yaml --trainers 3 --set cluster.mode=allReduce --out peers").succeeds();
  await trainHere(work, "dense", { set: ["inputs.features={ type: dense, shape: [127] }"] });
  for (const out of ["servers", "peers"]) expect(await areIdentical(work.path(out), work.path("alone"))).toBe(true);
  expect(await distance(work.path("servers"), work.path("dense"))).toBeLessThan(1e-4);
});

test("checkgrad passes", async () => {
  expect((await work.scull("checkgrad job.yaml").succeeds()).stdout).toMatch(/ok +out\.weight/);
});

describe("the index base is the model's, whatever a later file holds", () => {
  beforeAll(async () => {
    await trainHere(work, "from-0");
    await trainHere(work, "from-1", { set: ["inputs.features.indexFrom=1", "inputs.features.names=featmap.txt"] });
    rmSync(work.path("featmap.txt"));
    work.write("zero.txt", "1 3:1\n1 0:1 3:1\n");
    work.write("narrow.txt", "1 3:1\n0\n");
    work.write("wide.txt", "1 3:1 127:1\n");
    work.write("broken.txt", "1 3:1\n\n1 3:1 9\n");
  });

  /** `rows` are the features that each line of `file` must stand for. */
  async function expectFeatures(run: string, file: string, rows: number[][]) {
    const { "out.weight": weight, "out.bias": bias } = await tensorsOf(work.path(run));
    const { stdout, stderr } = await work.scull(`predict ${run} ${file} --layer out --json`).succeeds();
    const found = stdout.match(/.+/g)!.map((line) => JSON.parse(line).output[0]);
    expect(found).toEqual(
      rows.map((row) =>
        expect.closeTo(
          row.reduce((sum, at) => sum + weight[at], bias[0]),
          5,
        ),
      ),
    );
    return stderr;
  }

  test("it is saved with the names", async () => {
    const { features } = (await factsOf(work.path("from-1"), "model")).encoding;
    expect(features).toMatchObject({ size: 126, indexFrom: 1 });
    expect([features.names[0], features.names[125]]).toEqual(["cap-shape=bell", "habitat=woods"]);
    const test = work.scull("test from-1 --json");
    expect((await test.event("done")).test.accuracy).toBeGreaterThan(0.99);
  });

  test("index 0", async () => {
    await expectFeatures("from-0", "zero.txt", [[3], [0, 3]]);
    expect(await work.scull("predict from-1 zero.txt").fails(2)).toContain(
      'zero.txt, line 2, column "features": expected an index from 1 to 126, found 0',
    );
  });

  test("a smaller largest index", async () => {
    await expectFeatures("from-0", "narrow.txt", [[3], []]);
    await expectFeatures("from-1", "narrow.txt", [[2], []]);
  });

  test("a larger one", async () => {
    expect(await expectFeatures("from-0", "wide.txt", [[3]])).toContain("wide.txt: ignored 1 entry of features");
    expect(await work.scull("predict from-1 wide.txt").fails(2)).toContain("wide.txt, line 1");
  });

  test("a broken line", async () => {
    expect(await work.scull("predict from-1 broken.txt").fails(2)).toContain(
      'broken.txt, line 3, column "features": expected index:number, found "9"',
    );
  });
});
