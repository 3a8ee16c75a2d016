// The public types of a job, which the build generates from job.schema.json.

import type { Job } from "./generated/job.js";

export type { CostOptions, Job, LayerOptions, OptimizerOptions } from "./generated/job.js";

/** Returns `job` unchanged. In a module, it lets an editor complete and check the job. */
export const defineJob = (job: Job): Job => job;
