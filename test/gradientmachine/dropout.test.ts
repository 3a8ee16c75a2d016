// Dropout's masks, read from the gradient. The layer before gives its bias, 1, and with a label of 0 the cost's slope in
// that bias is 2·y²/WIDTH.
import { beforeAll, expect, test } from "vitest";
import * as t from "../../dist/compute/index.js";
import { compileTraining } from "../../dist/gradientmachine/index.js";
import { describeOnDevices } from "../support/devices.js";
import { dense, machineWith, networkOf, outputsOf, relativeError } from "./support.js";

const [WIDTH, ROWS, RATE] = [4096, 3, 0.2];

const filled = (size: number, value: number) => new Float32Array(size).fill(value);
const share = (count: (i: number) => boolean) => t.range(WIDTH).filter(count).length / WIDTH;
/** Four standard deviations of a share of WIDTH independent draws. */
const noise = (chance: number) => 4 * Math.sqrt((chance * (1 - chance)) / WIDTH);

describeOnDevices("dropout", (device) => {
  const values = { x: filled(ROWS * WIDTH, 0), label: filled(ROWS * WIDTH, 0) };

  function machineOf(name = "drop") {
    const layers = { ones: { type: "batchNorm" }, [name]: { type: "dropout", rate: RATE } };
    const network = networkOf({ inputs: { x: dense(WIDTH), label: dense(WIDTH) }, layers, cost: "squaredError" });
    return machineWith(network, device(), { "ones.weight": filled(WIDTH, 0), "ones.bias": filled(WIDTH, 1) });
  }

  /** Returns a function that gives the sum of y² over a slice's rows. */
  async function compile(seed = 0, name?: string) {
    const training = await compileTraining(await machineOf(name), { rows: ROWS, precision: "f32", seed });
    return async ({ step = 0, firstRow = 0, rows = 1 } = {}) => {
      await training.run({ values, rows }, { step, firstRow, batchRows: 1 });
      return (await training.gradients.read(training.layout.parameters[1])).map((slope) => (slope * WIDTH) / 2);
    };
  }

  let squares: Awaited<ReturnType<typeof compile>>;
  beforeAll(async () => void (squares = await compile()));

  test("zeroes its rate of the values, and scales the rest to keep the mean", async () => {
    const found = await squares();
    expect(Math.abs(share((i) => found[i] === 0) - RATE)).toBeLessThan(noise(RATE));
    expect([...new Set(found.map(Math.sqrt).toSorted())]).toEqual([0, expect.closeTo(1 / (1 - RATE), 6)]);
  });

  test("masks a row alike in whichever slice it lies", async () => {
    const [first, rest] = [await squares({ firstRow: 5 }), await squares({ firstRow: 6, rows: 2 })];
    const added = first.map((value, i) => value + rest[i]);
    expect(relativeError(added, await squares({ firstRow: 5, rows: 3 }))).toBeLessThan(1e-6);
  });

  test.for(
    Object.entries({
      row: () => squares({ firstRow: 1 }),
      step: () => squares({ step: 1 }),
      seed: async () => (await compile(1))(),
      layer: async () => (await compile(0, "other"))(),
    }),
  )("draws an independent mask for another %s", async ([, draw]) => {
    const [one, other] = [await squares(), await draw()];
    expect(Math.abs(share((i) => one[i] === 0 && other[i] === 0) - RATE ** 2)).toBeLessThan(noise(RATE ** 2));
  });

  test("does nothing outside training", async () => {
    const predict = outputsOf(await machineOf(), ROWS);
    expect(new Set(await predict({ values, rows: ROWS }))).toEqual(new Set([1]));
  });
});
