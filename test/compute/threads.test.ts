// The CPU back end gives the same bits on any number of threads, and frees the pages that they share.
import { createHash } from "node:crypto";
import { expect, onTestFinished, test } from "vitest";
import * as t from "../../dist/compute/index.js";
import { allocateRows, KeyBatch, NONE, type Rows } from "../../dist/embedding/index.js";

const shapes = [
  [9, 21, 19, 3],
  [13, 3, 3, 3],
  [301, 1031],
  [77, 1031],
  [5, 40009],
];

/** Products that are tall, wide and deep; sums along, across and of everything; and maps of a ragged length. */
function outputsOf([images, weight, a, b, deep]: t.Variable[]): t.Tensor[] {
  const convolved = t.tanh(t.convolve(images, weight, { stride: [1, 1], padding: [1, 1] }));
  const logits = t.logSoftmax(t.matmulNT(a, b), 1);
  return [
    ...t.gradients(convolved, [images, weight]),
    ...t.gradients(t.square(logits), [a, b]),
    t.matmulNT(deep, deep),
    ...[[0], [1], [0, 1]].flatMap((axes) => [t.sum(a, axes), t.sum(t.sigmoid(deep), axes)]),
  ];
}

async function digestsOn(threads: number): Promise<string[]> {
  const device = await t.openDevice("cpu", { threads });
  const variables = shapes.map((shape) => new t.Variable(shape));
  const assignments = outputsOf(variables).map((output) => t.assign(new t.Variable(output.shape), output));
  const program = await device.compile(assignments);
  const random = new t.Random("threads");
  for (const x of variables)
    device.write(
      x,
      new Float32Array(x.size).map(() => random.uniform() - 0.5),
    );
  await program.run();
  const results = await Promise.all(assignments.map(({ target }) => device.read(target)));
  await device.close();
  expect(results.map((values) => values.every(Number.isFinite) && values.some(Boolean))).not.toContain(false);
  return results.map((values) => createHash("sha256").update(values).digest("hex"));
}

test("1, 2 and 7 threads agree to the bit", async () => {
  const alone = await digestsOn(1);
  for (const threads of [2, 7]) expect(await digestsOn(threads), `${threads} threads`).toEqual(alone);
});

async function tableOn(threads: number, count: number, width: number, room: number) {
  const device = await t.openDevice("cpu", { threads });
  onTestFinished(() => device.close());
  const batch = await KeyBatch.allocate(device, room, width, "batch");
  async function copy(rows: Rows, way: "read" | "write", slots: number[], values: Float32Array) {
    batch.begin(slots.length);
    device.write(batch.slots, Uint32Array.from(slots));
    device.write(batch.values, values);
    await rows[way](batch);
    return device.read(batch.values);
  }
  return { device, copy, allocate: () => allocateRows(device, count, width, "rows") };
}

test.for([1, 3])(
  "%i threads copy rows to and from a table of several pages, also after another is freed",
  async (threads) => {
    const [count, width, length] = [Math.floor(2 ** 29 / 3) + 77, 3, 5000];
    const { copy, allocate } = await tableOn(threads, count, width, 8192);
    const [freed, kept] = [await allocate(), await allocate()];
    // They lie on both sides of the first page's end.
    const slots = t.range(length).map((i) => count - 1 - i);
    const values = Float32Array.from(t.range(length * width), (i) => i + 1);
    await copy(freed, "write", slots, values);
    await copy(kept, "write", slots, values);
    freed.release();

    const found = await copy(kept, "read", [NONE, 0, count, ...slots], new Float32Array(8192 * width).fill(-1));
    const passedOver = t.range(width).map(() => -1);
    expect([...found.subarray(0, (length + 4) * width)]).toEqual([
      ...passedOver,
      0,
      0,
      0,
      ...passedOver,
      ...values,
      ...passedOver,
    ]);
  },
);

test.for(["release", "close"])("a table that workers have written gives its memory back at %s", async (end) => {
  const [count, width] = [2 ** 16, 1024];
  const { device, copy, allocate } = await tableOn(3, count, width, 4096);
  const rows = await allocate();
  for (let first = 0; first < count; first += 4096)
    await copy(
      rows,
      "write",
      t.range(4096).map((i) => first + i),
      new Float32Array(1),
    );
  // A table outlives many minor collections, after which only a major one can free it.
  for (let i = 0; i < 2000; i++) t.range(10_000);
  const before = process.memoryUsage.rss();
  if (end === "release") rows.release();
  else await device.close();
  // V8 frees buffers on another thread.
  await expect
    .poll(() => before - process.memoryUsage.rss(), { timeout: 5000 })
    .toBeGreaterThan(0.75 * 4 * count * width);
});
