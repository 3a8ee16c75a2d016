// Translates a traced graph into ONNX's operators, primitive by primitive.
//
// A trace has static shapes, and an export must not. So the batch and each time axis are traced at a prime that divides no
// other size, and a size with such a factor is computed from the shape of an input.
//
// Formulas put channels last, and ONNX puts them first. So a tensor is asked for with its axes in a given order, and the
// order is passed down to its inputs. Most transposes meet their inverse on the way, and are never written.

import * as t from "../../compute/index.js";
import type { Builder, Operand } from "./builder.js";

/** A formula that has no ONNX form. The message completes "since it ...". */
export class UnsupportedError extends Error {}

/** Axis i of the ONNX tensor is axis `order[i]` of the traced one. */
type Order = readonly number[];

/** Past the end of any axis, for Slice. */
const END = Number.MAX_SAFE_INTEGER;

const inOrder = ({ shape }: t.Tensor): Order => [...shape.keys()];

function unsupported(reason: string): never {
  throw new UnsupportedError(reason);
}

type Elementwise = string | ((g: Builder, ...operands: string[]) => string);

/** The operations that only training uses have no ONNX form. */
const OPERATIONS: Record<t.Operation, Elementwise | undefined> = {
  add: "Add",
  sub: "Sub",
  mul: "Mul",
  div: "Div",
  max: "Max",
  abs: "Abs",
  floor: "Floor",
  exp: "Exp",
  log: "Log",
  sqrt: "Sqrt",
  less: (g, a, b) => g.cast(g.op("Less", [a, b]), "float32"),
  equal: (g, a, b) => g.cast(g.op("Equal", [a, b]), "float32"),
  isFinite: (g, x) => g.cast(g.op("Less", [g.op("Abs", [x]), Infinity]), "float32"),
  where: (g, condition, a, b) => g.op("Where", [g.cast(condition, "bool"), a, b]),
  toFloat: (g, x) => g.cast(x, "float32"),
  toHalf: undefined,
  leadingPower: undefined,
  addWords: undefined,
  subWords: undefined,
  mulWords: undefined,
  shiftWords: undefined,
  hash: undefined,
};

/** Element-wise functions that ONNX computes faster than it would their primitives. */
const FUNCTIONS: Partial<Record<string, Elementwise>> = {
  min: "Min",
  sin: "Sin",
  cos: "Cos",
  relu: "Relu",
  elu: "Elu",
  sigmoid: "Sigmoid",
  tanh: "Tanh",
  softplus: "Softplus",
  silu: (g, x) => g.mul(x, g.op("Sigmoid", [x])),
  hardswish: "HardSwish",
  gelu: (g, x) => g.mul(g.mul(x, g.add(g.op("Erf", [g.op("Div", [x, Math.SQRT2])]), 1)), 0.5),
};

export class FormulaExporter {
  readonly #bound = new Map<t.Tensor, { emit: () => string; order: Order }>();
  readonly #emitted = new Map<t.Tensor, Record<string, string>>();

  /** `dynamicSizes` has, for each prime that stands for a free size, the int64 [1] that holds that size. */
  constructor(
    private readonly g: Builder,
    private readonly dynamicSizes: ReadonlyMap<number, string>,
  ) {}

  /** Makes `x` the ONNX tensor that `emit` gives, whatever its formula. */
  bind(x: t.Tensor, emit: () => string, order = inOrder(x)): void {
    this.#bound.set(x, { emit, order });
    this.#emitted.delete(x);
  }

  /** Adds the operators that compute `x`, and returns its name. A u32 tensor becomes int64. */
  emit(x: t.Tensor, order = inOrder(x)): string {
    const names = this.#emitted.get(x) ?? {};
    this.#emitted.set(x, names);
    return (names[order.join()] ??=
      this.#emitBound(x, order) ?? this.#emitCall(x, order) ?? this.#emitPrimitive(x, order));
  }

  #emitBound(x: t.Tensor, order: Order): string | undefined {
    const bound = this.#bound.get(x);
    const perm = bound && order.map((axis) => bound.order.indexOf(axis));
    return perm && this.g.transpose(bound.emit(), perm);
  }

  /** Undefined unless `x` is the result of a function that ONNX has an operator for. */
  #emitCall(x: t.Tensor, order: Order): string | undefined {
    const { g } = this;
    const { name = "", operands = [] } = t.callOf(x) ?? {};
    const [first, ...rest] = operands as t.Tensor[];
    const axis = operands.at(-1) as number;
    const hasScalars = rest.every((operand) => typeof operand === "number");
    switch (name) {
      case "clamp":
        return hasScalars ? this.#emitElementwise("Clip", operands, x, order) : undefined;
      case "leakyRelu":
        if (hasScalars)
          return g.op("LeakyRelu", [this.emit(first, order)], { alpha: { float: operands[1] as number } });
        return g.op("PRelu", [this.emit(t.broadcast(first, x.shape), order), this.#emitUnexpanded(rest[0], order)]);
      case "argmax":
        if (rest.length !== 1) return undefined;
        return g.cast(g.op("ArgMax", [this.emit(first, order)], { axis: order.indexOf(axis) }), "float32");
      case "logSoftmax":
        return g.op("LogSoftmax", [this.emit(first, order)], { axis: order.indexOf(axis) });
      case "maskedSoftmax":
        return this.emit(t.where(rest[0], t.softmax(t.where(rest[0], first, t.LOWEST), axis), 0), order);
      case "takeAlong":
        return this.#emitTakeAlong(first, rest[0], axis, x, order);
      case "fused":
        return this.emit(first, order);
      case "concatenate": {
        const parts = [first, ...rest.slice(0, -1)].map((part) => this.emit(part, order));
        return g.op("Concat", parts, { axis: order.indexOf(axis) });
      }
      default:
        return FUNCTIONS[name] && this.#emitElementwise(FUNCTIONS[name], operands, x, order);
    }
  }

  /** GatherElements neither broadcasts, nor allows a place outside the axis. */
  #emitTakeAlong(from: t.Tensor, places: t.Tensor, axis: number, { shape }: t.Tensor, order: Order): string {
    const { g } = this;
    const size = from.shape[axis];
    const given = this.emit(t.broadcast(places, shape), order);
    const last = g.op("Sub", [this.#emitShape([size]), [1]]);
    const clipped = g.op("Max", [g.op("Min", [g.cast(given, "int64"), last]), [0]]);
    const data = this.emit(t.broadcast(from, shape.with(axis, size)), order);
    const taken = g.op("GatherElements", [data, clipped], { axis: order.indexOf(axis) });
    return g.op("Where", [g.op("Equal", [g.cast(clipped, "float32"), given]), taken, 0]);
  }

  #emitPrimitive(x: t.Tensor, order: Order): string {
    const { g } = this;
    const { primitive } = x;
    const [a, b] = x.inputs;
    switch (primitive.kind) {
      case "constant":
        return g.constant(x.dtype === "u32" ? "int64" : "float32", [primitive.value], []);
      case "iota":
        return g.op("Range", [g.integer(0), g.op("Squeeze", [this.#emitShape(x.shape)]), g.integer(1)]);
      case "elementwise":
        return this.#emitOperation(primitive.operation, x, order);
      case "view":
        return this.#emitView(primitive.view, x, order, primitive.fill);
      case "contiguous":
        return this.emit(a, order);
      case "reduce": {
        const axes = primitive.axes.map((axis) => order.indexOf(axis));
        if (primitive.reducer === "max") return g.op("ReduceMax", [this.emit(a, order)], { axes });
        return this.#emitWeightedSum(a, primitive.axes, order) ?? g.op("ReduceSum", [this.emit(a, order), axes]);
      }
      case "matmul":
        if (x.shape.length === 2) return this.#emitGemm(x, order);
        return g.transpose(g.op("MatMul", [this.emit(a), this.emit(b, [0, 2, 1])]), order);
      case "gather":
        return g.transpose(g.op("Gather", [this.emit(a), g.rows(this.emit(b), [])]), order);
      case "previous":
        return unsupported("loops over time");
      case "variable":
      case "segmentSum":
      case "fusedMatmul":
      case "fusedLogSumExp":
        return unsupported("reads data that only training has");
    }
  }

  /** A division by 1 is left out. A matmul and its bias become one operator, as do the two halves of a softmax. */
  #emitOperation(operation: t.Operation, x: t.Tensor, order: Order): string {
    const a = x.inputs[0];
    const b = this.#unwrap("broadcast", x.inputs.at(-1)!);
    if (operation === "div" && b.primitive.kind === "constant" && b.primitive.value === 1) return this.emit(a, order);
    const isMatmul = a.primitive.kind === "matmul" && a.shape.length === 2 && !this.#bound.has(a);
    if (operation === "add" && isMatmul && b.shape.length === 1) return this.#emitGemm(a, order, b);
    const call = t.callOf(a);
    if (operation === "exp" && call?.name === "logSoftmax") {
      const [logits, axis] = call.operands as [t.Tensor, number];
      return this.g.op("Softmax", [this.emit(logits, order)], { axis: order.indexOf(axis) });
    }
    return this.#emitElementwise(OPERATIONS[operation] ?? unsupported("draws random numbers"), x.inputs, x, order);
  }

  /** Undefined unless `terms` is weights [..., k, 1] times vectors [..., k, n], summed over k. That is a matmul. */
  #emitWeightedSum(terms: t.Tensor, axes: readonly number[], order: Order): string | undefined {
    const { primitive, inputs, shape } = terms;
    if (primitive.kind !== "elementwise" || primitive.operation !== "mul" || this.#bound.has(terms)) return undefined;
    const weights = this.#unwrap("broadcast", inputs[0]);
    const isColumn = weights.shape.join() === shape.with(-1, 1).join();
    const vectors = this.#unwrap("broadcast", inputs[1]);
    const isMatrix = vectors.shape.slice(-2).join() === shape.slice(-2).join();
    if (!isColumn || !isMatrix || axes.join() !== String(shape.length - 2)) return undefined;
    return this.g.transpose(this.g.op("MatMul", [this.emit(t.transpose(weights)), this.emit(vectors)]), order);
  }

  #emitGemm({ inputs }: t.Tensor, order: Order, ...bias: t.Tensor[]): string {
    const operands = [...inputs, ...bias].map((x) => this.emit(x));
    return this.g.transpose(this.g.op("Gemm", operands, { transB: 1 }), order);
  }

  /** ONNX broadcasts by itself, so an operand is expanded only if the result would otherwise be smaller than `x`. */
  #emitElementwise(op: Elementwise, operands: readonly t.Operand[], x: t.Tensor, order: Order): string {
    const inputs = operands.map((one) => (typeof one === "number" ? t.constant(one) : this.#unwrap("broadcast", one)));
    const isCovered = x.shape.every((size, axis) => inputs.some(({ shape }) => shape.at(axis - order.length) === size));
    if (!isCovered) inputs[0] = t.broadcast(inputs[0], x.shape);
    const names = inputs.map((input) => this.#emitUnexpanded(input, order));
    return typeof op === "string" ? this.g.op(op, names) : op(this.g, ...names);
  }

  /** `x`, shaped to broadcast against a tensor whose axes are in this `order`. */
  #emitUnexpanded(x: t.Tensor, order: Order): string {
    if (x.shape.length === 0 || order.every((axis, i) => axis === i)) return this.emit(x);
    const shape = t.range(order.length).map((axis) => x.shape.at(axis - order.length) ?? 1);
    return this.emit(t.reshape(x, shape), order);
  }

  #emitView(view: t.View, x: t.Tensor, order: Order, fill = 0): string {
    const { g } = this;
    const [input] = x.inputs;
    switch (view.kind) {
      case "identity":
        return this.emit(input, order);
      case "transpose": {
        const composed = order.map((axis) => view.order[axis]);
        return this.emit(input, composed);
      }
      case "reshape": {
        const free = x.shape.map((size) => (this.#isDynamic(size) ? -1 : size));
        const shape = free.indexOf(-1) === free.lastIndexOf(-1) ? free : this.#emitShape(x.shape);
        return g.transpose(g.op("Reshape", [this.emit(this.#unwrap("reshape", x)), shape]), order);
      }
      case "broadcast":
        return g.op("Expand", [
          this.#emitUnexpanded(input, order),
          this.#emitShape(order.map((axis) => x.shape[axis])),
        ]);
      case "pad": {
        const { axis, before, after } = view;
        const pads = [before, after].flatMap((amount) => order.map((i) => (i === axis ? Math.max(0, amount) : 0)));
        let y = this.emit(input, order);
        // ONNX Runtime folds a Pad of +0 into the pool after it, and a max pool then ignores those zeros.
        if (before > 0 || after > 0) y = g.op("Pad", [y, pads, fill || -0]);
        if (before >= 0 && after >= 0) return y;
        const start = Math.max(0, -before);
        const end = after >= 0 ? END : this.#isDynamic(x.shape[axis]) ? after : start + x.shape[axis];
        return g.op("Slice", [y, [start], [end], [order.indexOf(axis)]]);
      }
      case "flip":
        return g.op("Slice", [this.emit(input, order), [-1], [-END], [order.indexOf(view.axis)], [-1]]);
      case "windows": {
        const { axis, stride } = view;
        const [count, size] = x.shape.slice(axis);
        const taps = t.range(count * size).map((i) => Math.floor(i / size) * stride + (i % size));
        const indices = g.constant("int64", taps, [count, size]);
        return g.transpose(g.op("Gather", [this.emit(input), indices], { axis }), order);
      }
      case "fold":
        return unsupported("takes the gradient of windows");
    }
  }

  /** What `x` is a view of, through any number of views of this kind. */
  #unwrap(kind: t.View["kind"], x: t.Tensor): t.Tensor {
    const isView = x.primitive.kind === "view" && x.primitive.view.kind === kind && !this.#bound.has(x);
    return isView ? this.#unwrap(kind, x.inputs[0]) : x;
  }

  #isDynamic(size: number): boolean {
    return [...this.dynamicSizes.keys()].some((prime) => size % prime === 0);
  }

  #emitShape(shape: t.Shape): Operand {
    const emitSize = (size: number): Operand => {
      for (const [prime, name] of this.dynamicSizes)
        if (size % prime === 0) return size === prime ? name : this.g.mul(name, emitSize(size / prime));
      return [size];
    };
    return shape.some((size) => this.#isDynamic(size)) ? this.g.op("Concat", shape.map(emitSize), { axis: 0 }) : shape;
  }
}
