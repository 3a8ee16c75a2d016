// Learning-rate schedules. They run on the host, as functions of the clock alone, so they have no state to save.

import { z } from "zod";

/** How far training has come: the steps and the whole passes before this one. */
export interface Clock {
  readonly step: number;
  readonly pass: number;
}

export const scheduleSchema = z.discriminatedUnion("type", [
  z
    .strictObject({
      type: z.literal("step"),
      every: z.int().positive().describe("How many passes or steps lie between two changes."),
      unit: z.enum(["pass", "step"]).default("pass"),
      factor: z.number().positive().default(0.1).describe("What each change multiplies the rate by."),
    })
    .describe("Multiplies the rate by a factor at regular intervals, as PyTorch's StepLR does."),
]);

/** What the learning rate is multiplied by at `clock`. */
export function rateFactor(schedule: z.output<typeof scheduleSchema> | undefined, clock: Clock): number {
  return schedule ? schedule.factor ** Math.floor(clock[schedule.unit] / schedule.every) : 1;
}
