// The numbers that a run plots against its steps, under the tags that TensorBoard and the report share.

import type { Scores } from "../gradientmachine/index.js";
import type { RunEvent } from "../job/index.js";
import { type Clock, isSolver, type Method, rateAt, scheduleTime } from "../optimizers/index.js";

export type Scalars = readonly (readonly [tag: string, value: number])[];
export type PassEvent = RunEvent & { event: "pass" };
export type Point = [step: number, value: number];

/** Tags each of the `values` that is finite. */
export const scalarsOf = (group: "train" | "validation" | "test", values: Partial<Scores> = {}): Scalars =>
  Object.entries(values).flatMap(([name, value]) =>
    Number.isFinite(value) ? [[`${group}/${name}`, value!] as const] : [],
  );

/** Undefined for a solver, which has no learning rate. */
export const learningRateAt = (method: Method, clock: Clock, scheduleStart: Clock): number | undefined =>
  isSolver(method) ? undefined : rateAt(scheduleTime(clock, scheduleStart), method);

/** A rejected pass has no scalars, since the weights that it tried are discarded. */
export function scalarsOfPass(
  method: Method,
  { pass, step, cost, objective, accepted, validation }: PassEvent,
  scheduleStart: Clock,
): Scalars {
  if (accepted === false) return [];
  const learningRate = learningRateAt(method, { step: step - 1, pass: pass - 1 }, scheduleStart);
  return [...scalarsOf("train", { cost, objective, learningRate }), ...scalarsOf("validation", validation)];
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
