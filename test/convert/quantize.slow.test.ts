// `scull export --format scull`, and the commands that open what it writes.
import { cpSync, existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { importWeights, writeNpyFolder, writeQuantizedModel } from "../../dist/convert/index.js";
import { TensorFile } from "../../dist/files/index.js";
import { load } from "../api/serving/support.js";
import { Workspace } from "../support/cli.js";
import { root } from "../support/manual.js";
import { heartFiles, tensorsOf, trainHere } from "../support/runs.js";

const work = new Workspace(heartFiles);
const row = [
  39,
  "State-gov",
  77516,
  "Bachelors",
  13,
  "Divorced",
  "Astronaut",
  "Wife",
  "White",
  "Male",
  0,
  0,
  40,
  "Peru",
];

beforeAll(async () => {
  cpSync(join(root, "examples/wide-and-deep"), work.path("adult"), { recursive: true });
  await trainHere(work, "run", { job: "adult/job.yaml", set: ["train.passes=2"] });
  const { stdout, stderr } = await work.scull("export run --format scull --bits 8 --out small").succeeds();
  expect(stdout).toContain("Wrote small");
  expect(stderr).toContain("wide.weight keeps its 32 bits");
});

test("8-bit rows cost under 0.001 of AUC on adult, and only their file needs a newer scull", async () => {
  const [plain, small] = await Promise.all(
    ["run", "small"].map(
      async (dir) => (await work.scull(`test ${dir} adult/adult.test.gz --json`).event("done")).test,
    ),
  );
  expect(plain.auc).toBeGreaterThan(0.9);
  expect(small.cost).not.toBe(plain.cost);
  expect(Math.abs(small.auc - plain.auc)).toBeLessThan(0.001);

  const files = await Promise.all(["run", "small"].map((dir) => TensorFile.open(work.path(dir, "model.safetensors"))));
  await Promise.all(files.map((file) => file.close()));
  expect(files.map(({ metadata }) => metadata["scull.version"])).toEqual(["2", "3"]);
  expect(files.map(({ tensors }) => tensors.get("deep.weight")!.dtype)).toEqual(["F32", "U8"]);
});

test.each([8, 16] as const)("%i bits are served, imported and exported as the same values", async (bits) => {
  const [small, restored, arrays] = ["small", "restored", "arrays"].map((name) => `${name}${bits}`);
  await writeQuantizedModel(work.path("run"), work.path(small), bits);
  await writeNpyFolder(work.path(small), work.path(arrays));
  const weights = work.path(small, bits === 8 ? "" : "model.safetensors");
  await importWeights(work.path("adult/job.yaml"), {
    file: weights,
    overrides: [],
    out: work.path(restored),
    overwrite: false,
  });
  const table = Buffer.from((await tensorsOf(work.path(restored)))["deep.weight"].buffer);
  expect(readFileSync(work.path(arrays, "deep.weight.npy")).subarray(128)).toEqual(table);

  const models = [load(work.path(restored)), load(work.path(small), bits === 16 ? { pservers: 1 } : {})];
  const [expected, found] = await Promise.all(models.map(async (model) => (await model).predict(row)));
  expect(found).toEqual(expected);
  expect(found.unknown).toEqual(["values", "categories"]);
});

test("what cannot be exported, or would replace a run, is refused", async () => {
  await trainHere(work, "dense", { set: ["train.passes=1"] });
  const write = (dir: string, out: string) => writeQuantizedModel(work.path(dir), work.path(out), 8);
  await expect(write("dense", "none")).rejects.toThrow("has no rows to quantize");
  await expect(write("small", "none")).rejects.toThrow("has rows of 8 bits; give the run that it was exported from");
  await expect(write("run", "dense")).rejects.toThrow("which no export wrote");
  cpSync(work.path("run/model.safetensors"), work.path("copy/model.safetensors"));
  await expect(write("run", "copy")).rejects.toThrow("holds model.safetensors, which no export wrote");
  await write("run", "small");

  const refusals = {
    "export small --format onnx": "has rows of 8 bits",
    "export run --format scull --out none": "needs --bits and --out",
    "export run --format npy --bits 8": "--bits is for --format scull",
  };
  await Promise.all(
    Object.entries(refusals).map(async ([line, cause]) => expect(await work.scull(line).fails(2)).toContain(cause)),
  );
  expect(existsSync(work.path("none"))).toBe(false);
});
