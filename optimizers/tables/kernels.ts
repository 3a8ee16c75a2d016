// What a table needs of its device: to read rows, and to put them through a step. Results are the same on each.

import type { Variable } from "../../compute/index.js";
import type { KeyGroups } from "../../embedding/index.js";
import type { SparseGradient } from "./gradient.js";

/** The distinct keys of one use of a table in one slice, with buffers on the device for their rows. */
export interface TableLookup {
  readonly table: string;
  /** The keys, of two words each, and how often each occurs. */
  keys: Uint32Array;
  counts: Uint32Array;
  /** For each shard, how many of its last keys the slice before had too. Their rows are about to change. */
  recurring?: readonly number[];
  /** Both are [capacity, size]. Past the last key, the gradient is zero. */
  readonly rows: Variable;
  readonly gradient?: Variable;
  /** Whether that is the table's whole gradient, which can therefore stay on the GPU. */
  readonly staysOnDevice?: boolean;
  /**
   * If set, the keys are the batch's own ids, repeats and all, of one word each for an array. Each gets a row, the
   * table groups them here, and the last copy of each gets the gradient of all.
   */
  readonly groups?: KeyGroups;
}

/** When a table is read or updated. */
export interface TableTime {
  /** The steps that the table has taken. */
  readonly tableStep: number;
  /** The values of its formulas' `scalars`. They are the same array for as long as they are the same. */
  readonly scalars: Float32Array;
}

export interface RowRead extends TableTime {
  /** Whether a key that has no row reads as its initial row, rather than as zeros. */
  readonly initializes: boolean;
  /** Whether a gradient for these same keys is likely to follow. */
  readonly isTrained: boolean;
  /** If given, it gets a 1 for each key that has a row. */
  readonly found?: Uint8Array;
}

/** Calls must not overlap. */
export interface TableKernels {
  /** Fills the lookup's rows. */
  pull(lookup: TableLookup, read: RowRead): Promise<void>;
  /** Fills an array on the host. Without one, it only sets `read.found`. */
  read(keys: Uint32Array, read: RowRead, into?: Float32Array): Promise<void>;
  /** Takes a step, with parts that have been through `mergeInPlace`, or with the gradient of the last `pull`. */
  update(gradient: readonly SparseGradient[] | TableLookup, time: TableTime, scaleAndProceed: Variable): Promise<void>;
}

/** Counts as eviction scores, of two words each. */
export function scoresOfCounts(counts: Uint32Array): Uint32Array {
  const scores = new Uint32Array(2 * counts.length);
  for (let i = 0; i < counts.length; i++) scores[2 * i] = counts[i];
  return scores;
}
