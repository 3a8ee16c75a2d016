// Cuts a pass into batches, and each batch into the slices that the trainers share.

import { ceilDiv, range, sumOf } from "../compute/index.js";
import type { Dataset } from "../data/index.js";
import { type Job, slicesIn } from "../job/index.js";
import { isLinear } from "../optimizers/index.js";
import { modes } from "../pserver/index.js";
import { evenShare, type Span } from "../util/index.js";

/** This trainer computes slices rank, rank + trainers, and so on. Accumulation multiplies a batch's rows and its slices. */
export interface SliceAssignment {
  readonly rank: number;
  readonly trainers: number;
  readonly slices: number;
}

/** One trainer's part in a batch. */
export interface BatchCut {
  /** The positions to pick in the trainer's dataset: the whole batch, unless the data is split. */
  readonly first: number;
  readonly end: number;
  /** The rows in the batch, over all trainers. */
  readonly batchRows: number;
  /** Each is a span of the picked `rows`, and starts at row `firstRow` of the whole batch. */
  readonly slices: readonly { slice: number; rows: Span; firstRow: number }[];
}

export interface PassPlan {
  /** The rows in a pass, over all trainers. */
  readonly rows: number;
  readonly batches: number;
  /** The most rows in a slice. */
  readonly capacity: number;
  /** Whether other trainers hold rows of a batch that this one does not. */
  readonly isSplit: boolean;
  /** Whether the next pass has other rows, which are not known yet. */
  readonly isStream?: boolean;
  cut(batch: number): BatchCut;
}

/** A plan with this trainer's rows. `digest` stands for those of all trainers. */
export interface DataPlan extends PassPlan {
  readonly dataset: Dataset;
  readonly digest: string;
}

/** The most rows in a slice, which holds whole groups of `groupRows`. */
export function sliceCapacity(rows: number, batchSize: number, slices: number, groupRows = 1): number {
  const batchRows = Math.min(batchSize, rows);
  return Math.min(batchRows, groupRows * ceilDiv(ceilDiv(batchRows, groupRows), slices));
}

/** In an asynchronous job, each trainer computes whole batches. */
export function assignSlices({ cluster, train }: Job, rank: number, slices: number): SliceAssignment {
  const own = modes[cluster.mode].isAsynchronous ? { rank: 0, trainers: 1 } : { rank, trainers: cluster.trainers };
  return { ...own, slices: slicesIn(cluster, slices) * train.accumulate };
}

/** The rows in a step. A linear solver takes all at once. */
export const stepRowsOf = ({ optimizer, train }: Job): number =>
  isLinear(optimizer) ? Number.MAX_SAFE_INTEGER : train.batchSize * train.accumulate;

/** For trainers that all hold the same `rows`. Slices differ in size by at most one group of `groupRows`, and slice 0 is never empty. */
export function sharedPlan(
  rows: number,
  batchSize: number,
  { rank, trainers, slices }: SliceAssignment,
  groupRows = 1,
): PassPlan {
  const own = range(slices).filter((slice) => slice % trainers === rank);
  return {
    rows,
    batches: ceilDiv(rows, batchSize),
    capacity: sliceCapacity(rows, batchSize, slices, groupRows),
    isSplit: false,
    cut(batch) {
      const first = batch * batchSize;
      const batchRows = Math.min(batchSize, rows - first);
      const cuts = own.map((slice) => {
        const groups = evenShare({ offset: 0, size: ceilDiv(batchRows, groupRows) }, slice, slices);
        const [offset, end] = [groups.offset, groups.offset + groups.size].map((edge) =>
          Math.min(batchRows, edge * groupRows),
        );
        return { slice, rows: { offset, size: end - offset }, firstRow: offset };
      });
      return { first, end: first + batchRows, batchRows, slices: cuts };
    },
  };
}

/**
 * For trainers that each hold their own rows, `counts` by rank. All the rows go to the batches round-robin, one
 * trainer's after another's, so every batch and every trainer's part of it is within a row of its even share.
 */
export function splitPlan(
  counts: readonly number[],
  batchSize: number,
  { rank, trainers, slices }: SliceAssignment,
): PassPlan {
  const parts = slices / trainers;
  const rowsBefore = (trainer: number): number => sumOf(counts.slice(0, trainer));
  const [start, stop, rows] = [rank, rank + 1, counts.length].map(rowsBefore);
  const batches = ceilDiv(rows, batchSize);
  /** How many of the first `count` rows go to batches before `batch`. */
  const before = (batch: number, count: number): number =>
    Math.floor(count / batches) * batch + Math.min(count % batches, batch);
  return {
    rows,
    batches,
    capacity: ceilDiv(Math.max(...counts), batches * parts),
    isSplit: true,
    cut(batch) {
      const [first, end] = [batch, batch + 1].map((edge) => before(edge, stop) - before(edge, start));
      const [firstRow, batchRows] = [start, rows].map((count) => before(batch + 1, count) - before(batch, count));
      const cuts = range(parts).map((part) => {
        const rows = evenShare({ offset: 0, size: end - first }, part, parts);
        return { slice: rank + part * trainers, rows, firstRow: firstRow + rows.offset };
      });
      return { first, end, batchRows, slices: cuts };
    },
  };
}
