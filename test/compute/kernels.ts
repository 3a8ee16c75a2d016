// Every kind of kernel against the reference, at shapes that fit no tile: ones, primes, and one past a power of two.
import fc from "fast-check";
import { expect, onTestFinished, test, vi } from "vitest";
import * as t from "../../dist/compute/index.js";
import { followsMatmul } from "../../dist/compute/lowering/kernel.js";
import { TARGET } from "../../dist/compute/wasm/device.js";
import { Schedule } from "../../dist/compute/webgpu/schedule.js";
import { REGISTER_TILES, SUBGROUP_TILES } from "../../dist/compute/webgpu/tiles.js";
import type { Kind } from "../support/devices.js";

const input = (...shape: number[]) => new t.Variable(shape);

/** A value, and its gradients under a random weighting of its elements. */
function withGradients(y: t.Tensor, ...inputs: t.Tensor[]) {
  return [y, ...t.gradients(t.mul(y, input(...y.shape)), inputs)];
}

function matmul(m: number, n: number, k: number) {
  const [a, b] = [input(m, k), input(n, k)];
  return withGradients(t.add(t.matmulNT(a, b), input(n)), a, b);
}

function convolution([rows, height, width, channels], [filters, kh, kw], stride, padding) {
  const [images, weight] = [input(rows, height, width, channels), input(filters, channels, kh, kw)];
  return withGradients(t.convolve(images, weight, { stride, padding }), images, weight);
}

function depthwise([rows, height, width, channels], [filters, kh, kw], stride, padding, dilation?) {
  const [images, weight] = [input(rows, height, width, channels), input(filters, 1, kh, kw)];
  return withGradients(t.convolve(images, weight, { stride, padding, dilation, groups: channels }), images, weight);
}

function pools(shape: number[], size, stride, padding) {
  const x = input(...shape);
  const peak = t.largest(t.patches(x, size, { stride, padding }, t.LOWEST), [3, 4]);
  return [...withGradients(peak, x), ...withGradients(t.mean(t.patches(x, size, { stride, padding }), [3, 4]), x)];
}

function reductions(shape: number[], axes: number[]) {
  const x = input(...shape);
  return [t.sum(t.square(x), axes), t.argmax(x, axes), ...withGradients(t.largest(x, axes), x)];
}

function formulas(size: number) {
  const [a, b] = [input(size), input(size)];
  const positive = t.add(t.abs(a), 0.01);
  const words = t.hash(new t.Variable([1], "u32"), t.addWords(t.iota(size), 7));
  return [
    ...[t.relu, t.tanh, t.sigmoid, t.softplus, t.exp].flatMap((f) => withGradients(f(t.mul(a, 3)), a)),
    ...[t.log, t.sqrt].flatMap((f) => withGradients(f(positive), a)),
    ...withGradients(t.div(t.min(a, b), t.max(positive, b)), a, b),
    t.toFloat(words),
    t.div(new t.Variable([size], "u8"), 255),
  ];
}

/** Two coupled states, one of them through a matmul, as in an LSTM. */
function recurrence(steps: number, rows: number, size: number, reverse: boolean) {
  const [x, w] = [input(steps * rows, size), input(size, size)];
  const [a, b] = t.scan({ steps, reverse }, [x.shape, x.shape], ([h, c]) => {
    const cell = t.add(t.mul(c, 0.5), t.tanh(t.add(x, t.matmulNT(h, t.mul(w, size ** -0.5)))));
    return [t.sub(cell, t.mean(cell, [1])), cell];
  });
  return withGradients(t.mul(a, b), x, w);
}

function gated(steps: number, rows: number, size: number) {
  const [x, w] = [input(steps * rows, 3 * size), input(3 * size, size)];
  const [h] = t.scan({ steps, reverse: false }, [[steps * rows, size]], ([last]) => {
    const gates = t.add(x, t.matmulNT(last, t.mul(w, size ** -0.5)));
    const [keep, enter, value] = t.range(3).map((gate) => t.slice(gates, 1, gate * size, size));
    return [t.add(t.mul(t.sigmoid(keep), last), t.mul(t.sigmoid(enter), t.tanh(value)))];
  });
  return withGradients(h, x, w);
}

/** Forward leaves backward padded copies, and activations that are formulas of what a matmul's epilogue also stores. */
function stack() {
  const [images, weights] = [input(2, 6, 6, 8), t.range(3).map(() => input(8, 8, 3, 3))];
  const layer = (x: t.Tensor, w: t.Tensor) =>
    t.softplus(t.convolve(x, t.mul(w, 0.1), { stride: [1, 1], padding: [1, 1] }));
  return withGradients(weights.reduce(layer, images), ...weights);
}

/** Two passes for the statistics, and one that stores each row. */
function normalized(x: t.Tensor) {
  const centred = t.sub(x, t.mean(x, [1]));
  return t.div(centred, t.sqrt(t.add(t.mean(t.square(centred), [1]), 1e-5)));
}

function layerNorm(rows: number, size: number, after = (y: t.Tensor) => y) {
  const [x, gain] = [input(rows, size), input(size)];
  return withGradients(after(t.mul(normalized(t.tanh(x)), gain)), x, gain);
}

/** A language model's head, with an adapter, and its loss at each of [steps, rows] tokens. */
function head(steps: number, rows: number, classes: number) {
  const [x, w, bias, down, up] = [
    input(steps * rows, 8),
    input(classes, 8),
    input(classes),
    input(2, 8),
    input(classes, 2),
  ];
  const logits = t.add(t.add(t.matmulNT(t.matmulNT(x, down), up), t.matmulNT(t.tanh(x), w)), bias);
  const byStep = t.reshape(t.logSoftmax(logits, 1), [steps, rows, classes]);
  const losses = t.sum(t.mul(byStep, t.equal(t.indices(byStep, [2]), t.indices(byStep, [0]))), [2]);
  const peaks = t.largest(logits, [0]);
  return [t.argmax(logits, [1]), peaks, ...withGradients(losses, x, w, bias, down, up)];
}

/** A weight in bf16 as either operand, along either axis, and as a table. */
function bf16Weight(m: number, n: number, k: number) {
  const [x, w] = [input(m, k), new t.Variable([n, k], "bf16")];
  const rows = t.gather(w, t.iota(n + 1));
  return [...withGradients(t.matmulNT(x, w), x), t.matmulNT(w, x), t.mul(w, input(k)), t.transpose(w), rows];
}

const matmuls = {
  "a weight in bf16, of primes": () => bf16Weight(3, 7, 31),
  "a weight in bf16, in twos": () => bf16Weight(2, 18, 10),
  "a weight in bf16, in eights, with many rows": () => bf16Weight(264, 24, 40),
  "a matmul of ones": () => matmul(1, 1, 1),
  "a matmul of primes": () => matmul(13, 7, 31),
  "a matmul one past its tiles": () => matmul(129, 65, 33),
  "a matmul in fours": () => matmul(68, 132, 260),
  "a matmul in eights": () => matmul(256, 136, 72),
  "a matmul with a long, ragged depth": () => matmul(5, 3, 9001),
  "a batch of matmuls, each with a long depth": () => {
    const [a, b] = [input(3, 5, 2050), input(3, 7, 2050)];
    return withGradients(t.matmulNT(a, b), a, b);
  },
  "a batch of matmuls between interleaved heads": () => {
    const x = input(36, 2, 3, 8);
    const heads = t.reshape(t.transpose(x, [1, 2, 0, 3]), [6, 36, 8]);
    return withGradients(t.matmulNT(heads, t.flip(heads, 0)), x);
  },
  "a matmul of a matmul": () => {
    const [x, w] = [input(9, 12), input(12, 12)];
    return withGradients(t.matmulNT(t.tanh(t.matmulNT(t.mul(x, 0.1), w)), w), x, w);
  },
  "a matmul with itself, a broadcast and a reshape that no table can hold": () => {
    const x = input(6, 10);
    const tangled = t.reshape(t.transpose(x), [6, 10]);
    return [
      t.matmulNT(x, x),
      t.matmulNT(t.broadcast(input(10), [4, 10]), tangled),
      ...t.gradients(t.matmulNT(x, tangled), [x]),
    ];
  },
  "a convolution of one pixel": () => convolution([1, 1, 1, 1], [1, 1, 1], [1, 1], [0, 0]),
  "a padded convolution": () => convolution([3, 9, 11, 3], [5, 3, 3], [1, 1], [1, 1]),
  "a convolution in eights": () => convolution([4, 10, 10, 8], [16, 5, 5], [1, 1], [2, 2]),
  "a convolution whose window is shorter than its stride": () => convolution([2, 7, 8, 4], [5, 1, 2], [2, 3], [0, 1]),
  "a strided convolution that leaves pixels out": () => convolution([2, 12, 13, 4], [7, 3, 2], [2, 3], [1, 0]),
  "a convolution padded past its size": () => convolution([2, 5, 4, 2], [3, 2, 1], [3, 1], [4, 2]),
  "a convolution with many patches": () => convolution([9, 28, 28, 1], [6, 3, 3], [1, 1], [0, 0]),
};

const loops = {
  "a loop of one step": () => recurrence(1, 3, 2, false),
  "a loop in reverse": () => recurrence(5, 3, 7, true),
  "a loop with three gates": () => gated(4, 8, 16),
  "a loop with three gates, whose steps cannot be bound apart": () => gated(3, 5, 7),
  "a loop whose sums are split": () => recurrence(3, 4, 132, false),
  "a loop with a state that nothing reads, and one that feeds another loop": () => {
    const x = input(12, 5);
    const [sums] = t.scan({ steps: 4, reverse: false }, [x.shape, x.shape], ([sum]) => [t.add(sum, x), x]);
    return withGradients(t.scan({ steps: 4, reverse: true }, [x.shape], ([h]) => [t.tanh(t.add(h, sums))])[0], x);
  },
  "a loop around a batch of matmuls": () => {
    const [x, w] = [input(3 * 2, 4, 5), input(3 * 2, 5, 5)];
    return withGradients(
      t.scan({ steps: 3, reverse: false }, [x.shape], ([h]) => [t.tanh(t.add(x, t.matmulNT(h, w)))])[0],
      x,
      w,
    );
  },
  "a loop whose rows meet, with more elements than a workgroup has threads": () => {
    const x = input(3 * 20, 30);
    const centred = (h: t.Tensor) => t.reshape(t.sub(h, t.mean(h, [1])), x.shape);
    const advance = ([h]: t.Tensor[]) => [t.tanh(t.add(x, centred(t.reshape(h, [3, 20, 30]))))];
    return withGradients(t.scan({ steps: 3, reverse: false }, [x.shape], advance)[0], x);
  },
};

const others = {
  ...loops,
  "formulas of one element": () => formulas(1),
  "formulas of a prime length": () => formulas(1031),
  "formulas in vectors": () => formulas(20000),
  "sums of rows": () => reductions([7, 301], [1]),
  "sums of columns": () => reductions([301, 7], [0]),
  "sums of many columns": () => reductions([19, 8200], [0]),
  "a long sum of a prime length": () => reductions([40009], [0]),
  "long sums of columns": () => reductions([5003, 12], [0]),
  "sums of columns, four to a thread": () => reductions([1030, 512], [0]),
  "sums around an axis": () => reductions([5, 6, 9], [0, 2]),
  "short sums": () => reductions([33, 10], [1]),
  softmax: () => [3, 77].flatMap((size) => ((x) => withGradients(t.softmax(t.mul(x, 4), 1), x))(input(5, size))),
  "a layer norm of a prime width": () => layerNorm(5, 67, (y) => t.matmulNT(y, y)),
  "a layer norm in vectors, with rows that leave a workgroup ragged": () => layerNorm(37, 136),
  "a layer norm of one long row": () => layerNorm(1, 1024),
  "statistics of columns, one after another": () => {
    const x = input(40, 12);
    return withGradients(t.transpose(normalized(t.transpose(x))), x);
  },
  "a depthwise convolution of several pixels at a time": () => depthwise([3, 20, 20, 32], [32, 3, 3], [1, 1], [1, 1]),
  "a depthwise convolution with strides, gaps and two filters for a channel": () =>
    depthwise([2, 13, 22, 3], [6, 5, 4], [1, 2], [3, 1], [2, 1]),
  "pools that overlap": () => pools([3, 9, 11, 5], [3, 3], [2, 2], [1, 1]),
  "pools with gaps": () => pools([2, 8, 7, 4], [2, 1], [3, 2], [0, 0]),
  "pools in vectors": () => pools([8, 16, 16, 32], [2, 2], [2, 2], [0, 0]),
  "pools too wide to unroll": () => pools([2, 7, 7, 3], [5, 5], [1, 1], [2, 2]),
  "more inputs than a kernel can bind": () => {
    const parts = t.range(40).map((i) => input(3, 1 + (i % 5)));
    return withGradients(t.concatenate(parts, 1), ...parts.slice(0, 3));
  },
};

/** Steps of a random graph. Each takes a tensor, a second one of the same shape, and two arbitrary numbers. */
const steps: ((x: t.Tensor, other: t.Tensor, i: number, j: number) => t.Tensor)[] = [
  (x, other) => t.add(x, other),
  (x, other) => t.mul(t.tanh(x), other),
  (x, _, i) =>
    t.transpose(
      x,
      [...x.shape.keys()].map((axis) => (axis + i) % x.shape.length),
    ),
  (x, _, i) => ((rows) => t.reshape(x, [rows, x.size / rows]))(t.range(i + 2).findLast((d) => x.size % d === 0)!),
  (x, _, i, j) => t.pad(x, i % x.shape.length, j % 3, i % 4),
  (x, _, i) => t.flip(x, i % x.shape.length),
  (x, _, i, j) => t.windows(x, i % x.shape.length, 1 + (j % Math.min(3, x.shape[i % x.shape.length])), 1 + (i % 3)),
  (x, _, i) => t.sub(x, t.mean(t.square(x), [i % x.shape.length])),
  (x, _, i) => t.sum(x, [i % x.shape.length]),
  (x, _, i) => t.matmulNT(t.reshape(x, [x.size / x.shape.at(-1)!, x.shape.at(-1)!]), input(1 + i, x.shape.at(-1)!)),
];

export function testKernels(device: () => t.Device, kind: Kind) {
  /** Changes a GPU's schedule for the rest of a test, from when lowering first asks it about a matmul. */
  function reschedule(change: (schedule: Schedule) => Partial<Schedule>) {
    const asked = vi.spyOn(Schedule.prototype, "matmulChunk");
    let restore = () => {};
    asked.mockImplementationOnce(function (this: Schedule, ...question) {
      const before = Object.fromEntries(Object.entries(this));
      restore = () => void Object.assign(this, before);
      return Object.assign(this, change(this)).matmulChunk(...question);
    });
    onTestFinished(() => (asked.mockRestore(), restore()));
    return asked;
  }

  /** Those of a real GPU, also on a software driver. */
  function realTiles(changes = {}) {
    const { found } = device() as any;
    return new Schedule(found.adapter.limits, { ...found, ...changes }, REGISTER_TILES).tiles;
  }

  test.for(Object.entries({ ...matmuls, ...others }))("%s", async ([, build]) => {
    if (kind === "webgpu") reschedule(() => ({ tiles: realTiles() }));
    expect(await t.errorAgainstReference(device(), build())).toBeLessThan(t.TOLERANCE.f32);
  });

  test.for([3, 64])(
    "a lookup's gradient of width %i adds an id's rows in order, and in runs of its own",
    async (width) => {
      // These lie end to end, so that runs begin anywhere.
      const counts = [1, 255, 256, 0, 257, 700, 3, 512];
      const shuffled = counts.flatMap((count, id) => t.range(count).map((i) => [Math.sin(i + 1000 * id), id]));
      const ids = Uint32Array.from(
        shuffled.toSorted(([a], [b]) => a - b),
        ([, id]) => id,
      );
      const [rows, count] = [counts.length, ids.length];
      const [picks, order, bounds, runEnds] = [count, count, rows + 1, t.runsIn(count)].map(
        (size) => new t.Variable([size], "u32"),
      );
      const [table, gradient, result] = [input(rows, width), input(count, width), input(rows, width)];
      const grouping = () => ({ order, ...t.segmentsBetween(bounds, runEnds) });
      const [sums] = t.gradients(t.mul(t.gather(table, picks, grouping), gradient), [table]);
      const program = await device().compile([t.assign(result, sums)]);
      const values = Float32Array.from({ length: gradient.size }, (_, i) => Math.sin(i));
      const groups = t.groupIds(ids, rows);
      for (const [name, variable] of Object.entries({ order, bounds, runEnds })) device().write(variable, groups[name]);
      device().write(gradient, values);
      await program.run();
      const inOrder = (terms) => terms.reduce((sum, term) => Math.fround(sum + term), 0);
      const expected = Float32Array.from(t.range(result.size), (at) => {
        const own = t.range(count).filter((i) => ids[i] === Math.floor(at / width));
        const terms = own.map((i) => values[i * width + (at % width)]);
        return inOrder(t.range(3).map((run) => inOrder(terms.slice(256 * run, 256 * (run + 1)))));
      });
      expect(await device().read(result)).toEqual(expected);
    },
  );

  if (kind === "webgpu") {
    const needsMixed = (skip) =>
      skip(!process.env.CI && !device().precisions.includes("mixed"), "needs f16 subgroup matrices");

    test.for(Object.entries(loops))("%s, with a dispatch for each step", async ([, build]) => {
      const asked = vi.spyOn(Schedule.prototype, "persistentGroupCounts").mockReturnValue([]);
      onTestFinished(() => asked.mockRestore());
      expect(await t.errorAgainstReference(device(), build())).toBeLessThan(t.TOLERANCE.f32);
    });

    test("a loop in one dispatch, in mixed precision", async ({ skip }) => {
      needsMixed(skip);
      expect(await t.errorAgainstReference(device(), gated(4, 8, 16), "mixed")).toBeLessThan(t.TOLERANCE.mixed);
    });

    // A software driver takes seconds to compile each of these, so they are few: one for each way to load an operand.
    test.for([
      "a matmul of primes",
      "a matmul in fours",
      "a weight in bf16, in eights, with many rows",
      "a convolution in eights",
      "a batch of matmuls between interleaved heads",
    ])("%s, in mixed precision", async (name, { skip }) => {
      needsMixed(skip);
      expect(await t.errorAgainstReference(device(), matmuls[name](), "mixed")).toBeLessThan(t.TOLERANCE.mixed);
    });

    // Only matmuls too large for the reference would choose most tiles by themselves. Those that do not fit the adapter are left out.
    const tiles = Object.entries({ f32: REGISTER_TILES, mixed: SUBGROUP_TILES }).flatMap(([precision, all]) =>
      all.map((_, rank) => ({ precision: precision as t.Precision, rank })),
    );
    test.for(tiles)("$precision tile $rank", async ({ precision, rank }, { skip }) => {
      if (precision === "mixed") needsMixed(skip);
      const all = realTiles();
      const asked = reschedule(() => ({
        tiles: { ...all, [precision]: [all[precision][rank % all[precision].length]] },
      }));
      // One operand lies along the depth and one along its rows, and the tiles take turns at which.
      const across = t.transpose(input(136, 264));
      const outputs = [rank % 2 ? t.matmulNT(across, input(137, 136)) : t.matmulNT(input(137, 136), across)];
      expect(await t.errorAgainstReference(device(), outputs, precision)).toBeLessThan(t.TOLERANCE[precision]);
      expect(asked).toHaveBeenCalled();
    });

    test.for(["f32", "mixed"] as const)("statistics of runs in an epilogue, in %s", async (precision, { skip }) => {
      if (precision === "mixed") needsMixed(skip);
      const all = realTiles();
      const [, tile] = all[precision];
      reschedule(() => ({ tiles: { ...all, [precision]: [{ ...tile, resident: 2 }] } }));
      const generated = vi.spyOn(Schedule.prototype, "shader");
      onTestFinished(() => generated.mockRestore());
      // Two tiles each way, with several runs in each.
      const [rows, columns] = [2 * tile.rows, 2 * tile.columns];
      // The epilogue and the reduction read parameters that lie far apart in one variable.
      const parameters = input(8192);
      const [bias, gain] = [0, 4096].map((first) => t.slice(parameters, 0, first, columns));
      const y = t.add(t.matmulNT(input(rows, 8), input(columns, 8)), bias);
      const runs = t.reshape(precision === "mixed" ? t.roundToHalf(y) : y, [rows / 32, 32, columns]);
      const means = t.mean(t.mul(runs, gain), [1]);
      const variances = t.mean(t.square(t.sub(runs, means)), [1]);
      const outputs = [y, ...[means, variances].map((ofRuns) => t.sum(t.mul(ofRuns, input(...ofRuns.shape)), [0]))];
      expect(await t.errorAgainstReference(device(), outputs, precision)).toBeLessThan(t.TOLERANCE[precision]);
      expect(generated.mock.calls.flatMap(([launch]) => launch).filter(followsMatmul)).toHaveLength(1);
    });

    test("a tile whose loops are written out, as they are for a real GPU", async () => {
      reschedule(() => ({ tiles: realTiles({ isSoftware: false }) }));
      expect(await t.errorAgainstReference(device(), [t.matmulNT(input(70, 72), input(37, 72))])).toBeLessThan(
        t.TOLERANCE.f32,
      );
    });

    test.for(["f32", "mixed"] as const)("temporaries that are made again, in %s", async (precision, { skip }) => {
      if (precision === "mixed") needsMixed(skip);
      reschedule(() => ({ minRecomputedBytes: 0 }) as any);
      expect(await t.errorAgainstReference(device(), stack(), precision)).toBeLessThan(t.TOLERANCE[precision]);
    });
  } else {
    test.for([
      ["all that can be is made again", { minRecomputedBytes: 0 }],
      ["matmuls are cut into chunks", { maxMatmulSize: 400 }],
    ] as const)("every kernel, and random graphs, when %s", async ([, changes]) => {
      const before = { ...TARGET };
      onTestFinished(() => void Object.assign(TARGET, before));
      Object.assign(TARGET, changes);
      const heads = [() => head(7, 3, 40), () => head(23, 1, 37), () => [...head(4, 4, 50), ...head(6, 2, 90)]];
      for (const build of [stack, ...heads, ...Object.values({ ...matmuls, ...others })])
        expect(await t.errorAgainstReference(device(), build())).toBeLessThan(t.TOLERANCE.f32);
      await checkRandomGraphs(200);
    });
  }

  test("random graphs and their gradients", () => checkRandomGraphs(kind === "cpu" ? 200 : 25));

  async function checkRandomGraphs(numRuns: number) {
    const shape = fc.array(fc.integer({ min: 1, max: 9 }), { minLength: 1, maxLength: 3 });
    const recipe = fc.array(fc.tuple(fc.constantFrom(...steps.keys()), fc.nat(20), fc.nat(20)), {
      minLength: 2,
      maxLength: 7,
    });
    const property = fc.asyncProperty(shape, recipe, async (start, chosen) => {
      const x = input(...start);
      const made: t.Tensor[] = [x];
      for (const [step, i, j] of chosen) {
        const last = made.at(-1)!;
        const other = made.find((tensor) => tensor.size === last.size)!;
        made.push(steps[step](last, t.reshape(other, last.shape), i, j));
      }
      // Adding noise keeps an output that cancels to nothing from making its rounding look large.
      const outputs = withGradients(made.at(-1)!, x).map((y) => t.add(y, input(...y.shape)));
      expect(await t.errorAgainstReference(device(), outputs)).toBeLessThan(t.TOLERANCE.f32);
    });
    await fc.assert(property, { seed: 1, numRuns });
  }
}
