// A program's assignments all read the values from before it ran, however fusion rearranges them. Small integers keep
// every result exact.
import fc from "fast-check";
import { expect, test } from "vitest";
import * as t from "../../dist/compute/index.js";
import { describeOnDevices } from "../support/devices.js";

async function expectOldValues(device: t.Device, variables: t.Variable[], assignments: t.Assignment[]) {
  const random = new t.Random("assignments");
  const before = new Map(variables.map((x) => [x, Float32Array.from({ length: x.size }, () => random.below(7) - 3)]));
  const program = await device.compile(assignments);
  await device.allocate(variables);
  for (const [variable, values] of before) device.write(variable, values);
  await program.run();

  const results = t.evaluateReference(
    assignments.map(({ value }) => value),
    before,
  );
  for (const [v, variable] of variables.entries()) {
    const expected = before.get(variable)!.slice();
    assignments.forEach(({ target, offset }, i) => target === variable && expected.set(results[i], offset));
    const found = await device.read(variable);
    expect(
      found.findIndex((value, i) => value !== expected[i]),
      `the first wrong element of variable ${v}`,
    ).toBe(-1);
  }
}

const programs: Record<string, (a: t.Variable, b: t.Variable, c: t.Variable) => t.Assignment[]> = {
  "a swap": (a, b) => [t.assign(a, b), t.assign(b, a)],
  "updates in place that read each other": (a, b, c) => [
    t.assign(a, t.add(a, b)),
    t.assign(b, t.mul(b, c)),
    t.assign(c, t.sub(c, a)),
  ],
  "a transpose and a flip in place": (a, b) => [t.assign(a, t.transpose(a)), t.assign(b, t.add(t.flip(b, 0), a))],
  "a shift along its own variable": (a) => [t.assign(a, t.slice(t.reshape(a, [a.size]), 0, 0, a.size - 1), 1)],
  "sums that overwrite what they add": (a, b) => [t.assign(a, t.sum(a, [1])), t.assign(b, t.sub(b, t.sum(b)))],
  "rows that are rescaled in place, by totals that are overwritten too": (a, b, c) => {
    const shifted = t.sub(a, t.largest(a, [1]));
    const own = t.reshape(t.slice(t.reshape(c, [c.size]), 0, 0, c.shape[0]), [c.shape[0], 1]);
    const total = t.sum(t.mul(shifted, b), [1]);
    return [t.assign(a, t.add(t.sub(shifted, total), own)), t.assign(b, t.transpose(shifted)), t.assign(c, total)];
  },
  "a product that overwrites its operands": (a, b) => {
    const product = t.matmulNT(a, b);
    return [t.assign(a, product), t.assign(b, t.add(b, product))];
  },
  "a product that adds to its target, which another reads": (a, b, c) => [
    t.assign(c, t.add(c, t.matmulNT(a, b))),
    t.assign(a, t.transpose(c)),
  ],
};

/** Each keeps the shape of its two square operands. */
const steps: ((x: t.Tensor, y: t.Tensor) => t.Tensor)[] = [
  (x, y) => t.add(x, y),
  (x, y) => t.max(x, y),
  (x) => t.transpose(x),
  (x) => t.flip(x, 1),
  (x) => t.contiguous(x),
  (x, y) => t.sub(x, t.largest(y, [0])),
  (x, y) => t.sub(x, t.largest(y, [1])),
  (x, y) => t.add(x, t.sum(t.less(x, y), [1])),
  (x, y) => t.matmulNT(t.less(x, 0), y),
];

describeOnDevices("assignments", (device, kind) => {
  const squares = (side: number) => t.range(3).map(() => new t.Variable([side, side]));

  // Several tiles, threads and workgroups, so that one of them could read what another has written.
  test.for(Object.entries(programs))("%s", ([, build]) => {
    const [a, b, c] = squares(131);
    return expectOldValues(device(), [a, b, c], build(a, b, c));
  });

  test("random programs", async () => {
    const recipes = fc.array(fc.tuple(fc.constantFrom(...steps.keys()), fc.nat(9), fc.nat(9)), { maxLength: 4 });
    const choices = fc.tuple(fc.nat(9), fc.nat(9), fc.nat(9));
    const property = fc.asyncProperty(fc.constantFrom(1, 3, 18), recipes, choices, (side, recipe, chosen) => {
      const variables = squares(side);
      const made: t.Tensor[] = [...variables];
      const pick = (i: number) => made.at(-1 - (i % made.length))!;
      for (const [step, x, y] of recipe) made.push(steps[step](pick(x), pick(y)));
      const assignments = variables.map((variable, i) => t.assign(variable, pick(chosen[i])));
      return expectOldValues(device(), variables, assignments);
    });
    await fc.assert(property, {
      seed: 1,
      numRuns: Number(process.env.SCULL_TEST_GRAPHS ?? (kind === "cpu" ? 150 : 15)),
    });
  });
});
