// Labels with a class for each pixel. layers/pytorch.test.ts has their costs and gradients.
import { expect, test } from "vitest";
import { defineCost } from "../../dist/api/index.js";
import * as tensor from "../../dist/api/tensor.js";
import * as t from "../../dist/compute/index.js";
import { type InputSpec, predictor } from "../../dist/gradientmachine/index.js";
import { describeOn } from "../support/devices.js";
import { batchOf, classes, dense, directly, machineWith, mean, type Model, networkOf } from "./support.js";
import { scoresOf, trainingOn } from "./support.js";

const NAMES = ["ground", "road", "water", "snow"];
const mask = (height: number, width: number) => ({ ...dense(1, height, width), maskClasses: NAMES }) as InputSpec;
/** Logits [classes, pixels] that choose these classes. */
const choosing = (chosen: number[], margin = 1) => NAMES.flatMap((_, i) => chosen.map((one) => margin * +(one === i)));
/** −1 is ignored. */
const codesOf = (labels: number[]) => labels.map((label) => label + 1);

const inputs = { x: dense(4, 2, 3), label: mask(2, 3), w: dense(1) };
const rows = [
  { x: choosing([0, 0, 1, 1, 2, 3]), label: codesOf([0, 1, 1, 1, 2, -1]), w: 1 },
  { x: choosing([3, 3, 3, 3, 3, 3]), label: codesOf([-1, -1, -1, -1, -1, -1]), w: 1 },
  { x: choosing([0, 0, 0, 2, 2, 1]), label: codesOf([0, 0, -1, 0, 2, 1]), w: 3 },
];
const out = { type: "scaleShift", bias: false };

describeOn("cpu", "a mask", (device) => {
  test("is scored over the pixels of all rows that are not ignored", async () => {
    const evaluators = ["iou", "accuracy", "f1", { type: "recall", average: "micro" }];
    const machine = await directly(device(), { inputs, cost: "crossEntropy", evaluators });
    expect(await scoresOf(machine, rows)).toEqual({
      cost: expect.closeTo(Math.log(3 + Math.E) - 0.8, 5),
      iou: expect.closeTo(mean([3 / 5, 3 / 4, 2 / 3]), 9),
      "iou.ground": 3 / 5,
      "iou.road": 3 / 4,
      "iou.water": 2 / 3,
      "iou.snow": null,
      accuracy: 0.8,
      f1: expect.closeTo(mean([6 / 8, 6 / 7, 4 / 5]), 9),
      recall: 0.8,
    });
    const predicted = await predictor(machine, 4, undefined, true)(batchOf(machine.network, rows, 4));
    expect(predicted[2].output).toEqual([Float32Array.of(0, 0, 0), Float32Array.of(2, 2, 1)]);
    expect(predicted.map(({ cost }) => cost === null)).toEqual([false, true, false]);
  });

  test("counts a row by its weight, in a cost of one's own too", async () => {
    const missed = defineCost({
      type: "missed",
      loss: (output, label) => tensor.sub(1, tensor.sum(tensor.mul(output, label), 1)),
    });
    const cost = missed({ label: "label", rowWeight: "w" });
    const machine = await directly(device(), { inputs, cost, evaluators: [{ type: "iou", perClass: false }] });
    expect(machine.network.faults).toEqual([]);
    const iou = expect.closeTo(mean([7 / 11, 5 / 6, 4 / 7]), 9);
    expect(await scoresOf(machine, rows)).toEqual({ cost: expect.closeTo(0.2, 6), iou });
  });

  const random = new t.Random("masks");
  const drawn = t.range(12).map(() => t.range(64).map((at) => (at % 8 < 2 ? -1 : random.below(4))));
  const copied = drawn.map((labels) => ({ x: choosing(labels, 30), label: codesOf(labels) }));
  const augmented = (layers: Model["layers"], weight: number) => {
    const model = { inputs: { x: dense(4, 8, 8), label: mask(8, 8) }, cost: "crossEntropy", evaluators: ["iou"] };
    const network = networkOf({ ...model, layers: { ...layers, out } });
    expect(network.faults).toEqual([]);
    return machineWith(network, device(), { "out.weight": [weight] });
  };

  test.for([{ padding: 3 }, { size: 4 }])("moves with its image, and padding is ignored: %j", async (options) => {
    const machine = await augmented({ vary: { type: "augment", input: "x", ...options } }, 1);
    expect((await trainingOn(machine, copied)).cost).toBeLessThan(1e-6);
    expect((await scoresOf(machine, copied)).iou).toBe(1);
  });

  test("is divided by the pixels that its crops keep", async () => {
    const vary = { type: "augment", input: "x", size: [7, 6], padding: 1 };
    const machine = await augmented({ vary, again: { type: "augment", size: 5 } }, 0);
    expect((await scoresOf(machine, copied)).cost).toBeCloseTo(Math.log(4), 5);
    const { cost } = await trainingOn(
      machine,
      t.range(50).flatMap(() => copied),
    );
    // The share of a crop that counts has a deviation of about 0.2, and so its mean over 600 has one of 0.008.
    expect(Math.abs(cost / Math.log(4) - 1)).toBeLessThan(0.025);
  });

  test("iou also scores classes of rows", async () => {
    const model = { inputs: { x: dense(2), label: classes(2) }, cost: "crossEntropy", evaluators: ["iou"] };
    const some = [0, 0, 0, 1].map((label, i) => ({ x: [1.5, i], label }));
    expect(await scoresOf(await directly(device(), model), some)).toMatchObject({ "iou.0": 2 / 3, "iou.1": 1 / 2 });
  });
});

test.for<[Partial<Model>, string]>([
  [{ cost: "squaredError" }, "squaredError cannot score a mask"],
  [{ cost: "nce" }, "nce cannot score a mask"],
  [{ cost: "logistic" }, "logistic cannot be used here: label is a mask of 4 classes"],
  [{ evaluators: ["logLoss"] }, "which only iou, accuracy, precision, recall and f1 score"],
  [{ inputs: { ...inputs, x: dense(3, 2, 3) } }, "expected an output of [4] at each pixel"],
  [{ inputs: { ...inputs, x: dense(4, 3, 2) } }, "expected an image of 2 × 3, as label is, found [4, 3, 2]"],
  [{ inputs: { ...inputs, x: dense(24) } }, "expected an image of 2 × 3, as label is, found [24]"],
])("%j is refused", ([changes, message]) => {
  const model = { inputs, layers: { out: { ...out, input: "x" } }, cost: "crossEntropy", ...changes };
  expect(() => networkOf(model)).toThrow(message);
});
