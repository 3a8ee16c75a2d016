// What lies over an augmented image moves with it. Each model here can copy its label exactly, but only if it has.
import { expect, test } from "vitest";
import * as t from "../../dist/compute/index.js";
import { describeOn } from "../support/devices.js";
import { batchOf, dense, frames, machineWith, type Model, networkOf, normals, outputsOf } from "./support.js";
import { type Row, scoresOf, trainingOn } from "./support.js";

const SIDE = 8;
const images = t.range(12).map((row) => [...normals(SIDE * SIDE, `image ${row}`)]);
const drawn = (side: number, pixel: (y: number, x: number) => number) =>
  t.range(side * side).map((i) => pixel(Math.floor(i / side), i % side));
const doubled = (image: number[]) => drawn(2 * SIDE, (y, x) => image[(y >> 1) * SIDE + (x >> 1)]);
const halved = (image: number[]) =>
  drawn(SIDE / 2, (y, x) => Math.max(...[0, 1, SIDE, SIDE + 1].map((step) => image[2 * y * SIDE + 2 * x + step])));

const picture = dense(1, SIDE, SIDE);
const vary = { type: "augment", input: "x", size: [6, 8], padding: [1, 2] };
const out = { type: "scaleShift", bias: false };
const negated = (input: string) => ({ type: "slopeIntercept", input, slope: -1 });
const difference = (a: string, b: string) => ({ minus: negated(b), sum: { type: "add", input: [a, "minus"] } });

interface Case extends Partial<Model> {
  layers: Model["layers"];
  /** By default, the image. */
  label?: (image: number[]) => number[];
}

const zero = { inputs: { other: picture, third: picture, label: dense(1) }, label: () => [0] };
const size = { square: { type: "add", activation: "square" }, pool: { type: "globalPool", mode: "max" }, out };

const CASES: Record<string, Case> = {
  "a mask": { layers: { vary, out } },
  "a mask with no channels": { inputs: { label: dense(SIDE, SIDE) }, layers: { vary, out } },
  "a flat mask that is predicted by pixel": { inputs: { label: dense(SIDE * SIDE) }, layers: { vary, out } },
  "an autoencoder's input": { layers: { vary, out }, cost: { type: "squaredError", label: "x" } },
  "a flat autoencoder's input": {
    inputs: { x: dense(SIDE * SIDE) },
    layers: {
      shaped: { type: "reshape", input: "x", shape: [1, SIDE, SIDE] },
      vary: { ...vary, input: "shaped" },
      flat: { type: "reshape", shape: [48] },
      out,
    },
    cost: { type: "squaredError", label: "x" },
  },
  "a mask behind two augments": { layers: { vary, again: { type: "augment", size: 5 }, out } },
  "a label of twice the size": {
    inputs: { label: dense(1, 2 * SIDE, 2 * SIDE) },
    label: doubled,
    layers: { vary: { ...vary, size: 5 }, out: { type: "convTranspose", filters: 1, size: 2, stride: 2, bias: false } },
  },
  "a label of half the size": {
    inputs: { label: dense(1, SIDE / 2, SIDE / 2) },
    label: halved,
    layers: { vary: { ...vary, size: 8, padding: 2 }, pool: { type: "maxPool", size: 2 }, out },
  },
  "another input": { ...zero, layers: { vary, ...difference("vary", "other"), ...size } },
  "the image itself, past the augment": { ...zero, layers: { vary, ...difference("vary", "x"), ...size } },
  "a flat input": {
    ...zero,
    inputs: { ...zero.inputs, other: dense(SIDE * SIDE) },
    layers: {
      shaped: { type: "reshape", input: "other", shape: [1, SIDE, SIDE] },
      vary,
      ...difference("vary", "shaped"),
      ...size,
    },
  },
  "an input with an augment of its own, and one that follows that": {
    ...zero,
    layers: {
      vary,
      own: { ...vary, input: "other" },
      twice: { type: "add", input: ["own", "third"] },
      half: { type: "slopeIntercept", slope: 0.5 },
      ...difference("vary", "half"),
      ...size,
    },
  },
};

const modelOf = ({ inputs, layers, cost = "squaredError" }: Case): Model => ({
  inputs: { x: picture, label: picture, ...inputs },
  layers,
  cost,
});
const rowsFor = ({ label = (image) => image }: Case): Row[] =>
  images.map((x) => ({ x, other: x, third: x, label: label(x) }));

describeOn("cpu", "augment", (device) => {
  const machineOf = (model: Model) => {
    const network = networkOf(model);
    const ones = network.parameters.map(({ name, shape }) => [name, new Float32Array(t.product(shape)).fill(1)]);
    return machineWith(network, device(), Object.fromEntries(ones));
  };

  test.for(Object.entries(CASES))("moves %s with its image", async ([, one]) => {
    const machine = await machineOf(modelOf(one));
    expect(machine.network.faults).toEqual([]);
    for (const step of [0, 1]) expect((await trainingOn(machine, rowsFor(one), step)).cost).toBe(0);
    expect((await scoresOf(machine, rowsFor(one))).cost).toBe(0);
  });

  test("moves a mask for each frame of a sequence", async () => {
    const video = frames(1, SIDE, SIDE);
    const machine = await machineOf(modelOf({ inputs: { x: video, label: video }, layers: { vary, out } }));
    const rows = [images.slice(0, 3), images.slice(3, 5)].map((x) => ({ x, label: x }));
    expect((await trainingOn(machine, rows)).cost).toBe(0);
  });

  test("moves the image `alone` if asked to", async () => {
    const one = { layers: { vary: { type: "augment", input: "x", padding: 2, alone: true }, out } };
    expect((await trainingOn(await machineOf(modelOf(one)), rowsFor(one))).cost).toBeGreaterThan(1);
  });

  test.for([[4], [2, 2], [1, 1, 4], [4, 1, 1]])("leaves a label of %j, %j, %j as it is", async (shape) => {
    const layers = {
      vary: { ...vary, size: 8 },
      none: { type: "slopeIntercept", slope: 0 },
      out: { type: "fc", size: 4 },
    };
    const machine = await machineOf(modelOf({ inputs: { label: dense(...shape) }, layers }));
    const rows = images.map((x) => ({ x, label: [1, 2, 3, 4] }));
    // The output is its bias, so the gradient of each is 2 · (1 − label) / 4.
    const { gradients } = await trainingOn(machine, rows);
    expect(gradients["out.bias"]).toEqual([0, -0.5, -1, -1.5].map((value) => expect.closeTo(value, 5)));
  });

  test("predicts a cropped label by the scales of the centre's pixels", async () => {
    const standardized = { mean: t.range(64), deviation: t.range(64).map(() => 2) };
    const layers = { vary: { type: "augment", input: "x", size: 2 }, out };
    const machine = await machineOf(
      modelOf({ inputs: { label: { ...picture, standardized } as typeof picture }, layers }),
    );
    const ones = drawn(SIDE, () => 1);
    expect([...(await outputsOf(machine, 1)(batchOf(machine.network, [{ x: ones, label: ones }])))]).toEqual([
      29, 30, 37, 38,
    ]);
  });
});

const whole = { type: "fc", size: SIDE * SIDE };

test.for<[string, Case, string]>([
  [
    "a shift of half a pixel",
    {
      inputs: { label: dense(1, 4, 4) },
      layers: { vary: { ...vary, size: 8, padding: 1 }, pool: { type: "maxPool", size: 2 }, out },
    },
    "must be multiples of 2 × 2",
  ],
  [
    "an output of the whole label",
    { layers: { vary, out: whole } },
    "its crop is 6 × 8, but layer out predicts the whole 8 × 8",
  ],
  [
    "two views of the image",
    { layers: { vary, second: vary, out: { ...whole, input: ["vary", "second"] } } },
    "augmented in different ways",
  ],
  [
    "an image that was cropped before",
    {
      layers: { part: { type: "crop", input: "x", size: 4 }, vary: { type: "augment", padding: 1 }, out: whole },
    },
    "layer part has changed the image's edges",
  ],
  [
    "augments that differ",
    { ...zero, layers: { vary, own: { ...vary, input: "other", flip: false }, ...difference("vary", "own"), ...size } },
    "their `size`, `padding` or `flip` differ",
  ],
  [
    "an input that is flattened whole",
    { ...zero, layers: { vary, out: { type: "fc", input: ["vary", "other"], size: 1 } } },
    "layer out takes it whole",
  ],
])("%s is a fault of the augment layer", ([, one, message]) => {
  expect(networkOf(modelOf(one)).faults.map((fault) => [fault.path, fault.message])).toEqual([
    [["layers", "vary"], expect.stringContaining(message)],
  ]);
});
