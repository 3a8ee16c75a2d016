// A report's curves: a chart for each measure, with a line for each kind of data that it was taken on.

import { autoAxis, drawChart, roundAxis, stepAxis } from "./chart.js";
import { formatValue } from "./format.js";
import { card, type Markup, markup } from "./markup.js";
import type { ReportSnapshot } from "./snapshot.js";

const WIDTH = 270;
const HEIGHT = 150;

interface Metric {
  readonly title: string;
  /** The tag of each line, by its kind. */
  readonly tags: Readonly<Record<string, string>>;
  readonly isFromZero?: boolean;
}

function listMetrics(tags: readonly string[]): Metric[] {
  const scores = tags.filter((tag) => tag.startsWith("validation/") && tag !== "validation/cost");
  return [
    { title: "Cost", tags: { recent: "train/recentCost", train: "train/cost", validation: "validation/cost" } },
    { title: "Objective", tags: { train: "train/objective" } },
    ...scores.map((tag) => ({ title: tag.replace("validation/", "Validation "), tags: { validation: tag } })),
    { title: "Learning rate", tags: { train: "train/learningRate" }, isFromZero: true },
    { title: "Rows a second", tags: { train: "train/rowsPerSecond" }, isFromZero: true },
  ];
}

export function drawCurves({ curves, step }: ReportSnapshot): Markup[] {
  const firstStep = Math.min(...Object.values(curves).map((curve) => curve.at(0)?.[0] ?? step));
  return listMetrics(Object.keys(curves)).flatMap(({ title, tags, isFromZero }) => {
    const lines = Object.entries(tags).flatMap(([kind, tag]) =>
      curves[tag]?.length ? { kind, points: curves[tag] } : [],
    );
    if (lines.length === 0) return [];
    const values = lines.flatMap(({ points }) => points.map(([, value]) => value));
    const x = stepAxis(firstStep, step);
    const y = isFromZero ? roundAxis([0, ...values]) : autoAxis(values);
    const legend =
      lines.length > 1
        ? lines.map(({ kind }) => markup`<span class="key ${kind}">${kind}</span>`)
        : formatValue(values.at(-1)!);
    return card(title, legend, drawChart({ label: `${title} by step`, width: WIDTH, height: HEIGHT, x, y }, lines));
  });
}
