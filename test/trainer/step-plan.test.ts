// What a step will take, from the plan alone.
import { join } from "node:path";
import { expect, test } from "vitest";
import { parseOverride } from "../../dist/job/index.js";
import { describeJob } from "../../dist/tools/index.js";

const TRANSFORMER = join(import.meta.dirname, "../../bench/jobs/transformer.yaml");

function described(kind: "cpu" | "webgpu", length: number, ...set: string[]) {
  const lengths = ["inputs.tokens.maxLength", "inputs.label.maxLength", "layers.places.learned"].map(
    (key) => `${key}=${length}`,
  );
  const small = ["data.rows=64", "layers.stack.repeat=1", "train.batchSize=2"];
  return describeJob(TRANSFORMER, [...lengths, ...small, ...set].map(parseOverride), kind);
}

test.for([
  ["cpu", "f32"],
  ["webgpu", "f32"],
  ["webgpu", "mixed"],
] as const)("attention's memory follows the length on %s in %s, with dropout too", async ([kind, precision]) => {
  const set = [`train.precision=${precision}`, "blocks.transformer.layers.attend.dropout=0.1"];
  const [short, long] = [await described(kind, 1024, ...set), await described(kind, 8192, ...set)];
  expect(long.plan!.bytes / short.plan!.bytes).toBeLessThan(8.5);
});

test("the plan has room for a shorter slice, whose attention keeps its scores", async () => {
  const bytesAt = async (length: number) =>
    (await described("cpu", length, "blocks.transformer.layers.attend.heads=128")).plan!.bytes;
  expect(await bytesAt(256)).toBeGreaterThan(await bytesAt(128));
});

test("auto is mixed where the back end has it, which holds and moves fewer bytes for the same arithmetic", async () => {
  const planOn = async (kind, precision) => (await described(kind, 1024, `train.precision=${precision}`)).plan!;
  const [f32, auto] = [await planOn("webgpu", "f32"), await planOn("webgpu", "auto")];
  expect([f32.precision, auto.precision, (await planOn("cpu", "auto")).precision]).toEqual(["f32", "mixed", "f32"]);
  expect(auto.flops).toBe(f32.flops);
  expect(auto.bytes).toBeLessThan(0.8 * f32.bytes);
  expect(auto.bytesMoved).toBeLessThan(0.8 * f32.bytesMoved);
});

test("the logits of many classes are written once, and read once each way", async () => {
  const movedWith = async (classes: number) =>
    (await described("cpu", 4096, `inputs.label.classes=${classes}`, `layers.out.size=${classes}`)).plan!.bytesMoved;
  const passes = ((await movedWith(8192)) - (await movedWith(4096))) / (4 * 2 * 4096 * 4096);
  // Their gradient is written once, and read by two matmuls and the bias's sum. The rest is the weight's and the blocks'.
  expect(Math.floor(passes)).toBe(3 + 4);
});

test("a tensor that a GPU cannot bind is named", async () => {
  const { notes } = await described("webgpu", 8192, "train.batchSize=64");
  expect(notes).toEqual([expect.stringMatching(/^layer stack.0.\w+.* needs 3\S* GiB, more than a GPU binds/)]);
});

test.for([
  [
    "a batch norm refuses one row",
    "layers={wide: {type: fc, size: 300000000, input: x, bias: false}, norm: {type: batchNorm}, out: {type: fc, size: 2}}",
    4,
  ],
  [
    "the batch needs more slices than a job may have",
    "layers={wide: {type: fc, size: 20000000, input: x}, out: {type: fc, size: 2}}",
    65536,
  ],
] as const)("no setting is advised where %s", async ([, layers, rows]) => {
  const inputs = "inputs={x: {type: dense, shape: [1]}, label: {type: class, classes: 2}}";
  const set = [inputs, layers, `data.rows=${rows}`, `train.batchSize=${rows}`];
  const { notes } = await describeJob(join(TRANSFORMER, "../mlp.yaml"), set.map(parseOverride));
  expect(notes.at(-1)).toContain("Not even the smallest slice fits");
});

test("a step that passes the CPU's memory gets the slices with which it fits", async () => {
  const { notes } = await described("cpu", 8192, "train.batchSize=64");
  const [, slices] = /--set cluster\.slices=(\d+)$/.exec(notes.at(-1)!)!;
  const notesWith = async (count: number) =>
    (await described("cpu", 8192, "train.batchSize=64", `cluster.slices=${count}`)).notes;
  expect(await notesWith(Number(slices))).toEqual([]);
  expect(await notesWith(Number(slices) / 2)).toHaveLength(1);
});

test("frozen weights count towards the CPU's memory, by their bits", async () => {
  const describedWith = (bits: number) => {
    const set = [
      "inputs={x: {type: dense, shape: [40000]}, label: {type: class, classes: 2}}",
      "layers={wide: {type: fc, size: 30000, input: x, bias: false}, out: {type: fc, size: 2}}",
      `parameters={wide: {frozen: true, bits: ${bits}}}`,
      "data.rows=2",
    ];
    return describeJob(join(TRANSFORMER, "../mlp.yaml"), set.map(parseOverride));
  };
  const [wide, narrow] = [await describedWith(32), await describedWith(16)];
  expect(wide.bytes.weights - narrow.bytes.weights).toBe(2 * 40000 * 30000);
  expect([wide.notes, narrow.notes]).toEqual([[expect.stringContaining("too much for the CPU")], []]);
});
