// What trainer 0 tells the servers, and through them the other trainers, and its form on the wire.

import { type Clock, type Method, type ParameterLayout, type TableConfig, TIME_ZERO } from "../optimizers/index.js";
import type { JobPlan, SentJobPlan } from "../proto/index.js";

/** Where training starts. Trainer 0 knows it from the checkpoint, which the others need not have. */
export interface StartingPoint {
  readonly position: Clock & { readonly batch: number };
  /** The steps that the tables had taken before step 0. */
  readonly earlierSteps: number;
  /** The clock at which the time of learning-rate schedules is 0. */
  readonly scheduleStart: Clock;
}

interface RecoveryPolicy {
  /** A digest of the job, which a restarted trainer must match, and the id that its checkpoints carry. */
  readonly job: string;
  readonly run: string;
  /** The recoveries made so far, and the number still allowed. */
  readonly recoveries: number;
  readonly restarts: number;
  readonly timeoutSeconds: number;
  readonly minTrainers: number;
}

/** The part of a plan that every trainer gets back from the servers. */
export interface SharedPlan extends StartingPoint {
  /** The gradients that a server adds in a step. */
  readonly slices: number;
  readonly recovery?: RecoveryPolicy;
}

/** What the servers are to hold, and how they are to update it. */
export interface ServerPlan extends SharedPlan {
  readonly parameters: readonly Pick<ParameterLayout["parameters"][number], "name" | "shape" | "paramOptions">[];
  readonly tables: readonly TableConfig[];
  readonly optimizer: Method;
  readonly mixedPrecision: boolean;
  readonly seed: number;
  readonly bf16: boolean;
  readonly isFragmented?: boolean;
  readonly isStream?: boolean;
  /** Set if the servers go on with the state that they hold: see `HeldState`. */
  readonly heldSquaredNorms?: Uint8Array;
  /** For an asynchronous job: the most steps by which a gradient may be stale, and whether trainers wait to keep that. */
  readonly lag?: { readonly max: number; readonly waits: boolean };
}

export const encodePlan = ({ parameters, tables, optimizer, position, ...rest }: ServerPlan): SentJobPlan => ({
  ...rest,
  ...position,
  parameters: parameters.map(({ name, shape, paramOptions }) => JSON.stringify({ name, shape, paramOptions })),
  tables: tables.map((table) => JSON.stringify(table)),
  optimizer: JSON.stringify(optimizer),
});

export function decodeSharedPlan(plan: JobPlan): SharedPlan {
  const { step, pass, batch, plateaus, earlierSteps, slices } = plan;
  const scheduleStart = plan.scheduleStart ?? TIME_ZERO;
  return {
    position: { step, pass, batch, plateaus },
    earlierSteps,
    scheduleStart,
    slices,
    recovery: plan.recovery ?? undefined,
  };
}
