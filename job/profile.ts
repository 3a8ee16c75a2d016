// What `scull time --profile` finds out about a step.

import type { KernelTiming, Peak } from "../compute/index.js";
import type { Phase, PhaseTimes } from "../util/index.js";

export interface TimeSpan {
  readonly startMs: number;
  readonly ms: number;
}

/** A few steps in a row, from the start of the first, and what the trainer was doing at each moment of them. */
export interface Timeline {
  readonly steps: readonly TimeSpan[];
  readonly stretches: readonly (TimeSpan & { readonly phase: Phase })[];
}

export type Profile = {
  /** In a step. */
  readonly phases: PhaseTimes;
  readonly timeline: Timeline;
  /** Those of one step, and the most that the device can do. */
  readonly kernels: readonly KernelTiming[];
  readonly peak: Peak;
};
