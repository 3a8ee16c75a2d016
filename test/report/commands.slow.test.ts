// `scull describe`, and the phases and kernels of `scull time`.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { describeJob } from "../../dist/tools/index.js";
import { parseOverride, type Profile } from "../../dist/job/index.js";
import { Command, Workspace } from "../support/cli.js";
import { describeWithWebGpu } from "../support/programs.js";
import { heartFiles } from "../support/runs.js";

const root = join(import.meta.dirname, "../..");
const work = new Workspace(heartFiles);
const described = (example: string, ...set: string[]) =>
  describeJob(join(root, "examples", example, "job.yaml"), set.map(parseOverride));

interface TraceEvent {
  readonly ph: string;
  readonly tid: number;
  readonly name: string;
  readonly dur: number;
  readonly args: Record<string, unknown>;
}

function slicesIn(file: string, track: string): TraceEvent[] {
  const { traceEvents }: { traceEvents: TraceEvent[] } = JSON.parse(readFileSync(work.path(file), "utf8"));
  const named = traceEvents.find(({ ph, args }) => ph === "M" && args.name === track);
  return traceEvents.filter(({ ph, tid }) => ph === "X" && tid === named?.tid);
}

test("describe prints what the manual shows", async () => {
  const { stdout } = await new Command(root, ["describe", "examples/digits/job.yaml"]).succeeds();
  expect(readFileSync(join(root, "docs/reports.md"), "utf8")).toContain(`\`\`\`text\n${stdout}\`\`\``);
});

test("describe --json counts the weights, and Adam's two moments, and writes nothing", async () => {
  const [before, command] = [
    readdirSync(work.path()),
    new Command(work.path(), ["describe", "job.yaml", "--json", "--set", "layers.hidden.size=10"]),
  ];
  await command.succeeds();
  const { parameters, bytes, layers } = await command.event("description");
  expect([parameters, bytes]).toMatchObject([151, { weights: 604, gradients: 604, optimizerState: 1208, tables: 0 }]);
  expect(layers[1]).toMatchObject({
    name: "hidden",
    shape: [10],
    inputs: ["features"],
    tensors: [{ name: "hidden.weight", shape: [10, 13] }, { shape: [10] }],
  });
  expect(readdirSync(work.path())).toEqual(before);
});

test("a step's memory follows the batch, and one too large for the CPU is named", async () => {
  const [small, large] = [await described("digits"), await described("digits", "train.batchSize=1024")];
  // Backward needs the convolution's output.
  expect(small.bytes.step).toBeGreaterThan(64 * 32 * 8 * 8 * 4);
  expect(large.bytes.step! - small.bytes.step!).toBeGreaterThan(960 * 32 * 8 * 8 * 4);
  const vast = await described("digits", "layers.hidden.size=4000000");
  expect(vast.parameters).toBe(320 + 523 * 4e6 + 10);
  expect(vast.notes.at(-1)).toMatch(/too much for the CPU.* Not even the smallest slice fits/);
});

test("an outline has a recurrent group's memory and step, and a cost's own weights", async () => {
  const { layers } = await described("translation");
  expect(layers.find(({ type }) => type === "memory")).toMatchObject({
    name: "decoder.state",
    inputs: ["summary", "decoder.cell"],
    shape: [128],
    sequence: true,
  });
  expect((await described("tagging")).layers.at(-1)).toMatchObject({ role: "cost", parameters: 13 * 13 + 2 * 13 });
});

test.for([
  ["", ["host", "device"]],
  ["--trainers 2 --pservers 1", ["host", "wire", "device", "waiting"]],
  ["--trainers 2 --set cluster.mode=allReduce", ["host", "wire", "device", "waiting"]],
] as const)("time %s has phases that fill its steps, and a trace of them", async ([flags, expected]) => {
  const command = work.scull(`time job.yaml --json --profile --trace trace.json --overwrite ${flags}`);
  await command.succeeds();
  const { phases }: Record<string, Record<string, number>> = await command.event("time");
  expect(Object.keys(phases).filter((phase) => phases[phase] > 0)).toEqual(expected);

  const [steps, stretches] = ["Steps", "Phases"].map((track) => slicesIn("trace.json", track));
  expect(new Set(stretches.map(({ name }) => name))).toEqual(new Set(expected));
  const lengthOf = (slices: TraceEvent[]) => slices.reduce((sum, { dur }) => sum + dur, 0);
  expect(lengthOf(stretches)).toBeCloseTo(lengthOf(steps), 0);
  expect(slicesIn("trace.json", "Kernels of one step").map(({ name }) => name)).toContain("layer hidden: matmul");
});

for (const device of ["cpu", "webgpu"])
  (device === "cpu" ? describe : describeWithWebGpu)(`time --profile on ${device}`, () => {
    const line = `time job.yaml --device ${device} --profile`;

    test("times a layer's product, and the trace has every kernel", async () => {
      const command = work.scull(`${line} --json --trace ${device}.json`);
      await command.succeeds();
      const { kernels, peak } = (await command.event("profile")) as unknown as Profile;
      // 28 rows of 13 features, into 200 units.
      const product = kernels.find(({ description }) => description === "28 × 200 × 13")!;
      expect(product).toMatchObject({ layer: "layer hidden", kind: "matmul", flops: 2 * 28 * 200 * 13 });
      expect(product.bytes).toBeGreaterThanOrEqual(4 * (28 * 13 + 200 * 13 + 28 * 200));
      expect(product.ms).toBeGreaterThan(0);
      for (const rate of [peak.flopsPerSecond, peak.bytesPerSecond]) expect(rate).toBeGreaterThan(1e6);

      const slices = slicesIn(`${device}.json`, "Kernels of one step");
      expect(slices.map(({ name }) => name)).toEqual(kernels.map(({ layer, kind }) => `${layer}: ${kind}`));
      const { dur, args } = slices[kernels.indexOf(product)];
      expect([dur, args.flops]).toEqual([expect.closeTo(1000 * product.ms, 2), product.flops]);
    });

    test("prints the product beside the device's peak", async () => {
      const { stdout } = await work.scull(line).succeeds();
      expect(stdout).toMatch(/^layer hidden +matmul +1 .*% (arithmetic|memory) +28 × 200 × 13$/m);
      expect(stdout).toMatch(/^The device's peak: [\d.]+ TFLOP\/s, [\d.]+ GB\/s$/m);
    });
  });

test.for([
  ["--trace new.json", "--trace needs --profile"],
  ["--profile --trace job.yaml", "job.yaml exists"],
])("time %s is refused", async ([flags, message]) => {
  expect(await work.scull(`time job.yaml ${flags}`).fails(2)).toContain(message);
});
