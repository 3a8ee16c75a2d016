// Reverse-mode differentiation. A gradient is more graph, so it is fused and planned with everything else.

import { add, div, equal, less, mul, neg, where } from "./elementwise.js";
import { argmax, indices } from "./functions.js";
import { scan } from "./loop.js";
import type { Operation } from "./operations.js";
import { constant, matmulNT } from "./primitives.js";
import { dependencyOrder, labelled, type Loop, type Tensor } from "./tensor.js";
import { broadcast, transpose } from "./views.js";

/** Maps the gradient of y = operation(...inputs) to each input's gradient. A missing one is zero. */
type Derivative = (gradient: Tensor, y: Tensor, ...inputs: Tensor[]) => (Tensor | undefined)[];

const none: Derivative = () => [];

const derivatives: Record<Operation, Derivative> = {
  add: (g) => [g, g],
  sub: (g) => [g, neg(g)],
  mul: (g, _, a, b) => [mul(g, b), mul(g, a)],
  div: (g, y, _, b) => [div(g, b), neg(div(mul(g, y), b))],
  max: (g, _, a, b) => [where(less(a, b), 0, g), where(less(a, b), g, 0)],
  abs: (g, _, x) => [where(less(x, 0), neg(g), where(less(0, x), g, 0))],
  exp: (g, y) => [mul(g, y)],
  log: (g, _, x) => [div(g, x)],
  sqrt: (g, y) => [div(g, mul(y, 2))],
  where: (g, _, condition) => [undefined, where(condition, g, 0), where(condition, 0, g)],
  toHalf: (g) => [g],
  floor: none,
  leadingPower: none,
  less: none,
  equal: none,
  isFinite: none,
  addWords: none,
  subWords: none,
  mulWords: none,
  shiftWords: none,
  hash: none,
  toFloat: none,
};

function backward(y: Tensor, gradient: Tensor): (Tensor | undefined)[] {
  if (y.adjoint) return y.adjoint.backward(gradient);
  const { primitive } = y;
  const [a, b] = y.inputs;
  switch (primitive.kind) {
    case "elementwise":
      return derivatives[primitive.operation](gradient, y, ...y.inputs);
    case "contiguous":
      return [gradient];
    case "matmul":
      return [matmulNT(gradient, transpose(b)), matmulNT(transpose(gradient), transpose(a))];
    case "reduce":
      if (primitive.reducer === "add") return [broadcast(gradient, a.shape)];
      return [where(equal(indices(a, primitive.axes), argmax(a, primitive.axes, y)), gradient, 0)];
    default:
      return [];
  }
}

/** The suffix that turns a tensor's label into its gradient's. */
export const BACKWARD = " (backward)";

const sourcesOf = (tensor: Tensor): readonly Tensor[] => tensor.adjoint?.sources ?? tensor.inputs;

/** The gradient of the sum of `output`'s elements with respect to each of `parameters`. */
export function gradients(output: Tensor, parameters: readonly Tensor[]): Tensor[] {
  const order = dependencyOrder([output], sourcesOf);
  const wanted = new Set(parameters);
  for (const tensor of order) {
    if (!sourcesOf(tensor).some((source) => wanted.has(source))) continue;
    for (const reached of tensor.loop?.body ?? [tensor]) wanted.add(reached);
  }

  const found = new Map([[output, broadcast(constant(1), output.shape)]]);
  const gradientOf = (tensor: Tensor): Tensor => found.get(tensor) ?? broadcast(constant(0), tensor.shape);
  const accumulate = (tensor: Tensor, part: Tensor): void => {
    const earlier = found.get(tensor);
    found.set(tensor, earlier ? add(earlier, part) : part);
  };
  const backpropagate = (tensor: Tensor): void => {
    const gradient = found.get(tensor);
    const sources = sourcesOf(tensor);
    if (!gradient || !sources.some((source) => wanted.has(source))) return;
    for (const [i, part] of backward(tensor, gradient).entries())
      if (part && wanted.has(sources[i])) accumulate(sources[i], part);
  };
  // A loop's gradient is a loop the other way, whose states are the gradients of the first one's.
  const backpropagateLoop = ({ steps, reverse, previous, next, body }: Loop): void => {
    const shapes = previous.map((state) => state.shape);
    scan({ steps, reverse: !reverse }, shapes, (fromLater) => {
      next.forEach((state, i) => accumulate(state, fromLater[i]));
      body.toReversed().forEach(backpropagate);
      return previous.map(gradientOf);
    });
  };

  for (const tensor of order.toReversed()) {
    const { loop } = tensor;
    const label = tensor.label && tensor.label + BACKWARD;
    if (!loop) labelled(label, () => backpropagate(tensor));
    else if (tensor === loop.body.at(-1) && wanted.has(tensor)) labelled(label, () => backpropagateLoop(loop));
  }
  return parameters.map(gradientOf);
}
