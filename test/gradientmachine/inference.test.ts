// Costs, evaluators and predictions against direct calculation, on a model whose logits are its input.
import fc from "fast-check";
import { expect, test } from "vitest";
import * as t from "../../dist/compute/index.js";
import { auc } from "../../dist/gradientmachine/evaluators/ranking.js";
import { Scorer } from "../../dist/gradientmachine/index.js";
import { describeOnDevices } from "../support/devices.js";
import { classes, dense, machineWith, networkOf, outputsOf, relativeError } from "./support.js";

type Row = [logits: number[], label: number];

const BATCH = 4;

/** A batchNorm that divides by √(0.5 + 0.5). It compiles far sooner than a product with the identity. */
function passThrough(device: t.Device, width: number) {
  const network = networkOf({
    inputs: { x: dense(width), label: classes(Math.max(width, 2)) },
    layers: { out: { type: "batchNorm", epsilon: 0.5 } },
    cost: width === 1 ? "logistic" : "crossEntropy",
    evaluators: width > 2 ? ["accuracy"] : ["accuracy", "auc"],
  });
  const all = (value: number) => Array(width).fill(value);
  return machineWith(network, device, { "out.weight": all(1), "out.bias": all(0), "out.running_var": all(0.5) });
}

function* batchesOf(rows: Row[]) {
  for (let first = 0; first < rows.length; first += BATCH) {
    const padded = t.range(BATCH).map((i) => rows[first + i] ?? rows[0]);
    const values = {
      x: Float32Array.from(padded.flatMap(([logits]) => logits)),
      label: Uint32Array.from(padded, ([, label]) => label),
    };
    yield { values, rows: Math.min(BATCH, rows.length - first) };
  }
}

const mean = (values: number[]) => values.reduce((a, b) => a + b) / values.length;

function aucByPairs(rows: [score: number, label: number][]) {
  const [negatives, positives] = [0, 1].map((wanted) => rows.filter(([, label]) => label === wanted));
  const wins = positives.flatMap(([high]) => negatives.map(([low]) => (Math.sign(high - low) + 1) / 2));
  return wins.length > 0 ? mean(wins) : undefined;
}

function aucOf(rows: number[][]) {
  const [observed, label] = [0, 1].map((i) => ({
    values: Float32Array.from(rows, (row) => row[i]),
    starts: new Uint32Array(),
    width: 1,
  }));
  return auc.score({ observed, label, size: 2 }, {});
}

test("AUC is the share of pairs in the right order, a tie counting half", () => {
  const rows = fc.array(fc.tuple(fc.integer({ min: -4, max: 4 }), fc.nat(1)), { maxLength: 40 });
  const property = fc.property(rows, (pairs) => {
    expect(aucOf(pairs)).toBe(aucByPairs(pairs));
  });
  fc.assert(property, { seed: 1, numRuns: 300 });
});

test("AUC is undefined if a score is not a number", () => {
  expect(
    aucOf([
      [1, 0],
      [NaN, 1],
      [2, 1],
    ]),
  ).toBeUndefined();
});

describeOnDevices("inference", (device) => {
  const score = async (rows: Row[]) =>
    new Scorer(await passThrough(device(), rows[0][0].length), BATCH).scoreAll(batchesOf(rows));
  const labels = [0, 1, 1, 0, 0, 1, 0, 0, 1, 0, 1];

  test.for(
    Object.entries({
      "with ties": [0.5, 0.5, 2, -1, 2, -1, 0, 0.5, 0, -3, 1],
      "whose probabilities all round to 0": [-210, -204, -203, -209, -202, -207, -208, -206, -201, -205, -200],
      "whose probabilities all round to a half": [1, 7, 8, 2, 9, 4, 3, 5, 10, 6, 11].map((x) => x * 1e-12),
      "that are huge": [1, -7, 8, -2, 9, 4, -3, 5, 10, -6, 11].map((x) => x * 1e30),
    }),
  )("scores logits %s over all batches at once", async ([, logits]) => {
    const { cost, accuracy, auc: found } = await score(logits.map((logit, i) => [[logit], labels[i]]));
    const losses = logits.map((x, i) => Math.max(x, 0) - x * labels[i] + Math.log1p(Math.exp(-Math.abs(x))));
    expect(relativeError([cost!], [mean(losses)])).toBeLessThan(1e-6);
    expect(accuracy).toBe(mean(logits.map((logit, i) => Number(Number(logit > 0) === labels[i]))));
    expect(found).toBe(aucByPairs(logits.map((logit, i) => [logit, labels[i]])));
  });

  test("the AUC of one class is null", async () => {
    expect(await score([1, -1, 2].map((logit) => [[logit], 1]))).toMatchObject({ accuracy: 2 / 3, auc: null });
  });

  test("the AUC of two logits ranks their difference", async () => {
    const rows: Row[] = [
      [[9, 8], 0],
      [[-5, -3], 1],
      [[0, 1], 0],
      [[4, 4], 1],
    ];
    expect((await score(rows)).auc).toBe(0.75);
  });

  const threeClasses: Row[] = [
    [[1, 3, 2], 1],
    [[2, 2, 0], 0],
    [[0, 2, 2], 2],
    [[1000, -1000, 999], 1],
    [[-500, -501, -499], 2],
  ];
  const logProbabilities = threeClasses.map(([logits]) => {
    const shifted = logits.map((logit) => logit - Math.max(...logits));
    return shifted.map((x) => x - Math.log(shifted.reduce((sum, y) => sum + Math.exp(y), 0)));
  });

  test("crossEntropy is stable on large logits, and of tied classes the first is chosen", async () => {
    const { cost, accuracy } = await score(threeClasses);
    const expected = mean(threeClasses.map(([, label], i) => -logProbabilities[i][label]));
    expect(relativeError([cost!], [expected])).toBeLessThan(1e-6);
    expect(accuracy).toBe(3 / 5);
  });

  test.for([
    ["crossEntropy", threeClasses, logProbabilities.flat().map(Math.exp)],
    ["logistic", [Math.log(3), -1e30, 1e30].map((logit): Row => [[logit], 0]), [0.25, 0.75, 1, 0, 0, 1]],
  ] as const)("a %s model predicts each class's probability", async ([, rows, expected]) => {
    const predict = outputsOf(await passThrough(device(), rows[0][0].length), BATCH);
    const found: number[] = [];
    for (const batch of batchesOf(rows)) found.push(...(await predict(batch)));
    expect(found).toHaveLength(expected.length);
    expect(relativeError(found, expected)).toBeLessThan(1e-6);
  });
});
