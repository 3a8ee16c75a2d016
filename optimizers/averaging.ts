// Model averaging: a mean of recent weights, kept beside them, that is validated, tested and saved in their place.

import { z } from "zod";

export const averageSchema = z.union([
  z.strictObject({
    window: z
      .number()
      .positive()
      .max(1)
      .describe("Paddle's plain mean, over one to two windows of this share of all steps so far."),
    maxSteps: z.int().positive().optional().describe("The longest window."),
  }),
  z.strictObject({
    decay: z.number().min(0).lt(1).describe("An exponential mean, which keeps this much at each step."),
  }),
]);

type Windowed = Extract<z.output<typeof averageSchema>, { window: number }>;

/** The lengths, in steps, of the last closed window and of the open one, which includes the latest update. */
export interface Windows {
  readonly closed: number;
  readonly open: number;
  /** Whether the open one is now long enough to close. */
  readonly isFull: boolean;
}

/** The windows follow from the step alone, so they have no state to save. Calls must not go back in time. */
export function trackWindows({ window, maxSteps = Infinity }: Windowed): (count: number) => Windows {
  let done = 0;
  let windows = { closed: 0, open: 0, isFull: false };
  return (count) => {
    while (done < count) {
      const [closed, open] = windows.isFull ? [windows.open, 1] : [windows.closed, windows.open + 1];
      windows = { closed, open, isFull: open >= Math.min(maxSteps, ++done * window) };
    }
    return windows;
  };
}
