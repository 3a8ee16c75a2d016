// The numbers that a run plots against its steps, under the tags that TensorBoard and the report share.

import type { Scores } from "../gradientmachine/index.js";
import type { RunEvent } from "../job/index.js";
import { type Clock, isSolver, type Method, rateAt, scheduleTime } from "../optimizers/index.js";

export type Scalars = readonly (readonly [tag: string, value: number])[];
export type PassEvent = RunEvent & { event: "pass" };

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
  { pass, step, plateaus, cost, objective, accepted, validation }: PassEvent,
  scheduleStart: Clock,
): Scalars {
  if (accepted === false) return [];
  const learningRate = learningRateAt(method, { step: step - 1, pass: pass - 1, plateaus }, scheduleStart);
  return [...scalarsOf("train", { cost, objective, learningRate }), ...scalarsOf("validation", validation)];
}
