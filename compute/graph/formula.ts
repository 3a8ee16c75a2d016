// An element-wise formula as plain data, which can be saved, or sent to a process that lacks the code that wrote it.

import { applyOperation } from "./elementwise.js";
import { type Operation, operations } from "./operations.js";
import { constant } from "./primitives.js";
import { dependencyOrder, type Tensor, Variable } from "./tensor.js";

/** A constant, an argument by name, or an operation on earlier terms by their indices. */
type FormulaTerm = number | string | [operation: string, ...operands: number[]];

export interface Formula {
  readonly terms: FormulaTerm[];
  /** The index of each result's term. */
  readonly results: Readonly<Record<string, number>>;
}

type Named = Record<string, Tensor>;

/** Calls `write` once, on scalars of these `names`. */
export function traceFormula(names: readonly string[], write: (given: Named) => Named): Formula {
  const given = new Map<Tensor, string>(names.map((name) => [new Variable([]), name]));
  const results = write(Object.fromEntries(Array.from(given, ([tensor, name]) => [name, tensor])));
  const terms: FormulaTerm[] = [];
  const indices = new Map<Tensor, number>();
  const addTerm = (tensor: Tensor): number => {
    const { primitive, inputs, size } = tensor;
    const operands = inputs.map((input) => indices.get(input)!);
    if (size === 1 && given.has(tensor)) return terms.push(given.get(tensor)!) - 1;
    if (size === 1 && primitive.kind === "constant") return terms.push(primitive.value) - 1;
    if (size === 1 && primitive.kind === "elementwise") return terms.push([primitive.operation, ...operands]) - 1;
    // A view of a scalar changes nothing. `withGradient` makes such views.
    if (size === 1 && primitive.kind === "view" && primitive.fill === undefined) return operands[0];
    throw new Error("expected only element-wise functions of the arguments");
  };
  for (const tensor of dependencyOrder(Object.values(results))) indices.set(tensor, addTerm(tensor));
  return { terms, results: Object.fromEntries(Object.entries(results).map(([name, x]) => [name, indices.get(x)!])) };
}

/** Throws if the formula is not well formed, or reads an argument that is not `given`. */
export function applyFormula({ terms, results }: Formula, given: Named): Named {
  const values: Tensor[] = [];
  const refuse = (expected: string): never => {
    throw new Error(`expected ${expected} at term ${values.length}`);
  };
  const at = (index: number): Tensor => values[index] ?? refuse("an earlier term");
  for (const term of terms) {
    if (typeof term === "number") values.push(constant(term));
    else if (typeof term === "string") values.push(Object.hasOwn(given, term) ? given[term] : refuse("an argument"));
    else {
      const [name, ...operands] = term;
      const isKnown =
        Object.hasOwn(operations, name) && operations[name as Operation].evaluate.length === operands.length;
      values.push(isKnown ? applyOperation(name as Operation, ...operands.map(at)) : refuse("an operation"));
    }
  }
  return Object.fromEntries(Object.entries(results).map(([name, index]) => [name, at(index)]));
}
