// The matmul of a sparse matrix and a dense one, as a lookup and segment sums. Its gradient is the same matmul with
// the sparse matrix transposed, which the host does.

import { mul } from "./elementwise.js";
import { gather } from "./lookup.js";
import { iota } from "./primitives.js";
import { type Segments, sumSegments } from "./segments.js";
import type { Tensor } from "./tensor.js";
import { reshape, withGradient } from "./views.js";

/** Compressed rows: each is a segment of the entries. */
export interface SparseMatrix {
  readonly columns: Tensor;
  readonly values: Tensor;
  readonly rows: Segments;
}

/** matrix [m, k] and dense [k, n] give [m, n]. Only `dense` takes a gradient. */
export function sparseMatmul(
  { columns, values, rows }: SparseMatrix,
  dense: Tensor,
  transposed?: () => SparseMatrix,
): Tensor {
  const terms = mul(gather(dense, columns), reshape(values, [values.size, 1]));
  const sums = sumSegments(terms, iota(values.size), rows);
  return transposed ? withGradient(sums, [dense], (gradient) => [sparseMatmul(transposed(), gradient)]) : sums;
}
