// `data.split: files`: each trainer holds its own files, however uneven they are.
import fc from "fast-check";
import { expect, test } from "vitest";
import { splitPlan } from "../../dist/trainer/pass-plan.js";
import { Workspace } from "../support/cli.js";
import { distance, heartFiles, LINEAR_JOB, metricsOf, trainHere } from "../support/runs.js";

const lines = heartFiles.heart_scale.trimEnd().split("\n");
const rows = Array.from({ length: 1700 }, (_, row) => `${lines[(row * 7) % lines.length]}\n`);
const counts = [1000, 700, 0];

/** One file with the batches of the split run, which all have 50 rows if the batch size is 50. */
const dealt = Array.from({ length: 34 }, (_, batch) => [
  ...rows.slice(0, 1000).slice(...rangeOf(0, batch)),
  ...rows.slice(1000).slice(...rangeOf(1, batch)),
]).flat();

function rangeOf(rank: number, batch: number): [number, number] {
  const { first, end } = splitPlan(counts, 50, { rank, trainers: 3, slices: 3 }).cut(batch);
  return [first, end];
}

const work = new Workspace({
  // With class weights, a batch's divisor depends on rows that only another trainer holds.
  "job.yaml": LINEAR_JOB.replace(/^data.*/, "data: { format: libsvm, train: part-*, split: files }")
    .replace("label: label", "label: label, classWeights: [1, 3]")
    .replace("batchSize: 28", "batchSize: 50, shuffle: false"),
  "part-0": rows.slice(0, 1000).join(""),
  "part-1": rows.slice(1000).join(""),
  "part-2": "",
  dealt: dealt.join(""),
});

test("every row is in one batch of a pass, and batches and shares are even", () => {
  const someRows = fc.array(fc.nat(60), { minLength: 1, maxLength: 5 }).filter((all) => all.some(Boolean));
  const property = fc.property(someRows, fc.integer({ min: 1, max: 40 }), (all, batchSize) => {
    const plans = all.map((_, rank) => splitPlan(all, batchSize, { rank, trainers: all.length, slices: all.length }));
    const [{ rows: total, batches, capacity }] = plans;
    const done = all.map(() => 0);
    for (let batch = 0; batch < batches; batch++) {
      const cuts = plans.map((plan) => plan.cut(batch));
      let batchRows = 0;
      for (const [rank, { first, end, slices }] of cuts.entries()) {
        expect([first, slices]).toEqual([
          done[rank],
          [{ slice: rank, rows: { offset: 0, size: end - first }, firstRow: batchRows }],
        ]);
        expect(Math.abs(end - first - all[rank] / batches) < 1 && end - first <= capacity).toBe(true);
        done[rank] = end;
        batchRows += end - first;
      }
      expect(batchRows > 0 && batchRows <= batchSize && cuts.every((cut) => cut.batchRows === batchRows)).toBe(true);
    }
    expect([done, batches]).toEqual([all, Math.ceil(total / batchSize)]);
  });
  fc.assert(property, { seed: 1, numRuns: 40 });
});

test("trainers with 1,000, 700 and 0 rows train as one would on the same batches", async () => {
  const run = work.scull("train job.yaml --json --out split --trainers 3");
  await run.succeeds();
  expect(await run.event("start")).toMatchObject({ rows: 1700 });
  await run.event("note", ({ message }) => message === "The trainers hold 1000, 700, 0 rows");

  await trainHere(work, "alone", { set: [`data.train=${work.path("dealt")}`] });
  expect(await distance(work.path("split"), work.path("alone"))).toBeLessThan(1e-5);
  const [split, alone] = ["split", "alone"].map((out) => metricsOf(work.path(out)).slice(0, 2));
  expect(split.map(({ step }) => step)).toEqual([34, 68]);
  for (const pass of [0, 1]) expect(split[pass].cost).toBeCloseTo(alone[pass].cost, 5);

  const resume = { reuse: "resume" as const };
  await expect(trainHere(work, "split", { ...resume, set: ["cluster.trainers=2"] })).rejects.toThrow(
    "--resume cannot change this from 3 to 2, since data.split is files",
  );
  await expect(trainHere(work, "other", { set: ["cluster.slices=2"] })).rejects.toThrow("a slice for each trainer");
});
