// Large numbers stay finite where they can, and where they cannot, they never reach a file.
import { existsSync } from "node:fs";
import { expect, test } from "vitest";
import { Workspace } from "../support/cli.js";
import { factsOf, heartFiles, trainHere } from "../support/runs.js";

/** The last row of the third batch of 4, and so the second trainer's, overflows the gradient. */
const rows = Array.from({ length: 16 }, (_, i) => `${i === 11 ? 1e30 : i / 16},1`);

const work = new Workspace({
  ...heartFiles,
  "spike.csv": `x,y\n${rows.join("\n")}\n`,
  "spike.yaml": `
data: { format: csv, train: spike.csv }
inputs:
  x: { type: dense }
  y: { type: dense }
layers:
  out: { type: fc, input: x, size: 1 }
cost: { type: squaredError, label: y }
optimizer: { type: sgd, learningRate: 0.1 }
train: { batchSize: 4, shuffle: false, checkpointEvery: 1 }
`,
});

test.concurrent("huge logits give a finite cost and probabilities", async () => {
  const events = await trainHere(work, "huge", { job: "linear.yaml", set: ["optimizer.learningRate=1000000"] });
  const { cost } = events.at(-1)!.test;
  expect(cost).toBeGreaterThan(1000);
  expect(cost).toBeLessThan(Infinity);

  const predict = work.scull("predict huge heart_scale --json");
  await predict.succeeds();
  expect(predict.events).toHaveLength(270);
  for (const { output } of predict.events) expect(output[0] + output[1]).toBeCloseTo(1, 6);
});

test.concurrent.each([
  ["alone", ""],
  ["in-a-cluster", "--trainers 2"],
])("a gradient that is not finite is refused %s, and the last good checkpoint stays", async (out, flags) => {
  const message = await work.scull(`train spike.yaml --out ${out} ${flags}`).fails(1);
  expect(message).toContain("the gradient of out.weight is not finite at step 3");
  expect((await factsOf(work.path(out), "checkpoint")).position.step).toBe(2);
  expect(existsSync(work.path(out, "model.safetensors"))).toBe(false);
});

test.concurrent("test data that overflows is named, and costs neither the model nor the run", async () => {
  work.write("calm.csv", "x,y\n1,1\n2,1\n");
  work.write("calm-copy.csv", "x,y\n1,1\n2,1\n");
  const train = (data: string, test: string, reuse?: "resume") => {
    const set = [`data.train=${work.path(data)}`, `data.test=${work.path(test)}`];
    return trainHere(work, "untested", { job: "spike.yaml", set, reuse });
  };
  await expect(train("calm.csv", "spike.csv")).rejects.toThrow(`${work.path("spike.csv")}: the cost is not finite`);
  expect(existsSync(work.path("untested", "model.safetensors"))).toBe(true);
  const events = await train("calm-copy.csv", "calm.csv", "resume");
  expect(events.at(-1)).toMatchObject({ event: "done", step: 1, test: { cost: expect.any(Number) } });
});
