// What a report keeps of a run is right, and stays small however large the run is.
import { expect, test } from "vitest";
import { range } from "../../dist/compute/index.js";
import { autoAxis, stepAxis } from "../../dist/report/chart.js";
import { summarizeDecisions } from "../../dist/report/classification.js";
import { drawClassification } from "../../dist/report/matrix.js";
import { addPoint, type Point } from "../../dist/report/snapshot.js";
import { formatValue } from "../../dist/report/format.js";

const decisions = (actual: number[], predicted: number[], margins?: number[]) => ({
  actual: Float32Array.from(actual),
  predicted: Float32Array.from(predicted),
  margins: margins && Float32Array.from(margins),
});

test("two classes get a ROC curve, in which tied rows count half", () => {
  const { cells, mistakes, roc } = summarizeDecisions("", decisions([1, 1, 0, 0], [1, 1, 1, 0], [3, 1, 1, -2]), 2, [
    "no",
    "yes",
  ]);
  expect(cells.map(String)).toEqual(["1,1,2", "0,1,1", "0,0,1"]);
  expect(mistakes).toEqual([["no", "yes", 1]]);
  expect([roc!.points.map(String), roc!.area]).toEqual([["0,0", "0,0.5", "0.5,1", "1,1"], 0.875]);
});

test("rows of one class, or with no finite output, have no ROC curve", () => {
  expect(summarizeDecisions("", decisions([1, 1], [1, 0], [1, -1]), 2).roc).toBeUndefined();
  expect(summarizeDecisions("", decisions([0, 1], [2, NaN], [NaN, NaN]), 2)).toMatchObject({
    cells: [],
    roc: undefined,
  });
});

test("thousands of classes make a small matrix that still counts every row", () => {
  const actual = [...range(5000), ...range(1000).map((i) => 4900 + (i % 100)), 7];
  const found = summarizeDecisions(
    "",
    decisions(
      actual,
      actual.map((id) => (id === 7 ? 8 : id)),
    ),
    5000,
  );
  expect([found.names.length, found.names[0], found.names[100]]).toEqual([101, "4900", "(4,900 more)"]);
  expect(found.cells.reduce((rows, [, , count]) => rows + count, 0)).toBe(actual.length);
  expect(found.mistakes).toEqual([["7", "8", 2]]);
  expect(drawClassification(found).source.match(/class="right"/g)).toHaveLength(100);
});

test("a long curve keeps its ends, and points all along it", () => {
  const curve = range(100_000).reduce((points: Point[], i) => addPoint(points, [i + 1, i]), []);
  expect(curve.length).toBeLessThanOrEqual(600);
  expect([curve[0][0], curve.at(-1)![0]]).toEqual([1, 100_000]);
  expect(Math.max(...curve.slice(1).map(([step], i) => step - curve[i][0]))).toBeLessThan(1000);
});

test.for([[0], [0, 0], [5], [-3, -3], [-2, 7], [0, 1e30], [1e-30, 1e30], [1, 1 + 1e-12], [0.3, 0.9], [0.004, 1.2]])(
  "an axis has a few ticks and room for %j",
  (values) => {
    const axis = autoAxis(values);
    expect(axis.ticks.length).toBeGreaterThan(1);
    expect(axis.ticks.length).toBeLessThan(9);
    for (const value of values) expect(Math.abs(axis.position(value) - 0.5)).toBeLessThan(0.501);
  },
);

test("an axis of powers of ten spells its ticks alike", () => {
  expect(autoAxis([0.0009, 0.9]).ticks.map(formatValue)).toEqual(["0.0001", "0.001", "0.01", "0.1", "1"]);
});

test("the steps of a run that counts on from another's fill their axis", () => {
  expect(stepAxis(1_000_060, 1_001_800).position(1_000_060)).toBeLessThan(0.1);
  expect([stepAxis(1, 1).ticks, stepAxis(60, 1800).ticks]).toEqual([
    [0, 1],
    [0, 500, 1000, 1500],
  ]);
});
