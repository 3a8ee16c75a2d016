// A sparse input on the device: the entries of a slice end to end, by row and, for a gradient, by feature too.

import * as t from "../compute/index.js";
import type { Batch, Sequences } from "./batch.js";
import type { Value } from "./rows.js";

/** Row i is the entries from `bounds[i]` up to `bounds[i + 1]`. */
interface HostMatrix {
  readonly columns: Uint32Array;
  readonly values: Float32Array;
  readonly bounds: Uint32Array;
}

/** Declares a variable, whose contents are asked for with each batch, in the order of these calls. */
type Upload = (shape: t.Shape, storage: "f32" | "u32", contents: (batch: Batch) => t.HostArray) => t.Tensor;

/** Declares the variables of the sparse input `name`. */
export function sparseRows(
  name: string,
  capacity: { rows: number; features: number; entries: number },
  upload: Upload,
): NonNullable<Value["sparse"]> {
  const { entries } = capacity;
  function declare(rows: number, fill: (to: HostMatrix, from: Sequences) => void): t.SparseMatrix {
    const [columns, bounds, runEnds] = [entries, rows + 1, t.runsIn(entries)].map((size) => new Uint32Array(size));
    const values = new Float32Array(entries);
    const uploadWords = (words: Uint32Array): t.Tensor => upload([words.length], "u32", () => words);
    return {
      columns: upload([entries], "u32", (batch) => {
        const from = batch.values[name] as Sequences;
        fill({ columns, values, bounds }, { ...from, starts: from.starts.subarray(0, batch.rows + 1) });
        t.findRuns(bounds, runEnds);
        return columns;
      }),
      values: upload([entries], "f32", () => values),
      rows: t.segmentsBetween(uploadWords(bounds), uploadWords(runEnds)),
    };
  }
  const matrix = declare(capacity.rows, byRow);
  let transposed: t.SparseMatrix | undefined;
  const transpose = (): t.SparseMatrix => (transposed ??= declare(capacity.features, byFeature));
  return { linear: (weight) => t.sparseMatmul(matrix, t.transpose(weight, [1, 0]), transpose) };
}

/** Fills in the matrix. Any rows past the batch's are empty. */
function byRow({ columns, values, bounds }: HostMatrix, { values: words, starts }: Sequences): void {
  const bits = new Uint32Array(values.buffer);
  for (let entry = 0, end = starts[starts.length - 1]; entry < end; entry++) {
    columns[entry] = words[2 * entry];
    bits[entry] = words[2 * entry + 1];
  }
  bounds.fill(starts.at(-1)!).set(starts);
}

/** The same for the transposed matrix, by a counting sort, which leaves each feature's entries in the order of their rows. */
function byFeature({ columns, values, bounds }: HostMatrix, { values: words, starts }: Sequences): void {
  const bits = new Uint32Array(values.buffer);
  const places = bounds.fill(0);
  for (let entry = 0, end = starts[starts.length - 1]; entry < end; entry++) places[words[2 * entry]]++;
  for (let feature = 1; feature < places.length; feature++) places[feature] += places[feature - 1];
  for (let row = starts.length - 2; row >= 0; row--) {
    for (let entry = starts[row]; entry < starts[row + 1]; entry++) {
      const place = --places[words[2 * entry]];
      columns[place] = row;
      bits[place] = words[2 * entry + 1];
    }
  }
}
