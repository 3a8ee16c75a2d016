// A sparse input on the device: the entries of a slice end to end, by row and, for a gradient, by feature too.

import * as t from "../compute/index.js";
import type { Batch, Sequences } from "./batch.js";
import type { Value } from "./rows.js";

type HostMatrix = t.SparseMatrix<Uint32Array, Float32Array>;

/** Declares a variable, whose contents are asked for with each batch, in the order of these calls. */
type Upload = (shape: t.Shape, storage: "f32" | "u32", contents: (batch: Batch) => t.HostArray) => t.Tensor;

/** Declares the variables of the sparse input `name`. */
export function sparseRows(
  name: string,
  capacity: { rows: number; features: number; entries: number },
  upload: Upload,
): NonNullable<Value["sparse"]> {
  function declare(rows: number, fill: (to: HostMatrix, from: Sequences) => Uint32Array): t.SparseMatrix<t.Tensor> {
    const host = t.emptySparseMatrix(rows, capacity.entries);
    const columns = upload([capacity.entries], "u32", (batch) => {
      const from = batch.values[name] as Sequences;
      t.cutIntoRuns(host, fill(host, { ...from, starts: from.starts.subarray(0, batch.rows + 1) }));
      return host.columns;
    });
    return {
      columns,
      values: upload([capacity.entries], "f32", () => host.values),
      runs: upload([host.runs.length], "u32", () => host.runs),
      rows: upload([host.rows.length], "u32", () => host.rows),
    };
  }
  const matrix = declare(capacity.rows, byRow);
  let transposed: t.SparseMatrix<t.Tensor> | undefined;
  const transpose = (): t.SparseMatrix<t.Tensor> => (transposed ??= declare(capacity.features, byFeature));
  return { linear: (weight) => t.sparseMatmul(matrix, t.transpose(weight, [1, 0]), transpose) };
}

/** Fills in the entries, and returns where each row of the matrix starts. */
function byRow({ columns, values }: HostMatrix, { values: words, starts }: Sequences): Uint32Array {
  const bits = new Uint32Array(values.buffer);
  for (let entry = 0, end = starts[starts.length - 1]; entry < end; entry++) {
    columns[entry] = words[2 * entry];
    bits[entry] = words[2 * entry + 1];
  }
  return starts;
}

/** The same for the transposed matrix, by a counting sort, which leaves each feature's entries in the order of their rows. */
function byFeature({ columns, values, rows }: HostMatrix, { values: words, starts }: Sequences): Uint32Array {
  const bits = new Uint32Array(values.buffer);
  const places = new Uint32Array(rows.length);
  for (let entry = 0, end = starts[starts.length - 1]; entry < end; entry++) places[words[2 * entry]]++;
  for (let feature = 1; feature < places.length; feature++) places[feature] += places[feature - 1];
  for (let row = starts.length - 2; row >= 0; row--) {
    for (let entry = starts[row]; entry < starts[row + 1]; entry++) {
      const place = --places[words[2 * entry]];
      columns[place] = row;
      bits[place] = words[2 * entry + 1];
    }
  }
  return places;
}
