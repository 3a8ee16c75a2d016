// What each kind of first job gives to be written: for a table, a forecast, retrieval or fine-tuning.

import type { PlannedJob } from "../../trainer/index.js";
import type { ValueCounts } from "./column-profile.js";

/** A key of a job, with its value and the comments above it. */
export type JobEntry = readonly [key: string, value: unknown, ...comments: string[]];

/** A value that is written with a line for each key. */
export class Section {
  constructor(readonly entries: readonly JobEntry[]) {}
}

/** Spells a path as the job must, from its own folder. */
export type PathWriter = (path: string) => string;

export interface ModelTemplate {
  readonly inputs: readonly JobEntry[];
  readonly layers: readonly JobEntry[];
  /** The job's keys after `layers`. */
  readonly rest: readonly JobEntry[];
}

export interface Draft {
  /** What the model predicts, as a sentence for the user. */
  readonly summary: string;
  /** Whether each entry keeps to one line, however long. A checkpoint's names are then a table. */
  readonly isUnwrapped?: boolean;
  /** The keys of `data` that say how rows are made, if any. */
  readonly data?: readonly JobEntry[];
  /** `data.validation`, unless the rows are too few. */
  readonly validation?: JobEntry;
  /** Warnings, by the section of the job that they are about. */
  readonly warnings: Readonly<Record<"inputs" | "label", readonly string[]> & { train?: readonly string[] }>;
  model(isValidated: boolean, pathTo: PathWriter): ModelTemplate;
  /** Gives a draft whose steps fit in memory, given a way to plan any draft of the same data. */
  fit?(plan: (draft: Draft) => Promise<PlannedJob>): Promise<Draft>;
}

/** Fewer rows leave too few to hold out. */
const MIN_TO_VALIDATE = 30;

export function validationFor(rows: number): JobEntry | undefined {
  const comment = "This share of the training rows is held out, and scored after each pass.";
  return rows < MIN_TO_VALIDATE ? undefined : ["validation", rows < 1000 ? 0.2 : 0.1, comment];
}

export const BEST_COMMENT =
  "Saves the pass that is best on the validation rows, and stops after `patience` passes with no new best.";

/** A hash table begins to evict before it is full. Values that were too many to count may all differ. */
export function capacityFor(counts: readonly ValueCounts[]): number {
  const values = counts.reduce((sum, { distinct, total }) => sum + Math.min(distinct, total), 0);
  return Math.min(2 ** 22, 2 ** Math.ceil(Math.log2(Math.max(1024, 2 * values))));
}
