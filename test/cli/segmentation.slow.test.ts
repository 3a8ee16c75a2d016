// The manual's job for masks, from photos to PNG files, ONNX and a loaded model.
import { readFileSync } from "node:fs";
import sharp from "sharp";
import { beforeAll, expect, test } from "vitest";
import { loadModel } from "../../dist/api/index.js";
import { Random, range } from "../../dist/compute/index.js";
import { loadOnnx } from "../../examples/serving/onnx.mjs";
import { Workspace } from "../support/cli.js";
import { blocksOf, read } from "../support/manual.js";
import { trainHere } from "../support/runs.js";

const SIDE = 32;
const AREA = SIDE * SIDE;
const IGNORED = 255;
const random = new Random("segmentation");

/** A road from top to bottom and a pond, under a first line that is ignored. Each class is bright in one channel. */
const scenes = range(40).map(() => {
  const [road, top, left] = range(3).map(() => random.below(SIDE - 8));
  const classAt = (y: number, x: number) =>
    x >= road && x < road + 6 ? 1 : Math.hypot(y - top - 4, x - left - 4) < 7 ? 2 : 0;
  const classes = Uint8Array.from(range(AREA), (at) => classAt(Math.floor(at / SIDE), at % SIDE));
  const photo = Uint8Array.from(
    range(3 * AREA),
    (at) => 60 * +(classes[Math.floor(at / 3)] === at % 3) + random.below(150),
  );
  return { photo, truth: classes.fill(IGNORED, 0, SIDE) };
});
const held = scenes.slice(32);

const table = (numbers: number[]) => `photo,truth\n${numbers.map((i) => `photo/${i}.png,truth/${i}.png\n`).join("")}`;
const work = new Workspace({
  "job.yaml": blocksOf(read("docs/data.md"), "yaml").find((block) => block.includes("type: mask"))!,
  "train.csv": table(range(32)),
  "test.csv": table(range(40).slice(32)),
});

let scores: Record<string, number>;
let predicted: number[][];
beforeAll(async () => {
  for (const [i, scene] of scenes.entries()) {
    for (const [kind, pixels] of Object.entries(scene)) {
      const raw = { width: SIDE, height: SIDE, channels: kind === "photo" ? 3 : 1 } as const;
      work.write(`${kind}/${i}.png`, await sharp(pixels, { raw }).png().toBuffer());
    }
  }
  scores = (await trainHere(work, "run")).at(-1)!.test;
  await work.scull("predict run test.csv --keep photo --masks masks --out masks.csv").succeeds();
  const pixelsOf = (i: number) =>
    sharp(work.path(`masks/${i + 1}.png`))
      .extractChannel(0)
      .raw()
      .toBuffer();
  predicted = await Promise.all(held.map(async (_, i) => [...(await pixelsOf(i))]));
});

test("it learns, and its scores are those of the masks that it writes", () => {
  const pairs = held.flatMap(({ truth }, i) => Array.from(truth, (actual, at) => [actual, predicted[i][at]]));
  const scored = pairs.filter(([actual]) => actual !== IGNORED);
  for (const [i, name] of ["ground", "road", "water"].entries()) {
    const union = scored.filter((pair) => pair.includes(i));
    expect(scores[`iou.${name}`]).toBeCloseTo(union.filter(([a, b]) => a === b).length / union.length, 6);
  }
  expect(scores.iou).toBeGreaterThan(0.8);
  expect(readFileSync(work.path("masks.csv"), "utf8")).toMatch(/^photo,prediction\r?\nphoto\/32.png,masks.1.png\r?\n/);
});

test("a loaded model gives the same classes, line by line", async () => {
  const model = await loadModel(work.path("run"), { device: "cpu", threads: 1 });
  try {
    const { output } = await model.predict({ photo: readFileSync(work.path("photo/32.png")) });
    expect([model.classes, output.length]).toEqual([["ground", "road", "water"], SIDE]);
    expect(output.flat()).toEqual(predicted[0]);
  } finally {
    await model.dispose();
  }
});

test("ONNX gives each class's probabilities as an image", async () => {
  await work.scull("export run --format onnx").succeeds();
  const served = await loadOnnx(work.path("model.onnx"));
  const planesOf = (photo: Uint8Array) => range(3 * AREA).map((at) => photo[3 * (at % AREA) + Math.floor(at / AREA)]);
  const outputs: number[][] = await served.predict(held.map(({ photo }) => ({ photo: planesOf(photo) })));
  await served.release();
  expect(served.manifest.output.tensor.shape).toEqual(["batch", 3, SIDE, SIDE]);
  const shortfalls = predicted.flatMap((classes, row) =>
    classes.map((chosen, at) => {
      const odds = range(3).map((i) => outputs[row][i * AREA + at]);
      return Math.max(...odds) - odds[chosen] + Math.abs(odds[0] + odds[1] + odds[2] - 1);
    }),
  );
  expect(Math.max(...shortfalls)).toBeLessThan(1e-4);
});

test("mistakes are refused", async () => {
  await expect(trainHere(work, "other", { set: ["inputs.photo.fit=stretch"] })).rejects.toThrow(
    "expected the `fit` and proportions of its image, stretch, found crop to 1:1",
  );
  expect(await work.scull("predict run test.csv --masks masks").fails(2)).toContain("masks exists");
});
