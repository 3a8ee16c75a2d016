// The matmul of a sparse matrix and a dense one, as a lookup and segment sums. Its gradient is the same matmul with
// the sparse matrix transposed, which the host does.

import { ceilDiv } from "../arithmetic.js";
import { mul } from "./elementwise.js";
import { iota } from "./primitives.js";
import { type Adjoint, Tensor } from "./tensor.js";
import { reshape, slice } from "./views.js";

/**
 * A row is summed in runs of this many entries, and then its runs are. A feature that is in every row of a large batch
 * would otherwise be one thread's work, and lose digits.
 */
const RUN = 256;

/** Compressed rows. Run i is the entries from `runs[i]` up to `runs[i + 1]`, and `rows` cuts the runs likewise. */
export interface SparseMatrix<Words, Floats = Words> {
  readonly columns: Words;
  readonly values: Floats;
  readonly runs: Words;
  readonly rows: Words;
}

/** A matrix of zeros, with capacity for `rows` and `entries`. */
export function emptySparseMatrix(rows: number, entries: number): SparseMatrix<Uint32Array, Float32Array> {
  return {
    columns: new Uint32Array(entries),
    values: new Float32Array(entries),
    runs: new Uint32Array(Math.min(rows, entries) + ceilDiv(entries, RUN) + 1),
    rows: new Uint32Array(rows + 1),
  };
}

/** Cuts into runs a matrix whose row i is the entries from `starts[i]` up to `starts[i + 1]`. Any further rows are empty. */
export function cutIntoRuns({ runs, rows }: SparseMatrix<Uint32Array, Float32Array>, starts: Uint32Array): void {
  let run = 0;
  for (let row = 0; row + 1 < starts.length; row++) {
    rows[row] = run;
    for (let entry = starts[row]; entry < starts[row + 1]; entry += RUN) runs[run++] = entry;
  }
  rows.fill(run, starts.length - 1);
  runs.fill(starts[starts.length - 1], run);
}

/** matrix [m, k] and dense [k, n] give [m, n]. Only `dense` takes a gradient. */
export function sparseMatmul(
  matrix: SparseMatrix<Tensor>,
  dense: Tensor,
  transposed?: () => SparseMatrix<Tensor>,
): Tensor {
  const { columns, values, runs, rows } = matrix;
  const picked = new Tensor({ kind: "gather" }, [dense, columns], [columns.size, dense.shape[1]], "f32");
  const terms = mul(picked, reshape(values, [values.size, 1]));
  const adjoint = transposed && {
    sources: [dense],
    backward: (gradient: Tensor) => [sparseMatmul(transposed(), gradient)],
  };
  return sumsBetween(sumsBetween(terms, runs), rows, adjoint);
}

/** Row i is the sum of the rows of `x` from `bounds[i]` up to `bounds[i + 1]`. */
function sumsBetween(x: Tensor, bounds: Tensor, adjoint?: Adjoint): Tensor {
  const count = bounds.size - 1;
  const inputs = [x, iota(x.shape[0]), slice(bounds, 0, 0, count), slice(bounds, 0, 1, count)];
  return new Tensor({ kind: "segmentSum" }, inputs, [count, x.shape[1]], "f32", adjoint);
}
