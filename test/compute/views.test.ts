// The judge reads through the same index maps as the back ends, so here it is itself checked, against direct loops.
// All values are small integers, so every result is exact and pools are full of ties.
import fc from "fast-check";
import { expect, test } from "vitest";
import * as t from "../../dist/compute/index.js";

/** Every position of a shape, in row-major order. */
const positions = (shape: t.Shape): number[][] =>
  shape.reduce((heads, size) => heads.flatMap((head) => t.range(size).map((i) => [...head, i])), [[]] as number[][]);

/** Where a position lies in a shape, or undefined outside it. */
const placeOf = (position: number[], shape: t.Shape) =>
  position.every((i, axis) => i >= 0 && i < shape[axis])
    ? position.reduce((flat, i, axis) => flat * shape[axis] + i, 0)
    : undefined;

function integers(size: number, seed: number): number[] {
  const random = new t.Random(seed);
  return t.range(size).map(() => random.below(7) - 3);
}

/** Gives one element of the output, and adds `slope` times its derivatives to `gradients`. */
type Direct = (position: number[], inputs: number[][], slope: number, gradients: number[][]) => number;

function expectDirect(y: t.Tensor, shape: t.Shape, variables: t.Variable[], direct: Direct) {
  expect(y.shape).toEqual(shape);
  const slopes = new t.Variable(shape);
  const values = new Map([...variables, slopes].map((variable, i) => [variable, integers(variable.size, i)]));
  const inputs = variables.map((variable) => values.get(variable)!);
  const gradients = inputs.map((input) => input.map(() => 0));
  const output = positions(shape).map((position, i) => direct(position, inputs, values.get(slopes)![i], gradients));
  const found = t.evaluateReference([y, ...t.gradients(t.mul(y, slopes), variables)], values);
  // As text, 0 and −0 are alike.
  expect(found.map(String)).toEqual([output, ...gradients].map(String));
}

interface View {
  y: t.Tensor;
  shape: t.Shape;
  /** The position in x that a position in y shows. */
  source: (position: number[]) => number[];
}

const FILL = 9;

/** Each takes x, one of its axes, and two numbers from 0 to 4. */
const views: Record<string, (x: t.Tensor, axis: number, m: number, n: number) => View> = {
  reshape(x, axis) {
    const shape = [x.size / x.shape[axis], 1, x.shape[axis]];
    const all = positions(x.shape);
    return { y: t.reshape(x, shape), shape, source: (at) => all[placeOf(at, shape)!] };
  },
  transpose(x, axis) {
    const rotate = <T>(list: readonly T[], by: number) => [...list.slice(by), ...list.slice(0, by)];
    const y = t.transpose(x, rotate([...x.shape.keys()], axis));
    return { y, shape: rotate(x.shape, axis), source: (at) => rotate(at, -axis) };
  },
  broadcast(x, _, m, n) {
    const shape = [1 + m, ...x.shape.map((size) => (size === 1 ? 1 + n : size))];
    return { y: t.broadcast(x, shape), shape, source: (at) => x.shape.map((size, axis) => at[1 + axis] % size) };
  },
  pad(x, axis, m, n) {
    const before = Math.max(m - 2, 1 - x.shape[axis]);
    const shape = x.shape.with(axis, before + x.shape[axis] + n);
    return { y: t.pad(x, axis, before, n, FILL), shape, source: (at) => at.with(axis, at[axis] - before) };
  },
  slice(x, axis, m, n) {
    const start = m % x.shape[axis];
    const shape = x.shape.with(axis, 1 + (n % (x.shape[axis] - start)));
    return { y: t.slice(x, axis, start, shape[axis]), shape, source: (at) => at.with(axis, at[axis] + start) };
  },
  flip: (x, axis) => ({
    y: t.flip(x, axis),
    shape: x.shape,
    source: (at) => at.with(axis, x.shape[axis] - 1 - at[axis]),
  }),
  windows(x, axis, m, n) {
    const [size, stride] = [1 + (m % x.shape[axis]), 1 + n];
    const starts = t.range(x.shape[axis]).filter((start) => start % stride === 0 && start + size <= x.shape[axis]);
    const source = (at: number[]) => at.toSpliced(axis, 2, starts[at[axis]] + at[axis + 1]);
    return { y: t.windows(x, axis, size, stride), shape: x.shape.toSpliced(axis, 1, starts.length, size), source };
  },
};

const upTo = (max: number) => fc.integer({ min: 1, max });
const pairOf = (each: fc.Arbitrary<number>) => fc.tuple(each, each);

test.for(Object.entries(views))("%s and its gradient", ([, build]) => {
  const shapes = fc.array(upTo(7), { minLength: 1, maxLength: 3 });
  const property = fc.property(shapes, fc.nat(2), fc.nat(4), fc.nat(4), (start, axis, m, n) => {
    const x = new t.Variable(start);
    const { y, shape, source } = build(x, axis % start.length, m, n);
    expectDirect(y, shape, [x], (position, [values], slope, [gradient]) => {
      const place = placeOf(source(position), start);
      if (place === undefined) return FILL;
      gradient[place] += slope;
      return values[place];
    });
  });
  fc.assert(property, { seed: 1, numRuns: 60 });
});

const sweeps = fc
  .record({
    images: fc.tuple(upTo(2), upTo(7), upTo(7), upTo(3)),
    size: pairOf(upTo(4)),
    stride: pairOf(upTo(4)),
    padding: pairOf(fc.nat(4)),
  })
  .filter(({ images, size, padding }) => size.every((side, axis) => side <= images[1 + axis] + 2 * padding[axis]));

type Sweep = t.Sweep & { images: number[]; size: t.Pair };

const sweptShape = ({ images, size, stride, padding }: Sweep, channels: number) => [
  images[0],
  ...size.map((side, axis) => Math.floor((images[1 + axis] + 2 * padding[axis] - side) / stride[axis]) + 1),
  channels,
];

/** Where a tap of the window at [row, y, x] lies in the images, or undefined in the padding. */
const tapped = ({ images, stride, padding }: Sweep, [row, y, x]: number[], [dy, dx]: number[], channel: number) =>
  placeOf([row, y * stride[0] + dy - padding[0], x * stride[1] + dx - padding[1], channel], images);

test("convolution and both its gradients", () => {
  const property = fc.property(sweeps, upTo(3), (sweep, filters) => {
    const [images, weight] = [new t.Variable(sweep.images), new t.Variable([filters, sweep.images[3], ...sweep.size])];
    const taps = positions(weight.shape.slice(1));
    const direct: Direct = (position, [pixels, weights], slope, [pixelGradient, weightGradient]) => {
      let total = 0;
      for (const [i, [channel, ...tap]] of taps.entries()) {
        const [pixel, w] = [tapped(sweep, position, tap, channel), position[3] * taps.length + i];
        if (pixel === undefined) continue;
        total += pixels[pixel] * weights[w];
        pixelGradient[pixel] += slope * weights[w];
        weightGradient[w] += slope * pixels[pixel];
      }
      return total;
    };
    expectDirect(t.convolve(images, weight, sweep), sweptShape(sweep, filters), [images, weight], direct);
  });
  fc.assert(property, { seed: 1, numRuns: 150 });
});

test.for([
  ["a sum", t.sum, 0, (places: number[]) => places],
  [
    "the first largest value",
    t.largest,
    t.LOWEST,
    (places: number[], pixels: number[]) => [places.reduce((best, i) => (pixels[i] > pixels[best] ? i : best))],
  ],
] as const)("pooling by %s, and its gradient", ([, reduce, fill, choose]) => {
  const property = fc.property(sweeps, (drawn) => {
    const padding = drawn.padding.map((margin, axis) => Math.min(margin, drawn.size[axis] >> 1)) as [number, number];
    const sweep = { ...drawn, padding };
    const [images, shape] = [new t.Variable(sweep.images), sweptShape(sweep, sweep.images[3])];
    const pooled = t.reshape(reduce(t.patches(images, sweep.size, sweep, fill), [3, 4]), shape);
    expectDirect(pooled, shape, [images], (position, [pixels], slope, [gradient]) => {
      const places = positions(sweep.size).flatMap((tap) => tapped(sweep, position, tap, position[3]) ?? []);
      return choose(places, pixels).reduce((total, i) => ((gradient[i] += slope), total + pixels[i]), 0);
    });
  });
  fc.assert(property, { seed: 1, numRuns: 100 });
});
