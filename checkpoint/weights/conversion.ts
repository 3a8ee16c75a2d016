// Converts a tensor between the model's layout and a file's, in either direction, as an entry of `init.names` says.

import { product, type Shape, sumOf } from "../../compute/index.js";
import { UsageError } from "../../files/index.js";
import { formatShape } from "../../util/index.js";
import { joinedReader, type LazyTensor, readValues } from "./state-dict.js";

/** The rows that are transposed together, which is few enough for their lines to stay in the cache. */
const BAND_ROWS = 32;

/** An entry of `init.names`, with the file's full names for one tensor. */
export interface Conversion {
  readonly from: readonly string[];
  readonly rows?: readonly number[];
  readonly transpose?: boolean;
  readonly dropAxes?: number;
}

/** A tensor of the file, and the rows of the model's tensor that it holds. */
export interface StoredPart {
  readonly name: string;
  readonly shape: number[];
  readonly firstRow: number;
  readonly rows: number;
}

/** What the file holds for the model's `tensor`, which has this `shape`. */
export function storedParts(conversion: Conversion, tensor: string, shape: Shape): StoredPart[] {
  const { from, transpose, dropAxes = 0 } = conversion;
  const [height = 1] = shape;
  const refuse = (cause: string): UsageError =>
    new UsageError(`init.names: ${tensor} is ${formatShape(shape)}, ${cause}`);
  const heights = conversion.rows ?? from.map(() => Math.floor(height / from.length));
  if (sumOf(heights) !== height)
    throw refuse(`so the \`rows\` of its parts must add up to ${height}, but they are ${heights.join(", ")}`);
  if (transpose && shape.length > 2) throw refuse("and only a matrix can be transposed");
  return from.map((name, i) => {
    const own = shape.map((size, axis) => (axis === 0 ? heights[i] : size));
    const stored = [...Array<number>(dropAxes).fill(1), ...(transpose ? own.toReversed() : own)];
    return { name, shape: stored, firstRow: sumOf(heights.slice(0, i)), rows: heights[i] };
  });
}

/** The model's tensor of this `shape`, from `parts` that have the shapes which `storedParts` gives. */
export function fromStored({ transpose }: Conversion, parts: readonly LazyTensor[], shape: Shape): LazyTensor {
  const upright = transpose && shape.length === 2 ? parts.map(transposed) : parts;
  return { dtype: "F32", shape: [...shape], read: upright.length === 1 ? upright[0].read : joinedReader(upright) };
}

/** The inverse of `fromStored`: the file's tensors, by name, for the model's tensor `name`. */
export function toStored(conversion: Conversion, name: string, tensor: LazyTensor): Map<string, LazyTensor> {
  const row = tensor.shape.slice(1);
  const parts = storedParts(conversion, name, tensor.shape).map((part): [string, LazyTensor] => {
    const read: LazyTensor["read"] = (first, count) => tensor.read(part.firstRow * product(row) + first, count);
    const rows = { ...tensor, shape: [part.rows, ...row], read };
    return [part.name, { ...(conversion.transpose && row.length === 1 ? transposed(rows) : rows), shape: part.shape }];
  });
  return new Map(parts);
}

/** The matrix is in memory only from its first read until its end is read, so a model's are never all held at once. */
function transposed(matrix: LazyTensor): LazyTensor {
  const [height, width] = matrix.shape.slice(-2);
  let held: Promise<Float32Array> | undefined;
  return {
    dtype: "F32",
    shape: [width, height],
    async read(first, count) {
      const values = await (held ??= readValues(matrix).then((stored) => transposeValues(stored, height, width)));
      if (first + count >= values.length) held = undefined;
      return values.slice(first, first + count).buffer;
    },
  };
}

function transposeValues(values: Float32Array, height: number, width: number): Float32Array {
  const result = new Float32Array(values.length);
  for (let top = 0; top < height; top += BAND_ROWS) {
    const bottom = Math.min(top + BAND_ROWS, height);
    for (let column = 0; column < width; column++)
      for (let row = top; row < bottom; row++) result[column * height + row] = values[row * width + column];
  }
  return result;
}
