// Runs a job from a program, as `scull train` does from a terminal.

import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { z } from "zod";
import { deviceChoices } from "../compute/index.js";
import { MEMORY_ROWS_PREFIX } from "../data/index.js";
import { refuseUrl } from "../files/index.js";
import { checkOptions, cloneJob, readJobSource, type RunEvent, type TrainEvent } from "../job/index.js";
import { runJob } from "../launch/index.js";
import type { Job } from "./job.js";
import { type MemoryData, memoryDataSchema, writeMemoryData } from "./memory-data.js";

export type { TrainEvent };

export type TrainResult = Omit<Extract<TrainEvent, { event: "done" }>, "event">;

export interface TrainOptions {
  /** The run's folder. One that holds an earlier run is refused, unless `resume` or `overwrite` is set. */
  readonly out: string;
  /** Rows from memory, in place of the job's `data`. They must not change until the run settles. */
  readonly data?: MemoryData;
  /** Continues the run in `out` from its checkpoint. */
  readonly resume?: boolean;
  readonly overwrite?: boolean;
  /** A file of weights, or an earlier run's folder, to start from. */
  readonly init?: string;
  /** Changes to the job, as with `--set`: `{ "train.passes": 3 }`. Null removes a key. */
  readonly set?: Readonly<Record<string, unknown>>;
  /** Where to compute; by default `auto`, which takes a hardware GPU, else the CPU. */
  readonly device?: "cpu" | "webgpu" | "auto";
  /** Threads of each process on the CPU; by default its share of the cores. They change no result. */
  readonly threads?: number;
  /** Stops the run after the step under way, with a checkpoint that `resume` continues. */
  readonly signal?: AbortSignal;
  /** If it throws, the run stops as for `signal`, and fails with that error. */
  readonly onEvent?: (event: TrainEvent) => void;
}

const optionsSchema = z
  .strictObject({
    out: z.string().min(1),
    data: memoryDataSchema.optional(),
    resume: z.boolean().optional(),
    overwrite: z.boolean().optional(),
    init: z.string().min(1).optional(),
    set: z.record(z.string(), z.unknown()).default({}),
    device: z.enum(deviceChoices).default("auto"),
    threads: z.int().min(1).max(256).optional(),
    signal: z.instanceof(AbortSignal, { error: "expected an AbortSignal" }).optional(),
    onEvent: z
      .custom<TrainOptions["onEvent"]>((value) => typeof value === "function", "expected a function")
      .optional(),
  })
  .refine(({ resume, overwrite }) => !(resume && overwrite), "resume and overwrite exclude each other");

/**
 * Trains, tests and saves a model. A lone trainer works in this process; a `cluster` has processes of its own, which
 * have all ended when this settles.
 *
 * @param job The job, whose paths start at the current folder, or the path of its file. A job that holds code can run
 * on a cluster only as the path of a module.
 * @throws `UsageError` for a wrong job, option or data file, and the signal's reason if that has stopped the run.
 */
export async function train(job: Job | Omit<Job, "data"> | string, options: TrainOptions): Promise<TrainResult> {
  const { data, ...checked } = checkOptions("train", optionsSchema, options);
  const source = typeof job === "string" ? { jobFile: job } : { jobFile: "job", job: cloneJob(job) };
  if (!data) return run(source, checked);
  const own = (typeof job === "string" ? (await readJobSource(job)).value : (job as Job)).data;
  const folder = await mkdtemp(join(tmpdir(), MEMORY_ROWS_PREFIX));
  try {
    return await run(source, { ...checked, set: { ...(await writeMemoryData(data, folder, own)), ...checked.set } });
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}

async function run(
  source: { jobFile: string; job?: object },
  { out, resume, overwrite, set, signal, onEvent, ...rest }: Omit<z.output<typeof optionsSchema>, "data">,
): Promise<TrainResult> {
  refuseUrl(out);
  signal?.throwIfAborted();
  const overrides = Object.entries(set).flatMap(([name, value]) =>
    value === undefined ? [] : { path: name.split("."), value, flag: "set" },
  );
  const reuse = resume ? "resume" : overwrite ? "overwrite" : "refuse";

  const listener = new AbortController();
  let result: TrainResult | undefined;
  const report = (event: RunEvent): void => {
    if (event.event === "done") {
      const { event: _kind, ...found } = event;
      result = found;
    }
    try {
      if (!listener.signal.aborted) onEvent?.(event as TrainEvent);
    } catch (error) {
      listener.abort(error);
    }
  };
  const stop = AbortSignal.any(signal ? [signal, listener.signal] : [listener.signal]);
  await runJob({ ...rest, ...source, overrides, out: { path: out, reuse } }, { onEvent: report, signal: stop });
  listener.signal.throwIfAborted();
  if (!result) throw stop.reason ?? new Error("the run was stopped before its end");
  return result;
}
