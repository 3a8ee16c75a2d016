// How a batch's rows lie in a tensor. Jobs, files and weights put a row's channels first, as PyTorch does; between
// layers they come last, where kernels want them. The first axis is always the rows or, for a sequence, its tokens.

import { contiguous, range, reshape, type Shape, type Tensor, transpose } from "../compute/index.js";

/** What the first axis of a layer's tensors counts: rows, or tokens, time step by time step, as [steps · rows]. */
export interface Items {
  /** 1 for each item that holds data and 0 for each that pads, and the number of the first kind. */
  readonly present: Tensor;
  readonly count: Tensor;
  /** Uniform on [0, 1], by key, training step and place in the global batch, whoever computes that row. */
  noise(key: number, shape: Shape): Tensor;
  /** For tokens: the input that they come from, and each row's length, [rows]. */
  readonly sequence?: { readonly input: string; readonly steps: number; readonly lengths: Tensor };
}

/** An input, or a layer's output. */
export interface Value {
  readonly tensor: Tensor;
  readonly items: Items;
  /** For ids: a bound on them, and the row of a table for each. */
  readonly ids?: { readonly below: number; readonly lookUp: (table: Tensor) => Tensor };
}

/** [rows, C, ...rest] → [rows, ...rest, C]. */
export function channelsLast(x: Tensor): Tensor {
  return x.shape.length <= 2 ? x : transpose(x, [0, ...range(x.shape.length).slice(2), 1]);
}

/** [rows, ...rest, C] → [rows, C · rest], in PyTorch's order. */
export function flattenRows(x: Tensor): Tensor {
  const rank = x.shape.length;
  if (rank <= 2) return x;
  const channelsFirst = transpose(x, [0, rank - 1, ...range(rank).slice(1, -1)]);
  return contiguous(reshape(channelsFirst, [x.shape[0], x.size / x.shape[0]]));
}

/** A row's shape as a job would write it. */
export function describeRow({ shape }: { shape: Shape }): string {
  return `[${[shape.at(-1), ...shape.slice(1, -1)].join(", ")}]`;
}

/** Shapes a value for each row, [rows], to broadcast against `x`. */
export function perRow(values: Tensor, x: Tensor): Tensor {
  return reshape(
    values,
    x.shape.map((size, axis) => (axis === 0 ? size : 1)),
  );
}
