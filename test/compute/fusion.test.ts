// What lowering promises about speed, counted in kernels and not in seconds.
import { expect, test } from "vitest";
import * as t from "../../dist/compute/index.js";
import { nestingOf } from "../../dist/compute/lowering/expression.js";
import { buffersOf, type Target } from "../../dist/compute/lowering/kernel.js";
import { unrollLoops } from "../../dist/compute/lowering/launches.js";
import { MemoryPlan } from "../../dist/compute/lowering/memory.js";
import { lower } from "../../dist/compute/lowering/lower.js";
import { optimizerSchema, createRule } from "../../dist/optimizers/index.js";

/** WebGPU's least limit on buffers, and no split sums. */
const target: Target = {
  maxBuffersPerKernel: 8,
  isLaunchBound: true,
  opsPerStore: 48,
  minRecomputedBytes: Infinity,
  maxMatmulSize: Infinity,
  stencilPixels: [4],
  canShare: () => false,
  matmulChunk: ({ k }) => k,
  emulatedChunk: () => undefined,
  tilesHoldRuns: () => false,
  persistentGroupCounts: () => [],
  reductionChunk: (_, depth) => depth,
};

const input = (...shape: number[]) => new t.Variable(shape);
const launchesOf = (outputs: t.Tensor[], changes: Partial<Target> = {}) =>
  lower(
    outputs.map((output) => t.assign(new t.Variable(output.shape), output)),
    { ...target, ...changes },
    "f32",
  );
const kernelsOf = (...outputs: t.Tensor[]) => launchesOf(outputs).flat();
const temporariesOf = (kernels: ReturnType<typeof kernelsOf>) =>
  [...new Set(kernels.flatMap((kernel) => [...buffersOf(kernel)]))].filter((buffer) => !(buffer instanceof t.Variable));

test("an fc with its bias and relu is one kernel, with no temporary", () => {
  const kernels = kernelsOf(t.relu(t.add(t.matmulNT(input(32, 100), input(50, 100)), input(50))));
  expect([kernels.map(({ kind }) => kind), temporariesOf(kernels)]).toEqual([["matmul"], []]);
});

test("a chain of views and formulas is one kernel", () => {
  const viewed = t.pad(t.reshape(t.transpose(input(12, 10)), [4, 30]), 1, 2, 1);
  expect(kernelsOf(t.sum(t.exp(t.mul(viewed, input(33))), [1])).map(({ kind }) => kind)).toEqual(["reduce"]);
});

test("an Adam update is one pass, in place", () => {
  const rule = createRule(optimizerSchema.parse({ type: "adamW" }), [{ name: "w", shape: [4096] }]);
  const state = Object.fromEntries(["weight", ...rule.slots].map((name) => [name, input(4096)]));
  const all = input(3);
  const scalars = ["rate", ...Object.keys(rule.scalars(1))].map((name, i) => [name, t.slice(all, 0, i, 1)]);
  const updated = rule.update(
    { ...state, ...Object.fromEntries(scalars), direction: input(4096) },
    { weightDecay: t.constant(0.01) },
  );
  const assignments = Object.keys(state).map((name) => t.assign(state[name], updated[name]!));
  const kernels = lower(assignments, target, "f32").flat();
  expect([kernels.map(({ stores }) => stores.length), temporariesOf(kernels)]).toEqual([[3], []]);
});

const words = (size: number) => new t.Variable([size], "u32");
const segmentsOf = (count: number, places: number) => t.segmentsBetween(words(count + 1), words(t.runsIn(places)));

test("a lookup's gradient stores only the sums of its runs, and a sparse matmul its terms once", () => {
  const table = input(50, 16);
  const matricesIn = (kernels) => temporariesOf(kernels).flatMap(({ size }) => (size > 50 ? size : []));
  const picked = t.gather(table, words(2048), () => ({ order: words(2048), ...segmentsOf(50, 2048) }));
  const gradients = t.gradients(t.mul(picked, input(2048, 16)), [table]);
  expect(matricesIn(kernelsOf(...gradients))).toEqual([2048 * 16, 8 * 16]);

  const product = t.sparseMatmul({ columns: words(2048), values: input(2048), rows: segmentsOf(10, 2048) }, table);
  const launches = launchesOf([product], { minRecomputedBytes: 1 });
  expect(matricesIn(launches.flat())).toEqual([2048 * 16, 8 * 16]);
});

test("what reads an emulated matmul binds its result, and none of its scales", () => {
  const y = t.matmulNT(input(64, 32), input(48, 32));
  const reader = launchesOf([t.sum(y, [0])], { emulatedChunk: ({ k }) => k })
    .flat()
    .at(-1)!;
  expect(buffersOf(reader).size).toBe(2);
});

test("the input gradient of a strided 1 × 1 convolution multiplies as much as the convolution", () => {
  const [images, weight] = [input(2, 8, 8, 4), input(6, 4, 1, 1)];
  const y = t.convolve(images, weight, { stride: [2, 2], padding: [0, 0] });
  const matmuls = kernelsOf(...t.gradients(t.mul(y, input(...y.shape)), [images])).filter(
    (one) => one.kind === "matmul",
  );
  expect(matmuls.map(({ m, n, k }) => m * n * k)).toEqual([y.size * 4]);
});

test("a convolution and its gradients are three matmuls, and never copy out the patches", () => {
  const [images, weight] = [input(4, 16, 16, 8), input(8, 8, 5, 5)];
  const y = t.convolve(images, weight, { stride: [1, 1], padding: [2, 2] });
  const kernels = kernelsOf(y, ...t.gradients(t.mul(y, input(...y.shape)), [images, weight]));
  expect(kernels.filter(({ kind }) => kind === "matmul")).toHaveLength(3);
  expect(Math.max(...temporariesOf(kernels).map(({ size }) => size))).toBeLessThan(2 * images.size);
});

test("a depthwise convolution takes four pixels in an element, and one pass for its weight's gradient", () => {
  const [images, weight] = [input(2, 32, 32, 32), input(32, 1, 7, 7)];
  const y = t.convolve(images, weight, { stride: [1, 1], padding: [3, 3], groups: 32 });
  const readers = (output: t.Tensor) => kernelsOf(output).filter((kernel) => buffersOf(kernel).has(images));
  expect(readers(y)).toMatchObject([{ kind: "map", size: y.size / 4 }]);
  const gradient = t.gradients(t.mul(y, images), [weight])[0];
  expect(readers(gradient)).toMatchObject([{ kind: "reduce", size: 7 * 32 }]);
});

test("fusion stops at the limit on buffers", () => {
  const terms = t.range(30).map(() => input(6, 6));
  const kernels = kernelsOf(terms.reduce((total, x) => t.add(total, x), t.matmulNT(input(6, 9), input(6, 9))));
  expect(Math.max(...kernels.map((kernel) => buffersOf(kernel).size))).toBe(target.maxBuffersPerKernel);
});

test("a very long chain of formulas is cut into kernels that a compiler can walk", () => {
  const factor = input(8);
  const kernels = kernelsOf(t.range(10_000).reduce((x) => t.add(t.mul(x, factor), 1), input(8) as t.Tensor));
  expect(kernels.length).toBeLessThan(200);
  for (const { stores } of kernels) expect(nestingOf(stores.map(({ value }) => value))).toBeLessThanOrEqual(400);
});

test("kernels share a launch unless one needs another", () => {
  const [x, w] = [input(8, 16), input(16, 16)];
  const outputs = [t.matmulNT(t.matmulNT(x, w), w), t.matmulNT(input(4, 16), w), t.exp(input(5))];
  const kinds = launchesOf(outputs, { canShare: () => true }).map((launch) => launch.map(({ kind }) => kind).join());
  expect(kinds).toEqual(["matmul,matmul,map", "matmul"]);
});

/** The gradients of a recurrent layer. `mix` is applied to each state. */
function gatedGradients(steps: number, rows: number, size: number, mix = (h: t.Tensor) => h) {
  const [x, w] = [input(steps * rows, 2 * size), input(2 * size, size)];
  const [h] = t.scan({ steps, reverse: false }, [[steps * rows, size]], ([last]) => {
    const gates = t.add(x, t.matmulNT(mix(last), w));
    return [t.mul(t.sigmoid(t.slice(gates, 1, 0, size)), t.tanh(t.slice(gates, 1, size, size)))];
  });
  return t.gradients(t.mul(h, input(...h.shape)), [x, w]);
}

test("a gated recurrent layer takes one launch for each step forward, and one for each step back", () => {
  const runs = (steps: number) => unrollLoops(launchesOf(gatedGradients(steps, 8, 32))).length;
  expect(runs(20) - runs(10)).toBe(2 * 10);
});

test("a GPU runs a small recurrence in one launch each way, and a large one step by step", async () => {
  const device = await t.DryRunDevice.open("webgpu");
  const plan = async (steps: number, rows: number, size: number) => {
    await device.compile(gatedGradients(steps, rows, size).map((y) => t.assign(input(...y.shape), y)));
    const { launches } = device;
    const loops = launches.filter(({ description }) => description.startsWith(`${steps} steps of`));
    return { launches: launches.length, loops: loops.length, flops: t.sumOf(launches.map(({ flops }) => flops)) };
  };
  const small = await plan(50, 32, 64);
  expect(small).toMatchObject({ loops: 2, flops: 2 * (await plan(25, 32, 64)).flops });
  expect(small.launches).toBeLessThan(10);
  expect(await plan(50, 64, 512)).toMatchObject({ loops: 0 });
});

test("a persistent loop is cut only between rows that never read one another", () => {
  const rowsOf = (mix?: (h: t.Tensor) => t.Tensor) =>
    launchesOf(gatedGradients(3, 8, 4, mix), { persistentGroupCounts: () => [32, 16, 8, 4, 2, 1] }).flatMap(
      ([{ loop }]) => loop?.persistentGroups ?? [],
    );
  const flippedIn = (rows: number) => (h: t.Tensor) =>
    t.reshape(t.flip(t.reshape(h, [24 / rows, rows, 4]), 1), h.shape);
  expect([rowsOf(), rowsOf(flippedIn(2)), rowsOf(flippedIn(8))]).toEqual([
    [8, 8],
    [4, 4],
    [1, 1],
  ]);
});

test("a layer norm is one kernel forward, and one for its input's gradient", () => {
  const [x, gradient] = [input(64, 96), input(64, 96)];
  const centred = t.sub(x, t.mean(x, [1]));
  const y = t.div(centred, t.sqrt(t.add(t.mean(t.square(centred), [1]), 1e-5)));
  for (const output of [y, ...t.gradients(t.mul(y, gradient), [x]), t.softmax(x, 1)]) {
    const kernels = kernelsOf(output);
    expect([kernels.map(({ kind }) => kind), temporariesOf(kernels)]).toEqual([["reduce"], []]);
  }
});

test("logits in chunks take the memory of one chunk, for any number of rows", async () => {
  const chunksHeld = async (rows: number, maxMatmulSize: number) => {
    const [x, w, labels] = [input(rows, 4), input(1000, 4), input(rows, 1)];
    const logProbabilities = t.logSoftmax(t.matmulNT(x, w), 1);
    const loss = t.sum(t.mul(logProbabilities, t.equal(t.indices(logProbabilities, [1]), labels)));
    let held = 0;
    await new MemoryPlan((bytes) => (held += bytes)).place(
      launchesOf([...t.gradients(loss, [x, w]), loss], { maxMatmulSize }),
    );
    return held / (4 * 100_000);
  };
  expect(await chunksHeld(1000, Infinity)).toBeGreaterThan(20);
  for (const rows of [1000, 1009]) expect(await chunksHeld(rows, 100_000)).toBeLessThan(3);
});

test("a large layer that backward needs whole is not computed again in chunks", () => {
  const weights = t.range(3).map(() => input(64, 64));
  const y = weights.reduce((x, w) => t.tanh(t.matmulNT(x, w)), input(1000, 64) as t.Tensor);
  const loss = t.square(t.matmulNT(y, input(2, 64)));
  const productsWith = (maxMatmulSize: number) =>
    t.sumOf(
      launchesOf(t.gradients(loss, weights), { maxMatmulSize })
        .flat()
        .map((kernel) => (kernel.kind === "matmul" ? kernel.m * kernel.n * kernel.k : 0)),
    );
  expect(productsWith(8000)).toBe(productsWith(Infinity));
});

test("padded copies are made again for backward, rather than kept", async () => {
  const weights = t.range(8).map(() => input(8, 8, 3, 3));
  const images = input(16, 16, 16, 8);
  const y = weights.reduce((x, w) => t.tanh(t.convolve(x, w, { stride: [1, 1], padding: [1, 1] })), images as t.Tensor);
  const imagesHeld = async (minRecomputedBytes: number) => {
    let held = 0;
    await new MemoryPlan((bytes) => (held += bytes)).place(
      launchesOf(t.gradients(y, weights).toReversed(), { minRecomputedBytes }),
    );
    return held / (4 * images.size);
  };
  expect((await imagesHeld(Infinity)) - (await imagesHeld(images.size))).toBeGreaterThan(6);
});
