// Builds an ONNX graph, an operator at a time. A tensor is known by its name.

import type { Shape } from "../../compute/index.js";
import { type ElementType, elementTypes, type Graph, type Initializer, type Node, type Port } from "./protobuf.js";

/** A tensor, a float32 scalar, or a vector of int64 such as a shape. "" leaves out an optional input. */
export type Operand = string | number | readonly number[];

const arrayOf = {
  float32: (values) => Float32Array.from(values),
  float64: (values) => Float64Array.from(values),
  int32: (values) => Int32Array.from(values),
  int64: (values) => BigInt64Array.from(values, BigInt),
} satisfies Record<ElementType, (values: readonly number[]) => ArrayBufferView>;

export class Builder {
  /** The layer or input after which new tensors are named. Their names have a dot, which no input's own has. */
  scope = "";
  readonly #inputs: Port[] = [];
  readonly #nodes: Node[] = [];
  readonly #initializers = new Map<string, Initializer>();
  #named = 0;

  input(port: Port): string {
    this.#inputs.push(port);
    return port.name;
  }

  /** Of several with one name, the first stands for all. */
  initializer(initializer: Initializer): string {
    if (!this.#initializers.has(initializer.name)) this.#initializers.set(initializer.name, initializer);
    return initializer.name;
  }

  constant(type: ElementType, values: readonly number[], shape: Shape = [values.length]): string {
    return this.initializer({ name: this.#name("constant"), type, shape, values: () => arrayOf[type](values) });
  }

  /** An int64 scalar. */
  integer(value: number): string {
    return this.constant("int64", [value], []);
  }

  op(op: string, operands: readonly Operand[], attributes: Node["attributes"] = {}): string {
    const inputs = operands.map((x) =>
      typeof x === "string" ? x : typeof x === "number" ? this.constant("float32", [x], []) : this.constant("int64", x),
    );
    const output = this.#name(op);
    this.#nodes.push({ op, inputs, output, attributes });
    return output;
  }

  add(a: Operand, b: Operand): string {
    return this.op("Add", [a, b]);
  }

  sub(a: Operand, b: Operand): string {
    return this.op("Sub", [a, b]);
  }

  mul(a: Operand, b: Operand): string {
    return this.op("Mul", [a, b]);
  }

  div(a: Operand, b: Operand): string {
    return this.op("Div", [a, b]);
  }

  where(condition: string, then: Operand, otherwise: Operand): string {
    return this.op("Where", [condition, then, otherwise]);
  }

  cast(x: string, type: ElementType): string {
    return this.op("Cast", [x], { to: elementTypes[type].code });
  }

  concat(parts: readonly Operand[], axis: number): string {
    return this.op("Concat", parts, { axis });
  }

  slice(x: string, axis: number, start: number, size: number): string {
    return this.op("Slice", [x, [start], [start + size], [axis]]);
  }

  /** [items, ...row], for as many items as `x` has values for. */
  rows(x: string, row: Shape): string {
    return this.op("Reshape", [x, [-1, ...row]]);
  }

  unsqueeze(x: string, ...axes: number[]): string {
    return this.op("Unsqueeze", [x, axes]);
  }

  transpose(x: string, ...perm: number[]): string {
    return this.op("Transpose", [x], { perm });
  }

  reduce(how: "Sum" | "Mean" | "Max" | "Prod" | "L2", x: string, axes: readonly number[], keepsAxes = false): string {
    const keepdims = Number(keepsAxes);
    // In this operator set, only ReduceSum has its axes as an input.
    return how === "Sum"
      ? this.op("ReduceSum", [x, axes], { keepdims })
      : this.op(`Reduce${how}`, [x], { axes, keepdims });
  }

  /** x·Wᵀ + b, of matrices. */
  linear(x: string, weight: string, bias?: string): string {
    return this.op("Gemm", bias ? [x, weight, bias] : [x, weight], { transB: 1 });
  }

  /** The graph that gives `result`, without whatever that does not need. */
  finish(result: string, output: Port): Graph {
    const all = [...this.#nodes, { op: "Identity", inputs: [result], output: output.name, attributes: {} }];
    const needed = new Set([output.name]);
    for (const node of all.toReversed()) if (needed.has(node.output)) for (const name of node.inputs) needed.add(name);
    return {
      inputs: this.#inputs,
      output,
      nodes: all.filter((node) => needed.has(node.output)),
      initializers: [...this.#initializers.values()].filter(({ name }) => needed.has(name)),
    };
  }

  #name(what: string): string {
    return `${this.scope}.${what}_${this.#named++}`;
  }
}
