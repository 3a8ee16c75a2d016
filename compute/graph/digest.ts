// A digest of what a graph computes. Files hold these, so what goes into one may never change.

import { createHash } from "node:crypto";
import { range } from "../arithmetic.js";
import { hashWords } from "../random.js";
import { callOf } from "./calls.js";
import { Index } from "./indexing.js";
import { dependencyOrder, type Tensor } from "./tensor.js";

/** The number of positions at which a view's `locate` is sampled. Its symbolic form would depend on how indices simplify. */
const PROBES = 16;
const COMMUTATIVE = new Set(["add", "mul", "max", "equal"]);

const hashOf = (value: unknown): string =>
  createHash("sha256").update(JSON.stringify(value)).digest("base64url").slice(0, 22);

/** The digest ignores the order in which tensors were made, and whether equal ones are shared. It knows a variable by its label. */
export function digestOf(results: readonly Tensor[]): string {
  const digests = new Map<Tensor, string>();
  const termOf = (operand: Tensor | number): string =>
    typeof operand === "number" ? String(Math.fround(operand)) : digests.get(operand)!;
  const operandsOf = (tensor: Tensor): readonly (Tensor | number)[] => callOf(tensor)?.operands ?? tensor.inputs;
  const inputsOf = (tensor: Tensor): Tensor[] => operandsOf(tensor).filter((operand) => typeof operand !== "number");
  for (const tensor of dependencyOrder(results, inputsOf)) {
    const [name, ...details] = describe(tensor);
    const terms = operandsOf(tensor).map(termOf);
    digests.set(tensor, hashOf([name, details, tensor.shape, COMMUTATIVE.has(name) ? terms.toSorted() : terms]));
  }
  return hashOf(results.map(termOf));
}

function describe(tensor: Tensor): [name: string, ...details: unknown[]] {
  const { primitive, shape, label } = tensor;
  const call = callOf(tensor);
  if (call) return [call.name];
  switch (primitive.kind) {
    case "variable":
      return ["variable", label];
    case "constant":
      return ["constant", String(Math.fround(primitive.value))];
    case "elementwise":
      return [primitive.operation];
    case "reduce":
      return ["reduce", primitive.reducer, primitive.axes];
    case "view": {
      const places = range(PROBES).map((probe) => {
        const position = shape.map((size, axis) => Index.constant(hashWords(probe, axis) % size));
        return primitive.locate(position).map(({ offset }) => offset);
      });
      return ["view", primitive.fill, places];
    }
    // These names are in saved digests.
    case "matmul":
      return ["inner"];
    default:
      return [primitive.kind];
  }
}
