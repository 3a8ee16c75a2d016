// The batcher, before a model that answers only when the test lets it.
import { setImmediate } from "node:timers/promises";
import { expect, test } from "vitest";
import { Batcher } from "../../dist/serve/batcher.js";

function setUp(changes: object = {}) {
  const calls: { rows: readonly object[]; options?: object; finish(): void }[] = [];
  const predictMany = (rows: readonly object[], options?: object) =>
    new Promise<any>((resolve) => calls.push({ rows, options, finish: () => resolve(rows) }));
  const options = {
    batchRows: 4,
    maxWaitingRows: 100,
    timeoutMs: 60_000,
    mayJoin: () => true,
    onBatch() {},
    ...changes,
  };
  const batcher = new Batcher({ predictMany }, options);
  const ask = (rows: unknown[], more: object = {}) =>
    batcher.predict({ rows: rows as object[], options: {}, bytes: 1, isCancelled: () => false, ...more });
  async function sent() {
    for (let turn = 0; turn < 2; turn++) await setImmediate();
    return calls.map(({ rows }) => rows);
  }
  return { batcher, calls, ask, sent };
}

test("requests share a batch up to its size, unless their options differ", async () => {
  const { calls, ask, sent } = setUp();
  const answers = [ask([1]), ask([2], { options: { top: 5 } }), ask([3, 4]), ask([5, 6])];
  expect(await sent()).toEqual([[1, 3, 4], [2]]);
  for (const call of calls) call.finish();
  answers.push(ask([7]));
  expect((await sent()).at(-1)).toEqual([5, 6, 7]);
  calls[2].finish();
  expect(await Promise.all(answers)).toEqual([[1], [2], [3, 4], [5, 6], [7]]);
});

test("long requests do not keep a short one from starting", async () => {
  const { ask, sent } = setUp();
  for (const rows of [Array(5).fill(1), Array(5).fill(2), [3]]) void ask(rows);
  expect((await sent()).at(-1)).toEqual([3]);
});

test("a request that has timed out, or whose caller has left, is not computed", async () => {
  const { batcher, calls, ask, sent } = setUp({ batchRows: 1, timeoutMs: 300 });
  const asked = Promise.allSettled([ask([0], { isCancelled: () => true }), ask([1]), ask([2]), ask([3])]);
  const causes = (await asked).map((outcome: any) => outcome.reason.message);
  expect(causes).toEqual([expect.stringContaining("left"), ...Array(3).fill("the model gave no answer within 0.3 s")]);
  for (const call of calls) call.finish();
  expect([await sent(), batcher.waitingRows]).toEqual([[[1], [2]], 0]);
});

test("the bytes that wait are limited", async () => {
  const { ask } = setUp();
  void ask([1], { bytes: 2 ** 28 });
  await expect(ask([2])).rejects.toThrow("overloaded");
});
