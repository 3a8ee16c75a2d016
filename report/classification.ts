// Sums up a classifier's decisions as a confusion matrix and, for two classes, a ROC curve. Both are of bounded size.

import { range } from "../compute/index.js";
import type { Decisions } from "../gradientmachine/index.js";
import { formatCount } from "../util/index.js";

const MAX_CLASSES = 100;
const MAX_MISTAKES = 8;
const ROC_POINTS = 400;

export interface Classification {
  /** Which rows these are, such as "test data". */
  readonly source: string;
  /** The number of classes that are too rare to show. If there are any, the last of the `names` stands for them all. */
  readonly others: number;
  readonly names: readonly string[];
  /** The cells that are not zero, by indices into `names`. A row counts as its weight. */
  readonly cells: readonly (readonly [actual: number, predicted: number, count: number])[];
  /** The commonest mistakes, among all classes. */
  readonly mistakes: readonly (readonly [actual: string, predicted: string, count: number])[];
  readonly roc?: Roc;
}

interface Roc {
  readonly points: readonly (readonly [falsePositiveRate: number, truePositiveRate: number])[];
  /** The area under the whole curve, of which `points` are a sample. */
  readonly area: number;
}

export function summarizeDecisions(
  source: string,
  decisions: Decisions,
  classes: number,
  names?: readonly string[],
): Classification {
  const nameOf = (id: number): string => names?.[id] ?? String(id);
  const pairs = new Map<number, number>();
  const rows = new Float64Array(classes);
  const add = (counts: Map<number, number>, key: number, count: number): unknown =>
    counts.set(key, (counts.get(key) ?? 0) + count);
  const unpack = (counts: Map<number, number>): [number, number, number][] =>
    Array.from(counts, ([key, count]) => [Math.floor(key / classes), key % classes, count]);
  decisions.actual.forEach((actual, i) => {
    // Outputs that are not finite have no class.
    if (!(decisions.predicted[i] < classes)) return;
    const weight = decisions.weights?.[i] ?? 1;
    add(pairs, actual * classes + decisions.predicted[i], weight);
    rows[actual] += weight;
  });

  const shown = range(classes)
    .sort((a, b) => rows[b] - rows[a])
    .slice(0, MAX_CLASSES)
    .sort((a, b) => a - b);
  const indices = new Map(shown.map((id, index) => [id, index]));
  const cells = new Map<number, number>();
  const counted = unpack(pairs);
  const indexOf = (id: number): number => indices.get(id) ?? shown.length;
  for (const [actual, predicted, count] of counted) add(cells, indexOf(actual) * classes + indexOf(predicted), count);
  const others = classes - shown.length;
  return {
    source,
    others,
    names: [...shown.map(nameOf), ...(others > 0 ? [`(${formatCount(others)} more)`] : [])],
    cells: unpack(cells),
    mistakes: counted
      .filter(([actual, predicted]) => actual !== predicted)
      .sort((a, b) => b[2] - a[2])
      .slice(0, MAX_MISTAKES)
      .map(([actual, predicted, count]) => [nameOf(actual), nameOf(predicted), count]),
    roc: decisions.margins && rocCurve(decisions, decisions.margins),
  };
}

/** Undefined unless both classes occur. Rows with equal margins make one slanting segment. */
function rocCurve({ actual, weights }: Decisions, margins: Float32Array): Roc | undefined {
  const order = Uint32Array.from(margins.keys())
    .filter((i) => !Number.isNaN(margins[i]))
    .sort((a, b) => margins[b] - margins[a]);
  // Both are by class, and are summed in the same order, so that the curve ends at exactly (1, 1).
  const totals = [0, 0];
  const passed = [0, 0];
  for (const i of order) totals[actual[i]] += weights?.[i] ?? 1;
  if (totals.includes(0)) return undefined;
  const points: [number, number][] = [[0, 0]];
  let [corner] = points;
  let area = 0;
  for (const [index, i] of order.entries()) {
    passed[actual[i]] += weights?.[i] ?? 1;
    if (margins[order[index + 1]] === margins[i]) continue;
    const [x, y] = passed.map((sum, label) => sum / totals[label]);
    area += ((x - corner[0]) * (corner[1] + y)) / 2;
    corner = [x, y];
    const [lastX, lastY] = points.at(-1)!;
    if (index === order.length - 1 || x + y - lastX - lastY >= 2 / ROC_POINTS) points.push(corner);
  }
  return { points, area };
}
