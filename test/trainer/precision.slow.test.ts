// `train.precision: auto`, on devices with and without mixed precision.
import { expect, test } from "vitest";
import { Workspace } from "../support/cli.js";
import { describeWithWebGpu } from "../support/programs.js";
import { areIdentical, factsOf } from "../support/runs.js";

const work = new Workspace({
  "job.yaml": `
data: { format: random, rows: 64 }
inputs:
  x: { type: dense, shape: [8] }
  label: { type: dense, shape: [1] }
layers:
  hidden: { type: fc, input: x, size: 8, activation: relu }
  out: { type: fc, size: 1 }
cost: { type: squaredError, label: label }
optimizer: { type: sgd, learningRate: 0.01 }
train: { passes: 1, batchSize: 16, precision: auto }
`,
});
const train = (flags: string) => work.scull(`train job.yaml --json ${flags}`);
const scaleIn = async (out: string) => (await factsOf(work.path(out), "checkpoint")).lossScale[0];

test("on the CPU it is f32, and fails as soon when training diverges", async () => {
  await train("--device cpu --out auto").succeeds();
  await train("--device cpu --out f32 --set train.precision=f32").succeeds();
  expect(await areIdentical(work.path("auto"), work.path("f32"))).toBe(true);
  expect(await train("--device cpu --out diverged --set optimizer.learningRate=1e9").fails(1)).toMatch(
    /not finite at step/,
  );
});

describeWithWebGpu("on a device with mixed precision", () => {
  async function start(flags: string, skip) {
    const command = train(`--device webgpu ${flags}`);
    const { precision } = await command.event("start");
    skip(!process.env.CI && precision !== "mixed", "needs f16 subgroup matrices");
    expect(precision).toBe("mixed");
    return { command };
  }

  test("a run moves to the CPU and back, with the loss scaled only where it is mixed", async ({ skip }) => {
    await (await start("--out moved", skip)).command.succeeds();
    expect(await scaleIn("moved")).toBeGreaterThan(1000);
    await train("--device cpu --out moved --resume --set train.passes=2").succeeds();
    expect(await scaleIn("moved")).toBe(1);
    await train("--device webgpu --out moved --resume --set train.passes=3").succeeds();
    expect(await scaleIn("moved")).toBeGreaterThan(1000);
  });

  test("inputs that overflow f16 fail the run, however short it is", async ({ skip }) => {
    const { command } = await start("--out overflow --set inputs.x.divideBy=1e-6", skip);
    expect(await command.fails(1)).toMatch(/cost is not finite at step 4; try scaling the inputs/);
  });
});
