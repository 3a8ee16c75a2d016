// The CPU back end gives the same bits on any number of threads.
import { createHash } from "node:crypto";
import { expect, test } from "vitest";
import * as t from "../../dist/compute/index.js";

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
  const logits = t.logSoftmax(t.inner(a, b), 1);
  return [
    ...t.gradients(convolved, [images, weight]),
    ...t.gradients(t.square(logits), [a, b]),
    t.inner(deep, deep),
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
