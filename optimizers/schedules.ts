// Learning-rate schedules. They run on the host, as functions of the clock alone, so they have no state to save.

import { z } from "zod";

/** How far training has come: the steps and the whole passes before this one. */
export interface Clock {
  readonly step: number;
  readonly pass: number;
  /** The plateaus that the validation score has reached, at each of which a `plateau` schedule falls. Unset, none. */
  readonly plateaus?: number;
}

export const TIME_ZERO: Clock = { step: 0, pass: 0 };

/** A schedule's time at `clock`, in a run whose schedules start at `start`. */
export const scheduleTime = (clock: Clock, start: Clock): Clock => ({
  step: clock.step - start.step,
  pass: clock.pass - start.pass,
  plateaus: (clock.plateaus ?? 0) - (start.plateaus ?? 0),
});

const warmup = z.int().min(0).default(0).describe("Steps over which the rate first rises evenly to the schedule's.");
const shared = { unit: z.enum(["pass", "step"]).default("pass").describe("What the schedule's time counts."), warmup };
const every = z.int().positive();
const factor = z.number().positive().default(0.1);
const floor = z.number().min(0).default(0).describe("The last rate, as a fraction of the first.");
const fall = { over: z.int().positive().describe("The time at which the rate reaches its floor."), floor };

export const scheduleSchema = z.discriminatedUnion("type", [
  z.strictObject({ type: z.literal("constant").describe("1"), ...shared }),
  z.strictObject({ type: z.literal("step").describe("factor^⌊t / every⌋"), ...shared, every, factor }),
  z.strictObject({
    type: z.literal("exponential").describe("factor^(t / every)"),
    ...shared,
    every: every.default(1),
    factor,
  }),
  z.strictObject({
    type: z.literal("inverse").describe("(1 + decay · t)^−power"),
    ...shared,
    decay: z.number().positive(),
    power: z.number().positive().default(1),
  }),
  z.strictObject({
    type: z.literal("polynomial").describe("From 1 to `floor` as (1 − t / over)^power, then constant"),
    ...shared,
    ...fall,
    power: z.number().positive().default(1),
  }),
  z.strictObject({ type: z.literal("cosine").describe("From 1 to `floor` along half a cosine"), ...shared, ...fall }),
  z.strictObject({
    type: z.literal("manual").describe("The entry of `from` for the last time reached, or 1"),
    ...shared,
    from: z
      .record(z.string().regex(/^(0|[1-9]\d*)$/, "expected a whole number"), z.number().min(0))
      .describe("From each time on, what the rate is multiplied by."),
  }),
  z.strictObject({
    type: z.literal("plateau").describe("factor^t, or `floor` if that is more, where t counts plateaus"),
    warmup,
    patience: z.int().positive().default(2).describe("Passes without a new best validation score that make a plateau."),
    factor: z.number().positive().lt(1).default(0.1),
    floor,
  }),
]);

export type Schedule = z.output<typeof scheduleSchema>;

function factorAt(schedule: Schedule, time: number): number {
  switch (schedule.type) {
    case "constant":
      return 1;
    case "step":
      return schedule.factor ** Math.floor(time / schedule.every);
    case "exponential":
      return schedule.factor ** (time / schedule.every);
    case "inverse":
      return (1 + schedule.decay * time) ** -schedule.power;
    case "polynomial":
    case "cosine": {
      const done = Math.min(1, time / schedule.over);
      const left = schedule.type === "cosine" ? (1 + Math.cos(Math.PI * done)) / 2 : (1 - done) ** schedule.power;
      return schedule.floor + (1 - schedule.floor) * left;
    }
    case "manual":
      // Keys that are whole numbers are always listed in rising order.
      return Object.entries(schedule.from).findLast(([start]) => Number(start) <= time)?.[1] ?? 1;
    case "plateau":
      return Math.max(schedule.floor, schedule.factor ** time);
  }
}

/** `time` is a `scheduleTime`. */
export function rateAt(time: Clock, { learningRate, schedule }: { learningRate: number; schedule?: Schedule }): number {
  if (!schedule) return learningRate;
  const elapsed = schedule.type === "plateau" ? (time.plateaus ?? 0) : time[schedule.unit];
  return learningRate * (Math.min(1, (time.step + 1) / schedule.warmup) * factorAt(schedule, elapsed));
}
