// Reading rows of a table by id. The gradient adds up each id's rows in a fixed order, with no atomics, for which it
// needs the ids grouped. The host groups them when it uploads them.

import { Tensor } from "./tensor.js";

/** Positions order[starts[id]] to order[ends[id] − 1] are those that hold `id`, and that take a gradient. */
export interface Grouping<Words> {
  readonly order: Words;
  readonly starts: Words;
  readonly ends: Words;
}

/** Row ids[i] of table [rows, width], for each of the u32 `ids`. An id past the table reads its last row. Only a gradient needs `grouping`. */
export function gather(table: Tensor, ids: Tensor, grouping?: () => Grouping<Tensor>): Tensor {
  const backward = (gradient: Tensor): Tensor[] => {
    const { order, starts, ends } = grouping!();
    return [new Tensor({ kind: "segmentSum" }, [gradient, order, starts, ends], table.shape, "f32")];
  };
  return new Tensor({ kind: "gather" }, [table, ids], [ids.size, table.shape[1]], "f32", {
    sources: [table],
    backward,
  });
}

/**
 * A counting sort of the positions of `ids`. It leaves out ids of `rows` or more, which is how padding is marked.
 * `starts` has one more entry than `rows`, and so holds the ends too.
 */
export function groupIds(ids: Uint32Array, rows: number): Omit<Grouping<Uint32Array>, "ends"> {
  const starts = new Uint32Array(rows + 1);
  const order = new Uint32Array(ids.length);
  for (let i = 0; i < ids.length; i++) if (ids[i] < rows) starts[ids[i]]++;
  for (let id = 1; id <= rows; id++) starts[id] += starts[id - 1];
  for (let i = ids.length - 1; i >= 0; i--) if (ids[i] < rows) order[--starts[ids[i]]] = i;
  return { order, starts };
}
