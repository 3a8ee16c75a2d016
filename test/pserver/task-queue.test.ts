// The tasks of an asynchronous job, with trainers that run on a made-up clock.
import fc from "fast-check";
import { expect, test } from "vitest";
import { range } from "../../dist/compute/index.js";
import { TaskQueue } from "../../dist/pserver/server/task-queue.js";

/** `paces` are the ticks that each trainer takes for a batch. Returns the accepted gradients, and the round's ticks. */
async function simulate(paces: number[], batches: number, lag: { max: number; waits: boolean }) {
  const dispatcher = new TaskQueue(lag, 0, (work) => work);
  const accepted: { batch: number; lag: number }[] = [];
  const busy = new Map<number, { task: any; until: number }>();
  let [now, isOver] = [0, false];
  const claim = (trainer: number, round: any = null) =>
    void dispatcher.claim(trainer, { requested: "CONTINUE", ending: "NONE", round } as never).then((task) => {
      if (task.roundEnd) isOver = true;
      else busy.set(trainer, { task, until: now + paces[trainer] });
    });
  for (const trainer of paces.keys()) claim(trainer, trainer === 0 ? { pass: 0, batch: 0, end: batches } : null);
  for (await Promise.resolve(); !isOver; await new Promise(setImmediate)) {
    const [trainer, { task, until }] = [...busy].reduce((a, b) => (b[1].until < a[1].until ? b : a));
    [now] = [until, busy.delete(trainer)];
    if (dispatcher.commit(trainer, 0)) accepted.push({ batch: task.batch, lag: accepted.length - task.step });
    claim(trainer);
  }
  return { accepted, ticks: now };
}

test("every batch is applied once, and no gradient lags past the bound", async () => {
  const paces = fc.array(fc.integer({ min: 1, max: 30 }), { minLength: 1, maxLength: 6 });
  const lags = fc.record({ max: fc.nat(8), waits: fc.boolean() });
  const property = fc.asyncProperty(paces, fc.integer({ min: 1, max: 40 }), lags, async (pace, batches, lag) => {
    const { accepted } = await simulate(pace, batches, lag);
    expect(accepted.map(({ batch }) => batch).sort((a, b) => a - b)).toEqual(range(batches));
    expect(Math.max(...accepted.map((gradient) => gradient.lag))).toBeLessThanOrEqual(lag.max);
  });
  await fc.assert(property, { seed: 1, numRuns: 200 });
});

test("a slow trainer holds nobody up, unless the others are to wait for it", async () => {
  expect((await simulate([1, 1, 10], 60, { max: 4, waits: false })).ticks).toBeLessThanOrEqual(31);
  expect((await simulate([1, 1, 10], 60, { max: 4, waits: true })).ticks).toBeGreaterThan(90);
});
