// Loops of one's own, and the functions that their formulas are written in.
import { afterAll, expect, test } from "vitest";
import { openEngine } from "../../dist/api/index.js";
import * as t from "../../dist/api/tensor.js";
import { Workspace } from "../support/cli.js";

const work = new Workspace();
const engine = await openEngine({ device: "cpu", threads: 1 });
afterAll(() => engine.close());

const lineOf = () => engine.network({ inputs: { x: [1] }, layers: { out: { type: "fc", size: 1 } } });
const valuesOf = async (network) => [
  ...(await (await engine.compile({ x: [2, 1] }, (x) => network.apply(x)))({ x: [0, 1] })),
];

test.for<[string, (x) => t.Tensor, number[]]>([
  ["sign", (x) => t.sign(t.sub(x, 3)), [-1, -1, 0, 1, 1, 1]],
  ["pow", (x) => t.pow(2, x), [2, 4, 8, 16, 32, 64]],
  ["sum", (x) => t.sum(x, -1), [6, 15]],
  ["mean", (x) => t.mean(x), [3.5]],
  ["largest", (x) => t.largest(x, 0), [4, 5, 6]],
  ["transpose", (x) => t.transpose(x), [1, 4, 2, 5, 3, 6]],
  ["matmul", (x) => t.matmul(x, t.transpose(x)), [14, 32, 32, 77]],
  ["a batch of matmuls", (x) => t.matmul(t.reshape(x, [2, 1, -1]), t.reshape(x, [2, -1, 1])), [14, 77]],
  ["slice and concatenate", (x) => t.concatenate([t.slice(x, 1, 2, 1), t.slice(x, -1, 0, 1)]), [3, 1, 6, 4]],
])("%s", async ([, formula, expected]) => {
  const run = await engine.compile({ x: [2, 3] }, ({ x }) => formula(x));
  expect([...(await run({ x: [1, 2, 3, 4, 5, 6] }))]).toEqual(expected.map((value) => expect.closeTo(value, 4)));
});

test("a step changes only the networks that it trains, through those that it does not", async () => {
  const [first, second] = [await lineOf(), await lineOf()];
  const before = await valuesOf(second);
  const step = await engine.minimize(
    { trains: [first], inputs: { x: [2, 1] }, optimizer: { type: "adam", learningRate: 0.1 } },
    ({ x }) => t.mean(t.square(t.sub(second.apply({ x: first.apply({ x }) }), x))),
  );
  const costs = await Promise.all(Array.from({ length: 400 }, () => step({ x: [0, 1] })));
  expect(costs.at(-1)).toBeLessThan(1e-4 * costs[0]);
  expect(await valuesOf(second)).toEqual(before);
});

test("a network loads what another saved", async () => {
  const [first, second] = [await lineOf(), await lineOf()];
  expect(await valuesOf(second)).not.toEqual(await valuesOf(first));
  await first.save(work.path("line.safetensors"));
  await second.load(work.path("line.safetensors"));
  expect(await valuesOf(second)).toEqual(await valuesOf(first));
});

test("a gradient that is not finite fails the step, and leaves the weights", async () => {
  const line = await lineOf();
  const before = await valuesOf(line);
  const options = { trains: [line], inputs: { x: [1, 1] }, optimizer: { type: "sgd", learningRate: 1 } } as const;
  const step = await engine.minimize(options, (x) => t.sum(line.apply(x)));
  await expect(step({ x: [Infinity] })).rejects.toThrow(/finite/);
  expect(await valuesOf(line)).toEqual(before);
});

test("mistakes are named", async () => {
  const line = await lineOf();
  const options = { trains: [line], inputs: { x: [2, 1] }, optimizer: { type: "sgd", learningRate: 1 } } as const;
  await expect(engine.minimize(options, (x) => line.apply(x))).rejects.toThrow("take its mean");
  await expect(engine.minimize(options, ({ x }) => t.sum(x))).rejects.toThrow("networks that the cost applies");
  await expect(engine.compile({ x: [2] }, ({ x }) => t.sum(x, 1))).rejects.toThrow("[2] has no axis 1");
  await expect((await engine.compile({ x: [2] }, ({ x }) => x))({ x: [1] })).rejects.toThrow(/x.*expected 2/);
});
