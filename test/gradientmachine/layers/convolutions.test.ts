// Convolutions of any stride, padding, dilation and groups, against their definition as a sum over pixels and taps.
import fc from "fast-check";
import { afterAll, beforeAll, expect, test } from "vitest";
import * as t from "../../../dist/compute/index.js";
import { replay, run } from "./support.js";

const upTo = (max: number) => fc.integer({ min: 1, max });
const pairOf = (number: fc.Arbitrary<number>) => fc.tuple(number, number);

const convolutions = fc
  .record({
    image: pairOf(upTo(6)),
    channels: upTo(2),
    filters: upTo(2),
    groups: upTo(3),
    size: pairOf(upTo(3)),
    stride: pairOf(upTo(3)),
    padding: pairOf(fc.nat(3)),
    dilation: pairOf(upTo(3)),
  })
  .map(({ channels, filters, ...drawn }) => {
    const { image, groups, size, dilation, padding } = drawn;
    const slack = image.map((side, axis) => side + 2 * padding[axis] - (size[axis] - 1) * dilation[axis] - 1);
    return { ...drawn, channels: channels * groups, filters: filters * groups, slack };
  })
  .filter(({ slack }) => Math.min(...slack) >= 0);

function positions([first, ...rest]: readonly number[]): number[][] {
  return first === undefined ? [[]] : positions(rest).flatMap((tail) => t.range(first).map((i) => [i, ...tail]));
}
const placeOf = (position: number[], shape: readonly number[]) =>
  position.reduce((flat, place, axis) => flat * shape[axis] + place, 0);

let cpu: t.Device;
beforeAll(async () => void (cpu = await t.openDevice("cpu", { threads: 1 })));
afterAll(() => cpu.close());

test.for(["conv", "convTranspose"])("%s and both its gradients", async (type) => {
  const property = fc.asyncProperty(convolutions, async ({ image, channels, filters, slack, ...sweep }) => {
    const { groups, size, stride, padding, dilation } = sweep;
    const wide = [2, channels, ...image];
    const narrow = [2, filters, ...slack.map((room, axis) => Math.floor(room / stride[axis]) + 1)];
    const taps = [filters, channels / groups, ...size];
    const outputPadding = slack.map((room, axis) => room % stride[axis]);
    const [options, from] = type === "conv" ? [{ filters }, wide] : [{ filters: channels, outputPadding }, narrow];
    const layer = replay({ options: { type, ...options, ...sweep, bias: false }, inputs: [from.slice(1)] });
    const [x, slope, weight] = [layer.inputs[0], layer.slope, layer.parameters.get("weight")!].map((variable) =>
      layer.values.get(variable)!,
    );

    const expected = [slope, x, weight].map(({ length }) => new Float64Array(length));
    const [output, inputGradient, weightGradient] = expected;
    for (const [row, filter, ...place] of positions(narrow)) {
      for (const [channel, ...tap] of positions(taps.slice(1))) {
        const pixel = place.map((at, axis) => at * stride[axis] + tap[axis] * dilation[axis] - padding[axis]);
        if (pixel.some((at, axis) => at < 0 || at >= image[axis])) continue;
        const first = Math.floor(filter / (filters / groups)) * taps[1];
        const ends = [placeOf([row, first + channel, ...pixel], wide), placeOf([row, filter, ...place], narrow)];
        const [i, o] = type === "conv" ? ends : ends.toReversed();
        const w = placeOf([filter, channel, ...tap], taps);
        output[o] += x[i] * weight[w];
        inputGradient[i] += slope[o] * weight[w];
        weightGradient[w] += slope[o] * x[i];
      }
    }
    const close = expected.map((values) => Array.from(values, (value) => expect.closeTo(value, 4)));
    expect(await run(layer.results, layer.values, cpu)).toEqual(close);
  });
  await fc.assert(property, { seed: 1, numRuns: 30 });
});

test("a recurrence may convolve its state, but not in groups", async () => {
  const recurrence = (groups: number) => {
    const [x, weight] = [new t.Variable([6, 2, 2, 4]), new t.Variable([4, 4 / groups, 1, 1])];
    const step = ([state]: t.Tensor[]) => [
      t.add(x, t.convolve(state, weight, { stride: [1, 1], padding: [0, 0], groups })),
    ];
    const [y] = t.scan({ steps: 2, reverse: false }, [x.shape], step);
    return [y, ...t.gradients(t.square(y), [x, weight])];
  };
  expect(await t.errorAgainstReference(cpu, recurrence(1))).toBeLessThan(t.TOLERANCE.f32);
  expect(() => recurrence(2)).toThrow(t.LoopError);
});
