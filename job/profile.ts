// What `scull time --profile` finds out about a step.

import type { KernelTiming, Peak } from "../compute/index.js";
import type { Phase, PhaseTimes } from "../util/index.js";

export interface TimeSpan {
  readonly startMs: number;
  readonly ms: number;
}

/** A few consecutive steps, timed from the first's start, and the phases within them. */
export interface Timeline {
  readonly steps: readonly TimeSpan[];
  readonly stretches: readonly (TimeSpan & { readonly phase: Phase })[];
}

export type Profile = {
  /** Time per step. */
  readonly phases: PhaseTimes;
  readonly timeline: Timeline;
  /** One step's kernels, and the device's peak rates. */
  readonly kernels: readonly KernelTiming[];
  readonly peak: Peak;
};
