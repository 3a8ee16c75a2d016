// The types of a job, which follow from the schema that checks it.

import type { z } from "zod";
import type { jobSchema } from "../job/index.js";
import type { optimizerSchema } from "../optimizers/index.js";

/** What a job file holds. docs/jobs.md describes each key. */
export type Job = z.input<typeof jobSchema>;

export type LayerOptions = Job["layers"][string];
export type CostOptions = Exclude<Job["cost"], readonly unknown[]>;

/** An optimizer that updates after each batch, which a solver does not. */
export type OptimizerOptions = z.input<typeof optimizerSchema>;

/** Gives `job` back as it is. In a module, it lets an editor complete and check the job. */
export const defineJob = (job: Job): Job => job;
