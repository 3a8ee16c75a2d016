// Sums of rows in segments whose bounds are data, in a fixed order and with no atomics.
//
// A segment is summed in full runs of `RUN_LENGTH` rows, counted from its start, and then its runs and the rest are.
// A frequent id, or a feature that is in every row of a batch, would otherwise be one thread's work, and lose digits.
// The bits depend on a segment's own rows, and not on where it lies among the others.

import { add, addWords, mulWords, shiftWords, subWords } from "./elementwise.js";
import { contiguous, iota } from "./primitives.js";
import { Tensor } from "./tensor.js";
import { slice } from "./views.js";

const RUN_BITS = 8;
export const RUN_LENGTH = 2 ** RUN_BITS;

/** Segment i has the places from `starts[i]` up to `ends[i]`. */
export interface Segments {
  readonly starts: Tensor;
  readonly ends: Tensor;
  /** Element ⌊p / RUN_LENGTH⌋ is the end of the full run that begins at place p. The others are 0. */
  readonly runEnds: Tensor;
}

/** The length of `runEnds`. */
export const runsIn = (places: number): number => Math.max(1, Math.floor(places / RUN_LENGTH));

/** Fills `runEnds` for segments that lie end to end, between their `bounds`. */
export function findRuns(bounds: Uint32Array, runEnds: Uint32Array): void {
  runEnds.fill(0);
  for (let i = 1; i < bounds.length; i++)
    for (let end = bounds[i - 1] + RUN_LENGTH; end <= bounds[i]; end += RUN_LENGTH)
      runEnds[(end >>> RUN_BITS) - 1] = end;
}

export const segmentsBetween = (bounds: Tensor, runEnds: Tensor): Segments => ({
  starts: slice(bounds, 0, 0, bounds.size - 1),
  ends: slice(bounds, 0, 1, bounds.size - 1),
  runEnds,
});

/** Row i is the sum of x[order[p]] over the places p of segment i. */
export function sumSegments(x: Tensor, order: Tensor, { starts, ends, runEnds }: Segments): Tensor {
  if (order.size <= RUN_LENGTH) return contiguous(sumBetween(x, order, starts, ends));
  // The start of an unused run wraps round to past its end, so that it is empty.
  const runs = sumBetween(x, order, subWords(runEnds, RUN_LENGTH), runEnds);
  const firstRun = shiftWords(starts, RUN_BITS);
  const count = shiftWords(subWords(ends, starts), RUN_BITS);
  const ofRuns = sumBetween(runs, iota(runEnds.size), firstRun, addWords(firstRun, count));
  const rest = sumBetween(x, order, addWords(starts, mulWords(count, RUN_LENGTH)), ends);
  // With `rest` first, its bounds are computed before the runs, so `x` does not lie idle and get recomputed.
  return contiguous(add(rest, ofRuns));
}

/** Its cost is unknown, so it must not be inlined into anything that would repeat it. */
const sumBetween = (x: Tensor, order: Tensor, from: Tensor, to: Tensor): Tensor =>
  new Tensor({ kind: "segmentSum" }, [x, order, from, to], [from.size, x.shape[1]], "f32");
