// How a batch's rows lie in a tensor. Jobs, files and weights put a row's channels first, as PyTorch does; between
// layers they come last, where kernels want them. The first axis is always the rows or, for a sequence, its tokens.

import { broadcast, contiguous, range, reshape, type Shape, type Tensor, transpose } from "../compute/index.js";

/** sin(rate·position + phase). */
export interface Wave {
  readonly rate: number;
  readonly phase: number;
}

/** Vectors that depend only on a token's position. Each is [steps, rows or 1, width]. */
export interface Positions {
  /** The rows of `table`. Only padding may lie past them. */
  lookUp(table: Tensor): Tensor;
  /** The angles are exact, where f32 would be off by 1e-4 within a few thousand positions. */
  sinusoids(waves: readonly Wave[]): Tensor;
}

/** In decoding, what layers keep of the tokens of earlier batches. Each `x` is [steps, rows, ...], and `name` is its cache's. */
export interface TokenCache {
  /** Each token's position in its whole sequence, [steps, rows]. */
  readonly positions: Tensor;
  /** Stores `x`, and returns that of all tokens so far, [rows, length, ...], with zeros after them. */
  extend(name: string, x: Tensor): Tensor;
  /** Stores `x`, and returns for each token that of the one `by` places before it, [steps · rows, features]. */
  delay(name: string, x: Tensor, by: number): Tensor;
}

/** The time axis of a sequence input, which every layer that keeps its tokens shares. */
export interface TimeAxis {
  readonly input: string;
  readonly steps: number;
  /** Whether `input` is a layer that makes tokens from rows, so that every row has `steps` of them. */
  readonly isFixed: boolean;
  readonly positions: Positions;
  /** Set in decoding, where a row's tokens are only its latest. */
  readonly cache?: TokenCache;
  /** Each row's number of tokens, [rows]. */
  readonly lengths: Tensor;
  /** These are [steps · rows, 1]: a token's position in its row, and whether it is the row's first or last. */
  readonly time: Tensor;
  readonly isFirst: Tensor;
  readonly isLast: Tensor;
}

/** The first axis of a layer's tensors: rows, or tokens in time-major order, [steps · rows]. */
export interface Items {
  /** 1 for data and 0 for padding, and the sum of that. */
  readonly validMask: Tensor;
  readonly count: Tensor;
  /** Uniform on [0, 1], determined by the key, the training step and the row of the global batch, on any trainer. */
  noise(key: number, shape: Shape): Tensor;
  readonly sequence?: TimeAxis;
}

/** Whole numbers that the host knows, and so can group for the gradient of a table. */
export interface Ids {
  /** The ids as u32 and as f32, [items, count]. A missing id is larger than any real one. */
  readonly words: Tensor;
  readonly numbers: Tensor;
  /** The row of `table` for each, [items · count, width]. */
  readonly lookUp: (table: Tensor) => Tensor;
  /** Maps each id to `count` others. Undefined is no id. */
  readonly derive: (count: number, from: (id: number, i: number) => number | undefined) => Ids;
}

/** An input, or a layer's output. */
export interface Value {
  readonly tensor: Tensor;
  readonly items: Items;
  /** For a row of vectors of one length, such as an embedding gives: that length. */
  readonly fieldSize?: number;
  /** Set for an input whose numbers are quantile levels, from 0 to 1. */
  readonly isQuantile?: boolean;
  /** For a label that is not scored everywhere: 1 for each row or token where it is, [items, 1]. */
  readonly isPresent?: Tensor;
  /** For an input whose tokens have types: those, 0 or 1, as [items, 1]. */
  readonly types?: Tensor;
  /** For a dense or ids input: the variable that a batch is written to, with its channels first. */
  readonly raw?: Tensor;
  /** For 64-bit keys, `below` is infinite, and only a hash table can read them. */
  readonly ids?: Ids & { readonly input: string; readonly below: number };
  /** For a sparse input, whose `tensor` gives only its shape. `linear` gives x·Wᵀ for a weight [size, features]. */
  readonly sparse?: { readonly linear: (weight: Tensor) => Tensor };
}

/** [rows, ...] → [steps · rows, ...], the same for every token of a row. */
export function overTime(x: Tensor, { steps }: TimeAxis): Tensor {
  return reshape(broadcast(x, [steps, ...x.shape]), x.shape.with(0, steps * x.shape[0]));
}

/** [steps · rows, ...] → [steps, rows, ...]. */
export function byStep(x: Tensor, { steps }: TimeAxis): Tensor {
  return reshape(x, x.shape.toSpliced(0, 1, steps, x.shape[0] / steps));
}

/** The inverse of `byStep`. */
export function asTokens(x: Tensor): Tensor {
  return reshape(x, x.shape.toSpliced(0, 2, x.shape[0] * x.shape[1]));
}

/** [rows, C, ...rest] → [rows, ...rest, C]. */
export function channelsLast(x: Tensor): Tensor {
  return x.shape.length <= 2 ? x : transpose(x, [0, ...range(x.shape.length).slice(2), 1]);
}

export const channelsFirstOrder = ({ shape }: Tensor): number[] => [
  0,
  shape.length - 1,
  ...range(shape.length).slice(1, -1),
];

/** The inverse of `channelsLast`. */
export function channelsFirst(x: Tensor): Tensor {
  return x.shape.length <= 2 ? x : transpose(x, channelsFirstOrder(x));
}

/** [rows, ...rest, C] → [rows, C · rest], in PyTorch's order. */
export function flattenRows(x: Tensor): Tensor {
  return x.shape.length <= 2 ? x : contiguous(reshape(channelsFirst(x), [x.shape[0], x.size / x.shape[0]]));
}

/** A row's shape as a job would write it. */
export const rowShapeOf = ({ shape }: { shape: Shape }): Shape => [shape.at(-1)!, ...shape.slice(1, -1)];

export function describeRow(x: { shape: Shape }): string {
  return `[${rowShapeOf(x).join(", ")}]`;
}

/** Shapes a value for each row, [rows], to broadcast against `x`. */
export function perRow(values: Tensor, x: { shape: Shape }): Tensor {
  return reshape(values, [...x.shape].fill(1, 1));
}

/** The length of the vectors in all of `values`, if they agree. A row that has no `fieldSize` is one vector. */
export function sharedFieldSize(values: readonly Value[]): number | undefined {
  const sizes = new Set(values.map(({ tensor, fieldSize }) => fieldSize ?? tensor.size / tensor.shape[0]));
  return sizes.size === 1 ? [...sizes][0] : undefined;
}
