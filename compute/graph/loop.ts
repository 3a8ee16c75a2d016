// Recurrence. A loop's body is ordinary graph over tensors that stack all time steps along their first axis; it only
// has to keep each step's rows to themselves. Lowering then runs the tensors that lie on the cycle one step at a time,
// and everything else, such as the matmuls for inputs and for weight gradients, once for all steps.

import { product } from "../arithmetic.js";
import { flatten, Index, unflatten } from "./indexing.js";
import { dependencyOrder, type Loop, type Shape, Tensor, type Timeline } from "./tensor.js";
import { identity } from "./views.js";

/** A body that cannot run one step at a time. `label` names the tensor at fault. */
export class LoopError extends Error {
  override readonly name = "LoopError";

  constructor(readonly label: string) {
    super(`${label || "a tensor"} mixes the steps of a loop`);
  }
}

/**
 * Each of `shapes` is a state, [steps · rows, ...]. `advance` gets every step's previous states, which are zeros for
 * the first step, and returns its new ones, as this does.
 */
export function scan(
  timeline: Timeline,
  shapes: readonly Shape[],
  advance: (previous: Tensor[]) => Tensor[],
): Tensor[] {
  const previous = shapes.map((shape) => new Tensor({ kind: "previous" }, [], shape, "f32"));
  const next = advance(previous).map(identity);
  if (next.length !== shapes.length || next.some(({ shape }, i) => shape.join() !== shapes[i].join())) {
    throw new Error("a loop's states must keep their shapes");
  }

  const body = new Set(previous);
  for (const tensor of dependencyOrder(next)) {
    if (next.includes(tensor) || tensor.inputs.some((input) => body.has(input))) body.add(tensor);
  }
  const loop: Loop = { steps: timeline.steps, reverse: timeline.reverse, previous, next, body: [...body] };
  for (const tensor of body) {
    if (tensor.loop || !keepsStepsApart(tensor, loop.steps, body)) throw new LoopError(tensor.label);
    tensor.loop = loop;
  }
  return next;
}

/** Whether each step's part of `tensor` comes from the same step's part of those of its inputs that are in `body`. */
export function keepsStepsApart({ primitive, inputs, shape, size }: Tensor, steps: number, body: Set<Tensor>): boolean {
  if (size % steps !== 0) return false;
  const [source, other] = inputs;
  switch (primitive.kind) {
    case "view": {
      if (!body.has(source)) return true;
      const time = Index.axis("time", steps);
      const position = unflatten(time.times(size / steps).plus(Index.axis("element", size / steps)), shape);
      const located = primitive.locate(position).map((index, axis) => index.clamp(source.shape[axis]));
      return flatten(located, source.shape).partition("time")[0].key === time.times(source.size / steps).key;
    }
    case "reduce":
      return product(shape.slice(0, primitive.axes[0])) % steps === 0;
    case "matmul":
      return shape[0] % steps === 0 && (shape.length === 3 || !body.has(other));
    case "fusedMatmul":
    case "fusedLogSumExp":
      return false;
    default:
      return true;
  }
}
