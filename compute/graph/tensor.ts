// The graph's node: an immutable description of a value with a static shape. Nothing is computed until a device
// compiles a list of assignments.

import { product } from "../arithmetic.js";
import type { Index } from "./indexing.js";
import type { DType, Operation, Reducer, Storage } from "./operations.js";

export type Shape = readonly number[];

/** A view's kind and arguments, for code that translates a graph. A back end needs only its `locate`. */
export type View =
  | { readonly kind: "identity" | "reshape" | "broadcast" | "fold" }
  | { readonly kind: "transpose"; readonly order: readonly number[] }
  | { readonly kind: "pad"; readonly axis: number; readonly before: number; readonly after: number }
  | { readonly kind: "flip"; readonly axis: number }
  | { readonly kind: "windows"; readonly axis: number; readonly stride: number };

export type Locate = (position: readonly Index[]) => Index[];

/** The part of a square of weights, with its diagonal, outside which they count for nothing and may be skipped. */
export type Triangle = "lower" | "upper";

export type Primitive =
  | { readonly kind: "variable" }
  | { readonly kind: "constant"; readonly value: number }
  /** 0, 1, 2, ... along its one axis. */
  | { readonly kind: "iota" }
  | { readonly kind: "elementwise"; readonly operation: Operation }
  /** Reads its input at `locate(position)`. With a `fill`, that may lie outside the input, and reads as the fill. */
  | { readonly kind: "view"; readonly view: View; readonly locate: Locate; readonly fill?: number }
  /** The input's value, which must be laid out in memory in its own order. */
  | { readonly kind: "contiguous" }
  /** The reduced axes stay, with size 1. */
  | { readonly kind: "reduce"; readonly reducer: Reducer; readonly axes: readonly number[] }
  /**
   * Matmul: a [m, k] and b [n, k] give a·bᵀ [m, n], or a batch of those along one more axis in front. Only lowering gives
   * `emulatedChunk`, the depth of a part. The further inputs are then factors of a, b, a and b in turn, in those shapes.
   */
  | { readonly kind: "matmul"; readonly emulatedChunk?: number }
  /**
   * For inputs [...values, ...weights]: the matmul of each of the weights [batch, m, n] and its values [batch, width, n],
   * stacked as [values, batch, m, width]. The weights are a formula of matmuls, and nothing of their size is ever stored.
   */
  | { readonly kind: "fusedMatmul"; readonly triangle?: Triangle }
  /** log Σ exp along the last axis of such weights. */
  | { readonly kind: "fusedLogSumExp"; readonly triangle?: Triangle }
  /** Rows of a table by id, and the sums of rows by id: see lookup.ts. */
  | { readonly kind: "gather" }
  | { readonly kind: "segmentSum" }
  /** A loop's state as it was one step earlier. */
  | { readonly kind: "previous" };

export interface Timeline {
  readonly steps: number;
  /** Whether the last step comes first. */
  readonly reverse: boolean;
}

/** previous[i] at one step is next[i] at the step before. `body` is every tensor on a path between them, inputs first. */
export interface Loop extends Timeline {
  readonly previous: readonly Tensor[];
  readonly next: readonly Tensor[];
  readonly body: readonly Tensor[];
}

/** A derivative that replaces the primitive's own: `backward` maps a gradient to one for each of `sources`. */
export interface Adjoint {
  readonly sources: readonly Tensor[];
  readonly backward: (gradient: Tensor) => Tensor[];
}

let currentLabel = "";

/** Labels every tensor that `build` makes, so that an error can name the layer that it belongs to. */
export function labelled<T>(label: string, build: () => T): T {
  const outer = currentLabel;
  currentLabel = label;
  try {
    return build();
  } finally {
    currentLabel = outer;
  }
}

export class Tensor {
  readonly size: number;
  readonly label = currentLabel;
  /** Whether every value has been rounded to f16, so that storing it in 16 bits loses nothing. */
  readonly isHalf: boolean;
  /** The loop whose body this is part of. It is set once, when that loop is closed. */
  loop?: Loop;

  constructor(
    readonly primitive: Primitive,
    readonly inputs: readonly Tensor[],
    readonly shape: Shape,
    readonly dtype: DType,
    readonly adjoint?: Adjoint,
  ) {
    if (!shape.every((size) => Number.isInteger(size) && size > 0)) throw new Error(`[${shape.join()}] is not a shape`);
    this.size = product(shape);
    this.isHalf = keepsHalves(primitive, inputs);
  }

  get storage(): Storage {
    return this.dtype;
  }
}

function keepsHalves(primitive: Primitive, inputs: readonly Tensor[]): boolean {
  if (primitive.kind === "view") return !primitive.fill && inputs[0].isHalf;
  if (primitive.kind === "contiguous") return inputs[0].isHalf;
  if (primitive.kind !== "elementwise") return false;
  const { operation } = primitive;
  if (operation !== "max" && operation !== "where") return operation === "toHalf";
  const choices = inputs.slice(-2);
  return choices.some(({ isHalf }) => isHalf) && choices.every((choice) => choice.isHalf || isZero(choice));
}

const isZero = ({ primitive, inputs }: Tensor): boolean =>
  primitive.kind === "view"
    ? !primitive.fill && isZero(inputs[0])
    : primitive.kind === "constant" && primitive.value === 0;

/** Memory that outlives a program: weights, optimizer state, a batch. It starts as zeros on each device. */
export class Variable extends Tensor {
  readonly #storage: Storage;

  constructor(shape: Shape, storage: Storage = "f32") {
    super({ kind: "variable" }, [], shape, storage === "u32" ? "u32" : "f32");
    this.#storage = storage;
  }

  override get storage(): Storage {
    return this.#storage;
  }
}

/** A write to a run of a variable's elements. A program's assignments all read the values from before it ran. */
export interface Assignment {
  readonly target: Variable;
  readonly offset: number;
  readonly value: Tensor;
}

export function assign(target: Variable, value: Tensor, offset = 0): Assignment {
  if (value.dtype !== target.dtype || offset + value.size > target.size) {
    throw new Error(`${value.size} ${value.dtype} at ${offset} do not fit in ${target.size} ${target.dtype}`);
  }
  return { target, offset, value };
}

/** `roots` and all that they depend on, each after its own inputs. A loop's body stays together. */
export function dependencyOrder(
  roots: readonly Tensor[],
  inputsOf: (tensor: Tensor) => readonly Tensor[] = (tensor) => tensor.inputs,
): Tensor[] {
  const order = new Set<Tensor>();
  // A deep network would overflow the call stack, so the walk keeps its own.
  const stack = roots.toReversed();
  while (stack.length > 0) {
    const tensor = stack[stack.length - 1];
    const group = tensor.loop?.body ?? [tensor];
    const waiting = group
      .flatMap(inputsOf)
      .find((input) => !order.has(input) && !(input.loop && input.loop === tensor.loop));
    if (waiting) stack.push(waiting);
    else {
      stack.pop();
      for (const member of group) order.add(member);
    }
  }
  return [...order];
}
