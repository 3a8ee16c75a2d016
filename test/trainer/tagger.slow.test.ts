// One step at a rate of 1 subtracts the gradient, so equal weights mean equal gradients.
import { beforeAll, expect, test } from "vitest";
import { Workspace } from "../support/cli.js";
import { describeWithWebGpu } from "../support/programs.js";
import { distance, metricsOf, trainHere } from "../support/runs.js";
import { taggerFiles } from "./tagger.js";

const work = new Workspace(taggerFiles);
beforeAll(async () => void (await trainHere(work, "padded")));

async function expectSameStep(out: string): Promise<void> {
  const [[step, end], [padded, paddedEnd]] = [out, "padded"].map((name) => metricsOf(work.path(name)));
  expect(paddedEnd.test.cost).toBeLessThan(padded.cost - 0.01);
  expect([step.cost, end.test.cost]).toEqual([expect.closeTo(padded.cost, 5), expect.closeTo(paddedEnd.test.cost, 5)]);
  expect(await distance(work.path(out), work.path("padded"))).toBeLessThan(1e-6);
}

test("sentences taken one at a time give the step of their padded batch", async () => {
  await trainHere(work, "singly", { set: ["train.batchSize=1", "train.accumulate=8"] });
  await expectSameStep("singly");
});

describeWithWebGpu("WebGPU", () => {
  test("gives the CPU's step", async () => {
    await trainHere(work, "webgpu", { device: "webgpu" });
    await expectSameStep("webgpu");
  });
});

test("checkgrad passes each parameter", async () => {
  const command = work.scull("checkgrad job.yaml --json");
  await command.succeeds();
  expect(command.events.map(({ passed }) => passed)).toEqual(Array(7).fill(true));
  const { backward, measured } = await command.event("check", ({ parameter }) => parameter === "rnn.weight_hh_l0");
  expect(measured / backward).toBeCloseTo(1, 1);
});
