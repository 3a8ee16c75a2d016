// Reading rows of a table by id. The gradient adds up each id's rows, for which it needs the ids grouped. The host
// groups them when it uploads them.

import { countingSort, type SortedPositions } from "../../util/index.js";
import { findRuns, runsIn, type Segments, sumSegments } from "./segments.js";
import { Tensor } from "./tensor.js";

/** The places of segment `id` in `order` have the positions that hold `id`, and that take a gradient. */
export interface Grouping extends Segments {
  readonly order: Tensor;
}

/** A grouping on the host, whose segments lie end to end. */
export interface GroupedIds extends SortedPositions {
  readonly runEnds: Uint32Array;
}

/** Row ids[i] of table [rows, width], for each of the u32 `ids`. An id past the table reads its last row. Only a gradient needs `grouping`. */
export function gather(table: Tensor, ids: Tensor, grouping?: () => Grouping): Tensor {
  const backward = (gradient: Tensor): Tensor[] => {
    const { order, ...segments } = grouping!();
    return [sumSegments(gradient, order, segments)];
  };
  return new Tensor({ kind: "gather" }, [table, ids], [ids.size, table.shape[1]], "f32", {
    sources: [table],
    backward,
  });
}

/** It leaves out ids of `rows` or more, which is how padding is marked. */
export function groupIds(ids: Uint32Array, rows: number, into?: GroupedIds): GroupedIds {
  const sorted = countingSort(ids, rows, into);
  const runEnds = into?.runEnds ?? new Uint32Array(runsIn(ids.length));
  findRuns(sorted.bounds, runEnds);
  return { ...sorted, runEnds };
}
