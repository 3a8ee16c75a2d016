// Checks a trainer's request to join a job.

import type { Join } from "../../proto/index.js";
import { PreconditionError } from "../../rpc/index.js";
import { type DeviceLimits, estimateFootprint, expectMemory } from "./footprint.js";
import { expectWithin, MAX_SECONDS, MAX_TRAINERS } from "./limits.js";
import { expectName } from "./plan.js";

const MAX_SLICES = 1 << 20;

function expectSeconds(what: string, seconds: number): void {
  if (!(seconds > 0 && seconds <= MAX_SECONDS))
    throw new PreconditionError(`${what}: expected above 0 and at most ${MAX_SECONDS} s, found ${seconds}`);
}

function expectValid(join: Join, device: DeviceLimits): void {
  const { job, trainer, trainers, shard, shards, timeoutSeconds, generation, plan } = join;
  expectName("the job's digest", job);
  expectWithin("the trainers", trainers, 1, MAX_TRAINERS);
  expectWithin("the trainer", trainer, 0, trainers - 1);
  expectWithin("the servers", shards, 1, MAX_TRAINERS);
  expectWithin("the server", shard, 0, shards - 1);
  expectWithin("the generation", generation, 0);
  expectSeconds("the timeout", timeoutSeconds);
  if (trainer > 0) return;
  if (!plan) throw new PreconditionError("trainer 0 must bring a plan");
  expectWithin("the slices", plan.slices, 1, MAX_SLICES);
  for (const key of ["step", "pass", "batch", "earlierSteps"] as const) expectWithin(`the plan's ${key}`, plan[key], 0);
  for (const key of ["step", "pass"] as const)
    expectWithin(`the schedule's first ${key}`, plan.scheduleStart?.[key] ?? 0, Number.MIN_SAFE_INTEGER, plan[key]);
  expectWithin("the seed", plan.seed, Number.MIN_SAFE_INTEGER);
  if (plan.recovery) {
    const { recovery } = plan;
    for (const key of ["job", "run"] as const) expectName(`recovery.${key}`, recovery[key]);
    expectWithin("the fewest trainers", recovery.minTrainers, 0, MAX_TRAINERS);
    expectSeconds("the recovery's timeout", recovery.timeoutSeconds);
  }
  expectMemory(estimateFootprint(join), device);
}

/** Why no server with this device could take the request, whatever else it is doing. */
export function checkJoin(join: Join, device: DeviceLimits): PreconditionError | undefined {
  try {
    expectValid(join, device);
    return undefined;
  } catch (error) {
    return new PreconditionError((error as Error).message);
  }
}
