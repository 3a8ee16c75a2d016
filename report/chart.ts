// Charts: a run's curves, the ROC curve, and a regression's estimates.

import { range } from "../compute/index.js";
import { formatValue } from "./format.js";
import { type Markup, markup, svg } from "./markup.js";

interface ChartLine {
  /** The line's class in the style sheet. */
  readonly kind: string;
  readonly points: readonly (readonly [x: number, y: number])[];
}

interface Axis {
  readonly ticks: readonly number[];
  /** A value's position, from 0 at one end to 1 at the other. */
  position(value: number): number;
}

interface ChartFrame {
  readonly label: string;
  readonly width: number;
  readonly height: number;
  readonly x: Axis;
  readonly y: Axis;
}

const LEFT = 42;
const RIGHT = 10;
const TOP = 8;
const BOTTOM = 22;

/** 1, 2 or 5 times a power of ten, which cuts `span` in about four. */
function spacingFor(span: number): number {
  const power = 10 ** Math.floor(Math.log10(span / 5));
  return power * [1, 2, 5, 10].find((multiple) => multiple * power >= span / 5.001)!;
}

/** A linear axis from one round number to another, around the values. */
export function roundAxis(values: readonly number[]): Axis {
  const min = Math.min(...values);
  const max = Math.max(...values);
  // Finer ticks would all read the same.
  const spacing = spacingFor(Math.max(max - min, Math.abs(max) / 200) || 1);
  const first = Math.floor(min / spacing);
  const parts = Math.max(1, Math.ceil(max / spacing - 1e-9) - first);
  return {
    ticks: range(parts + 1).map((i) => (first + i) * spacing),
    position: (value) => (value / spacing - first) / parts,
  };
}

/** A logarithmic axis if the values are positive and span more than two powers of ten, and otherwise a linear one. */
export function autoAxis(values: readonly number[]): Axis {
  const [low, high] = [Math.min(...values), Math.max(...values)].map(Math.log10);
  if (!(Number.isFinite(low) && high - low > 2)) return roundAxis(values);
  const every = Math.ceil((high - low) / 4);
  const first = Math.floor(low / every);
  const last = Math.ceil(high / every);
  return {
    ticks: range(last - first + 1).map((i) => 10 ** ((first + i) * every)),
    position: (value) => (Math.log10(value) / every - first) / (last - first),
  };
}

/** An axis from a round number before the first step to the last step itself. */
export function stepAxis(first: number, last: number): Axis {
  const spacing = Math.max(1, spacingFor((last - first) * 1.25 || last));
  const start = Math.floor((first - 1) / spacing) * spacing;
  return {
    ticks: range(Math.floor((last - start) / spacing) + 1).map((i) => start + i * spacing),
    position: (step) => (step - start) / (last - start),
  };
}

function formatTick(value: number): string {
  const [suffix, size] = Object.entries({ G: 1e9, M: 1e6 }).find(([, unit]) => value >= unit) ?? ["k", 1000];
  return value >= 1000 && value < 1e12 ? formatValue(value / size) + suffix : formatValue(value);
}

export function drawChart(
  { label, width, height, x, y }: ChartFrame,
  lines: readonly ChartLine[],
  dots: ChartLine["points"] = [],
): Markup {
  const toX = (value: number): number => LEFT + x.position(value) * (width - LEFT - RIGHT);
  const toY = (value: number): number => TOP + (1 - y.position(value)) * (height - TOP - BOTTOM);
  const rules = y.ticks.map(
    (tick) =>
      markup`<path class="rule" d="M${LEFT} ${toY(tick)}H${width - RIGHT}"/><text class="tick end" x="${LEFT - 6}" y="${toY(tick)}">${formatTick(tick)}</text>`,
  );
  const marks = x.ticks.map(
    (tick) => markup`<text class="tick middle" x="${toX(tick)}" y="${height - 7}">${formatTick(tick)}</text>`,
  );
  const drawn = lines.map(({ kind, points }) => {
    const path = points.map(([a, b]) => `${toX(a).toFixed(1)},${toY(b).toFixed(1)}`);
    const [lastX, lastY] = points.at(-1)!;
    return markup`<g class="line ${kind}"><polyline points="${path.join(" ")}"/><circle cx="${toX(lastX)}" cy="${toY(lastY)}" r="3"/></g>`;
  });
  const scatter = dots.map(
    ([a, b]) => markup`<circle class="dot train" cx="${toX(a).toFixed(1)}" cy="${toY(b).toFixed(1)}" r="2"/>`,
  );
  return svg(width, height, label, [rules, marks, scatter, drawn]);
}
