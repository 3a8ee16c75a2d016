// Turns each stored tensor into its kernel, with everything that is not stored inlined. A long sum becomes two
// kernels, one for its parts and one for their total, so that it fills the device and still has a fixed order.

import { ceilDiv, range } from "../arithmetic.js";
import { flatten, Index, unflatten } from "../graph/indexing.js";
import { identities, type Reducer } from "../graph/operations.js";
import type { Tensor } from "../graph/tensor.js";
import { apply, type Buffer, type Expression, indexValue, inside, literal, load } from "./expression.js";
import { DEPTH, ELEMENT, type Kernel, type Matrix, type Precision, type Store, type Target } from "./kernel.js";
import { asMatrix, depthOf, UNROLL_LIMIT } from "./placement.js";

/** The value at `step` along the depth of the reduction that gives output `element`. */
type Summand = (element: Index, step: Index) => Expression;

export class Translation {
  readonly kernels: Kernel[] = [];
  readonly #halves = new Map<Buffer, Buffer>();
  readonly #inlined = new Map<Tensor, Map<string, Expression>>();

  constructor(
    private readonly stored: ReadonlySet<Tensor>,
    private readonly target: Target,
    private readonly precision: Precision,
  ) {}

  /** Appends the kernels that compute `tensor`, whose stored inputs must have been added already. */
  add(tensor: Tensor): void {
    const { primitive } = tensor;
    this.#inlined.clear();
    if (primitive.kind === "inner") this.#multiply(tensor);
    else if (primitive.kind !== "reduce") this.#map(tensor, (i) => this.#formula(tensor, unflatten(i, tensor.shape)));
    else {
      const summand: Summand = (i, step) => this.#summand(tensor, primitive.axes, unflatten(i, tensor.shape), step);
      this.#reduce(tensor, primitive.reducer, depthOf(tensor), summand);
    }
  }

  /** Appends a kernel that copies all of `source` into `destination` from `offset` on. */
  copy(source: Buffer, destination: Buffer, offset: number): void {
    const element = Index.axis(ELEMENT, source.size);
    const store = { buffer: destination, index: element.plus(offset), value: load(source, element) };
    this.kernels.push({ kind: "map", size: source.size, stores: [store] });
  }

  #map(output: Buffer, value: (element: Index) => Expression): void {
    this.kernels.push({ kind: "map", size: output.size, stores: fill(output, value) });
  }

  #reduce(output: Buffer, reducer: Reducer, depth: number, summand: Summand): void {
    if (depth <= UNROLL_LIMIT) return this.#map(output, (i) => unroll(reducer, depth, (step) => summand(i, step)));
    const chunk = evenChunk(depth, this.target.reductionChunk(output.size, depth));
    const step = Index.axis(DEPTH, chunk);
    this.#inParts(output, reducer, ceilDiv(depth, chunk), (parts) => {
      const stores = fill(parts, (i) => {
        const along = i.div(output.size).times(chunk).plus(step);
        const value = summand(i.mod(output.size), along.clamp(depth));
        return {
          kind: "reduction",
          reducer,
          body: apply("where", inside(along, depth), value, literal(identities[reducer])),
        };
      });
      return { kind: "reduce", size: parts.size, depth: chunk, stores };
    });
  }

  #multiply(output: Tensor): void {
    const [a, b] = output.inputs.map((operand) => this.#atPrecision(asMatrix(operand)));
    const shape = { m: output.shape[0], n: output.shape[1], k: output.inputs[0].shape[1] };
    const chunk = this.target.productChunk(shape, this.precision);
    this.#inParts(output, "add", ceilDiv(shape.k, chunk), (parts) => {
      return {
        kind: "matmul",
        ...shape,
        chunk,
        a,
        b,
        size: parts.size,
        stores: fill(parts, () => ({ kind: "product" })),
      };
    });
  }

  /** Has `kernelFor` fill [count, output.size], and reduces that to `output`. */
  #inParts(output: Buffer, reducer: Reducer, count: number, kernelFor: (parts: Buffer) => Kernel): void {
    if (count === 1) return void this.kernels.push(kernelFor(output));
    const parts: Buffer = { size: count * output.size, storage: "f32", label: output.label };
    this.kernels.push(kernelFor(parts));
    this.#reduce(output, reducer, count, (i, part) => load(parts, part.times(output.size).plus(i)));
  }

  #atPrecision(matrix: Matrix): Matrix {
    const { buffer } = matrix;
    const storage = this.precision === "mixed" ? "f16" : "f32";
    if (buffer.storage === storage) return matrix;
    if (!this.#halves.has(buffer)) {
      this.#halves.set(buffer, { size: buffer.size, storage, label: buffer.label });
      this.copy(buffer, this.#halves.get(buffer)!, 0);
    }
    return { ...matrix, buffer: this.#halves.get(buffer)! };
  }

  #read(tensor: Tensor, position: readonly Index[]): Expression {
    const flat = flatten(position, tensor.shape);
    const known = this.#inlined.get(tensor) ?? new Map<string, Expression>();
    this.#inlined.set(tensor, known);
    if (!known.has(flat.key)) {
      known.set(flat.key, this.stored.has(tensor) ? load(tensor, flat) : this.#formula(tensor, position));
    }
    return known.get(flat.key)!;
  }

  #formula(tensor: Tensor, position: readonly Index[]): Expression {
    const { primitive, inputs } = tensor;
    switch (primitive.kind) {
      case "constant":
        return literal(primitive.value, tensor.dtype);
      case "iota":
        return indexValue(position[0]);
      case "contiguous":
        return this.#read(inputs[0], position);
      case "elementwise":
        return apply(primitive.operation, ...inputs.map((input) => this.#read(input, position)));
      case "reduce":
        return unroll(primitive.reducer, depthOf(tensor), (step) =>
          this.#summand(tensor, primitive.axes, position, step),
        );
      case "view": {
        const [source] = inputs;
        const located = primitive.locate(position);
        if (primitive.fill === undefined) return this.#read(source, located);
        const nearest = located.map((index, axis) => index.clamp(source.shape[axis]));
        return located.reduce(
          (value, index, axis) => apply("where", inside(index, source.shape[axis]), value, literal(primitive.fill!)),
          this.#read(source, nearest),
        );
      }
      case "variable":
      case "inner":
        throw new Error(`a ${primitive.kind} has no formula`);
    }
  }

  #summand({ inputs: [input] }: Tensor, axes: readonly number[], position: readonly Index[], step: Index): Expression {
    const sizes = axes.map((axis) => input.shape[axis]);
    const steps = unflatten(step, sizes);
    const located = position.map((index, axis) => steps[axes.indexOf(axis)] ?? index);
    return this.#read(input, located);
  }
}

function fill(buffer: Buffer, value: (element: Index) => Expression): Store[] {
  const index = Index.axis(ELEMENT, buffer.size);
  return [{ buffer, index, value: value(index) }];
}

function unroll(reducer: Reducer, depth: number, value: (step: Index) => Expression): Expression {
  return range(depth)
    .map((step) => value(Index.constant(step)))
    .reduce((total, next) => apply(reducer, total, next));
}

/** A chunk near `wanted` that divides `depth`, if there is one: a ragged last part costs every part a test. */
function evenChunk(depth: number, wanted: number): number {
  if (wanted >= depth) return depth;
  for (let chunk = wanted; chunk > wanted / 2; chunk--) if (depth % chunk === 0) return chunk;
  return wanted;
}
