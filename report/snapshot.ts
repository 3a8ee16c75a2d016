// The data that a report shows. Its size does not grow with the run, and the page embeds it so that it can be redrawn.

import { readFile } from "node:fs/promises";
import { z } from "zod";
import type { LayerOutline, Scores } from "../gradientmachine/index.js";
import type { PhaseTimes } from "../util/index.js";
import type { Classification } from "./classification.js";
import { Markup, markup } from "./markup.js";
import type { Regression } from "./regression.js";

export const SNAPSHOT_VERSION = 1;

export type Point = [step: number, value: number];

export type HeadSummary = { readonly classification: Classification } | { readonly regression: Regression };

export interface ReportSnapshot {
  readonly version: typeof SNAPSHOT_VERSION;
  readonly run: string;
  readonly name: string;
  readonly state: "training" | "finished" | "stopped" | "failed";
  readonly failure?: string;
  /** Absent in the pages of 0.2. */
  readonly warnings?: readonly string[];
  /** Unix time. */
  readonly writtenMs: number;
  readonly hardware: string;
  readonly trainers: number;
  readonly optimizer: string;
  readonly rows: number;
  readonly passes: number;
  /** The passes and steps that are done. */
  readonly pass: number;
  readonly step: number;
  /** The step at which the run last started, resumed or recovered. The `phases` count from there. */
  readonly firstStep: number;
  readonly phases: PhaseTimes;
  readonly bestPass?: number;
  readonly test?: Scores;
  /** The curves, by their scalars' tags. */
  readonly curves: Readonly<Record<string, Point[]>>;
  /** Absent in the pages of 0.2. */
  readonly heads?: readonly HeadSummary[];
  readonly layers: readonly LayerOutline[];
}

const MAX_POINTS = 600;

/** Adds a point. A curve that grows too long keeps its last point, and others that are evenly spread over its steps. */
export function addPoint(curve: Point[], point: Point): Point[] {
  if (curve.length >= MAX_POINTS) {
    // A power of two, so that each thinning keeps some of the very points that the last one kept.
    const spacing = 2 ** Math.ceil(Math.log2((point[0] - curve[0][0]) / (MAX_POINTS / 2)));
    const partOf = ([step]: Point): number => Math.floor(step / spacing);
    curve = curve.filter((one, i, all) => i === 0 || partOf(one) > partOf(all[i - 1]));
  }
  curve.push(point);
  return curve;
}

/** Escapes `<`, so that no text can end the element. */
export const embed = (snapshot: ReportSnapshot): Markup =>
  markup`<script type="application/json" id="snapshot">${new Markup(JSON.stringify(snapshot).replaceAll("<", "\\u003c"))}</script>`;

const outline = z.looseObject({
  version: z.literal(SNAPSHOT_VERSION),
  curves: z.record(z.string(), z.array(z.tuple([z.number(), z.number()]))),
});

/** Undefined if the page is missing, of another version or damaged. The run then draws a new one. */
export async function readSnapshot(file: string): Promise<ReportSnapshot | undefined> {
  try {
    const [, json] = /id="snapshot">([^<]*)</.exec(await readFile(file, "utf8"))!;
    return outline.parse(JSON.parse(json)) as unknown as ReportSnapshot;
  } catch {
    return undefined;
  }
}
