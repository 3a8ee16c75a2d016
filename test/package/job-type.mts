// Compiles only if the generated `Job` takes what the job's schema takes, and no more.
import type { z } from "zod";
import type { Job, OptimizerOptions } from "../../dist/api/index.js";
import type { jobSchema } from "../../dist/job/index.js";
import type { optimizerSchema } from "../../dist/optimizers/index.js";

/** `T` without `readonly`, and with nothing where it is `unknown`, as zod's types are for code. */
type Plain<T> = unknown extends T
  ? never
  : T extends object
    ? { -readonly [Key in keyof T]: Key extends "with" | "defaults" ? T[Key] : Plain<T[Key]> }
    : T;

declare function expectAssignable<To, _From extends To>(): void;

expectAssignable<Job, Plain<z.input<typeof jobSchema>>>();
expectAssignable<z.input<typeof jobSchema>, Plain<Job>>();
expectAssignable<OptimizerOptions, z.input<typeof optimizerSchema>>();
expectAssignable<z.input<typeof optimizerSchema>, OptimizerOptions>();

// @ts-expect-error A solver is for a job alone.
expectAssignable<OptimizerOptions, { type: "lbfgs" }>();
expectAssignable<Job["optimizer"], { type: "lbfgs" }>();
expectAssignable<Job["layers"], { a: { type: "conv"; filters: 8; size: readonly [3, 1] } }>();
