// The sum of a step's slices, when other threads do the adding.
import fc from "fast-check";
import { expect, test } from "vitest";
import { range } from "../../dist/compute/index.js";
import { GradientSum } from "../../dist/pserver/server/gradient-sum.js";
import { TableGradients } from "../../dist/pserver/table-gradients.js";
import { ArrayPool, asBytes, runVectorTask } from "../../dist/util/index.js";

/** The sum of these in f32 depends on their order. */
const TERMS = [1, 2 ** 24, -(2 ** 24), 0.25, 2 ** -26];

test("slices are added once and in order, however their calls and their threads interleave", async () => {
  const expected = TERMS.reduce((sum, term) => Math.fround(sum + term));
  const property = fc.asyncProperty(fc.scheduler(), async (scheduler) => {
    const plan = { span: { offset: 0, size: 4 }, slices: TERMS.length, wire: "f32", pool: new ArrayPool() } as const;
    const sum = new GradientSum(new Float32Array(4).fill(NaN), new TableGradients(), plan, (work) => work);
    const turn = () => scheduler.schedule(Promise.resolve());
    const push = async (slice: number) => {
      await turn();
      const values = new Float32Array(4).fill(TERMS[slice]);
      const offload = (task) => turn().then(() => runVectorTask(task));
      await sum.add({ slice, offset: 0, values: asBytes(values), offload });
      // A message's memory is reused.
      values.fill(NaN);
    };
    // The step goes on as soon as any one of a slice's calls has returned.
    await scheduler.waitFor(Promise.all(range(TERMS.length).map((slice) => Promise.race([push(slice), push(slice)]))));
    expect(sum.hasDense).toBe(true);
    expect([...sum.values]).toEqual(Array(4).fill(expected));
  });
  await fc.assert(property, { seed: 1, numRuns: 100 });
});
