// Turns each stored tensor into its kernel, with everything that is not stored inlined. A long sum becomes two
// kernels, one for its parts and one for their total, so that it fills the device and still has a fixed order.

import { ceilDiv, divisorsOf, range, roundUp } from "../arithmetic.js";
import { flatten, Index, unflatten } from "../graph/indexing.js";
import { identities, type Reducer } from "../graph/operations.js";
import type { Loop, Tensor, Triangle } from "../graph/tensor.js";
import { apply, type Buffer, type Expression, indexValue, inside, literal, type Load, load } from "./expression.js";
import { accessTo, BATCH, COLUMN, DEPTH, ELEMENT, ROW, SEGMENT, TIME, WIDEST_LOAD } from "./kernel.js";
import type { Kernel, MapKernel, Matrix, Precision, Target } from "./kernel.js";
import { matricesOf } from "./matrices.js";
import { depthOf, UNROLL_LIMIT, weightsIn } from "./placement.js";

/** The value at `step` along the depth of the reduction that gives output `element`. */
type Summand = (element: Index, step: Index) => Expression;

/** What one run of a kernel writes: `size` elements of `buffer`, from `start` on. */
interface Output {
  readonly buffer: Buffer;
  readonly start: Index;
  readonly size: number;
  readonly loop?: Loop;
}

const whole = (buffer: Buffer, loop?: Loop): Output => ({ buffer, start: Index.constant(0), size: buffer.size, loop });

const inF16 = ({ size, label, isCarried }: Buffer): Buffer => ({ size, storage: "f16", label, isCarried });

const isMatmul = ({ primitive: { kind } }: Tensor): boolean => kind === "matmul" || kind === "fusedMatmul";

/** A matmul with more rows than this reads its other operand so often that an f16 copy of a variable repays itself. */
const FEW_ROWS = 256;

export class Translation {
  readonly kernels: Kernel[] = [];
  /** The tensors that matmuls read in f16. The kernel that computes one also writes an f16 copy of it. */
  readonly #readAsF16: ReadonlySet<Tensor>;
  readonly #f16Copies = new Map<Buffer, Buffer>();
  /** Ranges of variables, converted to the type that matmuls multiply. */
  readonly #copies: { of: Buffer; from: number; copy: Buffer }[] = [];
  /** Where the states of loops and the tensors in f16 lie. Any other stored tensor is its own buffer. */
  readonly #locations = new Map<Tensor, { buffer: Buffer; offset: number }>();
  /** The matmuls that the weights of the current attention kernel have read. */
  #scores: Tensor[] = [];
  readonly #inlined = new Map<Tensor, Map<string, Expression>>();

  constructor(
    order: readonly Tensor[],
    private readonly stored: ReadonlySet<Tensor>,
    private readonly target: Target,
    private readonly precision: Precision,
  ) {
    const matmuls = precision === "mixed" ? order.filter(isMatmul) : [];
    this.#readAsF16 = new Set(matmuls.flatMap(matricesOf).map(({ buffer }) => buffer));
  }

  /** Appends the kernels that compute `tensor`, whose stored inputs must have been added already. */
  add(tensor: Tensor): void {
    const { primitive, loop } = tensor;
    if (primitive.kind === "variable") return;
    if (primitive.kind === "previous") return this.#beginState(tensor, loop!);
    if (tensor.isHalf && this.precision === "mixed" && !this.#locations.has(tensor))
      this.#locations.set(tensor, { buffer: inF16(tensor), offset: 0 });
    const size = tensor.size / (loop?.steps ?? 1);
    const first = Index.axis(TIME, loop?.steps ?? 1).times(size);
    const { buffer, offset } = this.#locate(tensor);
    const output = { buffer, start: first.plus(offset), size, loop };
    const place = (element: Index): Index[] => unflatten(first.plus(element), tensor.shape);

    this.#inlined.clear();
    if (primitive.kind === "matmul") this.#multiply(output, tensor, primitive.emulatedChunk);
    else if (primitive.kind === "fusedMatmul" || primitive.kind === "fusedLogSumExp")
      this.#attend(output, tensor, primitive.triangle);
    else if (primitive.kind !== "reduce") this.#map(output, (i) => this.#formula(tensor, place(i)));
    else
      this.#reduce(output, primitive.reducer, depthOf(tensor), (i, step) =>
        this.#summand(tensor, primitive.axes, place(i), step),
      );

    if (this.#readAsF16.has(tensor) && buffer.storage !== "f16" && !this.#f16Copies.has(buffer))
      this.#f16Copies.set(buffer, inF16(buffer));
    const f16Copy = this.#f16Copies.get(buffer);
    if (f16Copy) this.#map({ ...output, buffer: f16Copy }, (i) => apply("toHalf", load(buffer, output.start.plus(i))));
  }

  /** Appends a kernel that copies all of a stored tensor into `destination` from `offset` on. */
  copy(source: Tensor, destination: Buffer, offset: number): void {
    this.#map({ buffer: destination, start: Index.constant(offset), size: source.size }, (i) => this.#load(source, i));
  }

  /** A state's buffer has a slot of zeros and then one for each step, so `previous` and `next` are one slot apart. */
  #beginState(state: Tensor, { steps, reverse, previous, next }: Loop): void {
    const size = state.size / steps;
    const buffer: Buffer = { size: state.size + size, storage: "f32", label: state.label, isCarried: true };
    this.#locations.set(state, { buffer, offset: reverse ? size : 0 });
    const successor = next[previous.indexOf(state)];
    this.#locations.set(successor, { buffer, offset: reverse ? 0 : size });
    const f16Copies = this.#readAsF16.has(state) || this.#readAsF16.has(successor) ? [inF16(buffer)] : [];
    for (const f16Copy of f16Copies) this.#f16Copies.set(buffer, f16Copy);
    for (const zeroed of [buffer, ...f16Copies])
      this.#map({ buffer: zeroed, start: Index.constant(reverse ? state.size : 0), size }, () => literal(0));
  }

  #locate(tensor: Tensor): { buffer: Buffer; offset: number } {
    return this.#locations.get(tensor) ?? { buffer: tensor, offset: 0 };
  }

  #load(tensor: Tensor, index: Index): Load {
    const { buffer, offset } = this.#locate(tensor);
    return load(buffer, index.plus(offset));
  }

  #map(output: Output, value: (element: Index) => Expression): void {
    this.kernels.push({ kind: "map", ...fill(output, value) });
  }

  #reduce(output: Output, reducer: Reducer, depth: number, summand: Summand): void {
    if (depth <= UNROLL_LIMIT) return this.#map(output, (i) => unroll(reducer, depth, (step) => summand(i, step)));
    const chunk = evenChunk(depth, this.target.reductionChunk(output.size, depth));
    const step = Index.axis(DEPTH, chunk);
    const part = (i: Index): Expression => {
      const along = i.div(output.size).times(chunk).plus(step);
      const value = summand(i.mod(output.size), along.clamp(depth));
      const body = apply("where", inside(along, depth), value, literal(identities[reducer]));
      return { kind: "reduction", reducer, body };
    };
    const count = ceilDiv(depth, chunk);
    this.#inParts(output, reducer, count, (parts) => ({ kind: "reduce", depth: chunk, ...fill(parts, part) }));
  }

  #multiply(output: Output, matmul: Tensor, emulatedChunk?: number): void {
    const { precision } = this;
    const [n, k] = matmul.inputs[1].shape.slice(-2);
    const m = matmul.shape.length === 3 ? matmul.shape[1] : output.size / n;
    const [a, b, ...scales] = matricesOf(matmul).map((matrix, i) =>
      this.#operand(matrix, [n, m][i % 2], output.loop, i === 1),
    );
    const shape = { batch: output.size / (m * n), m, n, k };
    const chunk = emulatedChunk ?? this.target.matmulChunk(shape, precision);
    const kernel = { kind: "matmul", ...shape, chunk, precision, a, b, ...(emulatedChunk && { scales }) } as const;
    this.#inParts(output, "add", ceilDiv(k, chunk), (parts) => ({
      ...kernel,
      ...fill(parts, () => ({ kind: "matmul" })),
    }));
  }

  #attend(output: Output, tensor: Tensor, triangle?: Triangle): void {
    const [batch, m, n] = tensor.inputs.at(-1)!.shape;
    const position = [Index.axis(BATCH, batch), Index.axis(ROW, m), Index.axis(COLUMN, n)];
    this.#scores = [];
    const weights = weightsIn(tensor).map((one) => this.#read(one, position));
    const operandsOf = (matmul: Tensor): Matrix[] =>
      matricesOf(matmul).map((matrix) => this.#operand(matrix, Infinity));
    const scores = this.#scores.map(operandsOf).map(([a, b]) => ({ a, b }));
    const shape = { batch, m, n, k: this.#scores[0].inputs[0].shape[2], width: tensor.shape.at(-1)! };
    const parts = { scores, weights, values: operandsOf(tensor), triangle, precision: this.precision };
    this.kernels.push({ kind: "attention", ...shape, ...parts, ...fill(output, () => ({ kind: "matmul" })) });
  }

  /** Has `kernelFor` fill [count, output.size], and reduces that to `output`. */
  #inParts(output: Output, reducer: Reducer, count: number, kernelFor: (parts: Output) => Kernel): void {
    if (count === 1) return void this.kernels.push(kernelFor(output));
    const parts: Buffer = { size: count * output.size, storage: "f32", label: output.buffer.label };
    this.kernels.push(kernelFor(whole(parts, output.loop)));
    this.#reduce(output, reducer, count, (i, part) => load(parts, part.times(output.size).plus(i)));
  }

  /** `otherRows` counts the rows of the other operand. Only a matmul's second one, its weight, can be read from bf16. */
  #operand(matrix: Matrix & { buffer: Tensor }, otherRows: number, loop?: Loop, isWeight = false): Matrix {
    const location = this.#locate(matrix.buffer);
    const buffer = this.#f16Copies.get(location.buffer) ?? location.buffer;
    const placed = { ...matrix, buffer, start: matrix.start.plus(location.offset) };
    const storage = this.precision === "mixed" ? "f16" : "f32";
    const loadsAs = buffer.storage === "bf16" && isWeight ? "f32" : buffer.storage;
    if (loadsAs === storage || (loadsAs === "f32" && otherRows <= FEW_ROWS && !loop)) return placed;

    const { min, max } = accessTo(placed).index;
    let known = this.#copies.find(({ of, from, copy }) => of === buffer && from <= min && max < from + copy.size);
    if (!known) {
      const from = min - (min % WIDEST_LOAD);
      const size = Math.min(roundUp(max + 1, WIDEST_LOAD), buffer.size) - from;
      known = { of: buffer, from, copy: { size, storage, label: matrix.buffer.label } };
      // A copy that forward kept for backward would take back the memory that bf16 saves.
      if (buffer.storage !== "bf16") this.#copies.push(known);
      const kernel = fill(whole(known.copy), (i) => {
        const value = load(buffer, i.plus(from));
        return storage === "f16" ? apply("toHalf", value) : value;
      });
      const before = this.kernels.findLastIndex((earlier) => !loop || earlier.loop !== loop);
      this.kernels.splice(before + 1, 0, { kind: "map", ...kernel });
    }
    return { ...placed, buffer: known.copy, start: placed.start.plus(-known.from) };
  }

  /** Element `column` of the row of `tensor`'s first input that `row` names. */
  #lookUp(tensor: Tensor, row: Expression, column: Index): Expression {
    const [table] = matricesOf(tensor);
    const index = table.depth.substitute({ [DEPTH]: column }).plus(table.row.offset);
    const lookup = { row, last: tensor.inputs[0].shape[0] - 1, stride: table.row.strideAlong(ROW)! };
    return { ...this.#load(table.buffer, index), lookup };
  }

  #read(tensor: Tensor, position: readonly Index[]): Expression {
    const flat = flatten(position, tensor.shape);
    const known = this.#inlined.get(tensor) ?? new Map<string, Expression>();
    this.#inlined.set(tensor, known);
    if (!known.has(flat.key)) {
      known.set(flat.key, this.stored.has(tensor) ? this.#load(tensor, flat) : this.#formula(tensor, position));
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
      case "gather":
        return this.#lookUp(tensor, this.#read(inputs[1], unflatten(position[0], inputs[1].shape)), position[1]);
      case "segmentSum": {
        const [, order, ...bounds] = inputs;
        const [from, to] = bounds.map((bound) => this.#read(bound, [position[0]]));
        const row = this.#read(order, [Index.axis(SEGMENT, order.size)]);
        return { kind: "segment", from, to, body: this.#lookUp(tensor, row, position[1]) };
      }
      case "matmul":
        return { kind: "matmul", column: this.#scores.push(tensor) - 1 };
      case "variable":
      case "previous":
      case "fusedMatmul":
      case "fusedLogSumExp":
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

function fill({ buffer, start, size, loop }: Output, value: (element: Index) => Expression): Omit<MapKernel, "kind"> {
  const element = Index.axis(ELEMENT, size);
  return { label: buffer.label, size, loop, stores: [{ buffer, index: start.plus(element), value: value(element) }] };
}

function unroll(reducer: Reducer, depth: number, value: (step: Index) => Expression): Expression {
  return range(depth)
    .map((step) => value(Index.constant(step)))
    .reduce((total, next) => apply(reducer, total, next));
}

/** A chunk near `wanted` that divides `depth`, if there is one: a ragged last part costs every part a test. One of whole vectors is best. */
function evenChunk(depth: number, wanted: number): number {
  if (wanted >= depth) return depth;
  const near = divisorsOf(depth).filter((chunk) => chunk <= wanted && chunk > wanted / 2);
  return near.find((chunk) => chunk % 4 === 0) ?? near[0] ?? wanted;
}
