// Builds an ONNX graph, an operator at a time. A tensor is known by its name. Equal constants, and equal operators on
// equal inputs, are added once, so two tensors have one name exactly if they are computed in the same way.

import type { Shape } from "../../compute/index.js";
import { type ElementType, elementTypes, type Initializer, type Node, type OnnxGraph, type Port } from "./protobuf.js";

/** A tensor, a float32 scalar, or a vector of int64 such as a shape. "" leaves out an optional input. */
export type Operand = string | number | readonly number[];

const arrayOf = {
  float32: (values) => Float32Array.from(values),
  float64: (values) => Float64Array.from(values),
  int32: (values) => Int32Array.from(values),
  int64: (values) => BigInt64Array.from(values, BigInt),
} satisfies Record<ElementType, (values: readonly number[]) => ArrayBufferView>;

/** The code of the element type that only conditions have. */
const BOOL = 9;

export class Builder {
  /** The layer or cost after which new tensors are named. Their names have a dot, which no input's own has. */
  scope = "";
  readonly #nodes: Node[] = [];
  readonly #initializers = new Map<string, Initializer>();
  /** By a description of its contents, each tensor's name. */
  readonly #names = new Map<string, string>();

  /** If several initializers have one name, only the first is kept. */
  initializer(initializer: Initializer): string {
    if (!this.#initializers.has(initializer.name)) this.#initializers.set(initializer.name, initializer);
    return initializer.name;
  }

  constant(type: ElementType, values: readonly number[], shape: Shape = [values.length]): string {
    const texts = values.map((value) => (Object.is(value, -0) ? "-0" : String(value)));
    return this.#intern("constant", [type, shape, texts], (name) =>
      this.initializer({ name, type, shape, values: () => arrayOf[type](values) }),
    );
  }

  /** An int64 scalar. */
  integer(value: number): string {
    return this.constant("int64", [value], []);
  }

  op(op: string, operands: readonly Operand[], attributes: Node["attributes"] = {}): string {
    const inputs = operands.map((x) =>
      typeof x === "string" ? x : typeof x === "number" ? this.constant("float32", [x], []) : this.constant("int64", x),
    );
    return this.#intern(op, [inputs, attributes], (output) => this.#nodes.push({ op, inputs, output, attributes }));
  }

  add(a: Operand, b: Operand): string {
    return this.op("Add", [a, b]);
  }

  mul(a: Operand, b: Operand): string {
    return this.op("Mul", [a, b]);
  }

  cast(x: string, type: ElementType | "bool"): string {
    return this.op("Cast", [x], { to: type === "bool" ? BOOL : elementTypes[type].code });
  }

  /** [items, ...row], for as many items as `x` has values for. */
  rows(x: string, row: Shape): string {
    return this.op("Reshape", [x, [-1, ...row]]);
  }

  transpose(x: string, perm: readonly number[]): string {
    return perm.every((axis, i) => axis === i) ? x : this.op("Transpose", [x], { perm });
  }

  /** The graph that gives each of `results` at its port, without whatever those do not need. */
  finish(inputs: readonly Port[], results: readonly { result: string; port: Port }[]): OnnxGraph {
    const named = results.map(({ result, port }) => ({
      op: "Identity",
      inputs: [result],
      output: port.name,
      attributes: {},
    }));
    const all = [...this.#nodes, ...named];
    const needed = new Set(named.map(({ output }) => output));
    for (const node of all.toReversed()) if (needed.has(node.output)) for (const name of node.inputs) needed.add(name);
    return {
      inputs,
      outputs: results.map(({ port }) => port),
      nodes: all.filter((node) => needed.has(node.output)),
      initializers: [...this.#initializers.values()].filter(({ name }) => needed.has(name)),
    };
  }

  #intern(kind: string, contents: unknown, add: (name: string) => void): string {
    const key = kind + JSON.stringify(contents);
    const known = this.#names.get(key);
    if (known) return known;
    const name = `${this.scope}.${kind}_${this.#names.size}`;
    this.#names.set(key, name);
    add(name);
    return name;
  }
}
