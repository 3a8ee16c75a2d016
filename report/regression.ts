// A report's picture of a regression: a sample of its estimates against the actual values.

import { hashWords, range } from "../compute/index.js";
import type { Decisions } from "../gradientmachine/index.js";
import { formatCount } from "../util/index.js";
import { autoAxis, drawChart } from "./chart.js";
import { card, type Markup, markup } from "./markup.js";

const MAX_POINTS = 500;

export interface Regression {
  /** Which rows these are, such as "test data". */
  readonly source: string;
  /** The values that `points` are a sample of. */
  readonly count: number;
  readonly points: readonly (readonly [actual: number, predicted: number])[];
}

/** A stratified random sample, since an even stride could fall on one column or one season. */
export function summarizeEstimates(source: string, { actual, predicted }: Decisions): Regression {
  const run = Math.ceil(actual.length / MAX_POINTS);
  const points = range(Math.floor(actual.length / run) || 0)
    .map((i) => i * run + (hashWords(0, i) % run))
    .map((at) => [Number(actual[at].toPrecision(6)), Number(predicted[at].toPrecision(6))] as const);
  return { source, count: actual.length, points: points.filter((point) => point.every(Number.isFinite)) };
}

export function drawRegression({ source, count, points }: Regression): Markup | undefined {
  if (points.length === 0) return undefined;
  const axis = autoAxis(points.flat());
  const label = "Predicted values, upwards, against actual ones";
  const exact = { kind: "chance", points: [axis.ticks[0], axis.ticks.at(-1)!].map((value) => [value, value] as const) };
  const chart = drawChart({ label, width: 340, height: 300, x: axis, y: axis }, [exact], points);
  const sample = points.length < count && `; ${points.length} of ${formatCount(count)} values`;
  return card("Predicted against actual", [source, sample], [chart, markup`<p>${label}</p>`], "scatter");
}
