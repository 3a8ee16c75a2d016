// Layers whose names have dots, as PyTorch's modules do.
import { join } from "node:path";
import { expect, test } from "vitest";
import { parseOverride } from "../../dist/job/index.js";
import { loadJob } from "../../dist/job/load.js";
import { scratchFolder } from "../support/scratch.js";
import { dense, jobOf } from "../checkpoint/weights/support.js";

const fc = { type: "fc", size: 1 };

function load(layers: object, ...set: string[]) {
  const blocks = { pair: { layers: { "inner.0": fc, "inner.1": fc } } };
  const job = jobOf({ x: dense(1), y: dense(1) }, layers, { blocks });
  return loadJob(join(scratchFolder({ "job.json": job }), "job.json"), set.map(parseOverride));
}

test("--set reaches them, in the job and in a block", async () => {
  const layers = { "x.0": fc, "x.1": fc, "x.10": fc };
  const set = ["layers.x.1.size=7", "layers.x.0=null", "blocks.pair.layers.inner.1.size=5"];
  const { value } = await load(layers, ...set);
  expect(value.layers).toMatchObject({ "x.1": { size: 7 }, "x.10": { size: 1 } });
  expect(value.layers).not.toHaveProperty(["x.0"]);
  expect(value.blocks.pair.layers).toMatchObject({ "inner.0": { size: 1 }, "inner.1": { size: 5 } });
  await expect(load(layers, "layers.x.1.size=0")).rejects.toThrow("--set layers.x.1.size=0: layers.x.1.size: expected");
});

test.for([
  [["head", "head.0"], "layers.head: the name head.0 would seem to be a part of this layer"],
  [["head.weight", "head"], "layers.head: the name head.weight would seem to be a part of this layer"],
  [["0.1"], "is not a number"],
  [["a..b"], "text on both sides of any dot"],
  [["a."], "text on both sides of any dot"],
] as const)("%j is refused", async ([names, message]) => {
  await expect(load(Object.fromEntries(names.map((name) => [name, fc])))).rejects.toThrow(message);
});
