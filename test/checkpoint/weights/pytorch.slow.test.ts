// Weights that go to the real PyTorch and come from it.
import { execFile } from "node:child_process";
import { cpSync, mkdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { beforeAll, expect, test } from "vitest";
import { parse } from "yaml";
import { Random, range } from "../../../dist/compute/index.js";
import { weightsIn } from "../../convert/huggingface/support.js";
import { Workspace } from "../../support/cli.js";
import { describeWithPytorch } from "../../support/programs.js";
import { tensorsOf, trainHere } from "../../support/runs.js";
import { importIn, largestDifference, outputsOf } from "./support.js";

const BOTH = `data: { format: jsonl, train: rows.jsonl }
inputs:
  image: { type: dense, shape: [2, 4, 5] }
  words: { type: ids, sequence: true, below: 7 }
  y: { type: dense, shape: [2] }
layers:
  features.0: { type: conv, input: image, filters: 3, size: [3, 2] }
  features.1: { type: batchNorm, activation: relu }
  embed: { type: embedding, input: words, size: 4 }
  lstm: { type: lstm, size: 3, bidirectional: true }
  gru: { type: gru, size: 5 }
  last: { type: sequencePool, mode: last }
  out: { type: fc, input: [features.1, last], size: 2 }
cost: { type: squaredError, label: y }
optimizer: { type: adam, learningRate: 0.05 }
train: { passes: 3, batchSize: 6 }
`;

describeWithPytorch("PyTorch", () => {
  const random = new Random(1, "rows");
  const numbers = (count: number): number[] => range(count).map(() => random.normal());
  const rows = range(12).map((i) => ({
    image: numbers(40),
    words: range(1 + (i % 4)).map(() => random.below(7)),
    y: numbers(2),
  }));
  const work = new Workspace({
    "job.json": JSON.stringify(parse(BOTH)),
    "job.yaml": BOTH,
    "rows.jsonl": rows.map((row) => `${JSON.stringify(row)}\n`).join(""),
    "resnet.yaml": readFileSync(join(import.meta.dirname, "../../../examples/resnet18/job.yaml")),
  });
  let theirs: { outputs: number[]; logits: Record<string, number[]> };

  beforeAll(async () => {
    await trainHere(work, "both");
    mkdirSync(work.path("arrays"));
    const script = join(import.meta.dirname, "peer.py");
    const { stdout } = await promisify(execFile)(process.env.SCULL_TEST_PYTORCH!, [script], { cwd: work.path() });
    theirs = JSON.parse(stdout);
  }, 300_000);

  test("loads our model into the matching module, and gives our outputs", async () => {
    const ours = await outputsOf(work.path("both"), work.path("rows.jsonl"), "out");
    expect(ours).toHaveLength(24);
    expect(largestDifference(ours, theirs.outputs)).toBeLessThan(1e-5);
  });

  test("its tensors as .npy files, of every byte order, order of axes and version, are the same weights", async () => {
    await importIn(work.path(), work.path("arrays"));
    expect(await tensorsOf(work.path("run"))).toEqual(await tensorsOf(work.path("both")));
  });

  test.for(["both.pt", "both-old.pth"])("its pickle %s is refused with advice", async (file) => {
    await expect(trainHere(work, "pickled", { init: file })).rejects.toThrow("safetensors.torch.save_file");
  });

  test.for(["f32", "f16", "bf16"])("its ResNet-18 in %s gives its logits", async (type) => {
    await work
      .scull(`import resnet-${type}.safetensors --job resnet.yaml --set train.batchSize=1 --out ${type}`)
      .succeeds();
    const [ours, expected] = [await outputsOf(work.path(type), work.path("photo.png"), "fc"), theirs.logits[type]];
    expect(largestDifference(ours, expected)).toBeLessThan(1e-5 * Math.max(...expected));
  });

  test("its ResNet-18 is fine-tuned with a new head on a frozen body", async () => {
    for (const name of ["cat", "dog"]) cpSync(work.path("photo.png"), work.path("photos", name, "1.png"));
    const set = ["inputs.label.classes=null", "layers.fc.size=2", "init.fresh=[fc]", "train.passes=1"];
    const freeze = ["parameters.*.frozen=true", "parameters.fc.frozen=false"];
    const options = { job: "resnet.yaml", init: "resnet-f32.safetensors" };
    await trainHere(work, "tuned", { ...options, set: [...set, ...freeze, "inputs.image.size=32"] });
    const { "fc.weight": head, "fc.bias": _, ...body } = await tensorsOf(work.path("tuned"));
    const original = await weightsIn(work.path(options.init));
    expect([head.length, Object.keys(body).length]).toEqual([2 * 512, 100]);
    const isSame = (name: string): boolean =>
      Buffer.from(body[name].buffer).equals(Buffer.from(original.get(name)!.values.buffer));
    expect(Object.keys(body).filter((name) => !isSame(name))).toEqual([]);
  });
});
