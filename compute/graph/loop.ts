// Recurrence. A loop's body is ordinary graph over tensors that stack all time steps along their first axis; it only
// has to keep each step's rows to themselves. Lowering then runs the tensors that lie on the cycle one step at a time,
// and everything else, such as the products for inputs and for weight gradients, once for all steps.

import { dependencyOrder, type Loop, type Shape, Tensor, type Timeline } from "./tensor.js";
import { identity } from "./views.js";

/**
 * Each of `shapes` is a state, [steps · rows, ...]. `advance` gets every step's previous states, which are zeros for
 * the first step, and returns its new ones, as this does.
 */
export function recur(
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
    if (tensor.loop) throw new Error("loops cannot be nested");
    if (tensor.size % loop.steps !== 0) throw new Error("every tensor of a loop's body must stack its steps");
    tensor.loop = loop;
  }
  return next;
}
